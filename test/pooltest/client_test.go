package pooltest_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tmaxmax/go-sse"
)

// transport takes no proxy from the environment.
var transport = &http.Transport{}

// forever is more tokens than any test waits for.
const forever = 50_000

// request is the body of a completion.
type request struct {
	Prompt            []int   `json:"prompt"`
	MaxTokens         int     `json:"max_tokens"`
	Temperature       float64 `json:"temperature"`
	Seed              int     `json:"seed"`
	PresencePenalty   float64 `json:"presence_penalty"`
	FrequencyPenalty  float64 `json:"frequency_penalty"`
	RepetitionPenalty float64 `json:"repetition_penalty,omitempty"`
	Salt              string  `json:"cache_salt"`
	Priority          int     `json:"priority"`
	// Key, unless it is empty, replaces the pool's API key.
	Key string `json:"-"`
}

// sampling makes the reply depend on the seed and on all its earlier tokens,
// which a node that takes it over must therefore get right.
func (r request) sampling(seed int) request {
	r.Temperature, r.Seed, r.PresencePenalty, r.FrequencyPenalty, r.RepetitionPenalty = 1, seed, 0.5, 0.1, 1.1
	return r
}

func tokens(n, seed int) []int {
	random := rand.New(rand.NewPCG(1, uint64(seed)))
	ids := make([]int, n)
	for i := range ids {
		ids[i] = 10 + random.IntN(300)
	}
	return ids
}

// origin is a response's terrace object.
type origin struct {
	Cached      struct{ Device, RAM, Disk, Peer int }
	Computed    int
	PrefillNode string `json:"prefill_node"`
	DecodeNode  string `json:"decode_node"`
}

// answer is what no fault may change.
type answer struct{ text, logprobs string }

// stream is a request under way. Its results may be read once done is closed.
type stream struct {
	sent        time.Time
	begun, done chan struct{}
	received    atomic.Int64 // tokens
	disconnect  context.CancelFunc

	answer   answer
	origin   origin
	arrivals []time.Time // of each token
	err      error
}

func (m *member) post(ctx context.Context, route string, body any) (*http.Response, error) {
	return m.postAs(ctx, apiKey, route, body)
}

func (m *member) postAs(ctx context.Context, key, route string, body any) (*http.Response, error) {
	encoded, _ := json.Marshal(body)
	request, _ := http.NewRequestWithContext(ctx, http.MethodPost, m.url()+route, bytes.NewReader(encoded))
	request.Header.Set("Authorization", "Bearer "+key)
	request.Header.Set("Content-Type", "application/json")
	return transport.RoundTrip(request)
}

// send begins a streamed completion on a gateway.
func (m *member) send(ctx context.Context, r request) *stream {
	s := &stream{sent: time.Now(), begun: make(chan struct{}), done: make(chan struct{})}
	ctx, s.disconnect = context.WithCancel(ctx)
	go func() {
		defer close(s.done)
		defer s.disconnect()
		response, err := m.postAs(ctx, cmp.Or(r.Key, apiKey), "/v1/completions", struct {
			request
			Stream    bool            `json:"stream"`
			Options   map[string]bool `json:"stream_options"`
			IgnoreEOS bool            `json:"ignore_eos"`
			Logprobs  int             `json:"logprobs"`
		}{r, true, map[string]bool{"include_usage": true, "continuous_usage_stats": true}, true, 1})
		if err != nil {
			s.err = err
			return
		}
		defer func() { _ = response.Body.Close() }()
		s.err = s.read(response)
		if s.err == nil && len(s.arrivals) != r.MaxTokens {
			s.err = fmt.Errorf("%d tokens came, of %d", len(s.arrivals), r.MaxTokens)
		}
	}()
	return s
}

func (s *stream) read(response *http.Response) error {
	if response.StatusCode != http.StatusOK {
		body, _ := io.ReadAll(response.Body)
		return fmt.Errorf("status %d: %s", response.StatusCode, body)
	}
	var text, logprobs strings.Builder
	defer func() { s.answer = answer{text.String(), logprobs.String()} }()
	for event, err := range sse.Read(response.Body, nil) {
		if err != nil {
			return fmt.Errorf("the stream broke off after %d tokens: %w", len(s.arrivals), err)
		}
		if event.Data == "[DONE]" {
			_, err := io.Copy(io.Discard, response.Body)
			return err
		}
		chunk := struct {
			Choices []struct {
				Text     string
				Logprobs json.RawMessage
			}
			Usage struct {
				Tokens int `json:"completion_tokens"`
			}
			Terrace *origin
			Error   any
		}{Terrace: &s.origin}
		if err := json.Unmarshal([]byte(event.Data), &chunk); err != nil || chunk.Error != nil {
			return fmt.Errorf("after %d tokens: %s", len(s.arrivals), event.Data)
		}
		for _, choice := range chunk.Choices {
			text.WriteString(choice.Text)
			logprobs.Write(choice.Logprobs)
		}
		for len(s.arrivals) < chunk.Usage.Tokens {
			s.arrivals = append(s.arrivals, time.Now())
			if s.received.Add(1) == 1 {
				close(s.begun)
			}
		}
	}
	return fmt.Errorf("the stream ended after %d tokens, without [DONE]", len(s.arrivals))
}

// waits returns the time before each token.
func (s *stream) waits() (waits []time.Duration) {
	last := s.sent
	for _, at := range s.arrivals {
		waits = append(waits, at.Sub(last))
		last = at
	}
	return waits
}

func (s *stream) longestWait() time.Duration { return slices.Max(append(s.waits(), 0)) }

func closed(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (p *pool) send(r request) *stream { return p.one("gateway").send(p.t.Context(), r) }

// awaitToken waits for a stream's first token.
func (p *pool) awaitToken(s *stream) *stream {
	p.t.Helper()
	eventually(p.t, "a reply begins", func() bool { return closed(s.begun) || closed(s.done) })
	if !closed(s.begun) {
		p.t.Fatal(s.err)
	}
	return s
}

// finish waits for a stream, which must succeed.
func (p *pool) finish(s *stream) *stream {
	p.t.Helper()
	select {
	case <-s.done:
	case <-time.After(3 * time.Minute):
		p.t.Fatal("a request hangs")
	}
	if s.err != nil {
		p.t.Fatal(s.err)
	}
	return s
}

func (p *pool) ask(r request) *stream {
	p.t.Helper()
	return p.finish(p.send(r))
}
