package teststack

import (
	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/internal/prompt/tokenizer"
	"github.com/terrace-kv/terrace/transfer/device"
)

// scripted is an engine whose KV is the tokens themselves, so it sees a prompt only
// through its pages. It favours the script's next token, and the real sampler picks.
type scripted struct {
	layout    engine.Layout
	tokenizer *tokenizer.Tokenizer
	vocab     int
	script    func(prompt string) string

	sampler sample.Sampler
	replies map[*sample.Request]plan
}

type plan struct {
	start  int
	tokens []int32
}

func (e *scripted) Step(kv device.Buffer, batch []engine.Seq) (sampled []sample.Token, err error) {
	words := device.View[int32](kv.Host())
	size := e.layout.PageSize
	for _, s := range batch {
		cell := func(pos int) *int32 { return &words[int(s.Blocks[0][pos/size])*e.layout.BlockBytes()/4+pos%size] }
		for i, token := range s.Tokens {
			*cell(s.Pos + i) = token
		}
		if s.Scoring != nil { // a prompt's tokens are scored as if the script had ended
			s.Scoring.Fill(1, func(int) []float32 { return e.logits(plan{}, 0) })
		}
		if s.Sample == nil {
			continue
		}
		p, ok := e.replies[s.Sample]
		if !ok {
			prompt := make([]int32, s.Sample.Pos())
			for pos := range prompt {
				prompt[pos] = *cell(pos)
			}
			p = plan{len(prompt), e.tokenizer.Bare(e.tokenizer.Encode(e.script(e.tokenizer.Spell(prompt))))}
			e.replies[s.Sample] = p
		}
		sampled = append(sampled, e.sampler.Pick(e.logits(p, s.Sample.Pos()), s.Sample))
	}
	return sampled, nil
}

// logits prefer what ends a reply or a value, if a grammar forbids the script's token.
func (e *scripted) logits(p plan, pos int) []float32 {
	logits := make([]float32, e.vocab)
	for _, id := range e.tokenizer.Bare(e.tokenizer.Encode(`"}]`)) {
		logits[id] = 30
	}
	logits[e.tokenizer.EOS()[0]] = 60
	if pos-p.start < len(p.tokens) {
		logits[p.tokens[pos-p.start]] = 90
	}
	return logits
}

func (*scripted) Close() {}
