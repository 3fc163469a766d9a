package batch

import (
	"slices"
	"time"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
	"github.com/terrace-kv/terrace/internal/prompt/grammar"
)

// maskGrace is the longest that a step waits for masks. With no wait, a stream
// with a grammar would miss every other step of a busy node.
const maskGrace = 2 * time.Millisecond

// loadVocabulary builds the vocabulary at its first use. A failure is not remembered.
func (l *Loop) loadVocabulary() (*grammar.Vocabulary, error) {
	if l.config.Tokenizer == nil {
		return nil, redact.Errorf("%w: a grammar needs a tokenizer, and this node has none", ErrInvalid)
	}
	l.vocabulary.Lock()
	defer l.vocabulary.Unlock()
	if l.vocabulary.loaded == nil {
		t, err := l.config.Tokenizer()
		if err != nil {
			return nil, redact.Errorf("load the tokenizer for a grammar: %w", err)
		}
		l.vocabulary.loaded = grammar.NewVocabulary(t, l.config.Vocab)
	}
	return l.vocabulary.loaded, nil
}

// constrain gives a request its first mask, before the scheduler knows of it.
func (r *request) constrain(job Job) error {
	vocabulary, err := r.loop.loadVocabulary()
	if err != nil {
		return err
	}
	r.matcher = job.Grammar.Start(vocabulary, job.StopTokens)
	for i, id := range job.Emitted {
		if err := r.matcher.Accept(id); err != nil {
			return redact.Errorf("%w: emitted token %d: %w", ErrInvalid, i, err)
		}
	}
	if r.matcher.Done() {
		err = redact.Errorf("the grammar leaves nothing to generate")
	} else {
		r.seq.reply.sample.Mask, err = r.nextMask()
	}
	if err != nil {
		return redact.Errorf("%w: %w", ErrInvalid, err)
	}
	r.seq.reply.hasGrammar = true
	r.seq.updateStopBar()
	return nil
}

// advanceGrammar takes the grammar past the one token that a mask is good for, and
// either supplies the next mask or ends the reply.
func (r *request) advanceGrammar(t *Token) error {
	if t.Finish == Stop {
		return nil
	}
	err := r.matcher.Accept(t.ID)
	var mask []uint32
	if err == nil && r.matcher.Done() {
		t.Finish = Stop
	} else if err == nil && t.Finish == 0 {
		mask, err = r.nextMask()
	}
	s := r.seq
	r.loop.update(func() {
		if mask != nil {
			s.reply.sample.Mask = mask
			s.reply.maskDue = false
			s.updateStopBar()
			return
		}
		s.reply.endedTurn = t.Finish == Stop && len(s.reply.callTokens) > 0
		if s.state == running {
			s.end(nil)
		}
	})
	if err != nil {
		return redact.Errorf("%w: %w", ErrInvalid, err)
	}
	return nil
}

// awaitMasks gives the streams of the last step a moment to join the next.
func (l *Loop) awaitMasks(parts []part) {
	due := func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return slices.ContainsFunc(parts, func(p part) bool { return p.seq.state == running && p.seq.awaitsMask() })
	}
	if !due() {
		return
	}
	for late := time.After(maskGrace); due(); {
		select {
		case <-l.stepWake:
		case <-late:
			return
		}
	}
}
