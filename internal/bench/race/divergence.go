package main

import (
	"context"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/cpu"
	"github.com/terrace-kv/terrace/internal/engine/model"
	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/internal/engine/trial"
	"github.com/terrace-kv/terrace/internal/prompt/tokenizer"
)

// Each contestant's quantised weights are compared with its own 16-bit ones, on the same tokens.
// As in llama-perplexity, the text is cut into passages, and only the second half of each is scored.
const (
	passages      = 4
	passageTokens = 512
	firstScored   = passageTokens / 2
	// scoredTokens leaves out a passage's last token, since nothing follows it.
	scoredTokens = passageTokens - 1 - firstScored
)

// terraceDivergence returns the mean KL divergence of Terrace's quantised weights.
func (s setting) terraceDivergence(ctx context.Context) (float64, error) {
	text, err := os.ReadFile(s.text)
	if err != nil {
		return 0, err
	}
	tok, err := tokenizer.Load(s.weights)
	if err != nil {
		return 0, err
	}
	tokens := tok.Encode(string(text))
	if len(tokens) < passages*passageTokens {
		return 0, fmt.Errorf("%s has %d tokens, and needs %d", s.text, len(tokens), passages*passageTokens)
	}
	// A model that has a BOS gets it in place of each passage's first token.
	if added := tok.Encode(""); len(added) > 0 && added[0] == tokens[0] {
		for i := range passages {
			tokens[i*passageTokens] = added[0]
		}
	}
	whole, err := s.scoredLogits(ctx, "", tokens)
	if err != nil {
		return 0, err
	}
	quantized, err := s.scoredLogits(ctx, s.precision, tokens)
	if err != nil {
		return 0, err
	}
	total := 0.0
	for i := range whole {
		total += divergence(whole[i], quantized[i])
	}
	return total / float64(len(whole)), nil
}

// scoredLogits returns a row of logits for each scored token.
func (s setting) scoredLogits(ctx context.Context, quantization string, tokens []int32) (rows [][]float32, err error) {
	m, err := model.Open(s.weights, model.Options{Quantization: quantization})
	if err != nil {
		return nil, err
	}
	defer m.Close()
	backend, err := cpu.New("auto", s.threads)
	if err != nil {
		return nil, err
	}
	limits := engine.Limits{PageSize: 256, Tokens: passageTokens, Seqs: 1, Context: passageTokens, Drafts: scoredTokens}
	rig, err := trial.New(backend, m.Program, limits)
	if err != nil {
		return nil, err
	}
	defer rig.Close()
	vocab := m.Program.Logits.Width
	for passage := range slices.Chunk(tokens[:passages*passageTokens], passageTokens) {
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		// A step gives logits for each of its draft tokens, and for the token before them.
		seq := rig.Seqs[0]
		seq.Tokens = passage[:firstScored+scoredTokens]
		seq.Sample = &sample.Request{}
		seq.Drafts = scoredTokens - 1
		seq.Logits = make([]float32, scoredTokens*vocab)
		if _, err := rig.Runner.Step(rig.KV, []engine.Seq{seq}); err != nil {
			return nil, err
		}
		rows = slices.AppendSeq(rows, slices.Chunk(seq.Logits, vocab))
	}
	return rows, nil
}

// divergence is KL(p ‖ q) in nats, for the softmax of two rows of logits.
func divergence(p, q []float32) (nats float64) {
	logSumP := logSumExp(p)
	logSumQ := logSumExp(q)
	for i := range p {
		logP := float64(p[i]) - logSumP
		logQ := float64(q[i]) - logSumQ
		nats += math.Exp(logP) * (logP - logQ)
	}
	return nats
}

func logSumExp(logits []float32) float64 {
	highest := float64(slices.Max(logits))
	sum := 0.0
	for _, logit := range logits {
		sum += math.Exp(float64(logit) - highest)
	}
	return highest + math.Log(sum)
}

var meanDivergence = regexp.MustCompile(`Mean +KLD: +([0-9.]+)`)

// llamaDivergence has llama-perplexity record the 16-bit file's logits, and compare the quantised file's with them.
func (s setting) llamaDivergence(ctx context.Context, installation, whole, quantized string) (float64, error) {
	recorded := filepath.Join(s.folder, "logits.bin")
	defer func() { _ = os.Remove(recorded) }()
	common := []string{
		"--file", s.text, "--ctx-size", strconv.Itoa(passageTokens), "--batch-size", strconv.Itoa(passageTokens),
		"--chunks", strconv.Itoa(passages), "--threads", strconv.Itoa(s.threads), "--kl-divergence-base", recorded,
	}
	if _, err := llamaTool(ctx, installation, "llama-perplexity", append(common, "--model", whole)...); err != nil {
		return 0, err
	}
	out, err := llamaTool(ctx, installation, "llama-perplexity", append(common, "--model", quantized, "--kl-divergence")...)
	if err != nil {
		return 0, err
	}
	match := meanDivergence.FindSubmatch(out)
	if match == nil {
		return 0, fmt.Errorf("llama-perplexity printed no divergence: %s", ending(out))
	}
	return strconv.ParseFloat(string(match[1]), 64)
}

// llamaTool runs one of llama.cpp's programs, and returns what it printed.
func llamaTool(ctx context.Context, installation, name string, args ...string) ([]byte, error) {
	out, err := exec.CommandContext(ctx, filepath.Join(installation, "bin", name), args...).CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("%s: %w: %s", name, err, ending(out))
	}
	return out, nil
}

// ending is the part of a program's output that is likely to say why it failed.
func ending(out []byte) []byte { return out[max(len(out)-500, 0):] }
