package e2e_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"iter"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ulikunitz/xz"

	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
)

// tracedPrompt is a prompt as a trace has it: a number for each whole page, and then some tokens.
type tracedPrompt struct {
	blocks []int
	tail   int
}

func (p tracedPrompt) spell(pageSize int) (prompt []int) {
	for _, block := range p.blocks {
		prompt = append(prompt, 10+block/300, 10+block%300)
		prompt = append(prompt, tokens(pageSize-2, 1)...)
	}
	return append(prompt, slices.Repeat([]int{5}, p.tail)...)
}

// conversations grow a few blocks a turn, and now and then go back. Their tails are the given ones, in turn.
func conversations(tails ...int) (prompts []tracedPrompt) {
	random := rand.New(rand.NewPCG(1, 1))
	next := 10
	open := make([][]int, 8)
	for n := range 150 {
		c := &open[random.IntN(1+random.IntN(len(open)))]
		switch {
		case len(*c) == 0 || len(*c) > 50:
			*c = []int{1, 2, 3, 4, 5, 6}
		case random.IntN(10) == 0:
			*c = slices.Clone((*c)[:len(*c)-3])
		}
		for range 3 + random.IntN(3) {
			*c = append(*c, next)
			next = next + 1
		}
		prompts = append(prompts, tracedPrompt{*c, tails[n%len(tails)]})
	}
	return prompts
}

func TestReplayPredictsARealStack(t *testing.T) {
	t.Parallel()
	// Each device tier holds one longest prompt, so nearly every hit is the store's.
	t.Run("sliding window", func(t *testing.T) {
		t.Parallel()
		stack := replayedStack{model: "gemma3", pageSize: 32, ramCache: "2MiB", deviceCache: "560KiB"}
		stack.compare(t, conversations(1))
	})
	// A prompt's tail decides whether it gets a snapshot one page before its end.
	t.Run("recurrent state", func(t *testing.T) {
		t.Parallel()
		stack := replayedStack{model: "qwen35", pageSize: 48, ramCache: "2560KiB", deviceCache: "1MiB"}
		stack.compare(t, conversations(1, 40, 47))
	})
}

func TestReplayPredictsARealStackOnATrace(t *testing.T) {
	stack := replayedStack{model: "qwen35", pageSize: 64, ramCache: "10MiB", deviceCache: "2560KiB"}
	stack.compare(t, scaledDown(t, stack.pageSize))
}

// traceLine is a request of a trace with blocks of 256 tokens.
type traceLine struct {
	Timestamp int64
	Stop      string
	Tokens    int     `json:"input_length"`
	Blocks    []int32 `json:"hash_ids"`
}

// traceLines reads TERRACE_TEST_TRACE.
func traceLines(t testing.TB) iter.Seq[traceLine] {
	path := os.Getenv("TERRACE_TEST_TRACE")
	if path == "" {
		t.Skip("set TERRACE_TEST_TRACE to an .xz trace with blocks of 256 tokens")
	}
	return func(yield func(traceLine) bool) {
		file := must(os.Open(path))
		defer func() { _ = file.Close() }()
		for lines := json.NewDecoder(must(xz.NewReader(bufio.NewReader(file)))); lines.More(); {
			var line traceLine
			if err := lines.Decode(&line); err != nil {
				t.Fatal(err)
			}
			if !yield(line) {
				return
			}
		}
	}
}

// scaledDown returns a trace's first prompts that fit a small checkpoint, with a page for every 2,048 tokens.
func scaledDown(t *testing.T, pageSize int) (prompts []tracedPrompt) {
	const wanted, blockTokens, blocksInPage, contextTokens = 1000, 256, 8, 8192
	numbers := map[int32]int{}
	for request := range traceLines(t) {
		if len(prompts) == wanted {
			break
		}
		scaled := request.Tokens * pageSize / (blockTokens * blocksInPage)
		if scaled >= contextTokens-1 {
			continue
		}
		prompt := tracedPrompt{blocks: []int{}, tail: max(scaled%pageSize, 1)}
		for page := range scaled / pageSize {
			last := request.Blocks[(page+1)*blocksInPage-1]
			if numbers[last] == 0 {
				numbers[last] = len(numbers) + 1
			}
			prompt.blocks = append(prompt.blocks, numbers[last])
		}
		prompts = append(prompts, prompt)
	}
	return prompts
}

// replayedStack is the settings that a server and its replay share.
type replayedStack struct {
	model                 string
	pageSize              int
	ramCache, deviceCache string
}

// compare sends the prompts to a server, and requires a replay to predict its hits of whole pages within a point.
func (s replayedStack) compare(t *testing.T, prompts []tracedPrompt) {
	model := testmodel.Dir(s.model)
	shared := []string{fmt.Sprint("--page-size=", s.pageSize), "--ram-cache=" + s.ramCache, "--disk-cache=0"}
	own := []string{"--prefill=0", "--device-cache=" + s.deviceCache, fmt.Sprint("--chunked-prefill-size=", s.pageSize)}
	p := serve(t, model, t.TempDir(), slices.Concat(shared, own)...)
	var trace strings.Builder
	var cached, total int
	begun := time.Now()
	for _, traced := range prompts {
		prompt := traced.spell(s.pageSize)
		line := map[string]any{"timestamp": time.Since(begun).Milliseconds(), "input_length": len(prompt), "hash_ids": traced.blocks}
		_ = json.NewEncoder(&trace).Encode(line)
		got := p.complete(prompt, `"max_tokens": 1`).Terrace
		p.awaitWritten("decode-0")
		cached += (len(prompt) - got.Computed) / s.pageSize * s.pageSize
		total += len(prompt)
	}
	path := filepath.Join(t.TempDir(), "trace.jsonl")
	write(t, path, trace.String())
	out, code := run(t, append([]string{"replay", path, "--model", model, "--json"}, shared...)...)
	var predicted struct {
		HitRate float64 `json:"hit_rate"`
		Ceiling float64
	}
	if code != 0 || json.Unmarshal([]byte(out), &predicted) != nil {
		t.Fatal(out)
	}
	hitRate := float64(cached) / float64(total)
	t.Logf("the stack hit %.4f of %d prompts; predicted %+v", hitRate, len(prompts), predicted)
	if math.Abs(hitRate-predicted.HitRate) > 0.01 || predicted.HitRate > predicted.Ceiling-0.05 {
		t.Error("the prediction is off, or the cache was never short of room")
	}
	near(t, "the replay of its own trace", replayed(t, p.exportTrace()).HitRate, hitRate)
}
