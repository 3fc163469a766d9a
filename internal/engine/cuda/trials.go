package cuda

import (
	"fmt"
	"time"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/internal/engine/trial"
)

const (
	// twinTolerance is the largest relative error of a path's logits from its twin's.
	// FP8 has more, since the two may round a key or value to different neighbours.
	twinTolerance    = 0.03
	fp8TwinTolerance = 0.12
	// trialRounds is enough for the last ones to replay a graph.
	trialRounds = 5
	trialVocab  = 256
)

// pathTrial is a step that spends most of its time where a fast path acts.
type pathTrial struct {
	program *engine.Program
	// context is computed first, and then the step of so many tokens.
	context, tokens int
}

// runTrials tries each path in turn, beside the ones that have won so far.
func (b *Backend) runTrials(v variant) (verdicts []Verdict, err error) {
	decoding, prefilling := b.decodeTrial(v), b.prefillTrial(v)
	for _, c := range []struct {
		path  Paths
		name  string
		trial pathTrial
	}{
		{EarlyLaunches, "early launches", decoding},
		{FusedProducts, "fused products", decoding},
		{HopperAttention, "Hopper attention", prefilling},
	} {
		if !b.possiblePaths(v).Has(c.path) {
			continue
		}
		verdict, err := b.runTrial(c.trial, v, usedPaths(verdicts), c.path)
		if err != nil {
			return nil, fmt.Errorf("try %s: %w", c.name, err)
		}
		verdict.Name = c.name
		verdicts = append(verdicts, verdict)
	}
	return verdicts, nil
}

// runTrial fails only if the twin does.
func (b *Backend) runTrial(t pathTrial, v variant, others, path Paths) (Verdict, error) {
	twin, err := t.start(b.With(others), v)
	if err != nil {
		return Verdict{}, err
	}
	defer twin.Close()
	fast, err := t.start(b.With(others|path), v)
	if err != nil {
		return Verdict{Path: path, Fault: err.Error()}, nil
	}
	defer fast.Close()

	allowed := twinTolerance
	if v.fp8 {
		allowed = fp8TwinTolerance
	}
	// The two alternate, since a card's speed drifts.
	for range trialRounds {
		if err := twin.step(); err != nil {
			return Verdict{}, err
		}
		if err := fast.step(); err != nil {
			return Verdict{Path: path, Fault: err.Error()}, nil
		}
		distance := trial.Distance([][]float32{fast.Seqs[0].Logits}, [][]float32{twin.Seqs[0].Logits})
		if !(distance <= allowed) {
			return Verdict{Path: path, Fault: fmt.Sprintf("its logits differ by %.2g, and %.2g is allowed", distance, allowed)}, nil
		}
	}
	return Verdict{Path: path, Speedup: float64(twin.best) / float64(fast.best)}, nil
}

// contender is a trial's program, loaded with some paths.
type contender struct {
	*trial.Rig
	best time.Duration
}

func (t pathTrial) start(b *Backend, v variant) (*contender, error) {
	// The smallest pages that these kernels read.
	rig, err := trial.New(b, t.program, engine.Limits{PageSize: v.keys, Tokens: max(t.context, t.tokens), Seqs: 1, Context: t.context + t.tokens})
	if err != nil {
		return nil, err
	}
	tokens := make([]int32, t.context+t.tokens)
	for i := range tokens {
		tokens[i] = int32((i*i*7 + i) % (trialVocab - 5))
	}
	seq := &rig.Seqs[0]
	seq.Tokens = tokens[:t.context]
	if _, err := rig.Step(); err != nil {
		rig.Close()
		return nil, err
	}
	seq.Tokens = tokens[t.context:]
	seq.Sample = &sample.Request{}
	seq.Logits = make([]float32, trialVocab)
	return &contender{Rig: rig, best: time.Hour}, nil
}

func (c *contender) step() error {
	start := time.Now()
	_, err := c.Runner.Step(c.KV, c.Seqs)
	c.best = min(c.best, time.Since(start))
	return err
}

// trialKV has more heads on a larger card, so that trials fill it.
func (b *Backend) trialKV(v variant, layers int) engine.KVShape {
	return engine.KVShape{Heads: min(ceilDiv(b.gpu.Processors, 16), 8), HeadDim: v.dim, FP8: v.fp8, Groups: []engine.Group{{Layers: layers}}}
}

// decodeTrial is one token through the layers of a dense model. On a large card each
// has 100 MB of weights, so that none is still in the L2 cache at its next use.
func (b *Backend) decodeTrial(v variant) pathTrial {
	hidden := 16 * min(b.gpu.Processors, 128)
	layers := 2 * ceilDiv(hidden, 512)
	kv := b.trialKV(v, layers)
	p := trial.NewBuilder(kv, hidden, trialVocab)
	distinct := [2]trial.Layer{p.NewLayer(4*kv.Heads, 3*hidden), p.NewLayer(4*kv.Heads, 3*hidden)}
	for i := range layers {
		p.EmitLayer(distinct[i%2], i)
	}
	return pathTrial{program: p.Finish(p.Normed), context: hidden/2 + 5, tokens: 1}
}

// prefillTrial is attention for a chunk of a prompt, which ends within a tile.
func (b *Backend) prefillTrial(v variant) pathTrial {
	kv := b.trialKV(v, 1)
	p := trial.NewBuilder(kv, 64, trialVocab)
	attend := p.Attention(4 * kv.Heads)
	p.Emit(attend)
	tokens := 16 * min(b.gpu.Processors, 128)
	return pathTrial{program: p.Finish(attend.Out), context: 3 * tokens, tokens: tokens - 7}
}
