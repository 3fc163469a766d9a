package discover_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/terrace-kv/terrace/internal/cluster/discover"
	"github.com/terrace-kv/terrace/internal/cluster/link"
	"github.com/terrace-kv/terrace/internal/testutil/testcert"
	"github.com/terrace-kv/terrace/internal/testutil/testproc"
)

func TestMembersAreFoundOverTLSAndAfterEtcdChangesItsAuthorityAndLosesItsData(t *testing.T) {
	program, err := exec.LookPath("etcd")
	if err != nil {
		t.Skip("needs etcd")
	}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	url, files := "https://"+free.Addr().String(), testcert.New(t)
	_ = free.Close()
	start := func() *testproc.Process {
		return testproc.Start(t, testproc.Command(t, program, "--listen-client-urls", url, "--advertise-client-urls", url, "--listen-peer-urls", "unix://peer:0",
			"--cert-file", files.Cert, "--key-file", files.Key, "--trusted-ca-file", files.CA, "--client-cert-auth"))
	}
	config, err := link.EtcdTLS(t.Context(), files.CA, files.Cert, files.Key)
	if err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	follow := func(e discover.Etcd) (await func(want string)) {
		var last atomic.Value
		last.Store("")
		running.Go(func() {
			e.Follow(t.Context(), func(members []discover.Member, err error) {
				var names []string
				for _, m := range members {
					names = append(names, m.Role+"@"+m.Address)
				}
				last.Store(fmt.Sprint(names, err))
			})
		})
		return func(want string) {
			testproc.Eventually(t, "the list has "+want, func() bool { return strings.Contains(last.Load().(string), want) })
		}
	}
	register := func(e discover.Etcd, address string) context.CancelFunc {
		ctx, leave := context.WithCancel(t.Context())
		running.Go(func() { e.Register(ctx, discover.Member{Role: "decode", Address: address}) })
		return leave
	}

	etcd, ours := start(), discover.Etcd{Endpoints: []string{url}, Prefix: "pool", TLS: config}
	other, distrustful := ours, ours
	other.Prefix = "pool2"
	distrustful.TLS = func() *tls.Config { return new(tls.Config) }
	await, awaitFailure := follow(ours), follow(distrustful)
	register(other, "c:1")
	leave := register(ours, "[::1]:1")
	await("[decode@[::1]:1] <nil>")
	leave()
	await("[] <nil>")
	awaitFailure("unknown authority")

	// The new etcd has another authority, so only clients that have reloaded can reach it.
	etcd.Kill()
	files.Replace(t, testcert.New(t))
	if err := syscall.Kill(syscall.Getpid(), syscall.SIGHUP); err != nil {
		t.Fatal(err)
	}
	start()
	register(ours, "b:1")
	await("[decode@b:1] <nil>")
}
