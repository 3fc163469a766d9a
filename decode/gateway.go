package decode

import (
	"fmt"
	"slices"

	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/internal/node"
	"github.com/terrace-kv/terrace/internal/node/batch"
	"github.com/terrace-kv/terrace/kvstore"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// scoresPerMessage keeps a message under 1 MiB, even with the most alternatives.
const scoresPerMessage = 1024

// gateway is the caller of one Generate. It reads the reply, and relays for a prefill node.
type gateway struct {
	stream                 stream
	pageSize, promptTokens int
	// told has the delays that were last sent, or is nil.
	told *batch.Delays
}

// Begin implements batch.Prefiller.
func (g *gateway) Begin(need batch.Need) error {
	event := &pb.NeedPrefill{
		HeldTokens:   uint32(need.HeldTokens),
		CachedTokens: uint32(need.CachedTokens),
		LentTokens:   uint32(need.LentTokens),
		FailedStores: need.FailedStores,
	}
	return g.stream.Send(&pb.GenerateResponse{Event: &pb.GenerateResponse_NeedPrefill{NeedPrefill: event}})
}

// Next implements batch.Prefiller.
func (g *gateway) Next() (progress batch.Progress, store string, err error) {
	message, err := g.stream.Recv()
	if err != nil {
		return progress, "", err
	}
	p := message.GetPrefill()
	if p == nil {
		return progress, "", fmt.Errorf("%w: expected the prefill's progress", batch.ErrInvalid)
	}
	progress = batch.Progress{StoredTokens: int(p.GetStoredTokens()), Done: p.GetDone(), ReusedTail: int(p.GetReusedTailTokens())}
	for _, tier := range p.GetReused() {
		progress.Reused = append(progress.Reused, kvstore.Tier(tier))
	}
	return progress, p.GetStore(), nil
}

func (g *gateway) started(hit batch.Hit) error {
	s := &pb.Started{MissReason: hit.Reason, MatchedTokens: uint32(hit.MatchedTokens), Landmarks: hit.Landmarks, HandedOff: hit.HandedOff}
	s.RetainedTokens = uint32(hit.RetainedTokens)
	// A resumed reply has tokens past its prompt, which do not count.
	inPrompt := func(page, tokens int) uint32 { return uint32(min(tokens, max(g.promptTokens-page*g.pageSize, 0))) }
	s.DeviceTokens = inPrompt(len(hit.Tiers), hit.TailTokens)
	for page, tier := range hit.Tiers {
		tokens := inPrompt(page, g.pageSize)
		switch tier {
		case kvstore.Device:
			s.DeviceTokens += tokens
		case kvstore.RAM:
			s.RamTokens += tokens
		case kvstore.Disk:
			s.DiskTokens += tokens
		case kvstore.Peer:
			s.PeerTokens += tokens
		}
	}
	return g.stream.Send(&pb.GenerateResponse{Event: &pb.GenerateResponse_Started{Started: s}})
}

func (g *gateway) scores(scores []sample.Score) error {
	for some := range slices.Chunk(scores, scoresPerMessage) {
		event := &pb.PromptLogprobs{Tokens: make([]*pb.ScoredToken, len(some))}
		for i, score := range some {
			event.Tokens[i] = &pb.ScoredToken{Logprob: score.Logprob, Rank: uint32(score.Rank), Top: alternatives(score.Token)}
		}
		if err := g.stream.Send(&pb.GenerateResponse{Event: &pb.GenerateResponse_PromptLogprobs{PromptLogprobs: event}}); err != nil {
			return err
		}
	}
	return nil
}

// tokens sends the delays with the first token, and again after each preemption.
func (g *gateway) tokens(tokens []batch.Token, delays batch.Delays) error {
	for _, t := range tokens {
		event := tokenEvent(t)
		if g.told == nil || g.told.Preemptions != delays.Preemptions {
			event.GetToken().Delays = node.Delays(delays)
			g.told = new(delays)
		}
		if err := g.stream.Send(event); err != nil {
			return err
		}
	}
	return nil
}

func tokenEvent(t batch.Token) *pb.GenerateResponse {
	token := &pb.Token{Id: t.ID, Logprob: t.Logprob, Top: alternatives(t.Token), Drafted: uint32(t.Drafted), Accepted: uint32(t.Accepted)}
	switch t.Finish {
	case batch.Stop:
		token.Finish = pb.FinishReason_FINISH_REASON_STOP
	case batch.Length:
		token.Finish = pb.FinishReason_FINISH_REASON_LENGTH
	}
	return &pb.GenerateResponse{Event: &pb.GenerateResponse_Token{Token: token}}
}

func alternatives(t sample.Token) (top []*pb.Alternative) {
	for _, a := range t.Alternatives {
		top = append(top, &pb.Alternative{Id: a.ID, Logprob: a.Logprob})
	}
	return top
}
