package gateway

import (
	"bytes"
	"context"
	"log/slog"
	"net/http"
	"time"

	"github.com/terrace-kv/terrace/internal/gateway/admission"
	"github.com/terrace-kv/terrace/internal/gateway/api/sse"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
)

// encoder is an API's side of one response.
type encoder interface {
	Streamed() bool
	// Whole returns the JSON body for all the events of a finished reply.
	Whole([]infer.Event) any
	// Stream returns what to send for the next event, which may be a failure.
	Stream(infer.Event) []sse.Event
	KeepAlive() []sse.Event
}

// generate serves a generating route, given the API's parser of its body.
func generate[E encoder](s *server, parse func([]byte, infer.Caller) (*infer.Request, E, error)) func(*exchange, []byte) error {
	return func(x *exchange, body []byte) error {
		req, enc, err := parse(body, s.caller(x))
		if err != nil {
			return err
		}
		spent := req.Prompt.SpentBytes(len(body))
		s.stamp(x, req)
		ctx, cancel := context.WithCancel(x.req.Context())
		defer cancel()
		if err := x.served.givePrompts(ctx, req, enc); err != nil {
			return err
		}
		events, err := s.start(ctx, x, req, spent)
		if ctx.Err() != nil {
			x.abandon()
			return nil
		}
		if err != nil {
			return err
		}
		if enc.Streamed() {
			return x.stream(enc, events, s.KeepAlive)
		}
		return x.collect(enc, events)
	}
}

// stamp gives a request what comes from its exchange, and not from its body.
func (s *server) stamp(x *exchange, req *infer.Request) {
	req.ID = x.id
	req.Received = x.received
	req.Tenant = x.tenant
	req.Weight = s.keys.weight(x.tenant)
}

// start begins a generation. Once its prompt is made, it gives back so many spent bytes of the claim.
func (s *server) start(ctx context.Context, x *exchange, req *infer.Request, spent int64) (<-chan infer.Event, error) {
	job, err := x.served.service.Prepare(ctx, req)
	if err != nil {
		return nil, err
	}
	x.claim.Shrink(spent)
	if err := s.markLongLived(x); err != nil {
		return nil, err
	}
	if err := s.meter(ctx, x, job); err != nil {
		return nil, err
	}
	return job.Start(ctx), nil
}

// promptShower is an encoder whose response may show the tokens of its prompts.
type promptShower interface {
	NeedsPrompts() bool
	SetPrompts(tokens [][]int32)
}

// givePrompts tokenises the request's prompts for an encoder that needs them.
func (m *servedModel) givePrompts(ctx context.Context, req *infer.Request, enc encoder) error {
	shower, ok := enc.(promptShower)
	if !ok || !shower.NeedsPrompts() {
		return nil
	}
	var tokens [][]int32
	for _, prompt := range append([]infer.Prompt{req.Prompt}, req.MorePrompts...) {
		one := *req
		one.Prompt = prompt
		one.MorePrompts = nil
		ids, err := m.service.Tokens(ctx, &one)
		if err != nil {
			return err
		}
		// Tokens has claimed memory for one copy in the response, and each further choice has another.
		const spelledIDBytes = 32
		if err := admission.From(ctx).Grow(ctx, spelledIDBytes*int64(len(ids)*max(req.Choices-1, 0))); err != nil {
			return err
		}
		tokens = append(tokens, ids)
	}
	shower.SetPrompts(tokens)
	return nil
}

func (x *exchange) collect(enc encoder, events <-chan infer.Event) error {
	var all []infer.Event
	for event := range events {
		if event.Err != nil {
			return event.Err
		}
		x.claim.Add(event.Bytes())
		all = append(all, event)
		x.lastEvent = event
		if event.Last {
			return x.respond(http.StatusOK, enc.Whole(all))
		}
	}
	x.abandon()
	return nil
}

// stream holds back the header until there is something to send, so that an
// early failure still gets its own status.
func (x *exchange) stream(enc encoder, events <-chan infer.Event, keepAlive time.Duration) error {
	silence := time.NewTimer(keepAlive)
	defer silence.Stop()
	var buf bytes.Buffer
	for {
		var event infer.Event
		var out []sse.Event
		var ok bool
		select {
		case <-silence.C:
			out = enc.KeepAlive()
		case event, ok = <-events:
			if !ok {
				x.abandon()
				return nil
			}
			if event.Err != nil && x.status == 0 {
				return event.Err
			}
			out = enc.Stream(event)
			x.failure = event.Err
			if event.Err == nil {
				x.lastEvent = event
			}
		}
		if len(out) == 0 {
			continue
		}
		if x.status == 0 {
			x.w.Header().Set("Cache-Control", "no-cache")
			x.w.Header().Set("X-Accel-Buffering", "no") // or nginx would batch the tokens
			x.begin(http.StatusOK, "text/event-stream")
		}
		buf.Reset()
		for _, e := range out {
			if err := e.Append(&buf); err != nil {
				slog.Error("cannot encode a stream event", "cause", err)
				x.abandon()
				return nil
			}
			// Each of a response's events may repeat much of its request.
			if buf.Len() >= paceBytes {
				if !x.write(buf.Bytes()) {
					return nil
				}
				buf.Reset()
			}
		}
		if !x.write(buf.Bytes()) || event.Last {
			return nil
		}
		if event.Err != nil {
			x.status = event.Err.Status
			return nil
		}
		silence.Reset(keepAlive)
	}
}
