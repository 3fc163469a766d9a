package gateway

import (
	"net/http"

	"github.com/terrace-kv/terrace/internal/gateway/api/anthropic"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
)

// This file serves the Messages API.

// countingCaller is caller, with the means to count a prompt's tokens.
func (s *server) countingCaller(x *exchange) infer.Caller {
	caller := s.caller(x)
	caller.Count = x.served.service.Counter(x.req.Context(), x.tenant)
	return caller
}

func (s *server) messages(x *exchange, body []byte) error {
	req, enc, err := anthropic.Parse(body, s.countingCaller(x))
	if err != nil {
		return err
	}
	if !enc.Resumes() {
		return s.reply(x, body, req, enc)
	}
	return s.summarizeThenReply(x, body, req, enc, func() (*infer.Request, error) { return enc.Resume(body) })
}

func (s *server) countTokens(x *exchange, body []byte) error {
	caller := s.countingCaller(x)
	req, answer, err := anthropic.ParseCount(body, caller)
	if err != nil {
		return err
	}
	tokens, err := caller.Count(req)
	if err != nil {
		return err
	}
	return x.respond(http.StatusOK, answer(tokens))
}
