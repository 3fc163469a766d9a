package bench

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/internal/node"
	"github.com/terrace-kv/terrace/internal/node/batch"
	"github.com/terrace-kv/terrace/transfer/device"
)

// Speeds is one stream's prefill and decode, with no scheduler or cache around the engine.
type Speeds struct {
	// Prefill has its rates in FLOP/s.
	Prefill Phase `json:"prefill"`
	// Decode has its rates in bytes a second.
	Decode Phase `json:"decode"`
}

// MeasureSpeeds interleaves the machine's limits with the work, since a machine's speed drifts.
func MeasureSpeeds(ctx context.Context, plan *node.Plan, config batch.Config, o Options) (Speeds, error) {
	probe, err := plan.Backend.NewProbe()
	if err != nil {
		return Speeds{}, err
	}
	defer probe.Close()
	tokens := randomTokens(o.Prefill+o.Decode, config.Vocab)
	config.Blocks = batch.Blocks(&config.Layout, len(tokens), config.Limits.Chunk)
	kv, err := config.Device.Alloc(config.Blocks * config.Layout.BlockBytes())
	if err != nil {
		return Speeds{}, err
	}
	defer kv.Free()
	s := stream{
		config: config, program: plan.Model.Program, kv: kv,
		tables: pageTables(config, o.Prefill, len(tokens)), tokens: tokens, prompt: o.Prefill,
	}

	var speeds Speeds
	for round := range o.Rounds {
		_, _ = fmt.Fprintf(o.Progress, "measuring round %d of %d\n", round+1, o.Rounds)
		work, seconds, err := s.run(ctx, 0, o.Prefill, config.Limits.Chunk)
		if err != nil {
			return Speeds{}, err
		}
		limit, err := probe.FLOPS()
		if err != nil {
			return Speeds{}, err
		}
		speeds.Prefill.improve(o.Prefill, work.flops, seconds, limit)

		work, seconds, err = s.run(ctx, o.Prefill, len(tokens), 1)
		if err != nil {
			return Speeds{}, err
		}
		limit, err = probe.Bandwidth()
		if err != nil {
			return Speeds{}, err
		}
		speeds.Decode.improve(o.Decode, work.bytes, seconds, limit)
	}
	return speeds, nil
}

// stream is one sequence on a loaded engine.
type stream struct {
	config  batch.Config
	program *engine.Program
	kv      device.Buffer
	tables  [][]int32
	tokens  []int32
	// prompt is how many of the tokens are the prompt.
	prompt int
}

// run computes a range of the tokens, chunk at a time. It returns their least work, and the engine's time.
func (s stream) run(ctx context.Context, from, to, chunk int) (total cost, seconds float64, err error) {
	pipeline, _ := s.config.Runner.(engine.Pipeline)
	repeatable := s.program.Repeatable()
	queued := false
	for pos := from; pos < to; pos += chunk {
		end := min(pos+chunk, to)
		seq := engine.Seq{Tokens: s.tokens[pos:end], Pos: pos, Before: s.tokens[:pos], Blocks: s.tables}
		if end >= s.prompt {
			seq.Sample = &sample.Request{}
		}
		var sampled []sample.Token
		start := time.Now()
		if pipeline == nil || from < s.prompt {
			sampled, err = s.config.Runner.Step(s.kv, []engine.Seq{seq})
		} else {
			ahead := repeatable && end < to && end%s.config.Layout.PageSize != 0
			sampled, err = stepAhead(pipeline, s.kv, seq, queued, ahead)
			queued = ahead
		}
		seconds += time.Since(start).Seconds()
		if err := cmp.Or(err, ctx.Err(), checkSampled(sampled, end-1)); err != nil {
			return cost{}, 0, err
		}
	}
	// Counting comes last, since a queued step would run on untimed meanwhile.
	for pos := from; pos < to; pos += chunk {
		n := min(chunk, to-pos)
		c, err := stepCost(s.program, pos, n, pos+n >= s.prompt)
		if err != nil {
			return cost{}, 0, err
		}
		total.flops += c.flops
		total.bytes += c.bytes
	}
	return total, seconds, nil
}

func checkSampled(sampled []sample.Token, pos int) error {
	for _, token := range sampled {
		if token.ID == sample.Invalid {
			return fmt.Errorf("the logits at position %d are not numbers", pos)
		}
	}
	return nil
}

// stepAhead decodes as a node does. It starts a step unless that is queued, and
// may queue the next before it waits.
func stepAhead(p engine.Pipeline, kv device.Buffer, seq engine.Seq, queued, ahead bool) ([]sample.Token, error) {
	if !queued {
		if err := p.Start(kv, []engine.Seq{seq}); err != nil {
			return nil, err
		}
	}
	if ahead {
		p.Repeat()
	}
	return p.Finish()
}

func randomTokens(n, vocab int) []int32 {
	random := rand.New(rand.NewPCG(1, 2))
	tokens := make([]int32, n)
	for i := range tokens {
		tokens[i] = random.Int32N(int32(vocab))
	}
	return tokens
}

// pageTables gives one sequence the whole device tier. A window group's pages
// go round in the blocks that the full group leaves.
func pageTables(c batch.Config, prompt, tokens int) [][]int32 {
	tables := make([][]int32, len(c.Layout.Groups))
	first := 0
	for g := range tables {
		if g == engine.StateGroup && c.Layout.HasState() {
			tables[g] = stateTable(c, first, prompt, tokens)
			break
		}
		n := c.Layout.PageBlocks(g)
		ring := (c.Blocks - first) / n * n
		for i := range c.Layout.Pages(tokens) * n {
			tables[g] = append(tables[g], int32(first+i%ring))
		}
		first += len(tables[g])
	}
	return tables
}

// stateTable has a page only where a step ends. Those take turns in two pages' blocks, from first on.
func stateTable(c batch.Config, first, prompt, tokens int) []int32 {
	n := c.Layout.PageBlocks(engine.StateGroup)
	table := slices.Repeat([]int32{engine.NoPage}, c.Layout.Pages(tokens)*n)
	turn := 0
	for end := 1; end <= tokens; end++ {
		page := table[(end-1)/c.Layout.PageSize*n:][:n]
		stepEnds := end >= prompt || end%c.Limits.Chunk == 0
		if !stepEnds || page[0] != engine.NoPage {
			continue
		}
		for i := range page {
			page[i] = int32(first + turn*n + i)
		}
		turn = 1 - turn
	}
	return table
}
