package batch

import (
	"maps"
	"slices"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/internal/prompt/grammar"
	"github.com/terrace-kv/terrace/kvstore/peers"
	"github.com/terrace-kv/terrace/transfer/wire"
)

// ErrInvalid marks a job that no node of this model could run.
var ErrInvalid = redact.Errorf("invalid request")

// Job is the work of one request.
type Job struct {
	Prompt       []int32
	Tenant, Salt string
	// Weight, Priority, PeerStores and Marks are those of pb.Prompt.
	Weight     float64
	Priority   int64
	PeerStores []string
	Marks      []uint64
	// Keep has the client's hints.
	Keep []Keep

	// Sampling, and the fields down to PromptLogprobs, are for Generate.
	Sampling *sample.Params
	// Emitted is the reply so far, when another node began it.
	Emitted    []int32
	MaxTokens  int
	StopTokens []int32
	// MinTokens is how many of the reply's tokens come before a stop token, unless nothing else can.
	MinTokens int
	// AllowedTokens, unless it is empty, has the only tokens that may be picked.
	AllowedTokens []int32
	// CallTokens begin a tool call. If there are any, a reply that stops without
	// one has finished its turn.
	CallTokens []int32
	// Grammar, if not nil, has the texts that the reply may be.
	Grammar *grammar.Grammar
	// PromptLogprobs, if not nil, asks for the prompt's scores, each with so many alternatives.
	PromptLogprobs *int

	// HeldTokens is for Prefill. It is the prefix that the decode node does not need.
	HeldTokens int
	// LentTokens is for Prefill too. It is the decode node's Need.LentTokens.
	LentTokens int
}

func (l *Loop) check(job Job) error {
	length := len(job.Prompt) + len(job.Emitted)
	switch {
	case len(job.Prompt) == 0:
		return redact.Errorf("the prompt is empty")
	case length >= l.config.Context:
		return redact.Errorf("%d tokens leave no room in a context of %d", length, l.config.Context)
	case len(job.Tenant) > wire.MaxTenantBytes:
		return redact.Errorf("the tenant's name is over %d bytes long", wire.MaxTenantBytes)
	case len(job.PeerStores) > peers.Most || len(job.Marks) > maxMarks:
		return redact.Errorf("%d peer stores and %d marks are over the limits of %d and %d", len(job.PeerStores), len(job.Marks), peers.Most, maxMarks)
	case len(job.Keep) > MaxKeep:
		return redact.Errorf("%d cache hints are over the limit of %d", len(job.Keep), MaxKeep)
	case job.Sampling != nil && job.MaxTokens <= len(job.Emitted):
		return redact.Errorf("max_tokens is %d, with %d emitted", job.MaxTokens, len(job.Emitted))
	case job.PromptLogprobs != nil && (job.Sampling == nil || len(job.Emitted) > 0):
		return redact.Errorf("a prompt's logprobs come only before a reply's first token")
	case job.PromptLogprobs != nil && l.config.Limits.Scored == 0:
		return redact.Errorf("this node has no room for a prompt's logprobs")
	}
	lists := [][]int32{job.Prompt, job.Emitted, job.AllowedTokens}
	if job.Sampling != nil {
		lists = append(lists, slices.Collect(maps.Keys(job.Sampling.Bias)))
	}
	for _, ids := range lists {
		for _, id := range ids {
			if id < 0 || int(id) >= l.config.Vocab {
				return redact.Errorf("token %d is outside the vocabulary of %d", id, l.config.Vocab)
			}
		}
	}
	return nil
}
