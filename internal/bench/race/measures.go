package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/terrace-kv/terrace/internal/bench/matrix"
)

// load is a kind of work, for which a contestant may have settings of its own.
type load int

const (
	prefilling load = iota
	oneStream
	manyStreams
	conversing
	// noServer is work that a contestant does by itself.
	noServer
)

const (
	streams = 16
	// streamTokens is the room that each of many streams has for its prompt and reply.
	streamTokens = 2048
	// templateTokens bounds the head of the chat template, which even a cold prompt shares.
	templateTokens = 32
)

// figure is a row of the report.
type figure struct {
	title string
	unit  unit
	// target is the least ratio to the best peer, or zero for none.
	target float64
}

type unit int

const (
	tokensPerSecond unit = iota
	seconds
	share
	nats
)

// measure is one experiment on a running server. It returns a value for each of its figures.
type measure struct {
	name    string
	load    load
	long    bool
	figures []figure
	run     func(ctx context.Context, s *server, duration time.Duration) ([]float64, error)
}

// measures returns them all, with so many tokens in the prompts of many streams.
func measures(streamContext int) []measure {
	tokens := matrix.Tokens(streamContext)
	after := "Decode after " + tokens.String()
	return []measure{
		{"prefill-2k", prefilling, false, []figure{{"Cold prefill, 2,048 tokens", tokensPerSecond, 1.3}}, prefill(2048, 5)},
		{"prefill-8k", prefilling, false, []figure{{"Cold prefill, 7,700 tokens", tokensPerSecond, 1.3}}, prefill(7700, 1)},
		{"decode", oneStream, false, []figure{{"Decode after 2K, one stream", tokensPerSecond, 1}}, decode(2048, 1, false)},
		{"shared", manyStreams, false, []figure{{after + ", 16 streams of one prompt", tokensPerSecond, 1.5}}, decode(tokens, streams, false)},
		{"distinct", manyStreams, false, []figure{{after + ", 16 distinct prompts", tokensPerSecond, 1.5}}, decode(tokens, streams, true)},
		{"agents", conversing, true, agentFigures, converse},
		{"divergence", noServer, true, []figure{{"KL divergence from 16 bits", nats, 1}}, diverge},
	}
}

func diverge(ctx context.Context, s *server, _ time.Duration) ([]float64, error) {
	mean, err := s.divergence(ctx)
	return []float64{mean}, err
}

// quantizedTargets replace the targets of these measures when the weights are quantised.
var quantizedTargets = map[string]float64{"prefill-2k": 1.5, "decode": 1.2, "shared": 2, "distinct": 2}

// at returns the measure with its target for a kind of weights.
func (m measure) at(quantized bool) measure {
	if target, ok := quantizedTargets[m.name]; ok && quantized {
		m.figures = slices.Clone(m.figures)
		m.figures[0].target = target
	}
	return m
}

// prefillBudget is the time after which no further prompt is begun.
const prefillBudget = 30 * time.Second

// prefill keeps the best of some prompts, since a server's first long one may also pay for memory and kernels.
func prefill(tokens matrix.Tokens, prompts int) func(context.Context, *server, time.Duration) ([]float64, error) {
	return func(ctx context.Context, s *server, _ time.Duration) ([]float64, error) {
		best := 0.0
		begun := time.Now()
		for i := 0; i < prompts && time.Since(begun) < prefillBudget; i++ {
			r, err := matrix.Run(ctx, s.api(), matrix.Options{Contexts: []matrix.Tokens{tokens}, Concurrency: []int{1}, Duration: time.Nanosecond})
			if err != nil {
				return nil, err
			}
			p := r.Matrix.Rows[0].Prefill
			if p.ColdCachedTokens > templateTokens {
				return nil, fmt.Errorf("a cold prompt had %d cached tokens", p.ColdCachedTokens)
			}
			best = max(best, p.TokensPerSecond)
		}
		return []float64{best}, nil
	}
}

func decode(tokens matrix.Tokens, n int, distinct bool) func(context.Context, *server, time.Duration) ([]float64, error) {
	return func(ctx context.Context, s *server, duration time.Duration) ([]float64, error) {
		api := s.api()
		api.ContextLength = int(tokens) + streamTokens/2
		r, err := matrix.Run(ctx, api, matrix.Options{
			Contexts:    []matrix.Tokens{tokens},
			Concurrency: []int{n},
			Duration:    duration,
			Distinct:    distinct,
		})
		if err != nil {
			return nil, err
		}
		cell := r.Matrix.Rows[0].Cells[0]
		if cell.Decode == nil {
			return nil, errors.New(cell.Skipped)
		}
		return []float64{cell.TokensPerSecond}, nil
	}
}
