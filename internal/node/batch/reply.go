package batch

import (
	"slices"

	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/internal/node/speculate"
)

// Finish says why a reply ended.
type Finish int

// The zero Finish means that the reply goes on.
const (
	Stop Finish = iota + 1
	Length
)

// Token is one token of a reply.
type Token struct {
	sample.Token
	Finish Finish
	// Drafted and Accepted are set on the first token of a step that verified drafts.
	// They count the drafts, and the tokens that the step gave after this one.
	Drafted, Accepted int
}

// reply is the part of a sequence that samples tokens.
type reply struct {
	sample *sample.Request
	// maxLength bounds the prompt and the reply together.
	maxLength  int
	stopTokens []int32
	// callTokens begin a tool call. The list is emptied once the reply has one.
	callTokens []int32
	// endedTurn is set if the reply stopped although it could have called a tool.
	endedTurn bool
	// begun is set once this node has sampled a token.
	begun bool
	// out has the tokens that the request has yet to collect.
	out []Token
	// bar is nil unless the reply has a least length.
	bar *stopBar
	// hasGrammar says that each token needs a new mask.
	hasGrammar bool
	// maskDue keeps the sequence out of steps until its request has replaced sample.Mask.
	maskDue bool
	// ngram is nil unless drafts come from the sequence's own tokens.
	ngram *speculate.Ngram
}

func newReply(job Job) *reply {
	r := &reply{
		sample:     sample.NewRequest(*job.Sampling, job.Prompt),
		maxLength:  len(job.Prompt) + job.MaxTokens,
		stopTokens: job.StopTokens,
		callTokens: job.CallTokens,
	}
	for _, id := range job.Emitted {
		r.note(id)
	}
	return r
}

// note keeps up with a token of the reply, whichever node sampled it.
func (r *reply) note(id int32) {
	r.sample.Accept(id)
	if slices.Contains(r.callTokens, id) {
		r.callTokens = nil
	}
}

// accept adds a sampled token to the reply, and ends the sequence if that is the last.
func (s *seq) accept(t sample.Token) {
	s.tokens = append(s.tokens, t.ID)
	s.extendKeys()
	r := s.reply
	r.begun = true
	r.note(t.ID)
	r.maskDue = r.hasGrammar
	s.updateStopBar()
	token := Token{Token: t}
	switch {
	case slices.Contains(r.stopTokens, t.ID):
		token.Finish = Stop
		r.endedTurn = len(r.callTokens) > 0
	case len(s.tokens) >= r.maxLength:
		token.Finish = Length
	}
	r.out = append(r.out, token)
	if token.Finish != 0 {
		s.end(nil)
	}
}
