package present

import (
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/gateway/admin/inspect"
)

func TestUsageShowsHintedBytesOnlyWhileThereAreHints(t *testing.T) {
	// lastColumn returns the last cell of each line.
	lastColumn := func(usage ...inspect.Usage) string {
		var out strings.Builder
		New(&out).Usage(inspect.Stats{Usage: usage}, "tenant")
		var last []string
		for line := range strings.Lines(out.String()) {
			cells := strings.Split(strings.TrimSpace(line), "  ")
			last = append(last, strings.TrimSpace(cells[len(cells)-1]))
		}
		return strings.Join(last, ", ")
	}
	plain := inspect.Usage{Kind: inspect.Kind{Tenant: "bob"}, Tier: "ram", Bytes: 8192}
	hinted := inspect.Usage{Kind: inspect.Kind{Tenant: "alice"}, Tier: "ram", Bytes: 8192, HintedBytes: 1024}
	if got, want := lastColumn(plain), "NO WINDOW, 0"; got != want {
		t.Errorf("without hints, got %q, want %q", got, want)
	}
	if got, want := lastColumn(hinted, plain, hinted), "HINTED, "+size(2048)+", "+size(0); got != want {
		t.Errorf("with hints, got %q, want %q", got, want)
	}
}
