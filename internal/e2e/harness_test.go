// Package e2e_test runs the terrace binary as its users do.
package e2e_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

var binary string

func TestMain(m *testing.M) {
	if binary = os.Getenv("TERRACE_TEST_BINARY"); binary != "" {
		m.Run()
		return
	}
	dir, err := os.MkdirTemp("", "terrace-e2e")
	if err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	binary = filepath.Join(dir, "terrace")
	info, _ := debug.ReadBuildInfo()
	race := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	if out, err := exec.Command("go", "build", fmt.Sprint("-race=", race), "-o", binary, "../../cmd/terrace").CombinedOutput(); err != nil {
		panic(string(out))
	}
	m.Run()
}

// process is a running terrace command.
type process struct {
	t      *testing.T
	cmd    *exec.Cmd
	exited chan struct{}
	url    string

	mu     sync.Mutex
	output bytes.Buffer
}

func (p *process) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(b)
}

func (p *process) log() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// start runs the binary in an empty folder, which is its home too. Arguments
// such as TERRACE_PORT=0 go to its environment.
func start(t *testing.T, args ...string) *process {
	p := &process{t: t, cmd: exec.Command(binary), exited: make(chan struct{})}
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = t.TempDir(), p, p
	p.cmd.Env = []string{"HOME=" + p.cmd.Dir, "HF_HUB_OFFLINE=1", "GORACE=atexit_sleep_ms=0"}
	if strings.HasPrefix(t.Name(), "TestGPU") { // which need the machine's libraries and cached kernels
		p.cmd.Env = os.Environ()
	} else {
		p.cmd.Env = append(p.cmd.Env, "TERRACE_DEVICE=cpu")
	}
	for _, arg := range args {
		if regexp.MustCompile(`^[A-Z_]+=`).MatchString(arg) {
			p.cmd.Env = append(p.cmd.Env, arg)
		} else {
			p.cmd.Args = append(p.cmd.Args, arg)
		}
	}
	if err := p.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		_ = p.cmd.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		_ = p.cmd.Process.Kill()
		<-p.exited
		p.awaitChildren()
		if t.Failed() || strings.Contains(p.log(), "DATA RACE") {
			t.Errorf("output of %v:\n%s", args, p.log())
		}
	})
	return p
}

// run returns a command's output and exit code.
func run(t *testing.T, args ...string) (string, int) {
	p := start(t, args...)
	eventually(t, fmt.Sprint(args, " exits"), p.done)
	return p.log(), p.cmd.ProcessState.ExitCode()
}

func (p *process) done() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// serve starts a stack with small budgets, which later flags override.
func serve(t *testing.T, model, dataDir string, flags ...string) *process {
	p := start(t, append([]string{
		"serve", "--model", model, "--data-dir", dataDir, "--port=0", "--cpu-threads=2",
		"--device-cache=32MiB", "--ram-cache=32MiB", "--disk-cache=64MiB",
	}, flags...)...)
	p.url = p.await(`serving .* at (https?://[\d.:]+)\. Try`)
	return p
}

// await returns the group of the pattern's last match in the output.
func (p *process) await(pattern string) (group string) {
	p.t.Helper()
	eventually(p.t, "the output has "+pattern, func() bool {
		exited := p.done()
		matches := regexp.MustCompile(pattern).FindAllStringSubmatch(p.log(), -1)
		if len(matches) > 0 {
			group = matches[len(matches)-1][1]
		}
		if group == "" && exited {
			p.t.Fatalf("exited without printing %s", pattern)
		}
		return group != ""
	})
	return group
}

func (p *process) stop() {
	p.t.Helper()
	_ = p.cmd.Process.Signal(syscall.SIGTERM)
	eventually(p.t, "the process stops", p.done)
	if code := p.cmd.ProcessState.ExitCode(); code != 0 {
		p.t.Fatalf("exit code %d", code)
	}
}

func (p *process) signalChild(name string, signal syscall.Signal) {
	pid, _ := strconv.Atoi(p.await(`process started name=` + name + ` pid=(\d+)\n`))
	if err := syscall.Kill(pid, signal); err != nil {
		p.t.Fatal(err)
	}
}

// restartChild kills a child, and waits until its successor serves.
func (p *process) restartChild(name string) {
	p.t.Helper()
	lives := func() int {
		return len(regexp.MustCompile(`\[`+name+`\] .*(is ready|listening url)`).FindAllString(p.log(), -1))
	}
	before := lives()
	p.signalChild(name, syscall.SIGKILL)
	eventually(p.t, name+" is back", func() bool { return lives() > before })
	p.awaitHealth()
}

func (p *process) awaitHealth() {
	eventually(p.t, "the stack is healthy", func() bool { return get(p.t, p.url+"/health").status == http.StatusOK })
}

func (p *process) awaitChildren() {
	for _, match := range regexp.MustCompile(`process started name=\S+ pid=(\d+)`).FindAllStringSubmatch(p.log(), -1) {
		eventually(p.t, "no orphan is left", func() bool {
			path, _ := os.Readlink("/proc/" + match[1] + "/exe")
			return path != binary
		})
	}
}

// metric reads one series of a child.
func (p *process) metric(child, series string) float64 {
	p.t.Helper()
	url := p.url + "/metrics"
	if child != "gateway" {
		url = p.await(`\[` + child + `\] .* metrics=(\S+)\n`)
	}
	match := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(series) + ` (\S+)$`).FindStringSubmatch(get(p.t, url).body)
	if match == nil {
		p.t.Fatalf("%s has no metric %s", child, series)
	}
	value, _ := strconv.ParseFloat(match[1], 64)
	return value
}

// settle waits until every node has written its pages and let go of them.
func (p *process) settle(nodes ...string) {
	for _, node := range nodes {
		eventually(p.t, node+" holds no page", func() bool { return p.metric(node, `terrace_node_device_bytes{state="in_use"}`) == 0 })
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(90 * time.Second); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never happened: %s", what)
		}
	}
}

type response struct {
	status int
	body   string
}

func read(t *testing.T, r *http.Response, err error) response {
	t.Helper()
	if err != nil {
		t.Error(err)
		return response{}
	}
	defer func() { _ = r.Body.Close() }()
	body, err := io.ReadAll(r.Body)
	if err != nil {
		t.Error(err)
	}
	return response{r.StatusCode, string(body)}
}

func get(t *testing.T, url string) response {
	r, err := http.Get(url)
	return read(t, r, err)
}

func post(t *testing.T, url, body string) response {
	r, err := http.Post(url, "application/json", strings.NewReader(body))
	return read(t, r, err)
}

// path is a response's terrace object.
type path struct {
	Cached      struct{ Device, RAM, Disk int }
	Computed    int
	PrefillNode string `json:"prefill_node"`
	MissReason  string `json:"miss_reason"`
}

func (p path) String() string {
	return fmt.Sprintf("device=%d ram=%d disk=%d computed=%d prefill=%q %s", p.Cached.Device, p.Cached.RAM, p.Cached.Disk, p.Computed, p.PrefillNode, p.MissReason)
}

// completion keeps the choices as text, so equal ones have equal logprobs.
type completion struct {
	Choices json.RawMessage
	Terrace path
	took    time.Duration
}

// complete asks for a greedy reply, unless fields say otherwise.
func (p *process) complete(prompt any, fields ...string) (c completion) {
	p.t.Helper()
	encoded, _ := json.Marshal(prompt)
	fields = append([]string{`"temperature": 0, "max_tokens": 24, "ignore_eos": true, "logprobs": 5, "prompt": ` + string(encoded)}, fields...)
	begun := time.Now()
	r := post(p.t, p.url+"/v1/completions", "{"+strings.Join(fields, ",")+"}")
	c.took = time.Since(begun)
	if err := json.Unmarshal([]byte(r.body), &c); err != nil || r.status != http.StatusOK || !strings.Contains(string(c.Choices), "top_logprobs") {
		p.t.Errorf("status %d: %s", r.status, r.body)
	}
	return c
}

func tokens(n, theme int) []int {
	ids := make([]int, n)
	for i := range ids {
		ids[i] = 10 + (i*i/3+i*theme+theme)%300
	}
	return ids
}
