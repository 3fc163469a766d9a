package gateway

import (
	"bytes"
	"context"
	"net/http"

	"github.com/terrace-kv/terrace/internal/gateway/api/anthropic"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
)

// This file serves the Messages API. It differs from the others in that reading a request
// may take a count of its tokens, and answering it may take two generations.

// countingCaller is caller, with the means to count a prompt's tokens.
func (s *server) countingCaller(x *exchange) infer.Caller {
	caller := s.caller(x)
	caller.Count = s.service.Counter(x.req.Context(), x.tenant)
	return caller
}

func (s *server) messages(x *exchange, body []byte) error {
	req, enc, err := anthropic.Parse(body, s.countingCaller(x))
	if err != nil {
		return err
	}
	reply := generate(s, func([]byte, infer.Caller) (*infer.Request, *anthropic.Encoder, error) { return req, enc, nil })
	if !enc.Resumes() {
		return reply(x, body)
	}

	finished, err := s.summarize(x, req, enc)
	if !finished {
		return err
	}
	req, err = enc.Resume(body)
	if err == nil {
		err = reply(x, body)
	}
	if err != nil && x.status != 0 { // the stream has begun
		x.failStream(enc, infer.AsError(err))
		return nil
	}
	return err
}

// summarize runs the first generation of a response that has two, and reports whether it finished.
func (s *server) summarize(x *exchange, req *infer.Request, enc *anthropic.Encoder) (finished bool, err error) {
	req.ID = x.id
	req.Received = x.received
	req.Tenant = x.tenant
	ctx, cancel := context.WithCancel(x.req.Context())
	defer cancel()
	events, err := s.service.Start(ctx, req)
	if err != nil {
		return false, err
	}
	x.claim.MarkLongLived()
	if enc.Streamed() {
		err := x.stream(enc, events, s.KeepAlive)
		return err == nil && x.status == http.StatusOK, err
	}
	for event := range events {
		if event.Err != nil {
			return false, event.Err
		}
		enc.Stream(event) // which keeps the summary for the whole response
		if event.Last {
			return true, nil
		}
	}
	x.abandon()
	return false, nil
}

// failStream ends a stream whose header has been sent.
func (x *exchange) failStream(enc encoder, failure *infer.Error) {
	var buf bytes.Buffer
	for _, event := range enc.Stream(infer.Event{Err: failure}) {
		_ = event.Append(&buf) // an error's strings always encode
	}
	if x.write(buf.Bytes()) {
		x.status = failure.Status
	}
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
