package e2e_test

import (
	"bytes"
	"fmt"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
)

func TestServeRestartsEveryChildAndLeavesNoOrphan(t *testing.T) {
	t.Parallel()
	p := serve(t, testmodel.Dir("gemma3"), t.TempDir())
	for i, name := range []string{"store", "prefill-0", "decode-0", "gateway"} {
		p.restartChild(name)
		// Nodes find a new store in the background.
		eventually(t, "hand-offs work after "+name+" died", func() bool {
			i += 4
			return p.complete(tokens(600, i)).Terrace.PrefillNode == "prefill-0"
		})
	}
	_ = p.Cmd.Process.Kill()
	p.awaitChildren()
}

func TestAReplyOutlivesItsDecodeNode(t *testing.T) {
	t.Parallel()
	failOver(t, "gemma3", 6000)
}

// failOver kills the decode node during a reply of so many tokens, and wants that reply unchanged.
func failOver(t *testing.T, name string, length int) {
	p := serve(t, testmodel.Dir(name), t.TempDir(), "--page-size=32")
	long := fmt.Sprintf(`"max_tokens": %d, "temperature": 1, "seed": 3, "presence_penalty": 1, "logprobs": 1`, length)
	var got completion
	var reply sync.WaitGroup
	reply.Go(func() { got = p.complete(tokens(600, 1), long) })
	eventually(t, "the reply has begun", func() bool { return p.metric("gateway", "terrace_gateway_completion_tokens_total") > 50 })
	p.restartChild("decode-0")
	reply.Wait()
	if p.metric("decode-0", "terrace_node_sampled_tokens_total") == 0 {
		t.Error("the reply ended before its node did")
	}
	if want := p.complete(tokens(600, 1), long); !bytes.Equal(got.Choices, want.Choices) {
		t.Error("the reply changed")
	}
}

func TestPagesThatOnlyThePrefillNodeHasAreNoMiss(t *testing.T) {
	t.Parallel()
	p := serve(t, testmodel.Dir("llama"), t.TempDir(), "--disk-cache=0")
	same := p.complete(tokens(600, 1))
	longer := p.complete(tokens(1100, 2), `"cache_salt": "a"`)
	p.complete(tokens(600, 2))
	p.awaitWritten("prefill-0", "decode-0")
	p.restartChild("store")
	p.restartChild("decode-0")
	theme := 2
	eventually(t, "hand-offs work again", func() bool {
		theme++
		return p.complete(tokens(600, theme)).Terrace.PrefillNode != ""
	})
	p.complete(tokens(600, 1)).expect(t, same, `device=599 ram=0 disk=0 computed=1 prefill="prefill-0" none`)
	p.complete(tokens(1100, 2)).expect(t, longer, `device=599 ram=0 disk=0 computed=501 prefill="prefill-0" new_suffix`)
}

func TestAFrozenStoreFailsNoRequest(t *testing.T) {
	t.Parallel()
	p := serve(t, testmodel.Dir("llama"), t.TempDir())
	want := p.complete(tokens(600, 1))
	p.signalChild("store", syscall.SIGSTOP)
	p.complete(tokens(600, 1), `"cache_salt": "a"`).expect(t, want, `device=0 ram=0 disk=0 computed=600 prefill="" store_unavailable`)
	p.signalChild("store", syscall.SIGCONT)
	theme := 1
	eventually(t, "hand-offs work again", func() bool {
		theme++
		return p.complete(tokens(600, theme)).Terrace.PrefillNode != ""
	})
}

func TestIdleProcessesUseNoCPU(t *testing.T) {
	t.Parallel()
	p := serve(t, testmodel.Dir("llama"), t.TempDir(), "--cpu-threads=2")
	p.complete(tokens(600, 1))
	used := func() (seconds float64) {
		for _, child := range []string{"store", "prefill-0", "decode-0", "gateway"} {
			seconds += p.metric(child, "process_cpu_seconds_total")
		}
		return seconds
	}
	// One spinning thread would use all of the time. The scrapes use a little.
	eventually(t, "an idle second costs next to nothing", func() bool {
		before := used()
		time.Sleep(time.Second)
		return used()-before < 0.2
	})
}
