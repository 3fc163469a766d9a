package nodepool

import (
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/terrace-kv/terrace/internal/cluster/link"
	"github.com/terrace-kv/terrace/internal/node"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// scorer fails its first call among the scores, and its second after a token. A score's rank is the number of its call.
type scorer struct {
	pb.UnimplementedDecodeServiceServer
	calls atomic.Uint32
	last  atomic.Pointer[pb.Start]
}

func (s *scorer) Generate(stream pb.DecodeService_GenerateServer) error {
	call := s.calls.Add(1)
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	s.last.Store(first.GetStart())
	// Failed sends are ignored, as the tests look at what the caller gets.
	_ = stream.Send(&pb.GenerateResponse{Event: &pb.GenerateResponse_Started{Started: &pb.Started{}}})
	scores := &pb.PromptLogprobs{Tokens: []*pb.ScoredToken{{Rank: call}}}
	for range 2 {
		if first.GetStart().PromptLogprobs != nil {
			_ = stream.Send(&pb.GenerateResponse{Event: &pb.GenerateResponse_PromptLogprobs{PromptLogprobs: scores}})
		}
		if call == 1 {
			return status.Error(codes.Unavailable, "stopping")
		}
	}
	if call == 2 {
		_ = stream.Send(&pb.GenerateResponse{Event: &pb.GenerateResponse_Token{Token: &pb.Token{Id: 1}}})
		return status.Error(codes.Unavailable, "stopping")
	}
	return stream.Send(&pb.GenerateResponse{Event: &pb.GenerateResponse_Token{Token: &pb.Token{Id: 2, Finish: pb.FinishReason_FINISH_REASON_LENGTH}}})
}

func generateScored(t *testing.T, addresses ...string) (*Scores, error) {
	p := newPool(t, Config{Decode: addresses})
	for i := range addresses {
		awaitState(t, p, i, Ready)
	}
	req := Request{Prompt: &pb.Prompt{}, Route: []int32{7, 8, 9}, MaxTokens: 9, MinLength: 8, AllowedTokens: []int32{1, 2}, Scores: &Scores{}}
	return req.Scores, p.Generate(t.Context(), req, func(*Origin, *pb.Token) bool { return true })
}

func TestAFailoverScoresAPromptAnewUntilTheReplyHasBegun(t *testing.T) {
	decode := new(scorer)
	var addresses []string
	for range 3 {
		server := node.NewServer(link.Credentials{})
		f := &fake{Base: server.Base(), model: ourModel}
		f.life = f.NewLife()
		pb.RegisterNodeServiceServer(server, f)
		pb.RegisterDecodeServiceServer(server, decode)
		l := listen(t, "127.0.0.1:0")
		go func() { _ = server.Serve(l) }()
		t.Cleanup(server.Stop)
		addresses = append(addresses, l.Addr().String())
	}
	scores, err := generateScored(t, addresses...)
	if err != nil || len(scores.Tokens) != 2 || scores.Tokens[0].GetRank() != 2 || scores.Tokens[1].GetRank() != 2 {
		t.Errorf("got the scores %v: %v", scores.Tokens, err)
	}
	resumed := decode.last.Load()
	if resumed.PromptLogprobs != nil || len(resumed.GetEmitted()) != 1 || resumed.GetMinTokens() != 5 || len(resumed.GetAllowedTokens()) != 2 {
		t.Errorf("the reply was resumed with %v", resumed)
	}
}

func TestANodeThatSendsNoScoresFailsTheRequest(t *testing.T) {
	l := listen(t, "127.0.0.1:0")
	(&fake{model: ourModel}).serve(t, l)
	_, err := generateScored(t, l.Addr().String())
	if err == nil || !strings.Contains(err.Error(), "0 logprobs for a prompt of 3 tokens") {
		t.Errorf("got %v", err)
	}
}
