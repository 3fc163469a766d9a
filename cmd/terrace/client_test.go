package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/alecthomas/kong"
)

func TestEveryManagementCommandReadsTheAdminKeysFile(t *testing.T) {
	file := filepath.Join(t.TempDir(), "admin.txt")
	if err := os.WriteFile(file, []byte("# admins\r\nsk-first\r\nsk-second\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, line := range []string{
		"nodes", "drain decode-0", "report", "requests", "trace",
		"cache stats", "cache explain id", "cache tree", "cache ls", "cache show id",
		"cache pin id", "cache pins", "cache unpin --all", "cache evict --all", "cache verify",
	} {
		args := append(strings.Fields(line), "--admin-api-key-file", file)
		parsed, err := kong.Must(new(cli), append(options(), onlyCommand(args[0]))...).Parse(args)
		if err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		var key string
		for _, flag := range parsed.Flags() {
			if flag.Name == "admin-api-key" {
				key = flag.Target.String()
			}
		}
		if key != "sk-first" {
			t.Errorf("%s would send the key %q", line, key)
		}
	}
}
