package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"
)

// race gives the contestants turns at the measures, with one server running at a time.
type race struct {
	*options
	measures    []measure
	contestants []*contestant
	progress    io.Writer
	started     time.Time

	// samples has a value from each round.
	samples  map[cell][]float64
	failures []string
}

type cell struct{ contestant, figure string }

// run carries on after a failure, so that the report has all that could be measured.
func (r *race) run(ctx context.Context) error {
	r.samples = map[cell][]float64{}
	var order []*contestant
	for _, c := range r.contestants {
		var err error
		c.version, err = c.prepare(ctx)
		if err != nil {
			r.fail(c, "cannot start", err)
		} else {
			order = append(order, c)
		}
	}
	for round := range max(r.Rounds, r.LongRounds) {
		due := slices.DeleteFunc(slices.Clone(r.measures), func(m measure) bool {
			return m.long && round >= r.LongRounds || !m.long && round >= r.Rounds
		})
		// Speeds are compared over a shorter time if the slow conversations come after everyone's.
		for _, conversations := range []bool{false, true} {
			part := slices.DeleteFunc(slices.Clone(due), func(m measure) bool { return (m.load == conversing) != conversations })
			for i := range order {
				r.turn(ctx, order[(i+round)%len(order)], part)
			}
		}
	}
	if ctx.Err() != nil {
		r.failures = append(r.failures, "The race was interrupted.")
	}
	if len(r.failures) > 0 {
		return fmt.Errorf("the race is incomplete: %s", strings.Join(r.failures, "; "))
	}
	return nil
}

// turn keeps a server for as long as the next measure needs the same command.
func (r *race) turn(ctx context.Context, c *contestant, due []measure) {
	var s *server
	stop := func() {
		if s != nil {
			s.stop()
			s = nil
		}
		if err := os.RemoveAll(c.state); err != nil {
			r.fail(c, "keeps its cache", err)
		}
	}
	defer stop()
	for _, m := range due {
		if ctx.Err() != nil {
			return
		}
		want := c.command(m.load)
		if m.load == noServer {
			stop()
			s = &server{contestant: c, stop: func() {}}
		} else if s == nil || !reflect.DeepEqual(s.command, want) {
			stop()
			next := &server{contestant: c, command: want}
			if err := next.start(ctx); err != nil {
				if ctx.Err() == nil {
					r.fail(c, "cannot start for "+m.name, err)
				}
				continue
			}
			s = next
			r.say(c, "started")
		}
		values, err := m.run(ctx, s, r.Duration)
		if err != nil {
			if ctx.Err() == nil {
				r.fail(c, "failed at "+m.name, err)
			}
			stop()
			continue
		}
		for i, f := range m.figures {
			r.samples[cell{c.name, f.title}] = append(r.samples[cell{c.name, f.title}], values[i])
		}
		r.say(c, m.name+": "+m.figures[0].unit.format(values[0]))
	}
}

func (r *race) fail(c *contestant, what string, err error) {
	text := fmt.Sprintf("%s: %v", what, err)
	r.say(c, text)
	if !slices.Contains(r.failures, c.title+" "+text) {
		r.failures = append(r.failures, c.title+" "+text)
	}
}

func (r *race) say(c *contestant, text string) {
	_, _ = fmt.Fprintf(r.progress, "%4.0f s  %s %s\n", time.Since(r.started).Seconds(), c.title, text)
}
