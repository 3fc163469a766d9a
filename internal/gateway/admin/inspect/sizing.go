package inspect

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/terrace-kv/terrace/internal/gateway/admin/report"
	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
	"github.com/terrace-kv/terrace/internal/gateway/admin/sizing"
)

const (
	// warmUp is how far before its period a sizing starts to play requests.
	warmUp = 24 * time.Hour
	// A sizing plays the newest mostPlayed prompts, of which at most mostSized count. That bounds its time and memory.
	mostPlayed, mostSized = 60_000, 50_000
)

// Sizing says what caches of other sizes would have hit.
type Sizing struct {
	// From is later than was asked for if the period has too many requests.
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
	sizing.Sizing
	Partial
}

// Sizing reads the stores' logs, and plays their requests.
func (pool Pool) Sizing(ctx context.Context, q Period) (Sizing, error) {
	from, to, err := q.parse()
	if err != nil {
		return Sizing{}, err
	}
	traffic := &sizing.Traffic{From: from, Tenant: q.Tenant}
	query := reqlog.Query{From: from.Add(-warmUp - report.SampleLife), To: to, NewestFirst: true, WithMarks: true}
	_, err = pool.read(ctx, query, func(e reqlog.Entry) bool {
		if traffic.Len() >= mostSized && len(e.Footprints) > 0 && traffic.From.Equal(from) && e.ID.Time().After(from) {
			traffic.From = e.ID.Time().Add(time.Millisecond)
		}
		traffic.Add(e)
		return traffic.Len() < mostPlayed
	})
	if err != nil {
		return Sizing{}, err
	}
	out := Sizing{From: traffic.From, To: to, Partial: pool.stores().Partial()}
	out.Sizing, err = traffic.Recording().Estimate(ctx)
	if !out.From.Equal(from) {
		note := fmt.Sprintf("The period has too many requests, so only those since %s count.", out.From.UTC().Format(time.RFC3339))
		out.Notes = append(out.Notes, note)
	}
	return out, err
}

const (
	// An answer is given again for so many times as long as it took, and at least for leastAnswerLife.
	answerLifeRatio = 20
	leastAnswerLife = 10 * time.Second
	mostAnswers     = 32
)

// Sizer makes a gateway's sizings one at a time, and remembers them, so that polling costs little.
type Sizer struct {
	// working is a lock that a context can interrupt. It guards answers.
	working chan struct{}
	answers []sizingAnswer
}

type sizingAnswer struct {
	question sizingQuestion
	expires  time.Time
	Sizing
}

// sizingQuestion is a Period that can be compared.
type sizingQuestion struct {
	since, until, tenant string
	everyTenant          bool
}

// NewSizer returns a Sizer.
func NewSizer() *Sizer { return &Sizer{working: make(chan struct{}, 1)} }

// Sizing is Pool.Sizing, unless the same parameters have a recent answer.
func (s *Sizer) Sizing(pool Pool, ctx context.Context, q Period) (Sizing, error) {
	select {
	case s.working <- struct{}{}:
		defer func() { <-s.working }()
	case <-ctx.Done():
		return Sizing{}, ctx.Err()
	}
	question := sizingQuestion{since: q.Since, until: q.Until, everyTenant: q.Tenant == nil}
	if q.Tenant != nil {
		question.tenant = *q.Tenant
	}
	begun := time.Now()
	s.answers = slices.DeleteFunc(s.answers, func(a sizingAnswer) bool { return a.expires.Before(begun) })
	if i := slices.IndexFunc(s.answers, func(a sizingAnswer) bool { return a.question == question }); i >= 0 {
		return s.answers[i].Sizing, nil
	}

	out, err := pool.Sizing(ctx, q)
	if err == nil {
		life := max(answerLifeRatio*time.Since(begun), leastAnswerLife)
		s.answers = append(s.answers[max(len(s.answers)+1-mostAnswers, 0):], sizingAnswer{question, time.Now().Add(life), out})
	}
	return out, err
}
