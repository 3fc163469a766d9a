// Package bench measures Terrace beside the limits of the machine that it runs on.
package bench

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/terrace-kv/terrace/internal/batch"
	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/internal/node"
)

// Options says what Engine measures. The counts are in tokens.
type Options struct {
	Prefill, Decode, Repeat int
	Rounds                  int
	// Dir is where a store's folder is made, and removed again.
	Dir      string
	Progress io.Writer
}

// Report is what Engine found.
type Report struct {
	Kernels string `json:"kernels"`
	// Prefill's rates are in FLOP/s, and Decode's in bytes read a second.
	Prefill    Phase        `json:"prefill"`
	Decode     Phase        `json:"decode"`
	FirstToken []FirstToken `json:"first_token,omitempty"`
}

// Phase is a speed, the rate of work that it implies, and the machine's limit.
type Phase struct {
	TokensPerSecond float64 `json:"tokens_per_second"`
	Rate            float64 `json:"rate"`
	Limit           float64 `json:"limit"`
	Share           float64 `json:"share"`
}

// improve keeps the best speed and the best limit.
func (p *Phase) improve(tokens int, work, seconds, limit float64) {
	p.TokensPerSecond, p.Rate = max(p.TokensPerSecond, float64(tokens)/seconds), max(p.Rate, work/seconds)
	p.Limit = max(p.Limit, limit)
	p.Share = p.Rate / p.Limit
}

// Engine loads a plan whose device tier holds its context, and measures it.
func Engine(ctx context.Context, plan *node.Plan, o Options) (*Report, error) {
	config, err := plan.Load()
	if err != nil {
		return nil, err
	}
	defer config.Runner.Close()
	r := &Report{Kernels: plan.Backend.Kernels()}
	if err := r.measureSteps(ctx, plan, config, o); err != nil {
		return nil, err
	}
	if o.Repeat > 0 {
		_, _ = fmt.Fprintln(o.Progress, "measuring the first token")
		r.FirstToken, err = firstTokens(ctx, config, o)
	}
	return r, err
}

// measureSteps interleaves the limits with the work, since a machine's speed drifts.
func (r *Report) measureSteps(ctx context.Context, plan *node.Plan, config batch.Config, o Options) error {
	probe, err := plan.Backend.NewProbe()
	if err != nil {
		return err
	}
	defer probe.Close()
	kv, err := config.Device.Alloc(config.Blocks * config.Layout.BlockBytes())
	if err != nil {
		return err
	}
	defer kv.Free()
	tokens := randomTokens(o.Prefill+o.Decode, config.Vocab)
	seq := engine.Seq{Blocks: pageTables(config, len(tokens))}
	run := func(from, to, chunk int) (total cost, seconds float64, err error) {
		for seq.Pos = from; seq.Pos < to && err == nil; seq.Pos += len(seq.Tokens) {
			if seq.Tokens, seq.Sample = tokens[seq.Pos:min(seq.Pos+chunk, to)], nil; seq.Pos+len(seq.Tokens) >= o.Prefill {
				seq.Sample = &sample.Request{}
			}
			start := time.Now()
			if _, err = config.Runner.Step(kv, []engine.Seq{seq}); err == nil {
				err = ctx.Err()
			}
			seconds += time.Since(start).Seconds()
			c := stepCost(plan.Model.Program, seq.Pos, len(seq.Tokens), seq.Sample != nil)
			total = cost{total.flops + c.flops, total.bytes + c.bytes}
		}
		return total, seconds, err
	}
	for round := range o.Rounds {
		_, _ = fmt.Fprintf(o.Progress, "measuring round %d of %d\n", round+1, o.Rounds)
		peak := probe.FLOPS()
		work, seconds, err := run(0, o.Prefill, config.Limits.Chunk)
		if err != nil {
			return err
		}
		r.Prefill.improve(o.Prefill, work.flops, seconds, peak)
		if work, seconds, err = run(o.Prefill, len(tokens), 1); err != nil {
			return err
		}
		r.Decode.improve(o.Decode, work.bytes, seconds, probe.Bandwidth())
	}
	return nil
}

func randomTokens(n, vocab int) []int32 {
	random, tokens := rand.New(rand.NewPCG(1, 2)), make([]int32, n)
	for i := range tokens {
		tokens[i] = random.Int32N(int32(vocab))
	}
	return tokens
}

// pageTables gives one sequence the whole device tier. A window group's pages
// go round in the blocks that the full group leaves.
func pageTables(c batch.Config, tokens int) [][]int32 {
	tables, first := make([][]int32, len(c.Layout.Groups)), 0
	for g := range tables {
		n := c.Layout.PageBlocks(g)
		ring := (c.Blocks - first) / n * n
		for i := range c.Layout.Pages(tokens) * n {
			tables[g] = append(tables[g], int32(first+i%ring))
		}
		first += len(tables[g])
	}
	return tables
}
