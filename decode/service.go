package decode

import (
	"math"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/internal/node"
	"github.com/terrace-kv/terrace/internal/node/batch"
	"github.com/terrace-kv/terrace/internal/prompt/grammar"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// maxAlternatives bounds top_logprobs and prompt_logprobs, whose cost every stream of a step shares.
const maxAlternatives = 64

// service is the DecodeService of the built-in engine.
type service struct {
	pb.UnimplementedDecodeServiceServer
	loop *batch.Loop
}

type stream = pb.DecodeService_GenerateServer

func (s *service) Generate(st stream) error { return node.Status(s.generate(st)) }

func (s *service) generate(st stream) error {
	first, err := st.Recv()
	if err != nil {
		return err
	}
	start := first.GetStart()
	job := node.Job(start.GetPrompt())
	job.Emitted = start.GetEmitted()
	job.MaxTokens = int(start.GetMaxTokens())
	job.MinTokens = int(start.GetMinTokens())
	job.StopTokens = start.GetStopTokens()
	job.AllowedTokens = start.GetAllowedTokens()
	job.CallTokens = start.GetToolCallTokens()
	job.Sampling, err = params(start.GetSampling())
	if err != nil {
		return err
	}
	if start != nil && start.PromptLogprobs != nil {
		alternatives := int(start.GetPromptLogprobs())
		if alternatives > maxAlternatives {
			return redact.Errorf("%w: prompt_logprobs is %d, outside 0 to %d", batch.ErrInvalid, alternatives, maxAlternatives)
		}
		job.PromptLogprobs = &alternatives
	}
	if start.GetGrammar() != nil {
		job.Grammar, err = grammar.Compile(start.GetGrammar())
		if err != nil {
			return redact.Errorf("%w: %w", batch.ErrInvalid, err)
		}
	}
	g := &gateway{stream: st, pageSize: s.loop.Config().Layout.PageSize, promptTokens: len(job.Prompt)}
	return s.loop.Generate(st.Context(), job, batch.Caller{
		Started:          g.started,
		Scores:           g.scores,
		Tokens:           g.tokens,
		Prefiller:        g,
		RemotePrefillMin: int(start.GetRemotePrefillMin()),
	})
}

func params(s *pb.Sampling) (*sample.Params, error) {
	p := &sample.Params{
		Temperature: s.GetTemperature(), TopK: int(s.GetTopK()), TopP: s.GetTopP(), MinP: s.GetMinP(),
		Presence: s.GetPresencePenalty(), Frequency: s.GetFrequencyPenalty(), Repetition: s.GetRepetitionPenalty(),
		Seed: s.GetSeed(), Bias: s.GetLogitBias(),
		Logprobs: s != nil && s.TopLogprobs != nil, Alternatives: int(s.GetTopLogprobs()),
	}
	const most = math.MaxFloat32
	for _, f := range []struct {
		name             string
		value, low, high float32
	}{
		{"temperature", p.Temperature, 0, most}, {"top_p", p.TopP, 0, 1}, {"min_p", p.MinP, 0, 1},
		{"presence_penalty", p.Presence, -most, most}, {"frequency_penalty", p.Frequency, -most, most},
		{"repetition_penalty", p.Repetition, 0, most}, {"top_logprobs", float32(p.Alternatives), 0, maxAlternatives},
	} {
		if !(f.low <= f.value && f.value <= f.high) {
			return nil, redact.Errorf("%w: %s is %g, outside %g to %g", batch.ErrInvalid, redact.Safe(f.name), f.value, f.low, f.high)
		}
	}
	return p, nil
}
