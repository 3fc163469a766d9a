package matrix

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/terrace-kv/terrace/internal/replay"
)

const (
	retryPause = 200 * time.Millisecond
	// maxBreaks keeps a request that breaks the server from being sent for ever.
	maxBreaks = 3
)

// AgentOptions describes the replay of a trace.
type AgentOptions struct {
	Trace *replay.Trace
	// Conversations and Requests limit the whole run, unless they are zero.
	Conversations, Requests int
	// Concurrency is how many conversations run at once, four by default.
	Concurrency int
	// Scale multiplies every length. By default it makes the longest request fit.
	Scale float64
	// Seed, if set, repeats the text of another run. That is then not cold on the same server.
	Seed uint64
}

// Agents is the result of a replay. Its figures cover the requests that were answered.
type Agents struct {
	Concurrency int     `json:"concurrency"`
	Scale       float64 `json:"scale"`
	Seconds     float64 `json:"seconds"`
	Answered    int     `json:"answered"`
	Skipped     int     `json:"skipped"`
	Retries     int     `json:"retries"`

	FirstToken          *Percentiles `json:"first_token_seconds,omitempty"`
	PromptPerSecond     float64      `json:"prompt_tokens_per_second,omitempty"`
	CompletionPerSecond float64      `json:"completion_tokens_per_second,omitempty"`
	// CachedShare is nil if the server reports no cached tokens. Ceiling is the trace's own share.
	CachedShare *float64 `json:"cached_share"`
	Ceiling     float64  `json:"ceiling"`

	Conversations [][]Turn `json:"conversations"`
}

// Turn is one request, with either its answer or the reason it has none.
type Turn struct {
	*Answer
	Retries int    `json:"retries,omitempty"`
	Skipped string `json:"skipped,omitempty"`
}

// Answer times a request from its first attempt, as its user would.
type Answer struct {
	StartSeconds      float64 `json:"start_seconds"`
	FirstTokenSeconds float64 `json:"first_token_seconds"`
	// RetrySeconds is the part of FirstTokenSeconds before the last attempt.
	RetrySeconds     float64 `json:"retry_seconds,omitempty"`
	PromptTokens     int     `json:"prompt_tokens"`
	CachedTokens     *int    `json:"cached_tokens"`
	CompletionTokens int     `json:"completion_tokens"`
}

// Percentiles are by nearest rank.
type Percentiles struct {
	P50 float64 `json:"p50"`
	P95 float64 `json:"p95"`
	P99 float64 `json:"p99"`
}

func percentiles(values []float64) *Percentiles {
	slices.Sort(values)
	at := func(p float64) float64 { return values[int(math.Ceil(p*float64(len(values))/100))-1] }
	return &Percentiles{at(50), at(95), at(99)}
}

// RunAgents replays conversations, each request as soon as the one before it is answered.
// With an error it may also return what it had measured by then.
func RunAgents(ctx context.Context, s Server, o AgentOptions) (*Report, error) {
	conversations := choose(o.Trace.Conversations(), o.Conversations, o.Requests)
	return measure(ctx, s, func(b *bench, r *Report) error {
		if o.Scale == 0 {
			o.Scale = fitScale(conversations, cmp.Or(b.ContextLength, MaxTokens))
		}
		a := &Agents{Concurrency: cmp.Or(o.Concurrency, 4), Scale: o.Scale, Ceiling: ceiling(conversations, o.Trace.PageSize)}
		p := player{bench: b, script: script{b.sizer, cmp.Or(o.Seed, rand.Uint64()), o.Trace.PageSize, o.Scale}, start: time.Now()}
		for _, turns := range conversations {
			a.Conversations = append(a.Conversations, slices.Repeat([]Turn{{Skipped: notReached}}, len(turns)))
			p.total += len(turns)
		}
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(a.Concurrency)
		for i, turns := range conversations {
			group.Go(func() error { return p.converse(ctx, i, turns, a.Conversations[i]) })
		}
		err := group.Wait()
		r.Agents = a
		if a.sum(time.Since(p.start)); err == nil && a.Answered == 0 {
			return fmt.Errorf("no request was answered: %s", a.Conversations[0][0].Skipped)
		}
		return err
	})
}

type player struct {
	*bench
	script script
	start  time.Time

	stepping    sync.Mutex // Guards done and calls to Progress.
	done, total int
}

func (p *player) step(done int, text string) {
	p.stepping.Lock()
	defer p.stepping.Unlock()
	p.done += done
	p.Progress(Step{p.done, p.total, text})
}

func (p *player) converse(ctx context.Context, id int, turns []replay.Turn, results []Turn) error {
	for i, t := range turns {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		name, result := fmt.Sprintf("conversation %d, request %d: ", id+1, i+1), &results[i]
		err := p.ask(ctx, name, t, uint64(id)<<32+uint64(i), result)
		if err != nil && ctx.Err() != nil || errors.Is(err, errGone) {
			return err
		}
		if err != nil {
			result.Skipped = err.Error()
			p.step(1, name+"skipped: "+result.Skipped)
		} else {
			result.Skipped = ""
			p.step(1, name+"first token in "+latency(result.FirstTokenSeconds))
		}
	}
	return nil
}

var errGone = errors.New("gave up on the server")

// ask sends a request until it is answered or refused, or the server has been away too long.
func (p *player) ask(ctx context.Context, name string, t replay.Turn, id uint64, result *Turn) error {
	output, length := p.script.scaled(t.Output), cmp.Or(p.ContextLength, MaxTokens)
	if p.script.scaled(t.Prompt)+output > length {
		return fmt.Errorf("over the server's context of %s tokens; lower --scale", Tokens(length))
	}
	text := p.script.prompt(t, id)
	var start, away time.Time
	for breaks := 0; ; result.Retries++ {
		r := p.one(ctx, text, output)
		if start = cmp.Or(start, r.sent); r.err == nil {
			result.Answer = &Answer{
				StartSeconds: start.Sub(p.start).Seconds(), FirstTokenSeconds: r.first().Sub(start).Seconds(), RetrySeconds: r.sent.Sub(start).Seconds(),
				PromptTokens: r.prompt, CompletionTokens: r.completion,
			}
			if r.reportsCached {
				result.CachedTokens = new(r.cached)
			}
			return nil
		}
		switch refused, _ := errors.AsType[*refusal](r.err); {
		case errors.Is(r.err, errBroken) || refused != nil && refused.status == 0:
			if breaks++; breaks == maxBreaks {
				return r.err
			}
		case errors.Is(r.err, errSilent):
			return fmt.Errorf("%w: %w", errGone, r.err)
		case !errors.Is(r.err, errAway) && (refused == nil || !slices.Contains(passing, refused.status)):
			return r.err
		}
		if away.IsZero() {
			away = time.Now()
			p.step(0, name+"retrying: "+r.err.Error())
		} else if time.Since(away) > p.Timeout {
			return fmt.Errorf("%w after %s: %w", errGone, p.Timeout, r.err)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(retryPause):
		}
	}
}

// passing lists the statuses of a server that is busy or restarting.
var passing = []int{http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout}

func (a *Agents) sum(took time.Duration) {
	var firstTokens []float64
	var prompt, cached, completion float64
	reported := false
	for _, t := range slices.Concat(a.Conversations...) {
		if a.Retries += t.Retries; t.Answer == nil {
			a.Skipped++
			continue
		}
		firstTokens = append(firstTokens, t.FirstTokenSeconds)
		prompt, completion = prompt+float64(t.PromptTokens), completion+float64(t.CompletionTokens)
		if t.CachedTokens != nil {
			cached, reported = cached+float64(*t.CachedTokens), true
		}
	}
	if a.Answered, a.Seconds = len(firstTokens), took.Seconds(); a.Answered > 0 {
		a.FirstToken, a.PromptPerSecond, a.CompletionPerSecond = percentiles(firstTokens), prompt/a.Seconds, completion/a.Seconds
	}
	if reported {
		a.CachedShare = new(cached / prompt)
	}
}
