package batch

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/internal/prompt/tokenizer"
	"github.com/terrace-kv/terrace/internal/testutil/testproc"
	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/miss"
	"github.com/terrace-kv/terrace/kvstore/peers"
	"github.com/terrace-kv/terrace/transfer"
	"github.com/terrace-kv/terrace/transfer/device"
)

const pageSize, vocab, longest = 16, 1000, 200

// prefixHash stands for the KV of a prefix's last token.
func prefixHash(before, token int32) int32 {
	return int32(rand.NewPCG(uint64(before), uint64(token)).Uint64() >> 33)
}

func wantReply(prompt []int32, n int) (reply []int32) {
	var h int32
	for _, token := range prompt {
		h = prefixHash(h, token)
	}
	for range n {
		reply = append(reply, h%vocab)
		h = prefixHash(h, h%vocab)
	}
	return reply
}

// checker is an engine whose KV is each token and the hash of its prefix. It
// fails a step that would attend to anything else.
type checker struct {
	layout engine.Layout
	// blockBytes and pageBlocks are the layout's, which would work them out at each call.
	blockBytes     int
	pageBlocks     []int
	tokens, shared atomic.Int64
	// gate, if not nil, lets one step through for each value.
	gate chan struct{}
}

func newChecker(layout engine.Layout) *checker {
	c := &checker{layout: layout, blockBytes: layout.BlockBytes()}
	for g := range layout.Groups {
		c.pageBlocks = append(c.pageBlocks, layout.PageBlocks(g))
	}
	return c
}

func (c *checker) Step(kv device.Buffer, batch []engine.Seq) (sampled []sample.Token, err error) {
	if c.gate != nil {
		<-c.gate
	}
	if err := checkerLimits.CheckStep(&c.layout, batch, len(kv.Host())/c.blockBytes, vocab); err != nil {
		return nil, err
	}
	for _, s := range batch {
		c.shared.Add(int64(s.Shared))
		picked, err := c.stepSeq(kv, &s)
		if err != nil {
			return nil, err
		}
		sampled = append(sampled, picked...)
		c.tokens.Add(int64(len(s.Tokens)))
	}
	return sampled, nil
}

// stepSeq checks a sequence's past, and then computes its tokens.
func (c *checker) stepSeq(kv device.Buffer, s *engine.Seq) (picked []sample.Token, err error) {
	h, err := c.checkPast(kv, s)
	if err != nil {
		return nil, err
	}
	firstScored := len(s.Tokens) - s.LogitRows()
	firstPicked := len(s.Tokens) - s.Picks()
	for i, token := range s.Tokens {
		h = prefixHash(h, token)
		for g := range s.Blocks {
			if c.layout.Groups[g].PartBytes == 0 {
				*c.cell(kv, s, g, s.Pos+i) = [2]int32{token, h}
			} else if err := c.recur(kv, s, s.Pos+i, h, picked); err != nil {
				return nil, err
			}
		}
		if i >= firstPicked {
			id := h % vocab
			for h := h; barred(s.Sample, id); id = h % vocab {
				h = prefixHash(h, 0)
			}
			picked = append(picked, sample.Token{Choice: sample.Choice{ID: id}})
		} else if i >= firstScored {
			s.Scoring.Scores = append(s.Scoring.Scores, scoreOf(h, s.Scoring.Next[i-firstScored]))
		}
	}
	return picked, nil
}

// checkPast checks all the KV and state that a step reads, a page at a time. It returns the hash of the tokens before the step.
func (c *checker) checkPast(kv device.Buffer, s *engine.Seq) (h int32, err error) {
	if len(s.Before) != s.Pos {
		return 0, errors.New("the tokens before a step are missing")
	}
	firstInWindow := longest
	if len(s.Blocks) > windowGroup && !c.layout.HasState() {
		firstInWindow = c.layout.FirstPage(windowGroup, s.Pos)
	}
	for page := range c.layout.Pages(s.Pos) {
		tokens := s.Before[page*pageSize : min((page+1)*pageSize, s.Pos)]
		full := c.cells(kv, s, fullGroup, page)[:2*len(tokens)]
		for i, token := range tokens {
			h = prefixHash(h, token)
			if full[2*i] != token || full[2*i+1] != h {
				return 0, errors.New("a page holds another prefix")
			}
		}
		if page >= firstInWindow && !slices.Equal(c.cells(kv, s, windowGroup, page)[:len(full)], full) {
			return 0, errors.New("a window's page holds another prefix")
		}
	}
	if s.Pos > 0 && c.layout.HasState() {
		err = c.recur(kv, s, s.Pos-1, h, nil)
	}
	return h, err
}

func barred(r *sample.Request, id int32) bool {
	masked := r.Mask != nil && r.Mask[id/32]>>(id%32)&1 == 0
	return masked || math.IsInf(float64(r.Bias[id]), -1)
}

// scoreOf depends on a token and on all those before it.
func scoreOf(before, token int32) sample.Score {
	return sample.Score{Token: sample.Token{Choice: sample.Choice{ID: token}}, Rank: 1 + int(before)}
}

// recur checks the state that a step starts from, and stores the one after the token at pos,
// as the engine's contract says. A state is a count of tokens and their hash, in every block.
func (c *checker) recur(kv device.Buffer, s *engine.Seq, pos int, h int32, picked []sample.Token) error {
	drafts := s.Tokens[len(s.Tokens)-s.Drafts:]
	for i, token := range picked {
		if token.ID != drafts[i] {
			return nil
		}
	}
	n := c.pageBlocks[engine.StateGroup]
	want := [2]int32{int32(pos + 1), h}
	for _, block := range s.Blocks[engine.StateGroup][pos/pageSize*n:][:n] {
		if block == engine.NoPage {
			continue
		}
		state := (*[2]int32)(device.View[int32](kv.Host())[int(block)*c.blockBytes/4:])
		if pos >= s.Pos {
			*state = want
		} else if *state != want {
			return fmt.Errorf("a step at %d starts from the state after %d tokens, or after others", s.Pos, state[0])
		}
	}
	return nil
}

var checkerLimits = engine.Limits{Tokens: 1000, Seqs: 200, Context: longest, Drafts: 50, Scored: 12}

// cells is the KV of a page's tokens. Each page ends in its last block, which has two words for each token.
func (c *checker) cells(kv device.Buffer, s *engine.Seq, g, page int) []int32 {
	block := s.Blocks[g][(page+1)*c.pageBlocks[g]-1]
	return device.View[int32](kv.Host())[int(block)*c.blockBytes/4:][:2*pageSize]
}

// cell is a token's KV.
func (c *checker) cell(kv device.Buffer, s *engine.Seq, g, pos int) *[2]int32 {
	return (*[2]int32)(c.cells(kv, s, g, pos/pageSize)[pos%pageSize*2:])
}

// Draft is sure of every token, and wrong in one of twelve. It spoils the KV of its block.
func (c *checker) Draft(kv device.Buffer, batch []engine.Seq) (guesses []engine.DraftToken, _ error) {
	for _, s := range batch {
		h := prefixHash(c.cell(kv, &s, 0, s.Pos-1)[1], s.Tokens[0])
		for i := range s.Tokens {
			*c.cell(kv, &s, 0, s.Pos+i) = [2]int32{}
			guesses = append(guesses, engine.DraftToken{ID: (h + 1 - min(h/vocab%12, 1)) % vocab, Confidence: 9})
			h = prefixHash(h, h%vocab)
		}
	}
	return guesses, nil
}

func (*checker) Close() {}

// pipelined runs each step only when it is waited for.
type pipelined struct {
	*checker
	kv      device.Buffer
	batch   []engine.Seq
	queued  int
	repeats atomic.Int64
}

func (p *pipelined) Start(kv device.Buffer, batch []engine.Seq) error {
	p.kv, p.batch, p.queued = kv, slices.Clone(batch), p.queued+1
	if p.queued > 1 {
		panic("started behind another step")
	}
	return nil
}

func (p *pipelined) Repeat() {
	p.repeats.Add(1)
	for _, s := range p.batch {
		if len(s.Tokens) != 1 || s.Sample == nil || s.Sample.Mask != nil || (s.Pos+1)%pageSize == 0 || p.queued != 1 {
			panic("repeated a step that may not be")
		}
	}
	p.queued++
}

func (p *pipelined) Finish() ([]sample.Token, error) {
	sampled, err := p.Step(p.kv, p.batch)
	p.queued--
	if p.queued > 0 {
		for i, token := range sampled {
			p.batch[i].Before = slices.Concat(p.batch[i].Before, p.batch[i].Tokens)
			p.batch[i].Pos, p.batch[i].Tokens = p.batch[i].Pos+1, []int32{token.ID}
		}
	}
	return sampled, err
}

// recurrent stands for a window's length in a model that has a state group instead.
const recurrent = -1

func shape(window int) engine.Layout {
	groups := []engine.Group{{Layers: 1}}
	if window > 0 {
		groups = append(groups, engine.Group{Layers: 2, Window: window})
	}
	if window == recurrent {
		groups = append(groups, engine.Group{Layers: 3, Window: engine.StateWindow, PartBytes: 1024})
	}
	return engine.KVShape{Heads: 1, HeadDim: 16, Groups: groups}.Layout(pageSize)
}

func byteTokenizer() (*tokenizer.Tokenizer, error) { return tokenizer.Bytes(vocab) }

type testLoop struct {
	*Loop
	engine *checker
}

// newLoop has room for so many longest sequences. At the end it must hold nothing.
// The test's name says whether its engine is pipelined, and whether it drafts.
func newLoop(t *testing.T, store peers.Store, window, sequences int, limits Limits) testLoop {
	c := newChecker(shape(window))
	var runner engine.Runner = c
	if strings.HasSuffix(t.Name(), "pipelined") {
		runner = &pipelined{checker: c}
	}
	var speculation Speculation
	if strings.Contains(t.Name(), "drafting") {
		speculation = Speculation{Block: 20, Most: checkerLimits.Drafts}
	}
	l, err := New(Config{
		Runner: runner, Device: device.Host{}, Layout: c.layout, Blocks: sequences * Blocks(&c.layout, longest, limits.Chunk),
		Context: longest, Vocab: vocab, Limits: limits, Store: store, Namespace: kvstore.Namespace{PageSize: window},
		Tokenizer: byteTokenizer, Speculation: speculation,
	})
	if err != nil {
		t.Fatal(err)
	}
	var once sync.Once
	l.update(func() {
		l.mu.afterChange = func(sc *scheduler) {
			if err := sc.checkInvariants(); err != nil {
				once.Do(func() { t.Error(err) })
			}
		}
	})
	t.Cleanup(func() {
		l.Close(context.Background())
		if s := l.Stats(); s.Device.Free+s.Device.Cached != l.config.Blocks || s.Running+s.Queued > 0 {
			t.Errorf("the loop still holds something: %+v", s)
		}
	})
	return testLoop{l, c}
}

type result struct {
	reply  []int32
	loaded int
	origin []kvstore.Tier
	tail   int
	miss   miss.Reason
	finish Finish

	drafted, accepted int
	scores            []sample.Score
}

// cached is the number of the prompt's tokens that existed before the request.
func (out result) cached() int { return len(out.origin)*pageSize + out.tail }

func (l testLoop) generate(ctx context.Context, prompt []int32, n int) (result, error) {
	return l.run(ctx, Job{Prompt: prompt, MaxTokens: n})
}

func (l testLoop) run(ctx context.Context, job Job) (out result, err error) {
	err = l.Generate(ctx, job, out.caller())
	return out, err
}

// handOff generates with another loop as its prefill node.
func (l testLoop) handOff(ctx context.Context, prefill testLoop, prompt []int32, n int) (out result, err error) {
	caller := out.caller()
	caller.RemotePrefillMin = 1
	caller.Prefiller = &relay{begin: func(need Need, report func(Progress) error) (store string, run func() error) {
		job := Job{Prompt: prompt, HeldTokens: need.HeldTokens, LentTokens: need.LentTokens}
		return "", func() error { return prefill.Prefill(ctx, job, report) }
	}}
	err = l.Generate(ctx, Job{Prompt: prompt, MaxTokens: n}, caller)
	return out, errors.Join(err, caller.Prefiller.(*relay).wait())
}

// caller fills in the result.
func (out *result) caller() Caller {
	return Caller{
		Started: func(hit Hit) error {
			out.loaded = hit.LoadedTokens
			out.origin = hit.Tiers
			out.tail = hit.TailTokens
			out.miss = hit.Reason
			return nil
		},
		Scores: func(scores []sample.Score) error {
			out.scores = append(out.scores, scores...)
			return nil
		},
		Tokens: func(tokens []Token, _ Delays) error {
			for _, token := range tokens {
				out.reply = append(out.reply, token.ID)
				out.drafted += token.Drafted
				out.accepted += token.Accepted
				out.finish = token.Finish
			}
			return nil
		},
	}
}

// relay passes a prefill's progress on, as a gateway does.
type relay struct {
	// begin places a prefill, and returns the store that it writes to.
	begin    func(need Need, report func(Progress) error) (store string, run func() error)
	store    string
	progress chan Progress
	running  sync.WaitGroup
	// err has the prefills' failures, other than the store's.
	err error
}

func (r *relay) Begin(need Need) error {
	r.running.Wait()
	progress := make(chan Progress, simContext/pageSize)
	store, run := r.begin(need, func(p Progress) error {
		progress <- p
		return nil
	})
	r.store = store
	r.progress = progress
	r.running.Go(func() {
		defer close(progress)
		if err := run(); !errors.As(err, new(StoreError)) {
			r.err = errors.Join(r.err, err)
		}
	})
	return nil
}

func (r *relay) Next() (Progress, string, error) {
	p, more := <-r.progress
	if p.Done || !more {
		p.Done = true
		r.running.Wait()
	}
	return p, r.store, nil
}

func (r *relay) wait() error {
	r.running.Wait()
	return r.err
}

// awaitStarted waits until so many sequences are past loading.
func (l testLoop) awaitStarted(t *testing.T, n int) {
	t.Helper()
	testproc.Eventually(t, "the requests start", func() bool {
		started := 0
		l.read(func() {
			for _, s := range l.mu.sched.active {
				if s.state != loading {
					started++
				}
			}
		})
		return started >= n
	})
}

// awaitWrites waits until the store has been offered every page.
func (l testLoop) awaitWrites() {
	for l.Stats().Device.Draining > 0 {
		time.Sleep(time.Millisecond)
	}
}

// text returns n tokens, which depend on the theme from each fork on.
func text(n int, theme int32, forks ...int) []int32 {
	tokens := make([]int32, n)
	for i := range tokens {
		tokens[i] = int32(i)
		if len(forks) == 0 || i >= forks[0] {
			tokens[i] = prefixHash(theme, int32(i)) % vocab
		}
	}
	return tokens
}

// flaky fails a share of a store's calls, and loses a share of its pages.
type flaky struct {
	peers.Store
	calls atomic.Uint64
}

var errFlaky = errors.New("flaky store")

func (f *flaky) fails() bool { return rand.New(rand.NewPCG(7, f.calls.Add(1))).IntN(8) == 0 }

func (f *flaky) Lookup(ctx context.Context, keys []kvstore.Key) ([]kvstore.Presence, error) {
	if f.fails() {
		return make([]kvstore.Presence, len(keys)), errFlaky
	}
	return f.Store.Lookup(ctx, keys)
}

func (f *flaky) LookupWindowed(ctx context.Context, full, window []kvstore.Key, windowPages int) ([]kvstore.Presence, error) {
	if f.fails() {
		return make([]kvstore.Presence, 2*len(full)), errFlaky
	}
	return f.Store.LookupWindowed(ctx, full, window, windowPages)
}

func (f *flaky) Put(ctx context.Context, pages []kvstore.Page) ([]bool, error) {
	if f.fails() {
		return make([]bool, len(pages)), errFlaky
	}
	return f.Store.Put(ctx, pages)
}

func (f *flaky) Get(ctx context.Context, keys []kvstore.Key, dst []transfer.Page) ([]kvstore.Tier, error) {
	asked := append([]kvstore.Key(nil), keys...)
	for i := range asked {
		if f.fails() {
			asked[i][0]++
		}
	}
	return f.Store.Get(ctx, asked, dst)
}
