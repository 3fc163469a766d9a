package batch

import (
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/peers"
	"github.com/terrace-kv/terrace/kvstore/retention"
)

// seq is a request as the scheduler sees it. Loop.mu says who may touch it, and when.
type seq struct {
	identity

	state   state
	handOff handOffState
	// err is why it ended, if it failed, or why it was refused. Its partial pages are then not to be trusted.
	err error
	// stepping is set while the engine uses its pages.
	stepping bool
	// leaving is set if its request closed during that step.
	leaving bool

	// tokens is the prompt, and then the reply so far.
	tokens []int32
	kv     pageTable
	// queue is its tenant's, from when it is submitted.
	queue *tenantQueue
	place place
	// reply is nil for a prefill.
	reply *reply
	// scoring is nil unless the prompt's logprobs are wanted.
	scoring *scoring
	outbox  outbox

	// preemptions lengthens its turns beside other tenants. firstStep is only reported.
	preemptions int
	firstStep   time.Time
}

// identity is the part of a sequence that is fixed once it is submitted.
type identity struct {
	layout   *engine.Layout
	tenant   string
	weight   float64
	priority int64
	marks    []uint64
	// hinted has the prefixes that the client will use again.
	hinted []kvstore.HintedPrefix
	// wake tells its request to look at it again.
	wake chan struct{}
	// stores is used by its request, and by the writer once it has left.
	stores *peers.View
	// tenantTokens counts its tenant's computed tokens.
	tenantTokens prometheus.Counter
}

func newSeq(layout *engine.Layout, namespace kvstore.Namespace, job Job) *seq {
	s := &seq{
		identity: identity{
			layout:   layout,
			tenant:   job.Tenant,
			weight:   job.Weight,
			priority: job.Priority,
			marks:    job.Marks,
			wake:     make(chan struct{}, 1),
		},
		tokens: slices.Concat(job.Prompt, job.Emitted),
		outbox: outbox{firstNeeded: job.HeldTokens / layout.PageSize},
	}
	if job.Sampling != nil {
		s.reply = newReply(job)
	}
	if job.PromptLogprobs != nil {
		s.scoring = &scoring{alternatives: *job.PromptLogprobs}
	}
	for _, root := range roots(layout, namespace, job.Tenant, job.Salt) {
		s.kv.chains = append(s.kv.chains, chain{root: root})
	}
	s.extendKeys()
	s.kv.checkpoints = retention.New(layout.PageSize, pageShape(layout), len(job.Prompt))
	s.hinted = hintedPrefixes(job, layout.PageSize)
	for _, prefix := range s.hinted {
		s.kv.checkpoints.Add(prefix.Pages)
	}
	s.kv.promptTokens = len(job.Prompt)
	return s
}

func (s *seq) isPrefill() bool { return s.reply == nil }

// replying reports whether a client is already reading the sequence's tokens.
func (s *seq) replying() bool { return s.reply != nil && s.reply.begun }

// mayWrite reports whether a step is writing the sequence's private pages, or may yet.
func (s *seq) mayWrite() bool { return s.state != ended || s.stepping }

func (s *seq) awaitsMask() bool { return s.reply != nil && s.reply.maskDue }

// pending is the number of tokens that wait to be computed. A prefill leaves the
// last one to the decode node.
func (s *seq) pending() int {
	if s.isPrefill() {
		return len(s.tokens) - 1 - s.kv.computed
	}
	return len(s.tokens) - s.kv.computed
}

// reusableTokens is the number of leading tokens that a cache can supply. The others are
// computed for their logits: the last token, and those that have yet to give a score.
func (s *seq) reusableTokens() int { return len(s.tokens) - 1 - s.unscored() }

// reusable is the number of pages that a cache can supply.
func (s *seq) reusable() int { return s.reusableTokens() / s.layout.PageSize }
