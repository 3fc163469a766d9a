package cuda

// #include "kernels/args.h"
import "C"

import (
	"slices"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/cuda/gpu"
	"github.com/terrace-kv/terrace/internal/engine/cuda/nvidia"
	"github.com/terrace-kv/terrace/internal/engine/sample"
)

// sampler is the host's side of the sampling kernels. A request with a bias or penalties
// has a slot on the card, where the kernel counts its tokens. So a step can
// follow another without the host, and a long prompt is uploaded once.
type sampler struct {
	memory    *memory
	vocab     int
	histories *gpu.Buffer
	// ids has the last step's tokens.
	ids address
	// scratch and summaries are for atOnce rows.
	scratch, summaries address
	atOnce             int

	slots []slot
	steps int
	dense []C.struct_history
}

type slot struct {
	request *sample.Request
	// pos is the request's position once it has the tokens picked so far.
	pos, lastStep int
	// biasChanges is the request's count when its bias was uploaded.
	biasChanges int
}

func newSampler(m *memory, seqs, picks, vocab int, card nvidia.Card) sampler {
	atOnce := min(picks, max(seqs, 2*card.Processors))
	return sampler{
		memory: m, vocab: vocab, atOnce: atOnce, slots: make([]slot, seqs),
		histories: m.buffer(seqs * vocab * sizeOf[C.struct_history]()),
		ids:       m.take(picks * 4),
		scratch:   m.take(atOnce * 2 * pad(vocab) * 4),
		summaries: m.take(atOnce * sizeOf[C.struct_row_summary]()),
	}
}

// args lacks where the results go.
func (s *sampler) args(step *step, logits value, rows int) *C.struct_sample_args {
	return &C.struct_sample_args{
		logits: logits.at, rows: step.phases[sampledRows].rows, draws: step.draws, histories: addressOf(s.histories),
		scratch: s.scratch, summaries: s.summaries, vocab: C.int(s.vocab), stride: C.int(logits.stride), count: C.int(rows),
	}
}

// launchSampling samples every row, as many at a time as there is working memory for.
func (r *runner) launchSampling(args *C.struct_sample_args) {
	for first := 0; first < int(args.count); first += r.sampler.atOnce {
		rows := min(int(args.count)-first, r.sampler.atOnce)
		args.first = C.int(first)
		if !r.paths.Has(SpreadSampling) {
			r.queue.Launch(r.kernels.sample, [3]int{rows}, args)
			continue
		}
		// The rows' blocks fill the card once, as far as each has a token for every thread.
		blocks := max(min(r.card.Processors/rows, r.vocab/C.SAMPLE_THREADS, C.SAMPLE_THREADS), 1)
		r.queue.Launch(r.kernels.scanLogits, [3]int{rows, blocks}, args)
		r.queue.Launch(r.kernels.sampleSpread, [3]int{rows, blocks}, args)
	}
}

// pick samples the last step's rows into pinned memory. It stays out of the step's graph,
// since that memory is used in turn.
func (r *runner) pick(picks []C.struct_pick) {
	args := r.sampler.args(r.last, r.target.logits, len(picks))
	args.picks = pinnedAt(picks)
	args.ids = r.sampler.ids
	args.saturated = r.saturated
	r.launchSampling(args)
	if slices.ContainsFunc(r.sampled, func(s engine.Seq) bool { return hasHistory(s.Sample) }) {
		r.queue.Launch(r.kernels.countPicks, [3]int{len(picks)}, args)
	}
}

// plainDraw has only a request's seed and filters.
func (s *sampler) plainDraw(r *sample.Request) C.struct_draw {
	return C.struct_draw{
		seed: C.ulonglong(r.Seed), history: -1, top_k: C.int(min(r.TopK, s.vocab)), alternatives: -1,
		temperature: C.float(r.Temperature), top_p: C.float(r.TopP), min_p: C.float(r.MinP),
	}
}

// draws describes each row's sampling, and queues the histories that the card lacks.
func (s *sampler) draws(sampled []engine.Seq) []C.struct_draw {
	s.steps++
	held := map[*sample.Request]int{}
	for i, slot := range s.slots {
		if slot.request != nil {
			held[slot.request] = i
		}
	}
	// Slots that this step needs are marked first, so that none is given away.
	for _, seq := range sampled {
		if i, ok := held[seq.Sample]; ok {
			s.slots[i].lastStep = s.steps
		}
	}
	var draws []C.struct_draw
	for _, seq := range sampled {
		for range seq.Scored() {
			draws = append(draws, s.plainDraw(&sample.Request{}))
		}
		r := seq.Sample
		if r == nil {
			continue
		}
		d := s.plainDraw(r)
		d.presence, d.frequency, d.repetition = C.float(r.Presence), C.float(r.Frequency), C.float(r.Repetition)
		if r.Logprobs {
			d.alternatives = C.int(s.alternatives(r))
		}
		if hasHistory(r) {
			at, ok := held[r]
			if !ok {
				at = s.oldest()
			}
			if !ok || s.slots[at].pos != r.Pos() || s.slots[at].biasChanges != r.BiasChanges() {
				s.upload(at, r)
			}
			s.slots[at] = slot{request: r, pos: r.Pos() + 1, lastStep: s.steps, biasChanges: r.BiasChanges()}
			d.history = C.int(at)
		}
		for ; int(d.drafts) <= seq.Drafts; d.drafts++ {
			draws = append(draws, d)
		}
	}
	return draws
}

func hasHistory(r *sample.Request) bool { return r != nil && (len(r.Bias) > 0 || r.Counts() != nil) }

// accept notes the drafts that the card has counted, given a sequence's picks.
func (s *sampler) accept(seq engine.Seq, picks []sample.Token) {
	if seq.Drafts == 0 || !hasHistory(seq.Sample) {
		return
	}
	at := slices.IndexFunc(s.slots, func(s slot) bool { return s.request == seq.Sample })
	for i, draft := range seq.Tokens[len(seq.Tokens)-seq.Drafts:] {
		if picks[i].ID != draft {
			return
		}
		s.slots[at].pos++
	}
}

// repeat notes that the last step's requests pick one more token.
func (s *sampler) repeat() {
	for i := range s.slots {
		if s.slots[i].lastStep == s.steps {
			s.slots[i].pos++
		}
	}
}

func (s *sampler) oldest() (at int) {
	for i, slot := range s.slots {
		if slot.lastStep < s.slots[at].lastStep {
			at = i
		}
	}
	return at
}

func (s *sampler) upload(slot int, r *sample.Request) {
	if s.dense == nil {
		s.dense = make([]C.struct_history, s.vocab)
	}
	for i := range s.dense {
		s.dense[i] = C.struct_history{uses: -1}
	}
	for id, bias := range r.Bias {
		s.dense[id].bias = C.float(bias)
	}
	for id, uses := range r.Counts() {
		s.dense[id].uses = C.int(uses)
	}
	s.memory.upload(s.histories, slot*s.vocab*sizeOf[C.struct_history](), bytesOf(s.dense))
}

func (s *sampler) alternatives(r *sample.Request) int {
	return min(r.Alternatives, s.vocab, C.MAX_ALTERNATIVES)
}

func (s *sampler) token(p *C.struct_pick, r *sample.Request) sample.Token {
	choice := func(c C.struct_choice) sample.Choice {
		return sample.Choice{ID: int32(c.id), Logprob: float32(c.logprob)}
	}
	t := sample.Token{Choice: choice(p.token)}
	if r.Logprobs && t.ID != sample.Invalid {
		for _, c := range p.alternatives[:s.alternatives(r)] {
			t.Alternatives = append(t.Alternatives, choice(c))
		}
	}
	return t
}
