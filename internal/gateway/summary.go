package gateway

import (
	"bytes"
	"context"
	"net/http"

	"github.com/terrace-kv/terrace/internal/gateway/infer"
)

// This file serves a response that has two generations: a summary of its conversation, and then the reply.

// reply answers a request that has been parsed from body.
func (s *server) reply(x *exchange, body []byte, req *infer.Request, enc encoder) error {
	parsed := func([]byte, infer.Caller) (*infer.Request, encoder, error) { return req, enc, nil }
	return generate(s, parsed)(x, body)
}

// summarizeThenReply gives the encoder the events of a summary, and then those of the request that resume returns.
// For the summary's last event, a streaming encoder must return something to send.
func (s *server) summarizeThenReply(x *exchange, body []byte, summary *infer.Request, enc encoder, resume func() (*infer.Request, error)) error {
	finished, err := s.summarize(x, summary, enc)
	if !finished {
		return err
	}
	req, err := resume()
	if err == nil {
		err = s.reply(x, body, req, enc)
	}
	if err != nil && x.status != 0 { // the stream has begun
		x.failStream(enc, infer.AsError(err))
		return nil
	}
	return err
}

// summarize runs the first generation of a response that has two, and reports whether it finished.
func (s *server) summarize(x *exchange, req *infer.Request, enc encoder) (finished bool, err error) {
	if !enc.Streamed() {
		return s.runUnseen(x, req, func(event infer.Event) { enc.Stream(event) }) // which keeps the summary for the whole response
	}
	ctx, cancel := context.WithCancel(x.req.Context())
	defer cancel()
	events, err := s.startSummary(ctx, x, req)
	if err != nil {
		return false, err
	}
	err = x.stream(enc, events, s.KeepAlive)
	return err == nil && x.status == http.StatusOK, err
}

// runUnseen gives take the events of a summary, sends the client nothing, and reports whether the summary finished.
func (s *server) runUnseen(x *exchange, req *infer.Request, take func(infer.Event)) (finished bool, err error) {
	ctx, cancel := context.WithCancel(x.req.Context())
	defer cancel()
	events, err := s.startSummary(ctx, x, req)
	if err != nil {
		return false, err
	}
	for event := range events {
		if event.Err != nil {
			return false, event.Err
		}
		x.lastEvent = event
		take(event)
		if event.Last {
			return true, nil
		}
	}
	x.abandon()
	return false, nil
}

func (s *server) startSummary(ctx context.Context, x *exchange, req *infer.Request) (<-chan infer.Event, error) {
	s.stamp(x, req)
	return s.start(ctx, x, req, 0) // the reply that follows needs the body again
}

// failStream ends a stream whose header has been sent.
func (x *exchange) failStream(enc encoder, failure *infer.Error) {
	x.failure = failure
	var buf bytes.Buffer
	for _, event := range enc.Stream(infer.Event{Err: failure}) {
		_ = event.Append(&buf) // an error's strings always encode
	}
	if x.write(buf.Bytes()) {
		x.status = failure.Status
	}
}
