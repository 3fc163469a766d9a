package cuda

import (
	"bytes"
	"slices"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/internal/engine/trial"
	"github.com/terrace-kv/terrace/transfer/device"
)

const statePageSize = 16

// stateOnly has no matmul before its recurrent operations, so on any card its state is the same
// bits in whatever steps it is computed. Its history has a gap, and its last part no owner.
func stateOnly() *engine.Program {
	shape := engine.DeltaShape{KeyHeads: 1, KeyDim: 24, ValueHeads: 2, ValueDim: 20}
	const channels, values = 2*24 + 2*20, 2 * 20
	kv := trial.WithState(smallFP8.KV(), shape.StateBytes())
	kv.Groups[engine.StateGroup].Layers = 4
	b := trial.NewBuilder(kv, 16, 100)
	in := b.Lookup(channels + values + 4)
	conv := engine.Conv{Out: &engine.Value{Width: channels}, In: in, Dilation: 2, SiLU: true}
	for range 3 {
		conv.Taps = append(conv.Taps, b.Vector(channels, 0))
	}
	rule := engine.DeltaRule{
		DeltaShape: shape, Out: &engine.Value{Width: values, Operand: true}, QKV: conv.Out, Z: in, BA: in, FirstZ: channels, FirstB: channels + values,
		Rates: []float32{0.01, 0.1}, Bias: b.Vector(2, 0), Norm: b.Vector(20, 1), Eps: 1e-6, Part: 1,
	}
	b.Emit(conv, rule)
	return b.Finish(rule.Out)
}

// stateRig has five sequences, which a step that generates pads to six rows.
type stateRig struct {
	*runner
	KV   device.Buffer
	Seqs []engine.Seq
	// tokens has each sequence's so far. The last is picked, but not yet computed.
	tokens [][]int32
}

// newStateRig reads prompts that end 7 to 3 tokens before the end of their third page.
func newStateRig(t *testing.T, b *Backend, skippedPages ...int) *stateRig {
	rig := must(trial.New(b, stateOnly(), engine.Limits{PageSize: statePageSize, Tokens: 256, Seqs: 5, Context: 64, Drafts: 40}))
	t.Cleanup(rig.Close)
	s := &stateRig{runner: rig.Runner.(*runner), KV: rig.KV, Seqs: rig.Seqs, tokens: make([][]int32, len(rig.Seqs))}
	n := s.layout.PageBlocks(engine.StateGroup)
	for i := range s.Seqs {
		for j := range 41 + i {
			s.tokens[i] = append(s.tokens[i], int32((i+j*j)%97))
		}
		for _, page := range skippedPages {
			copy(s.Seqs[i].Blocks[engine.StateGroup][page*n:], slices.Repeat([]int32{engine.NoPage}, n))
		}
	}
	s.step(make([][]int32, len(s.Seqs)))
	return s
}

// begin makes the next step each sequence's new tokens, and its drafts.
func (s *stateRig) begin(drafts [][]int32) {
	for i := range s.Seqs {
		seq := &s.Seqs[i]
		seq.Tokens = slices.Concat(s.tokens[i][seq.Pos:], drafts[i])
		seq.Drafts = len(drafts[i])
		seq.Sample = sample.NewRequest(sample.Params{Temperature: 3, Seed: uint64(i)}, s.tokens[i])
	}
}

// accept takes each sequence's picks, up to the first that differs from its draft.
func (s *stateRig) accept(picks []sample.Token, drafts [][]int32) {
	for i := range s.Seqs {
		for j, pick := range picks[:1+len(drafts[i])] {
			s.tokens[i] = append(s.tokens[i], pick.ID)
			if j == len(drafts[i]) || drafts[i][j] != pick.ID {
				break
			}
		}
		picks = picks[1+len(drafts[i]):]
		s.Seqs[i].Pos = len(s.tokens[i]) - 1
	}
}

func (s *stateRig) step(drafts [][]int32) {
	s.begin(drafts)
	s.accept(must(s.Step(s.KV, s.Seqs)), drafts)
}

// page returns a state page as the store would get it.
func (s *stateRig) page(seq, page int) (data []byte) {
	n := s.layout.PageBlocks(engine.StateGroup)
	for i, block := range s.Seqs[seq].Blocks[engine.StateGroup][page*n:][:n] {
		part := make([]byte, s.layout.UsedBytes(engine.StateGroup, i))
		s.memory.stream.ToHost(part, device.Span{Buffer: s.KV, Off: int(block) * s.layout.BlockBytes(), Len: len(part)})
		data = append(data, part...)
	}
	return data
}

// running returns the page with a sequence's state.
func (s *stateRig) running(seq int) []byte { return s.page(seq, (s.Seqs[seq].Pos-1)/statePageSize) }

// plainRun is a rig that has generated one token at a time.
type plainRun struct {
	*stateRig
	// states has each sequence's state, by the number of tokens in it.
	states []map[int][]byte
}

func newPlainRun(t *testing.T, b *Backend, steps int) plainRun {
	run := plainRun{stateRig: newStateRig(t, b)}
	for range run.Seqs {
		run.states = append(run.states, map[int][]byte{})
	}
	for range steps {
		run.step(make([][]int32, len(run.Seqs)))
		for i, seq := range run.Seqs {
			run.states[i][seq.Pos] = run.running(i)
		}
	}
	return run
}

// expectSame compares another rig's tokens, its state, and its snapshots from the second on.
func (run plainRun) expectSame(t *testing.T, s *stateRig) {
	t.Helper()
	for i, seq := range s.Seqs {
		if !slices.Equal(s.tokens[i], run.tokens[i][:len(s.tokens[i])]) {
			t.Fatalf("sequence %d has the tokens %v, want %v", i, s.tokens[i], run.tokens[i])
		}
		if !bytes.Equal(s.running(i), run.states[i][seq.Pos]) {
			t.Errorf("sequence %d has another state at %d", i, seq.Pos)
		}
		for page := 1; page < seq.Pos/statePageSize; page++ {
			if !bytes.Equal(s.page(i, page), run.page(i, page)) {
				t.Errorf("sequence %d has another snapshot in page %d", i, page)
			}
		}
	}
}

func TestStateIsAsIfOnlyTheRightDraftsHadRun(t *testing.T) {
	b := fastest(t)
	plain := newPlainRun(t, b, 18)
	s := newStateRig(t, b, 0)
	// These are each sequence's drafts, and how many are right. The first step ends before, at and after
	// a page's end. It is captured when it comes again, and the third replays it with other owners.
	for _, step := range [][5][2]int{
		{{8, 6}, {7, 7}, {6, 0}, {0, 0}, {5, 1}},
		{{0, 0}, {5, 2}, {8, 8}, {7, 3}, {6, 1}},
		{{7, 1}, {6, 0}, {5, 3}, {8, 4}, {0, 0}},
	} {
		drafts := make([][]int32, len(s.Seqs))
		var want []int
		for i, counts := range step {
			drafts[i] = slices.Clone(plain.tokens[i][len(s.tokens[i]):][:counts[0]])
			if counts[1] < counts[0] {
				drafts[i][counts[1]] ^= 1
			}
			want = append(want, s.Seqs[i].Pos+1+counts[1])
		}
		s.step(drafts)
		for i, seq := range s.Seqs {
			if seq.Pos != want[i] {
				t.Fatalf("sequence %d is at %d, want %d", i, seq.Pos, want[i])
			}
		}
		plain.expectSame(t, s)
	}
	if s.graphs.kept.Len() != 1 {
		t.Errorf("%d graphs were captured", s.graphs.kept.Len())
	}
}

func TestStateGoesOnThroughRepeatedSteps(t *testing.T) {
	b := fastest(t)
	plain := newPlainRun(t, b, 3)
	s := newStateRig(t, b)
	none := make([][]int32, len(s.Seqs))
	s.begin(none)
	if err := s.Start(s.KV, s.Seqs); err != nil {
		t.Fatal(err)
	}
	for step := range 3 {
		if step < 2 {
			s.Repeat()
		}
		s.accept(must(s.Finish()), none)
	}
	plain.expectSame(t, s)
}

// A rig's pages start with every bit set, which no stored number has.
func TestStatePagesKeepNothingOfTheirLastUser(t *testing.T) {
	s := newStateRig(t, fastest(t))
	for page := range 3 {
		if bytes.Contains(s.page(0, page), []byte{0xff, 0xff, 0xff, 0xff}) {
			t.Errorf("page %d has bytes that were never written", page)
		}
	}
}

func TestStateLeavesSnapshotsAsTheyAre(t *testing.T) {
	s := newStateRig(t, fastest(t))
	none := make([][]int32, len(s.Seqs))
	for s.Seqs[4].Pos < 3*statePageSize {
		s.step(none)
	}
	snapshot := s.page(4, 2)
	s.step([][]int32{4: {1, 2}})
	s.step(none)
	if !bytes.Equal(s.page(4, 2), snapshot) {
		t.Error("a step wrote the page that it started from")
	}
}
