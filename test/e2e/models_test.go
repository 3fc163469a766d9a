package e2e_test

import (
	"bytes"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/terrace-kv/terrace/internal/testutil/testjson"
	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
)

// modelClient sends one model the same request over and over, and keeps the replies.
type modelClient struct {
	name    string
	count   atomic.Int32
	mu      sync.Mutex
	replies map[string]int
}

func (c *modelClient) ask(gateway *process) string {
	return string(gateway.complete(tokens(300, 1), `"model": "`+c.name+`"`).Choices)
}

func (c *modelClient) run(gateway *process, done *atomic.Bool) {
	for !done.Load() {
		reply := c.ask(gateway)
		c.mu.Lock()
		c.replies[reply]++
		c.mu.Unlock()
		c.count.Add(1)
		time.Sleep(25 * time.Millisecond) // which leaves the cores to the nodes that are starting
	}
}

func TestARollingUpgradeOfOneModelFailsNoRequestOfEither(t *testing.T) {
	t.Parallel()
	const listening = `listening grpc=(\S+) `
	store := "--store=" + start(t, "store", "--port=0", "--data-dir", t.TempDir(), "--ram-cache=32MiB", "--disk-cache=0").await(listening)
	decode := func(weights, name, port string) (*process, string) {
		node := start(t, "decode", "--model="+testmodel.Dir(weights), "--served-model-name="+name, store, "--port="+port, "--device-cache=32MiB", "--cpu-threads=1")
		return node, node.await(listening)
	}
	_, small := decode("gemma3", "small", "0")
	large := map[string]*process{}
	args := []string{
		"gateway", "--model=" + testmodel.Dir("llama"), "--served-model-name=large", store, "--port=0", "--decode=" + small,
		"--extra-model=" + testmodel.Dir("gemma3") + ",served-model-name=small",
	}
	for range 2 {
		node, address := decode("llama", "large", "0")
		large[address] = node
		args = append(args, "--decode="+address)
	}
	gateway := start(t, args...)
	gateway.url = gateway.await(`listening url=(\S+)\n`)
	gateway.awaitHealth()

	upgraded, other := &modelClient{name: "large", replies: map[string]int{}}, &modelClient{name: "small", replies: map[string]int{}}
	before, untouched := upgraded.ask(gateway), other.ask(gateway)
	var done atomic.Bool
	var load sync.WaitGroup
	stopLoad := func() {
		done.Store(true)
		load.Wait()
	}
	defer stopLoad()
	for _, c := range []*modelClient{upgraded, upgraded, other, other} {
		load.Go(func() { c.run(gateway, &done) })
	}
	bothGoOn := func() {
		a, b := upgraded.count.Load(), other.count.Load()
		eventually(t, "both models answer", func() bool { return upgraded.count.Load() > a+3 && other.count.Load() > b+3 })
	}
	for address, old := range large {
		bothGoOn()
		if out, code := run(t, "drain", address, "--addr", gateway.url); code != 0 {
			t.Fatal(out)
		}
		old.Stop()
		bothGoOn()
		decode("qwen2", "large", address[strings.LastIndex(address, ":")+1:])
		gateway.awaitHealth()
	}
	bothGoOn()
	stopLoad()

	after := upgraded.ask(gateway)
	if before == after || before == untouched || after == untouched {
		t.Fatal("the three sets of weights do not give three replies")
	}
	if len(upgraded.replies) != 2 || upgraded.replies[before] == 0 || upgraded.replies[after] == 0 {
		t.Errorf("the upgraded model gave %d different replies, %d of them old and %d new", len(upgraded.replies), upgraded.replies[before], upgraded.replies[after])
	}
	if other.replies[untouched] != int(other.count.Load()) {
		t.Errorf("only %d of the other model's %d replies are its own", other.replies[untouched], other.count.Load())
	}
	t.Logf("%d requests to the upgraded model and %d to the other", upgraded.count.Load(), other.count.Load())
}

func TestServeRunsSeveralModelsOnOneStore(t *testing.T) {
	t.Parallel()
	p := serve(t, testmodel.Dir("llama"), t.TempDir(), slices.Concat(mockEngineEnv(t), []string{
		"--served-model-name=large", "--prefill=0", "--context-length=1024", "--page-size=32",
		"--extra-model", testmodel.Dir("gemma3") + `,served-model-name=small,model-alias=*haiku*,override-generation-config={"max_new_tokens": 3, "top_k": 1}`,
		"--extra-model", "org/huge,engine=sglang,engine-args=--tp-size 2",
	})...)
	p.await(`serving (large, small, org/huge) at`)
	p.await(`\[decode-2\] \[sglang\] cards=.*("--tp-size" "2")\]\n`)
	listed := regexp.MustCompile(`"id":"large".*"max_model_len":1024.*"id":"small".*"max_model_len":8192.*"id":"org/huge".*"max_model_len":4096`)
	if models := get(t, p.url+"/v1/models").body; !listed.MatchString(models) {
		t.Errorf("the models are %s", models)
	}
	for name, want := range map[string]string{
		"gpt-5":            `"model":"large".*"decode_node":"decode-0"`,
		"claude-haiku-4-5": `"model":"small".*"completion_tokens":3,.*"decode_node":"decode-1"`,
		"org/huge":         `"model":"org/huge".*"mocked"`,
	} {
		limit := map[string]string{"gpt-5": `"max_tokens": 2,`}[name]
		r := post(t, p.url+"/v1/chat/completions", `{`+limit+`"model": "`+name+`", "ignore_eos": true, "messages": [{"role": "user", "content": "Hi"}]}`)
		if r.status != http.StatusOK || !regexp.MustCompile(want).MatchString(r.body) {
			t.Errorf("%s: got %d %s", name, r.status, r.body)
		}
	}
	if engines := get(t, p.url+"/metrics/engines").body; strings.Count(engines, "terrace_node=") != 1 || !strings.Contains(engines, `"decode-2"`) {
		t.Errorf("the engines' metrics are %s", engines)
	}

	// One prompt has other pages under each model, and a body's model says which a command means.
	prompt := tokens(100, 2)
	body := func(model string) string {
		return fmt.Sprintf("%q", `{"model": "`+model+`", "prompt": `+strings.ReplaceAll(fmt.Sprint(prompt), " ", ",")+`}`)
	}
	expectCached := func(model string, want bool) {
		t.Helper()
		r := post(t, p.url+"/v1/cache/explain", `{"bodies": [`+body(model)+`]}`)
		matched, _ := testjson.At(t, r.body, "prompts.0.matched_tokens")
		if r.status != http.StatusOK || (fmt.Sprint(matched) != "0") != want {
			t.Errorf("%s: got %d %s", model, r.status, r.body)
		}
	}
	first := p.complete(prompt, `"model": "small"`)
	expectCached("small", true)
	expectCached("large", false)
	p.complete(prompt)
	expectCached("large", true)
	p.awaitWritten("decode-0", "decode-1")
	if r := post(t, p.url+"/v1/cache/evict", `{"body": `+body("large")+`}`); r.status != http.StatusOK {
		t.Errorf("evict: got %d %s", r.status, r.body)
	}
	expectCached("large", false)

	p.restartChild("decode-1")
	again := p.complete(prompt, `"model": "small"`)
	if again.Terrace.Cached.RAM == 0 || !bytes.Equal(again.Choices, first.Choices) {
		t.Errorf("after a restart the reply changed, or the store had no page: %s", again.Terrace)
	}
}
