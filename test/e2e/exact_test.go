package e2e_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/gateway/admin/inspect"
	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
)

// repeatedToken is what a reply is made of under sameReply, so that a test can write the next turn.
const (
	repeatedToken = 20
	sameReply     = `"logit_bias": {"20": 100}`
)

// turn is a prompt, with how many of its tokens the ones before it leave cached. Recurrent
// state is cached only at a page's end or a reply's, which leaves such a model withState.
type turn struct {
	prompt            []int
	cached, withState int
}

// turns is for replies of 24 tokens and pages of 64. The last token of a reply is never computed.
func turns(model string) []turn {
	after := func(prompt []int, more int) []int {
		return slices.Concat(prompt, slices.Repeat([]int{repeatedToken}, 24), tokens(more, 5))
	}
	short := tokens(30, 2)
	whole := tokens(128, 3)
	first := tokens(180, 1)
	second := after(first, 10)
	all := []turn{
		{short, 0, 0}, {short, 29, 0},
		{whole, 0, 0}, {whole, 127, 64},
		{first, 0, 0}, {first, 179, 128}, // whose reply has filled its last page
		{second, 180 + 23, 180 + 23},
		{slices.Concat(second[:210], tokens(9, 7)), 210, 192},
		{after(second, 120), 214 + 23, 214 + 23}, // which is long enough for a prefill node
	}
	if isRecurrent(model) {
		for i := range all {
			all[i].cached = all[i].withState
		}
	}
	return all
}

// exactHits wants each turn to compute only what is new, and to get the answer of a cold run.
func exactHits(t *testing.T, p *process, model string) {
	t.Helper()
	for i, c := range turns(model) {
		want := p.complete(c.prompt, sameReply, fmt.Sprintf(`"cache_salt": "cold %d"`, i))
		got := p.complete(c.prompt, sameReply)
		if want.Terrace.Computed != len(c.prompt) || got.Terrace.Cached.Device != c.cached || got.Terrace.Computed != len(c.prompt)-c.cached {
			t.Errorf("turn %d had the path %s, want %d tokens cached; the cold run had %s", i, got.Terrace, c.cached, want.Terrace)
		}
		got.expect(t, want, "%s", got.Terrace)
	}
}

func TestARepeatAndANextTurnComputeOnlyWhatIsNew(t *testing.T) {
	t.Parallel()
	cases := map[string][]string{
		"gemma3 in FP8 with NGRAM": append([]string{"--kv-cache-dtype=fp8_e4m3"}, ngram...),
		"qwen35 with NGRAM":        ngram,
		"qwen3 with DSPARK":        dspark,
	}
	for _, name := range testmodel.Names {
		cases[name] = nil
	}
	for name, flags := range cases {
		t.Run(name, func(t *testing.T) {
			model := testmodel.Dir(strings.Fields(name)[0])
			p := serve(t, model, t.TempDir(), slices.Concat(flags, []string{"--page-size=64", "--remote-prefill-min=100", "--disk-cache=0"})...)
			exactHits(t, p, model)
			want := 0
			for _, c := range turns(model) {
				want += 2*(len(c.prompt)+23) - c.cached
			}
			const computed = "terrace_node_computed_tokens_total"
			if got := p.metric("decode-0", computed) + p.metric("prefill-0", computed); got != float64(want) {
				t.Errorf("the engines computed %v tokens, want %d", got, want)
			}
		})
	}
}

func TestGPUARepeatAndANextTurnComputeOnlyWhatIsNew(t *testing.T) {
	t.Parallel()
	model := testmodel.Dir("gemma3")
	cpu := serve(t, model, t.TempDir(), "--device=cpu", "--prefill=0")
	p := serve(t, model, t.TempDir(), onGPU(t, "--prefill=0")...)
	first := tokens(90, 1)
	next := slices.Concat(first, slices.Repeat([]int{repeatedToken}, 4), tokens(6, 2))
	for _, c := range []struct {
		prompt []int
		path   string
	}{
		{first, `device=0 ram=0 disk=0 computed=90 prefill="" cold`},
		{first, `device=89 ram=0 disk=0 computed=1 prefill="" none`},
		{next, `device=93 ram=0 disk=0 computed=7 prefill="" none`},
		{slices.Concat(first[:40], tokens(5, 3)), `device=40 ram=0 disk=0 computed=5 prefill="" diverged`},
	} {
		fields := []string{sameReply, `"max_tokens": 4`}
		p.complete(c.prompt, fields...).expectNear(t, cpu.complete(c.prompt, fields...), 0.15, c.path)
	}
}

var busyNode = regexp.MustCompile(`"(running|queued)":[1-9]`)

func TestEveryAPICountsATailOnTheNodeThatHasIt(t *testing.T) {
	t.Parallel()
	p := serve(t, windowed(t), t.TempDir(), "--load-format=dummy", "--decode=3", "--prefill=0")
	for route, form := range map[string]string{
		"/v1/chat/completions": `{"max_tokens": 2, "messages": [{"role": "user", "content": "chat %s"}]}`,
		"/v1/messages":         `{"max_tokens": 2, "messages": [{"role": "user", "content": "messages %s"}]}`,
		"/v1/responses":        `{"max_output_tokens": 2, "input": "responses %s"}`,
	} {
		for round := range 2 {
			for i := range 2 { // which is no multiple of the nodes, since those take turns
				// A report of load from the last prompt, which is as long as this one, would cancel out its tail.
				eventually(t, "the gateway sees idle nodes", func() bool { return !busyNode.MatchString(get(t, p.url+"/v1/nodes").body) })
				r := post(t, p.url+route, fmt.Sprintf(form, strings.Repeat(fmt.Sprint(i), 200)))
				var reply struct {
					Terrace path
					Usage   struct {
						Chat struct {
							Cached int `json:"cached_tokens"`
						} `json:"prompt_tokens_details"`
						Responses struct {
							Cached int `json:"cached_tokens"`
						} `json:"input_tokens_details"`
						Messages int `json:"cache_read_input_tokens"`
					}
				}
				err := json.Unmarshal([]byte(r.body), &reply)
				cached := reply.Usage.Chat.Cached + reply.Usage.Responses.Cached + reply.Usage.Messages
				exact := reply.Terrace.Computed == 1 && reply.Terrace.MissReason == "none"
				if err != nil || cached != reply.Terrace.Cached.Device || exact != (round == 1) {
					t.Errorf("%s in round %d: %s", route, round, r.body)
				}
			}
		}
	}
}

// evictTails leaves the devices only their whole pages.
func (p *process) evictTails() {
	var list inspect.List
	if r := get(p.t, p.url+"/v1/cache/pages?tier=device"); json.Unmarshal([]byte(r.body), &list) != nil {
		p.t.Fatal(r.body)
	}
	for _, page := range list.Pages {
		if page.TailTokens > 0 {
			post(p.t, p.url+"/v1/cache/evict", `{"prefix": "`+page.Key+`"}`)
		}
	}
}

func TestTailsAreListedCountedAndEvicted(t *testing.T) {
	t.Parallel()
	p := serve(t, testmodel.Dir("gemma3"), t.TempDir(), "--prefill=0", "--page-size=64")
	short := tokens(30, 2)
	long := tokens(150, 1)
	computed := func(prompt []int) int {
		defer p.awaitWritten("decode-0")
		return p.complete(prompt, `"max_tokens": 1`).Terrace.Computed
	}
	ask := func(route string, into any) {
		if r := get(t, p.url+"/v1/cache/"+route); json.Unmarshal([]byte(r.body), into) != nil {
			t.Fatal(r.body)
		}
	}
	evict := func(request map[string]any) {
		if r := post(t, p.url+"/v1/cache/evict", string(must(json.Marshal(request)))); r.status != 200 {
			t.Fatal(r.body)
		}
	}
	computed(short)
	computed(long)

	var list inspect.List
	var stats inspect.Stats
	var tree inspect.Tree
	ask("pages?tier=device", &list)
	ask("stats", &stats)
	ask("tree?process=decode-0", &tree)
	var tails []int
	var bytes, shortBytes uint64
	var shortKey string
	for _, page := range list.Pages {
		bytes += page.Bytes
		if page.TailTokens > 0 {
			tails = append(tails, page.TailTokens)
		}
		if page.TailTokens == len(short) {
			shortBytes += page.Bytes
			shortKey = page.Key
		}
	}
	slices.Sort(tails)
	device := stats.Tiers[slices.IndexFunc(stats.Tiers, func(s inspect.TierStats) bool { return s.Tier == "device" })]
	if !slices.Equal(tails, []int{22, 22, 30, 30}) || device.CachedBytes != bytes || int(device.Pages) != len(list.Pages) {
		t.Errorf("the tails have %v tokens, and %d pages of %d bytes are counted as %+v", tails, len(list.Pages), bytes, device)
	}
	if len(tree.Branches) != 1 || tree.Branches[0].Pages != 2 || tree.Branches[0].Bytes != bytes-shortBytes {
		t.Errorf("the tree is %+v", tree.Branches)
	}

	evict(map[string]any{"body": string(must(json.Marshal(map[string]any{"prompt": long})))})
	ask("pages?tier=device", &list)
	if len(list.Pages) != 2 || computed(short) != 1 {
		t.Errorf("evicting the long prompt left %+v", list.Pages)
	}
	for _, request := range []map[string]any{{"prefix": shortKey}, {"all": true}, {"tenant": ""}} {
		evict(request)
		if got := computed(short); got != len(short) {
			t.Errorf("after evicting %v, only %d tokens were computed", request, got)
		}
	}
}

func TestEvictingAConversationDropsTheTailsOfItsEarlierTurns(t *testing.T) {
	t.Parallel()
	p := serve(t, testmodel.Dir("gemma3"), t.TempDir(), "--page-size=64", "--remote-prefill-min=100")
	system := tokens(128, 4)
	other := slices.Concat(system, tokens(70, 6))
	// The first turn of the one ends in its first page. That of the other goes through the prefill node.
	for _, first := range [][]int{tokens(30, 2), slices.Concat(system, tokens(30, 3))} {
		second := slices.Concat(first, tokens(80, 5))
		for _, prompt := range [][]int{first, second, other}[:2+len(first)/len(system)] {
			p.complete(prompt, `"max_tokens": 3`)
		}
		p.awaitWritten("prefill-0", "decode-0")
		body := must(json.Marshal(map[string]any{"body": string(must(json.Marshal(map[string]any{"prompt": second})))}))
		if r := post(t, p.url+"/v1/cache/evict", string(body)); r.status != 200 {
			t.Fatal(r.body)
		}
		var list inspect.List
		r := get(t, p.url+"/v1/cache/pages?tier=device")
		if err := json.Unmarshal([]byte(r.body), &list); err != nil {
			t.Fatal(err)
		}
		// Only the other prompt's tail, of 6 tokens and two of its reply, may be left.
		if slices.ContainsFunc(list.Pages, func(page inspect.Page) bool { return page.TailTokens != 0 && page.TailTokens != 8 }) {
			t.Errorf("after a first turn of %d tokens, these are left: %s", len(first), r.body)
		}
	}
}

func TestAWindowedModelHitsInsideItsFirstPage(t *testing.T) {
	t.Parallel()
	p := serve(t, testmodel.Dir("gemma3"), t.TempDir(), "--prefill=0")
	opening := tokens(200, 1)
	p.complete(opening, sameReply)
	p.complete(slices.Concat(opening, slices.Repeat([]int{repeatedToken}, 24), tokens(900, 2)))
	if got := p.complete(opening).Terrace; got.Computed != 1 {
		t.Errorf("after a long next turn, the first had the path %s", got)
	}
	// The second of these finds the fork, and the third hits there.
	var got path
	for theme := range 3 {
		got = p.complete(slices.Concat(tokens(200, 9), tokens(900, 3+theme))).Terrace
	}
	if got.Cached.Device != 200 {
		t.Errorf("a third prompt with one opening had the path %s", got)
	}
}

func TestExplainSpellsOutNoPromptOfAnotherTenant(t *testing.T) {
	t.Parallel()
	keys := filepath.Join(t.TempDir(), "keys")
	if err := os.WriteFile(keys, []byte("alice sk-alice\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	p := serve(t, testmodel.Dir("llama"), t.TempDir(), "--prefill=0", "--page-size=64", "--api-key=sesame", "--api-key-file", keys)
	send := func(key, route string, body map[string]any) response {
		request := must(http.NewRequest(http.MethodPost, p.url+route, bytes.NewReader(must(json.Marshal(body)))))
		request.Header.Set("X-Api-Key", key)
		raw, err := http.DefaultClient.Do(request)
		return read(t, raw, err)
	}
	secret := tokens(100, 1)
	reply := slices.Repeat([]int{repeatedToken}, 4)
	for _, key := range []string{"sk-alice", "sesame"} {
		send(key, "/v1/completions", map[string]any{"prompt": secret, "max_tokens": 4, "logit_bias": map[int]int{repeatedToken: 100}})
	}
	p.awaitWritten("decode-0")
	for _, c := range []struct {
		name, tenant string
		prompt       []int
		cached       int
	}{
		{"a guess at the caller's own", "", append(secret[:81:81], 1), 81},
		{"a right guess", "alice", append(secret[:81:81], 1), 64},
		{"a wrong guess", "alice", append(secret[:80:80], 1, 1), 64},
		{"a guess at the reply", "alice", slices.Concat(secret, reply[:2], []int{1}), 100},
		{"a repeat", "alice", secret, 99},
		{"the next turn", "alice", slices.Concat(secret, reply, tokens(5, 2)), 103},
	} {
		body := string(must(json.Marshal(map[string]any{"prompt": c.prompt})))
		r := send("sesame", "/v1/cache/explain", map[string]any{"bodies": []string{body}, "tenant": c.tenant})
		if want := fmt.Sprintf(`"cached":{"device":%d,`, c.cached); !strings.Contains(r.body, want) {
			t.Errorf("%s: want %s in %s", c.name, want, r.body)
		}
	}
}
