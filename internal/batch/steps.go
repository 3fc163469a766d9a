package batch

import (
	"errors"
	"fmt"
	"time"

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

func (l *Loop) runSteps() {
	for {
		var parts []part
		var batch []engine.Seq
		l.apply(func() {
			if !l.closed {
				parts = l.sched.plan()
				batch = engineBatch(parts)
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
		if p, ok := l.config.Runner.(engine.Pipeline); ok {
			l.runAhead(p, parts, batch)
		} else {
			sampled, err := l.watch(batch, func() ([]sample.Token, error) { return l.config.Runner.Step(l.kv, batch) })
			l.apply(func() { l.sched.commit(parts, sampled, err, false) })
		}
		l.awaitMasks(parts)
	}
}

// runAhead runs a step. For as long as the same streams can simply go on, it
// queues each next step before it waits for the last, so the device never idles.
func (l *Loop) runAhead(p engine.Pipeline, parts []part, batch []engine.Seq) {
	for started, again := false, true; again; started = true {
		again = false
		sampled, err := l.watch(batch, func() ([]sample.Token, error) {
			if !started {
				if err := p.Start(l.kv, batch); err != nil {
					return nil, err
				}
			}
			if l.apply(func() { again = !l.closed && l.sched.canRepeat(parts) }); again {
				p.Repeat()
			}
			return p.Finish()
		})
		l.apply(func() { l.sched.commit(parts, sampled, err, again) })
	}
}

// watch runs one step under the watchdog.
func (l *Loop) watch(batch []engine.Seq, step func() ([]sample.Token, error)) ([]sample.Token, error) {
	if limit := l.config.Watchdog; limit > 0 {
		defer time.AfterFunc(limit, func() { l.fail(fmt.Errorf("a step has hung for the --watchdog-timeout of %s", limit)) }).Stop()
	}
	start := time.Now()
	sampled, err := step()
	took := time.Since(start)
	l.metrics.step(batch, len(sampled), took)
	l.mu.Lock()
	l.costs.step(batch, took)
	l.mu.Unlock()
	if errors.Is(err, engine.ErrDevice) {
		l.fail(err)
		err = fmt.Errorf("%w: %w", ErrClosed, err) // so that another node takes the requests
	}
	return sampled, err
}

func engineBatch(parts []part) []engine.Seq {
	batch := make([]engine.Seq, len(parts))
	for i, p := range parts {
		s := p.seq
		batch[i] = engine.Seq{Tokens: s.tokens[s.computed:][:p.tokens], Pos: s.computed}
		for _, c := range s.chains {
			batch[i].Blocks = append(batch[i].Blocks, c.blocks)
		}
		if p.tokens == s.pending() {
			batch[i].Sample = s.sample
		}
	}
	return batch
}
