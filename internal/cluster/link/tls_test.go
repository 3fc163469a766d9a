package link

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/terrace-kv/terrace/internal/testutil/testcert"
	"github.com/terrace-kv/terrace/internal/testutil/testproc"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func listen(t *testing.T) net.Listener {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// echo sends back whatever each connection sends, and returns its address.
func echo(l net.Listener) string {
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			go func() {
				_, _ = io.Copy(conn, conn)
				_ = conn.Close()
			}()
		}
	}()
	return l.Addr().String()
}

func echoes(conn net.Conn) bool {
	_, errWrite := conn.Write([]byte{1})
	_, errRead := conn.Read([]byte{0})
	return errWrite == nil && errRead == nil
}

func connect(t *testing.T, address string, config *tls.Config) net.Conn {
	conn := Credentials{TLS: config}.Client(must(net.Dial("tcp", address)))
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestMembersChangeTheirAuthorityAndKeepTheirConnections(t *testing.T) {
	member := func(f testcert.Files) Credentials {
		return Credentials{TLS: must(MutualTLS(t.Context(), f.CA, f.Cert, f.Key))}
	}
	files, oldFiles, newFiles := testcert.New(t), testcert.New(t), testcert.New(t)
	files.Replace(t, oldFiles)
	server, client, old, fresh := member(files), member(files), member(oldFiles), member(newFiles)

	pages, probes := echo(server.Listener(listen(t))), echo(server.HTTPListener(listen(t)))
	rpc, rpcListener := server.NewServer(), listen(t)
	checks := health.NewServer()
	grpc_health_v1.RegisterHealthServer(rpc, checks)
	go func() { _ = rpc.Serve(rpcListener) }()
	defer rpc.Stop()
	dial := func(c Credentials) grpc_health_v1.HealthClient {
		conn := must(c.Dial(rpcListener.Addr().String()))
		t.Cleanup(func() { _ = conn.Close() })
		return grpc_health_v1.NewHealthClient(conn)
	}
	reaches := func(c Credentials) [3]bool {
		_, err := dial(c).Check(t.Context(), new(grpc_health_v1.HealthCheckRequest))
		return [3]bool{err == nil, echoes(connect(t, pages, c.TLS)), echoes(connect(t, probes, c.TLS))}
	}
	all, none := [3]bool{true, true, true}, [3]bool{}
	open := connect(t, pages, client.TLS)
	stream := must(dial(client).Watch(t.Context(), new(grpc_health_v1.HealthCheckRequest)))
	must(stream.Recv())
	if !echoes(open) || reaches(old) != all || reaches(fresh) != none {
		t.Fatal("before the change, the old authority must count, and only that")
	}

	files.Replace(t, newFiles)
	if err := syscall.Kill(os.Getpid(), syscall.SIGHUP); err != nil {
		t.Fatal(err)
	}
	testproc.Eventually(t, "both ends have the new authority", func() bool { return reaches(fresh) == all && reaches(client) == all })
	// This client trusts any server, so it is the server that refuses.
	stale := Credentials{TLS: &tls.Config{InsecureSkipVerify: true, GetClientCertificate: old.TLS.GetClientCertificate}}
	if got := reaches(stale); got != none {
		t.Errorf("a certificate of the old authority reaches %v", got)
	}
	if got := reaches(Credentials{TLS: &tls.Config{InsecureSkipVerify: true}}); got != [3]bool{false, false, true} {
		t.Errorf("a probe without a certificate reaches %v", got)
	}
	checks.Shutdown()
	if _, err := stream.Recv(); err != nil || !echoes(open) {
		t.Errorf("a connection from before the change broke: %v", err)
	}
}

func TestAServerKeepsItsCertificateUntilTheNextIsWhole(t *testing.T) {
	files, next := testcert.New(t), testcert.New(t)
	config, watched := ServerTLS(files.Cert, files.Key)
	if err := watched.Load(); err != nil {
		t.Fatal(err)
	}
	address := echo(tls.NewListener(listen(t), config))
	trusting := func(f testcert.Files) *tls.Config {
		return &tls.Config{RootCAs: f.Authorities(t), ServerName: "127.0.0.1"}
	}
	chain := string(must(os.ReadFile(next.Cert))) + string(must(os.ReadFile(next.CA)))
	key := string(must(os.ReadFile(next.Key)))
	pair := must(tls.LoadX509KeyPair(next.Cert, next.Key))
	past := &x509.Certificate{NotAfter: time.Now().Add(-time.Hour)}
	der := must(x509.CreateCertificate(rand.Reader, past, past, pair.Leaf.PublicKey, pair.PrivateKey))
	for cause, contents := range map[string][2]string{
		"does not match": {chain, string(must(os.ReadFile(files.Key)))},
		"valid only":     {string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})), key},
		"cut off":        {chain[:len(chain)-100], key},
		"no certificate": {"", key},
		"key input":      {chain, key[:100]},
	} {
		err := watched.Apply([][]byte{[]byte(contents[0]), []byte(contents[1])})
		if err == nil || !strings.Contains(err.Error(), cause) || !echoes(connect(t, address, trusting(files))) {
			t.Errorf("%s: got %v", cause, err)
		}
	}

	fromWindows := func(text string) []byte { return []byte("\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")) }
	if err := watched.Apply([][]byte{fromWindows(chain), fromWindows(key)}); err != nil || !echoes(connect(t, address, trusting(next))) {
		t.Errorf("the next certificate is not in use: %v", err)
	}
}
