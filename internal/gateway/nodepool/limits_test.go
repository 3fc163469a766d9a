package nodepool

import (
	"fmt"
	"strings"
	"testing"

	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

func TestANodeThatIgnoresALimitFailsTheRequest(t *testing.T) {
	l := listen(t, "127.0.0.1:0")
	(&fake{model: ourModel}).serve(t, l) // which always sends token 1, and stops with token 2
	p := newPool(t, Config{Decode: []string{l.Addr().String()}})
	awaitState(t, p, 0, Ready)
	for _, c := range []struct {
		req  Request
		want string
	}{
		{Request{MinLength: 5}, "ignored min_tokens"},
		{Request{AllowedTokens: []int32{2}}, "ignored allowed_token_ids"},
		{Request{AllowedTokens: []int32{1}}, "ignored allowed_token_ids"},
		{Request{MinLength: 4, AllowedTokens: []int32{1, 2}}, "<nil>"},
		{Request{MinLength: 5, AllowedTokens: []int32{1}, Grammar: &pb.Grammar{}}, "<nil>"},
	} {
		c.req.Prompt = &pb.Prompt{}
		c.req.Route = []int32{7, 8, 9}
		c.req.MaxTokens = 9
		err := p.Generate(t.Context(), c.req, func(*Origin, *pb.Token) bool { return true })
		if !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%+v: got %v, want %s", c.req, err, c.want)
		}
	}
}
