package batch

import (
	"errors"
	"time"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/sample"
)

// Failed gets an error if the engine breaks or hangs. The loop can then be
// neither used nor closed, and its process should exit.
func (l *Loop) Failed() <-chan error { return l.failed }

func (l *Loop) fail(err error) {
	select {
	case l.failed <- err:
	default:
	}
}

// runSteps plans, runs and commits one step after another, until the loop closes.
func (l *Loop) runSteps() {
	for {
		var parts []part
		var blocks []engine.Seq
		var drafted []*part
		l.apply(func() {
			if !l.mu.closed {
				parts = l.mu.sched.plan()
				blocks, drafted = l.mu.sched.draftPass(parts, l.config.Context)
			}
			for _, p := range parts {
				if p.seq.firstStep.IsZero() {
					p.seq.firstStep = time.Now()
				}
			}
		})
		if len(parts) == 0 {
			select {
			case <-l.stepWake:
				continue
			case <-l.closing:
				return
			}
		}
		batch, err := l.speculate(parts, blocks, drafted)
		if err != nil {
			l.apply(func() { l.mu.sched.commit(parts, nil, err, false) })
		} else if p, ok := l.config.pipeline(); ok {
			l.runAhead(p, parts, batch)
		} else {
			var sampled []sample.Token
			took, err := l.watch(func() (err error) {
				sampled, err = l.config.Runner.Step(l.kv, batch)
				return err
			})
			l.finish(parts, sampled, took, err, false)
		}
		l.awaitMasks(parts)
	}
}

// speculate runs the draft pass, if there is one, and returns the step's batch.
func (l *Loop) speculate(parts []part, blocks []engine.Seq, drafted []*part) (batch []engine.Seq, err error) {
	var proposed []engine.DraftToken
	var took time.Duration
	if len(blocks) > 0 {
		took, err = l.watch(func() (err error) {
			proposed, err = l.config.Runner.(engine.Drafter).Draft(l.kv, blocks)
			return err
		})
		took = max(took, 1)
		if err != nil {
			return nil, err
		}
	}
	l.apply(func() {
		l.mu.sched.takeDrafts(drafted, proposed)
		l.mu.sched.addDrafts(parts, took)
		batch = l.mu.sched.engineBatch(parts)
	})
	return batch, nil
}

// runAhead runs a step. For as long as the same streams can simply go on, it
// queues each next step before it waits for the last, so the device never idles.
func (l *Loop) runAhead(p engine.Pipeline, parts []part, batch []engine.Seq) {
	started := false
	for {
		again := false
		var sampled []sample.Token
		took, err := l.watch(func() (err error) {
			if !started {
				if err := p.Start(l.kv, batch); err != nil {
					return err
				}
			}
			l.apply(func() { again = !l.mu.closed && l.mu.sched.canRepeat(parts) })
			if again {
				p.Repeat()
			}
			sampled, err = p.Finish()
			return err
		})
		l.finish(parts, sampled, took, err, again)
		if !again {
			return
		}
		started = true
	}
}

// watch times a call to the engine, under the watchdog.
func (l *Loop) watch(call func() error) (time.Duration, error) {
	if limit := l.config.Watchdog; limit > 0 {
		defer time.AfterFunc(limit, func() { l.fail(redact.Errorf("a step has hung for the --watchdog-timeout of %s", limit)) }).Stop()
	}
	start := time.Now()
	err := call()
	if err != nil {
		// An engine's errors have counts and never token ids, and no other record of this one is kept.
		err = redact.As(err, "a step failed: %s", redact.Safe(err.Error()))
	}
	if errors.Is(err, engine.ErrDevice) {
		l.fail(err)
		err = redact.Errorf("%w: %w", ErrClosed, err) // so that another node takes the requests
	}
	return time.Since(start), err
}

// finish commits a step, and accounts for it.
func (l *Loop) finish(parts []part, sampled []sample.Token, took time.Duration, err error, repeated bool) {
	if counter, ok := l.config.Runner.(engine.SaturationCounter); ok && err == nil {
		l.metrics.saturation(counter.SaturatedKV())
	}
	tokens := 0
	drafts := 0
	replies := 0
	for _, p := range parts {
		tokens += p.tokens
		drafts += p.drafts
		if p.samples && err == nil {
			replies++
		}
	}
	l.apply(func() {
		d := &l.mu.sched.drafts
		before := d.accepted
		l.mu.sched.commit(parts, sampled, err, repeated)
		for _, p := range parts {
			p.seq.tenantTokens.Add(float64(p.computed))
		}
		accepted := d.accepted - before
		whole := took + d.pass
		d.pass = 0
		l.metrics.step(tokens+accepted, replies+accepted, whole)
		if tokens == len(parts) {
			l.mu.costs.stream.add(whole, tokens+accepted)
			d.pacer.Observe(tokens, drafts, took.Seconds())
		} else {
			l.mu.costs.compute.add(took, tokens+drafts)
			d.pacer.Observe(0, 0, 0)
		}
	})
}
