//go:build browser

package uitest_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"testing"

	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
	"github.com/terrace-kv/terrace/internal/testutil/testproc"
)

func TestServeShowsItsRestartsAndItsWarnings(t *testing.T) {
	t.Parallel()
	const admin = "root"
	keys := filepath.Join(t.TempDir(), "keys")
	if err := os.WriteFile(keys, []byte("alice sk-alice\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	serve := testproc.Start(t, testproc.Command(t, testproc.Binary, "serve", "--model", testmodel.Dir("llama"), "--data-dir", t.TempDir(), "--port=0",
		"--cpu-threads=1", "--device-cache=8MiB", "--ram-cache=8MiB", "--disk-cache=0", "--api-key-file", keys, "TERRACE_ADMIN_API_KEY="+admin))
	// await returns the group of a pattern's nth match in the output.
	await := func(pattern string, n int) (group string) {
		t.Helper()
		testproc.Eventually(t, "the output has "+pattern, func() bool {
			if matches := regexp.MustCompile(pattern).FindAllStringSubmatch(serve.Log(), -1); len(matches) >= n {
				group = matches[n-1][1]
			}
			return group != ""
		})
		return group
	}
	kill := func(child string) {
		pid, _ := strconv.Atoi(await(`process started name=`+child+` pid=(\d+)\n`, 1))
		if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
			t.Fatal(err)
		}
	}
	url := await(`serving .* at (http://[\d.:]+)\. Try`, 1)
	p := open(t, url)
	p.failuresExpected = true
	p.logIn(admin)
	p.shows("#health", "✓ Serving")
	p.matches("#nodes", `decode-0 .* ✓ ready (< )?\d+ min 0 `)
	p.has("#alerts p", 0)

	kill("decode-0")
	isBack := func(node nodepool.Status) bool { return node.Restarts == 1 && node.State == nodepool.Ready }
	awaitMember(t, url, admin, "decode-0", isBack)
	p.pass(healthSeconds)
	p.reads("#health", "✓ Serving", "1 restarted")
	p.matches("#alerts", `^decode-0 restarted at .*\d \(signal: killed\)\.$`)

	// The next gateway has seen no restart itself.
	kill("gateway")
	await(`\[gateway\] .*(listening) url`, 2)
	awaitMember(t, url, admin, "decode-0", isBack)
	p.shows("#alerts", "The gateway restarted at", "decode-0 restarted at")
	p.matches("#nodes", `decode-0 .* ✓ ready (< )?\d+ min 1 .* store-0 store ✓ ready (< )?\d+ min 0 .* gateway .* up (< )?\d+ min 1 `)
	listed, _ := testproc.Start(t, testproc.Command(t, testproc.Binary, "nodes", "--addr", url, "TERRACE_ADMIN_API_KEY="+admin)).Wait()
	if !regexp.MustCompile(`decode-0 .* ready .* \w+s +1 \(last .*, signal: killed\)`).MatchString(listed) {
		t.Errorf("terrace nodes printed\n%s", listed)
	}

	p.check(os.WriteFile(keys, []byte("alice sk-same\nbob sk-same\n"), 0o600))
	serve.Signal(syscall.SIGHUP)
	p.shows("#alerts", keys)
	p.picture("restarted")
	p.fitsPhone()
	p.picture("restarted-phone")
	p.MustClose()
	serve.Stop() // so that no child writes while its folder is removed
}
