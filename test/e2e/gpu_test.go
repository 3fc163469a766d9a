package e2e_test

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/terrace-kv/terrace/internal/bench"
	"github.com/terrace-kv/terrace/internal/testutil/testgpu"
	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
)

// onGPU returns the flags for a real card or the emulator, and then more.
func onGPU(t *testing.T, more ...string) []string {
	flags := []string{"--device=cuda", "--page-size=64", "--chunked-prefill-size=100"}
	for _, dir := range testgpu.LibDirs(t) {
		flags = append(flags, "--cuda-lib-dir="+dir)
	}
	return append(flags, more...)
}

// faulty returns the flags for the emulator, and a way to turn one of its faults on.
func faulty(t *testing.T) (flags []string, inject func(string) (undo func())) {
	testgpu.Emulator(t)
	dir := t.TempDir()
	return onGPU(t, "EMULATOR_FAULTS="+dir), func(name string) func() {
		write(t, filepath.Join(dir, name), "")
		return func() { _ = os.Remove(filepath.Join(dir, name)) }
	}
}

// expectNear wants the same logprobs, within a tolerance, up to a near tie.
func (c completion) expectNear(t *testing.T, want completion, tolerance float64, path string) {
	t.Helper()
	var got, right []struct {
		Logprobs struct {
			Tokens []string
			Values []float64 `json:"token_logprobs"`
		}
	}
	if json.Unmarshal(c.Choices, &got) != nil || json.Unmarshal(want.Choices, &right) != nil || c.Terrace.String() != path {
		t.Fatalf("the path was\n%s, want\n%s", c.Terrace, path)
	}
	a, b := got[0].Logprobs, right[0].Logprobs
	for i := range b.Tokens {
		if !(math.Abs(a.Values[i]-b.Values[i]) <= tolerance) {
			t.Errorf("%s: token %d has logprob %v, want %v", path, i, a.Values[i], b.Values[i])
		}
		if a.Tokens[i] != b.Tokens[i] {
			break
		}
	}
}

func TestGPUHandOffThroughEveryTier(t *testing.T) {
	for _, c := range []struct {
		model, dtype, transport string
		tolerance               float64
	}{{"gemma3", "auto", "shm", 0.15}, {"nanbeige", "fp8_e4m3", "tcp", 0.5}} {
		t.Run(c.model, func(t *testing.T) {
			t.Parallel()
			model := testmodel.Dir(c.model)
			prompt := tokens(290, 1)
			dir := t.TempDir()
			want := serve(t, model, t.TempDir(), "--device=cpu", "--prefill=0", "--kv-cache-dtype="+c.dtype).complete(prompt)

			flags := onGPU(t, "--kv-cache-dtype="+c.dtype, "--transport="+c.transport, "--remote-prefill-min=100")
			p := serve(t, model, dir, append(flags, "--prefill=1")...)
			p.complete(prompt).expectNear(t, want, c.tolerance, `device=0 ram=0 disk=0 computed=290 prefill="prefill-0" cold`)
			if got := p.metric("decode-0", "terrace_node_computed_tokens_total"); got != 24 {
				t.Errorf("the decode node computed %v tokens for a reply of 24", got)
			}
			p.complete(prompt).expectNear(t, want, c.tolerance, `device=289 ram=0 disk=0 computed=1 prefill="" none`)
			p.awaitWritten("prefill-0", "decode-0")
			p.evictTails()
			// The same pages and steps give the same bits. The reply fills no page,
			// which would be swapped for the one that the hand-off computed.
			hit := p.complete(prompt)
			hit.expectNear(t, want, c.tolerance, `device=256 ram=0 disk=0 computed=34 prefill="" none`)
			p.awaitWritten("prefill-0", "decode-0")
			p.restartChild("decode-0")
			p.complete(prompt).expect(t, hit, `device=0 ram=256 disk=0 computed=34 prefill="" none`)
			p.Stop()
			serve(t, model, dir, append(flags, "--prefill=0")...).complete(prompt).expect(t, hit, `device=0 ram=0 disk=256 computed=34 prefill="" none`)
		})
	}
}

func TestGPUNodesGoRoundTheVisibleCards(t *testing.T) {
	t.Parallel()
	flags, inject := faulty(t)
	inject("no-pinning")
	p := start(t, append([]string{
		"serve", "--model", testmodel.Dir("llama"), "--data-dir", t.TempDir(), "--port=0", "--ram-cache=8MiB", "--disk-cache=0",
		"--mem-fraction-static=0.4", "--remote-prefill-min=1", "CUDA_VISIBLE_DEVICES=3,2",
	}, flags...)...)
	p.url = p.await(`serving .* at (http://[\d.:]+)\. Try`)
	// The emulator's card n has 3 + n GiB, of which 600 MiB are in use. A node needs a little over 1 GiB.
	for index, node := range []string{"decode-0", "prefill-0"} {
		card := 3 - index
		labels := fmt.Sprintf(`{gpu="%d",name="Emulated card %d",uuid="abababab-abab-abab-abab-ababababab%02d"}`, index, card, card)
		for name, want := range map[string]float64{
			"temperature_celsius": float64(40 + card), "memory_total_bytes": float64((3 + card) << 30), "utilization_ratio": 0.25, "power_watts": 70.5,
		} {
			if got := p.metric(node, "terrace_gpu_"+name+labels); got != want {
				t.Errorf("%s has %s %v", node, name, got)
			}
		}
		row := fmt.Sprintf(`%s .* GPU %d Emulated card %d, 25%% busy, .* of %d.0 GiB, %d °C`, node, index, card, 3+card, 40+card)
		if out, _ := run(t, "nodes", "--addr", p.url); !regexp.MustCompile(row).MatchString(out) {
			t.Errorf("terrace nodes lacks %s:\n%s", row, out)
		}
		room := 0.4*float64(3+card)*1024 - 600 - 1024
		if got := p.metric(node, `terrace_node_device_bytes{state="free"}`) / (1 << 20); got > room || got < room-64 {
			t.Errorf("%s has a device tier of %v MiB, with room for %v", node, got, room)
		}
	}
	if !strings.Contains(p.Log(), "GPU fast path: fused products") {
		t.Error("the log has no verdict on fused products")
	}
	if got := p.complete(tokens(100, 1)).Terrace; got.PrefillNode != "prefill-0" || !strings.Contains(p.Log(), "are staged") {
		t.Errorf("without pinning, the path was %s", got)
	}
}

func TestGPUModelsShareTheCardsAndTheirMemory(t *testing.T) {
	t.Parallel()
	flags, _ := faulty(t)
	model := testmodel.Dir("llama")
	p := start(t, append([]string{
		"serve", "--model", model, "--served-model-name=a", "--data-dir", t.TempDir(), "--port=0", "--ram-cache=8MiB", "--disk-cache=0",
		"--extra-model=" + model + ",served-model-name=b,gpu=0", "--extra-model=" + model + ",served-model-name=c,device=auto",
		"--mem-fraction-static=0.5", "--disable-fast-paths", "CUDA_VISIBLE_DEVICES=3,2",
	}, flags...)...)
	p.url = p.await(`serving a, b, c at (http://[\d.:]+)\. Try`)
	nodes, _ := run(t, "nodes", "--addr", p.url)
	if strings.Contains(nodes, "prefill") {
		t.Errorf("a prefill node takes memory, though no card is spare:\n%s", nodes)
	}
	// The first card has 6 GiB and the second 5, of which 600 MiB are in use. A node needs a little over 1 GiB.
	shared, alone := (0.5*6*1024-600)/2-1024, 0.5*5*1024-600-1024
	for i, want := range []struct {
		model string
		card  int
		room  float64
	}{{"a", 1, alone}, {"b", 0, shared}, {"c", 0, shared}} {
		node := fmt.Sprint("decode-", i)
		if row := fmt.Sprintf(`%s .* %s .* GPU %d `, node, want.model, want.card); !regexp.MustCompile(row).MatchString(nodes) {
			t.Errorf("terrace nodes lacks %s:\n%s", row, nodes)
		}
		if got := p.metric(node, `terrace_node_device_bytes{state="free"}`) / (1 << 20); got > want.room || got < want.room-64 {
			t.Errorf("%s has a device tier of %v MiB, with room for %v", node, got, want.room)
		}
	}
	p.complete(tokens(10, 1), `"model": "c"`, `"max_tokens": 2`)
	if p.metric("decode-2", "terrace_node_computed_tokens_total") == 0 {
		t.Error("the third model's node did not compute its request")
	}
}

func TestGPUFaultsRestartTheNodeAndFailNoRequest(t *testing.T) {
	t.Parallel()
	flags, inject := faulty(t)
	p := serve(t, testmodel.Dir("llama"), t.TempDir(), append(flags, "--watchdog-timeout=3s", "--restart-wait=1m", "--disable-fast-paths")...)
	if strings.Contains(p.Log(), "fast path") {
		t.Error("a fast path was tried")
	}
	if strings.Contains(p.Log(), "prefill-0") {
		t.Error("one GPU got a prefill node")
	}
	want := p.complete(tokens(20, 1))
	for _, c := range [][2]string{{"hang", "a step has hung"}, {"crash", "the device failed"}} {
		undo := inject(c[0])
		var request sync.WaitGroup
		var got completion
		request.Go(func() { got = p.complete(tokens(20, 1)) })
		p.await(`\[decode-0\] terrace: error: (` + c[1] + `)`)
		undo()
		request.Wait()
		got.expect(t, want, "%s", want.Terrace)
		p.awaitHealth()
	}
}

func TestGPURefusalsNameTheCause(t *testing.T) {
	t.Parallel()
	flags, inject := faulty(t)
	base := []string{"serve", "--model", testmodel.Dir("llama"), "--data-dir", t.TempDir(), "--port=0", "--ram-cache=8MiB", "--disk-cache=0"}
	for _, c := range [][3]string{
		{"none", "--gpu=1", `no GPU 1; .* \[0 \(Emulated card 0\)\]`},
		{"none", "CUDA_VISIBLE_DEVICES=", "CUDA_ERROR_NO_DEVICE.*CUDA_VISIBLE_DEVICES"},
		{"none", "--mem-fraction-static=0.4", "--mem-fraction-static 0.4 leaves none"},
		{"none", "--device-cache=2GiB", "free on the GPU.*--device-cache"},
		{"old-card", "--gpu=0", "is sm_70, and Terrace needs sm_80"},
		{"wrong-products", "--device-cache=8MiB", "will not serve .*attention.* differs from the CPU"},
	} {
		undo := inject(c[0])
		out, code := run(t, slices.Concat(base, flags, c[1:2])...)
		undo()
		if code == 0 || !regexp.MustCompile("(?m)^terrace: error: .*"+c[2]).MatchString(out) {
			t.Errorf("%v: exit code %d, and\n%s", c, code, out)
		}
	}

	defer inject("wrong-products")()
	out, code := run(t, slices.Concat([]string{"doctor", "--quick"}, flags[3:])...)
	if code == 0 || !strings.Contains(out, "FAIL  GPU 0 attention") || !strings.Contains(out, "ok    GPU 0 SiLU gate") {
		t.Errorf("doctor's exit code was %d, and\n%s", code, out)
	}
	if !strings.Contains(out, "GPU 0 fast paths, int8 weights: packed products with int8 weights in groups of 32 not used (its results differ") {
		t.Errorf("doctor has no verdict against the packed products:\n%s", out)
	}
	inject("old-card")
	p := serve(t, testmodel.Dir("llama"), t.TempDir(), append(flags, "--device=auto")...)
	p.await(`(using the CPU.* is sm_70)`)
}

func TestGPUBenchReportsEveryFigure(t *testing.T) {
	t.Parallel()
	testgpu.Emulator(t)
	out, code := run(t, append([]string{
		"bench", "engine", "--model", testmodel.Dir("llama"), "--json", "--rounds=1", "--data-dir", t.TempDir(),
		"--prefill-tokens=60", "--decode-tokens=8", "--repeat-tokens=70",
	}, onGPU(t)...)...)
	var r bench.Report
	if code != 0 || json.Unmarshal([]byte(out[strings.Index(out, "{"):]), &r) != nil || r.Decode.Share <= 0 || r.PageLoads.Share <= 0 || len(r.FirstToken) != 4 {
		t.Error(out)
	}
}
