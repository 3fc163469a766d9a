package trial

import (
	"math/rand/v2"
	"slices"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/transfer/device"
)

// MostDrafts is the most that one of Streams may verify or draft token at once.
const MostDrafts = 16

// Streams is a rig whose sequences have read prompts with common prefixes. Their
// tokens are random, and the same on every backend.
type Streams struct {
	*Rig
	program *engine.Program
	random  *rand.Rand
}

// NewStreams takes the positions that each stream shares with the one before, and
// rounds them up to whole pages. The streams have room for about 200 more.
func NewStreams(b engine.Backend, p *engine.Program, pageSize int, shared []int) (*Streams, error) {
	n := len(shared)
	context := slices.Max(shared) + pageSize + 256
	rig, err := New(b, p, engine.Limits{PageSize: pageSize, Tokens: context + n*MostDrafts, Seqs: n, Context: context, Drafts: n * MostDrafts})
	if err != nil {
		return nil, err
	}
	s := &Streams{rig, p, rand.New(rand.NewPCG(3, 4))}
	for i := range s.Seqs {
		s.Seqs[i].Shared = s.layout.Pages(shared[i]) * pageSize
	}
	for i := 0; i < n && err == nil; i++ {
		err = s.prompt(i)
	}
	for i := 0; i < n && err == nil; i++ {
		for g := 1; g < len(s.layout.Groups) && err == nil; g++ {
			err = s.poison(s.Seqs[i].Blocks[g][:s.layout.FirstPage(g, s.Seqs[i].Pos)*s.layout.PageBlocks(g)])
		}
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// prompt takes a stream's prefix from the one before, and goes on past what the next takes.
func (s *Streams) prompt(i int) error {
	seq := &s.Seqs[i]
	block := make([]byte, len(s.nans))
	for g, own := range seq.Blocks {
		for j := range seq.Shared / s.layout.PageSize * s.layout.PageBlocks(g) {
			theirs := s.Seqs[i-1].Blocks[g][j]
			if g == 0 {
				own[j] = theirs
				continue
			}
			// Window pages are copied, since each stream poisons them as it leaves them.
			s.stream.ToHost(block, device.Span{Buffer: s.KV, Off: int(theirs) * len(block), Len: len(block)})
			if err := s.stream.Record().Wait(); err != nil {
				return err
			}
			s.stream.ToDevice(device.Span{Buffer: s.KV, Off: int(own[j]) * len(block), Len: len(block)}, block)
		}
	}
	if err := s.stream.Record().Wait(); err != nil {
		return err
	}
	seq.Pos = max(seq.Shared, s.Seqs[min(i+1, len(s.Seqs)-1)].Shared) + i*13%40
	prefix := s.Seqs[max(i-1, 0)].Before[:seq.Shared]
	tokens := s.tokens(seq.Pos - seq.Shared)
	seq.Before = slices.Concat(prefix, tokens)
	if len(tokens) == 0 {
		return nil
	}
	_, err := s.Runner.Step(s.KV, []engine.Seq{{Tokens: tokens, Pos: seq.Shared, Before: prefix, Blocks: seq.Blocks}})
	return err
}

func (s *Streams) tokens(n int) []int32 {
	tokens := make([]int32, n)
	for i := range tokens {
		tokens[i] = int32(s.random.IntN(s.program.Logits.Width))
	}
	return tokens
}

// rows gives a sequence room for so many rows of logits, and returns them.
func (s *Streams) rows(seq *engine.Seq, n int) [][]float32 {
	seq.Logits = make([]float32, n*s.program.Logits.Width)
	return slices.Collect(slices.Chunk(seq.Logits, s.program.Logits.Width))
}

// Verify runs a step, takes back some of its drafts and returns every row of
// logits. The streams' numbers of drafts go round the list. A negative one stands
// for so many tokens of prompt, which sample nothing.
func (s *Streams) Verify(drafts ...int) (logits [][]float32, err error) {
	wrong := make([]int, len(s.Seqs))
	for i := range s.Seqs {
		seq, n := &s.Seqs[i], drafts[i%len(drafts)]
		if n < 0 {
			seq.Tokens = s.tokens(-n)
			seq.Drafts = 0
			seq.Sample = nil
			seq.Logits = nil
			continue
		}
		seq.Tokens = s.tokens(1 + n)
		seq.Drafts = n
		seq.Sample = &sample.Request{}
		if s.layout.HasState() {
			wrong[i] = s.random.IntN(1 + n)
			s.scriptDrafts(seq, n-wrong[i])
		}
		logits = append(logits, s.rows(seq, 1+n)...)
	}
	_, err = s.Step()
	for i := range s.Seqs {
		if !s.layout.HasState() {
			wrong[i] = s.random.IntN(1 + s.Seqs[i].Drafts)
		}
		s.Seqs[i].Pos -= wrong[i]
	}
	return logits, err
}

// scriptDrafts replaces a sequence's drafts with ones of which just so many are right on every
// backend. A state cannot be taken back, so only the picks decide which drafts stay.
func (s *Streams) scriptDrafts(seq *engine.Seq, right int) {
	var distinct []int32
	for _, token := range s.random.Perm(s.program.Logits.Width)[:seq.Drafts+1] {
		distinct = append(distinct, int32(token))
	}
	copy(seq.Tokens[1:], distinct[:seq.Drafts])
	seq.Sample = Picking(append(distinct[:right], distinct[seq.Drafts]))
}

// Picking returns a request that picks these tokens in turn, whatever a small program's logits are. They must all differ.
func Picking(tokens []int32) *sample.Request {
	const step = 100
	params := sample.Params{Presence: float32(step * (len(tokens) + 1)), Bias: map[int32]float32{}}
	for i, token := range tokens {
		params.Bias[token] = float32(step * (len(tokens) - i))
	}
	return sample.NewRequest(params, nil)
}

// Draft runs the draft, with the streams' parameters going round the list. It
// returns the draft tokens, and a row of logits for each.
func (s *Streams) Draft(params ...sample.Params) (draftTokens []engine.DraftToken, logits [][]float32, err error) {
	d := s.program.Draft
	for i := range s.Seqs {
		seq := &s.Seqs[i]
		seq.Tokens = append(s.tokens(1), slices.Repeat([]int32{d.Mask}, d.Block-1)...)
		seq.Drafts = 0
		seq.Sample = sample.NewRequest(params[i%len(params)], make([]int32, seq.Pos+1))
		logits = append(logits, s.rows(seq, d.Block)...)
	}
	draftTokens, err = s.Runner.(engine.Drafter).Draft(s.KV, s.Seqs)
	return draftTokens, logits, err
}
