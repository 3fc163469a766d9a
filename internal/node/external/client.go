package external

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"go.opentelemetry.io/otel/propagation"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
	"github.com/terrace-kv/terrace/internal/cluster/tracing"
)

// maxAnswerBytes holds the tokens of the longest prompt, as JSON.
const maxAnswerBytes = 64 << 20

// client calls an engine. Its errors have the codes of the node protocol.
type client struct {
	kind     Kind
	url, key string
	http     *http.Client
}

func newClient(kind Kind, url, key string) *client {
	// An engine closes idle connections after a few seconds, and a request must not race with that.
	return &client{kind: kind, url: url, key: key, http: &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}}
}

// failure is an engine's error. SGLang's is flat, unless it is in a stream.
type failure struct {
	Message string
	Code    any
	Error   *failure
}

// knownFaults has Terrace's own words for the messages in which SGLang and vLLM report their faults.
var knownFaults = []struct {
	phrase string
	words  redact.Safe
}{
	{"out of memory", ", as it is out of memory"},
	{"queue is full", ", as its queue is full"},
	{"waiting timeout", ", as the request waited too long in its queue"},
	{"running timeout", ", as the request ran for too long"},
	{"higher priority", ", as a more urgent request took the place"},
	{"enginecore encountered", ", as its core has died"},
}

// knownFault is empty for a refusal of the request itself, whose message is the likeliest to quote a user.
func knownFault(code int, message string) redact.Safe {
	if code != http.StatusTooManyRequests && code < http.StatusInternalServerError {
		return ""
	}
	message = strings.ToLower(message)
	for _, fault := range knownFaults {
		if strings.Contains(message, fault.phrase) {
			return fault.words
		}
	}
	return ""
}

func (f *failure) status(code int) error {
	f = cmp.Or(f.Error, f)
	if n, ok := f.Code.(float64); ok && code == 0 {
		code = int(n)
	}
	message := fmt.Sprintf("%.1000s", strings.ToValidUTF8(cmp.Or(f.Message, fmt.Sprint("the engine answered with status ", code)), "?"))
	// An engine's message may quote the request.
	err := redact.As(errors.New(message), "its engine answered with status %d%s", code, knownFault(code, message))
	switch code {
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity:
		return redact.Status(codes.InvalidArgument, err)
	case http.StatusTooManyRequests:
		return redact.Status(codes.ResourceExhausted, err)
	case http.StatusUnauthorized, http.StatusForbidden:
		return redact.Statusf(codes.Unavailable, "the engine refuses the node's --engine-api-key")
	}
	return redact.Status(codes.Unavailable, err)
}

// httpError is an answer other than 200.
type httpError struct {
	error
	code int
}

// GRPCStatus gives the error its code in the node protocol.
func (e httpError) GRPCStatus() *status.Status { return status.Convert(e.error) }

// isNotFound reports whether an engine has answered that it has no such route.
func isNotFound(err error) bool {
	answer, ok := errors.AsType[httpError](err)
	return ok && answer.code == http.StatusNotFound
}

func broken(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return status.FromContextError(ctx.Err()).Err()
	}
	return redact.Statusf(codes.Unavailable, "its engine does not answer: %v", err)
}

// open returns the body of a 200. Without fields the request is a GET.
func (c *client) open(ctx context.Context, path string, fields map[string]any) (io.ReadCloser, error) {
	method := http.MethodGet
	var body []byte
	if fields != nil {
		method = http.MethodPost
		body, _ = json.Marshal(fields) // it came from JSON
	}
	request, err := http.NewRequestWithContext(ctx, method, c.url+path, bytes.NewReader(body))
	if err != nil {
		return nil, broken(ctx, err)
	}
	request.Header.Set("Content-Type", "application/json")
	tracing.Pass(ctx, propagation.HeaderCarrier(request.Header))
	if c.key != "" {
		request.Header.Set("Authorization", "Bearer "+c.key)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, broken(ctx, err)
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer func() { _ = response.Body.Close() }()
	var f failure
	_ = json.NewDecoder(io.LimitReader(response.Body, maxAnswerBytes)).Decode(&f) // its status says enough
	return nil, httpError{f.status(response.StatusCode), response.StatusCode}
}

func (c *client) call(ctx context.Context, path string, fields map[string]any, into any) error {
	body, err := c.open(ctx, path, fields)
	if err != nil {
		return err
	}
	return decode(ctx, body, into)
}

// decode reads an answer's JSON, unless into is nil, and closes it.
func decode(ctx context.Context, body io.ReadCloser, into any) error {
	defer func() { _ = body.Close() }()
	if into == nil {
		return nil
	}
	if err := json.NewDecoder(io.LimitReader(body, maxAnswerBytes)).Decode(into); err != nil {
		return broken(ctx, err)
	}
	return nil
}

// model is what an engine serves.
type model struct {
	ID      string
	Context int `json:"max_model_len"`
	// Parent is set in the engine's entry for an adapter.
	Parent string
	// adapters has the names of its LoRA adapters.
	adapters []string
}

func (c *client) model(ctx context.Context) (model, error) {
	var list struct{ Data []model }
	if err := c.call(ctx, "/v1/models", nil, &list); err != nil {
		return model{}, err
	}
	if len(list.Data) == 0 || list.Data[0].Context < 1 {
		return model{}, redact.Statusf(codes.Unavailable, "its engine lists no model with a max_model_len")
	}
	m := list.Data[0]
	for _, other := range list.Data[1:] {
		if other.Parent != "" {
			m.adapters = append(m.adapters, other.ID)
		}
	}
	return m, nil
}
