package nodepool

import (
	"github.com/terrace-kv/terrace/internal/cluster/redact"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// Scores asks for the logprobs of a prompt's tokens, and receives them. Requests for one prompt may
// share it if the others start after the first has yielded a token. Only that first one then asks a node.
type Scores struct {
	// Alternatives is how many of the likeliest tokens each score names.
	Alternatives int
	// Tokens has an entry for each prompt token but the first, once a token has been yielded.
	Tokens []*pb.ScoredToken

	complete bool
}

// wanted reports whether a node must score the prompt. It is false for nil.
func (s *Scores) wanted() bool { return s != nil && !s.complete }

// ask returns Start.prompt_logprobs. It drops the scores of a node that failed, since the
// next may have other arithmetic.
func (s *Scores) ask() *uint32 {
	if !s.wanted() {
		return nil
	}
	s.Tokens = nil
	return new(uint32(s.Alternatives))
}

func (s *Scores) add(more *pb.PromptLogprobs) {
	if s.wanted() {
		s.Tokens = append(s.Tokens, more.GetTokens()...)
	}
}

// end is called at a token, before which a node must have sent all the scores.
func (s *Scores) end(promptTokens int) error {
	if !s.wanted() {
		return nil
	}
	if len(s.Tokens) != promptTokens-1 {
		return redact.Errorf("it sent %d logprobs for a prompt of %d tokens, so it may be an older release", len(s.Tokens), promptTokens)
	}
	s.complete = true
	return nil
}
