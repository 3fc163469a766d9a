package e2e_test

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
)

func (c completion) expect(t *testing.T, want completion, path string, args ...any) {
	t.Helper()
	path = fmt.Sprintf(path, args...)
	if c.Terrace.String() != path {
		t.Errorf("the path was\n%s, want\n%s", c.Terrace, path)
	}
	if !bytes.Equal(c.Choices, want.Choices) {
		t.Errorf("%s: the answer is\n%s, want\n%s", path, c.Choices, want.Choices)
	}
}

// everyPath computes a prompt locally and without speculation, and wants that answer from every other path.
func everyPath(t *testing.T, model string, prompt any, pageSize int, flags ...string) {
	flags = append(flags, fmt.Sprint("--page-size=", pageSize))
	plain := slices.DeleteFunc(slices.Clone(flags), func(flag string) bool { return strings.HasPrefix(flag, "--speculative") })
	local := serve(t, model, t.TempDir(), append(plain, "--prefill=0", "--cpu-threads=2", "--chunked-prefill-size=100")...)
	want := local.complete(prompt)
	local.Stop()
	n := want.Terrace.Computed
	hit := (n - 1) / pageSize * pageSize
	want.expect(t, want, `device=0 ram=0 disk=0 computed=%d prefill="" cold`, n)

	dir := t.TempDir()
	p := serve(t, model, dir, flags...)
	p.complete(prompt).expect(t, want, `device=0 ram=0 disk=0 computed=%d prefill="prefill-0" cold`, n)
	if got := p.metric("decode-0", "terrace_node_computed_tokens_total"); got != 24 {
		t.Errorf("the decode node computed %v tokens for a reply of 24", got)
	}
	repeat := n - 1
	if isRecurrent(model) {
		repeat = hit
	}
	p.complete(prompt).expect(t, want, `device=%d ram=0 disk=0 computed=%d prefill="" none`, repeat, n-repeat)
	p.awaitWritten("prefill-0", "decode-0")
	p.restartChild("decode-0")
	p.complete(prompt).expect(t, want, `device=0 ram=%d disk=0 computed=%d prefill="" none`, hit, n-hit)
	p.Stop()

	p = serve(t, model, dir, flags...)
	p.complete(prompt).expect(t, want, `device=0 ram=0 disk=%d computed=%d prefill="" none`, hit, n-hit)
	t.Logf("%d tokens, the same on every path: %.200s", n, want.Choices)
}

func TestEveryPathGivesTheSameAnswer(t *testing.T) {
	t.Parallel()
	for i, name := range testmodel.Names {
		t.Run(name, func(t *testing.T) {
			everyPath(t, testmodel.Dir(name), tokens([]int{700, 1024, 1025, 1000, 777}[i%5], 1), []int{256, 64, 256, 32, 48}[i%5],
				"--transport="+[]string{"shm", "tcp"}[i%2])
		})
	}
}

func TestEveryPathGivesTheSameAnswerInFP8(t *testing.T) {
	t.Parallel()
	everyPath(t, testmodel.Dir("gemma3"), tokens(700, 1), 48, "--kv-cache-dtype=fp8_e4m3")
}

func TestRealEveryPathGivesTheSameAnswer(t *testing.T) {
	model := testmodel.Real(t)
	text, err := os.ReadFile("../../scripts/model_fixture_text.txt")
	if err != nil {
		t.Fatal(err)
	}
	everyPath(t, model, strings.Repeat(string(text), 3)[:14000], 256, "--cpu-threads=2", "--device-cache=256MiB", "--ram-cache=256MiB", "--disk-cache=256MiB")
}

func TestBatchAndChunkSizesChangeNothing(t *testing.T) {
	for _, name := range []string{"llama", "gemma3"} {
		t.Run(name, func(t *testing.T) {
			ask := func(p *process, i int) completion {
				// Prompts share prefixes, and every other one samples.
				prompt := append(tokens(150*(i%3), 1), tokens(30+40*i, i)...)
				return p.complete(prompt, fmt.Sprintf(`"max_tokens": 150, "temperature": %d, "seed": 7, "frequency_penalty": 0.5`, i%2))
			}
			var want [8]completion
			alone := serve(t, testmodel.Dir(name), t.TempDir(), "--prefill=0", "--cpu-threads=1", "--page-size=1024")
			for i := range want {
				want[i] = ask(alone, i)
			}
			alone.Stop()
			for _, flags := range [][]string{
				{"--page-size=16", "--chunked-prefill-size=7", "--max-prefill-tokens=3", "--remote-prefill-min=200", "--max-running-requests=3"},
				{"--page-size=64", "--chunked-prefill-size=130", "--remote-prefill-min=1", "--prefill=2", "--decode=2", "--transport=tcp"},
				{"--page-size=32", "--chunked-prefill-size=32", "--remote-prefill-min=100", "--device-cache=512KiB", "--ram-cache=128KiB"},
			} {
				p := serve(t, testmodel.Dir(name), t.TempDir(), append(flags, "--cpu-threads=2")...)
				var streams sync.WaitGroup
				for i := range 2 * len(want) {
					streams.Go(func() {
						if got := ask(p, i/2); !bytes.Equal(got.Choices, want[i/2].Choices) {
							t.Errorf("%v changes the answer to prompt %d", flags, i/2)
						}
					})
				}
				streams.Wait()
				p.Stop()
			}
		})
	}
}

func TestOtherWeightsTypesAndPageSizesShareNothing(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	prompt := tokens(300, 1)
	p := serve(t, testmodel.Dir("llama"), dir, "--prefill=0")
	want := p.complete(prompt)
	p.complete(prompt, `"cache_salt": "mine"`).expect(t, want, `device=0 ram=0 disk=0 computed=300 prefill="" cold`)
	p.Stop()
	for flag, sameAnswer := range map[string]bool{"--load-format=dummy": false, "--kv-cache-dtype=fp8_e4m3": false, "--page-size=128": true, "--quantization=int8": false} {
		p := serve(t, testmodel.Dir("llama"), dir, "--prefill=0", flag)
		if other := p.complete(prompt); other.Terrace.Computed != 300 || bytes.Equal(other.Choices, want.Choices) != sameAnswer {
			t.Errorf("%s got %s", flag, other.Terrace)
		}
		p.Stop()
	}
}
