package e2e_test

import (
	"bufio"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/terrace-kv/terrace/internal/testutil/testcert"
	"github.com/terrace-kv/terrace/internal/testutil/testproc"
)

// jsonLog returns the messages of each process, and fails unless every line is JSON that names one.
func jsonLog(t *testing.T, output string) map[string]string {
	messages := map[string]string{}
	for line := range strings.Lines(output) {
		var record struct{ Time, Level, Msg, Process string }
		if err := json.Unmarshal([]byte(line), &record); err != nil || record.Process == "" || record.Time == "" || record.Level == "" {
			t.Errorf("this line is not in the log's format: %s", line)
		}
		messages[record.Process] += record.Msg + "\n"
	}
	return messages
}

func TestServeRunsFromAFileLogsJSONAndReloads(t *testing.T) {
	t.Parallel()
	files, first, second := testcert.New(t), testcert.New(t), testcert.New(t)
	files.Replace(t, first)
	config := filepath.Join(filepath.Dir(files.Cert), "terrace.yaml")
	write(t, config, "model: org/large\nengine: sglang\nengine-args: [--tp-size, 2]\nport: 0\nlog-format: json\n"+
		"data-dir: data\nram-cache: 8MiB\ndisk-cache: 8MiB\nssl-certfile: cert.pem\nssl-keyfile: key.pem\nserve:\n  decode: 1\n")
	p := start(t, append(mockEngineEnv(t), "serve", "TERRACE_CONFIG="+config, "GRPC_GO_LOG_SEVERITY_LEVEL=info")...)
	p.await(`"(process started)"`)
	p.Signal(syscall.SIGHUP) // while its children start
	address := p.await(`"msg":"serving".*"url":"https://([^"]+)"`)

	// The children need no file, and a connection outlives its certificate.
	write(t, config, "not: [valid")
	dial := func(trusted testcert.Files) (*tls.Conn, error) {
		return tls.Dial("tcp", address, &tls.Config{RootCAs: trusted.Authorities(t)})
	}
	open := must(dial(first))
	defer func() { _ = open.Close() }()
	files.Replace(t, second)
	p.Signal(syscall.SIGHUP)
	p.await(`"(reloaded the gateway's certificate)","process":"gateway"`)
	write(t, files.Key, "")
	p.Signal(syscall.SIGHUP)
	p.await(`(?s)"reloaded the gateway's.*"ERROR","msg":"(cannot reload the gateway's certificate)`)
	renewed := must(dial(second))
	defer func() { _ = renewed.Close() }()
	for _, conn := range []net.Conn{open, renewed} {
		must(io.WriteString(conn, "GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n"))
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		if r := read(t, response, err); testproc.Metrics(r.body)["terrace_reload_failing"] != 1 {
			t.Errorf("got %d %s", r.status, r.body)
		}
	}
	if _, err := dial(first); err == nil {
		t.Error("the first certificate is still in use")
	}
	p.await(`"msg":"(http: TLS handshake error).*"process":"gateway"`)
	p.await(`"process":"store","library":"(grpc)"`)
	p.Stop()

	log := jsonLog(t, p.Log())
	if got := slices.Sorted(maps.Keys(log)); !slices.Equal(got, []string{"decode-0", "decode-0/sglang", "gateway", "serve", "store"}) {
		t.Errorf("the processes are %q", got)
	}
	if !strings.Contains(log["decode-0/sglang"], `"--tp-size" "2"]`) || strings.Contains(p.Log(), "process died") {
		t.Error("the engine lacks its arguments, or a process died of SIGHUP")
	}
}

func TestTheCauseOfAnExitIsJSONToo(t *testing.T) {
	t.Parallel()
	for flags, cause := range map[string]string{
		"--engine=sglang|--|--fail": "decode-0 failed to start (exit status 1): sglang failed to start (exit status 3): out of memory\n",
		"--port=x":                  `--port: expected a valid 16 bit uint but got "x"` + "\n",
	} {
		out, code := startExternal(t, strings.Split("--log-format=json|"+flags, "|")...).Wait()
		if code == 0 || !strings.HasSuffix(jsonLog(t, out)["serve"], cause) {
			t.Errorf("%s: exit code %d, and\n%s", flags, code, out)
		}
	}
}

func TestAClosedTerminalStopsAServerCleanly(t *testing.T) {
	t.Parallel()
	window, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	if err != nil {
		t.Skip("needs a pseudo-terminal:", err)
	}
	if err := unix.IoctlSetPointerInt(int(window.Fd()), unix.TIOCSPTLCK, 0); err != nil {
		t.Fatal(err)
	}
	number := must(unix.IoctlGetInt(int(window.Fd()), unix.TIOCGPTN))
	terminal := must(os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0))
	defer func() { _ = terminal.Close() }()
	// The tests themselves may run under nohup.
	cmd := testproc.Command(t, "env", "--default-signal=HUP", testproc.Binary, "store", "--port=0", "--ram-cache=1MiB", "--disk-cache=0")
	cmd.Stdin = terminal
	cmd.SysProcAttr.Setsid = true
	cmd.SysProcAttr.Setctty = true
	p := &process{Process: testproc.Start(t, cmd), t: t}
	p.await(`(store is ready)`)

	_ = window.Close()
	if out, code := p.Wait(); code != 0 || !strings.Contains(out, "the terminal has closed") {
		t.Errorf("exit code %d", code)
	}
}
