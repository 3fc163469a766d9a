package report

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
)

// By says what the requests of a group have in common.
type By struct{ Tenant, Model, Conversation bool }

// ParseBy reads a list such as "tenant,model", in any order and letter case. It may be empty.
func ParseBy(list string) (by By, err error) {
	for _, name := range strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' }) {
		switch strings.ToLower(name) {
		case "tenant":
			by.Tenant = true
		case "model":
			by.Model = true
		case "conversation":
			// Each tenant has its own conversations.
			by.Conversation = true
			by.Tenant = true
		default:
			return by, fmt.Errorf("takes tenant, model and conversation, not %.40q", name)
		}
	}
	return by, nil
}

type groupKey struct {
	tenant, model string
	conversation  reqlog.Conversation
}

func (by By) key(e reqlog.Entry) (key groupKey) {
	if by.Tenant {
		key.tenant = e.Tenant
	}
	if by.Model {
		key.model = e.Model
	}
	if by.Conversation {
		key.conversation = reqlog.Conversation(e.Conversation)
	}
	return key
}

// Grouping divides a period's requests. Both fields are empty unless that was asked for.
type Grouping struct {
	Groups []Group `json:"groups,omitempty"`
	// Rest adds up the groups past the limit, if there are any.
	Rest *Group `json:"rest,omitempty"`
}

// Group adds up the requests that have the same tenant, model or conversation.
type Group struct {
	// Each of these three is nil unless requests are grouped by it.
	Tenant       *string `json:"tenant,omitempty"`
	Model        *string `json:"model,omitempty"`
	Conversation *string `json:"conversation,omitempty"`

	Requests int64 `json:"requests"`
	Failed   int64 `json:"failed"`
	// These are of the requests that got a token.
	Tokens     Tokens   `json:"tokens"`
	HitRate    *float64 `json:"hit_rate"`
	Queue      *Spread  `json:"queue_seconds"`
	FirstToken *Spread  `json:"first_token_seconds"`
	// First and Last are times of arrival, and Latest is the id of the last request.
	First  time.Time `json:"first"`
	Last   time.Time `json:"last"`
	Latest string    `json:"latest"`
}

// tally is a group while its requests are added, in any order.
type tally struct {
	Group
	first, last       reqlog.ID
	queue, firstToken []float64
}

func (t *tally) add(e reqlog.Entry) {
	if t.Requests == 0 || bytes.Compare(e.ID[:], t.first[:]) < 0 {
		t.first = e.ID
	}
	if bytes.Compare(e.ID[:], t.last[:]) > 0 {
		t.last = e.ID
	}
	t.Requests++
	if Failed(e) {
		t.Failed++
	}
	if e.OutputTokens == 0 {
		return
	}
	t.Tokens.Input += int64(e.PromptTokens)
	t.Tokens.Cached += cachedOf(e.LogRecord).Total()
	t.Tokens.Output += int64(e.OutputTokens)
	t.Tokens.Reasoning += int64(e.ReasoningTokens)
	t.queue = append(t.queue, seconds(e.QueueMicros))
	t.firstToken = append(t.firstToken, seconds(e.FirstTokenMicros))
}

func (t *tally) group() Group {
	g := t.Group
	g.Tokens.Uncached = g.Tokens.Input - g.Tokens.Cached
	g.HitRate = Ratio(g.Tokens.Cached, g.Tokens.Input)
	g.Queue = spread(t.queue)
	g.FirstToken = spread(t.firstToken)
	g.First = t.first.Time()
	g.Last = t.last.Time()
	g.Latest = t.last.String()
	return g
}

// Grouper adds up the first groups that it meets, and all later ones together.
type Grouper struct {
	by     By
	limit  int
	groups map[groupKey]*tally
	rest   tally
}

// NewGrouper returns a grouper of at most limit groups.
func NewGrouper(by By, limit int) *Grouper {
	return &Grouper{by: by, limit: limit, groups: map[groupKey]*tally{}}
}

// Add counts the entry of one request.
func (g *Grouper) Add(e reqlog.Entry) {
	key := g.by.key(e)
	if g.groups[key] == nil && len(g.groups) < g.limit {
		g.groups[key] = new(tally)
	}
	cmp.Or(g.groups[key], &g.rest).add(e)
}

// Newest returns the groups in the order of their last requests.
func (g *Grouper) Newest() Grouping {
	var out Grouping
	for key, t := range g.groups {
		if t.Requests == 0 { // the log has dropped its requests since it was ranked
			continue
		}
		group := t.group()
		if g.by.Tenant {
			group.Tenant = new(key.tenant)
		}
		if g.by.Model {
			group.Model = new(key.model)
		}
		if g.by.Conversation {
			group.Conversation = new(key.conversation.String())
		}
		out.Groups = append(out.Groups, group)
	}
	slices.SortFunc(out.Groups, func(a, b Group) int { return cmp.Compare(b.Latest, a.Latest) })
	if g.rest.Requests > 0 {
		out.Rest = new(g.rest.group())
	}
	return out
}

// Largest returns the groups in the order of how many requests they have.
func (g *Grouper) Largest() Grouping {
	out := g.Newest()
	slices.SortStableFunc(out.Groups, func(a, b Group) int { return cmp.Compare(b.Requests, a.Requests) })
	return out
}

// maxRanked is how many groups a Ranking counts at a time.
const maxRanked = 1 << 16

// Ranking finds the groups with the most requests in bounded memory, by the method of Misra and
// Gries. Its counts are exact up to maxRanked groups. Past that, each is low by at most one in maxRanked of all requests.
type Ranking struct {
	by     By
	counts map[groupKey]int
}

// NewRanking returns a ranking that has seen no request.
func NewRanking(by By) *Ranking { return &Ranking{by, map[groupKey]int{}} }

// Add counts the entry of one request.
func (r *Ranking) Add(e reqlog.Entry) {
	r.counts[r.by.key(e)]++
	if len(r.counts) <= maxRanked {
		return
	}
	for key, count := range r.counts {
		if count == 1 {
			delete(r.counts, key)
		} else {
			r.counts[key] = count - 1
		}
	}
}

// Grouper returns a grouper of the largest groups, which must be given the same entries again.
func (r *Ranking) Grouper(limit int) *Grouper {
	keys := slices.SortedFunc(maps.Keys(r.counts), func(a, b groupKey) int {
		if more := cmp.Compare(r.counts[b], r.counts[a]); more != 0 {
			return more
		}
		return cmp.Or(cmp.Compare(a.tenant, b.tenant), cmp.Compare(a.model, b.model), cmp.Compare(a.conversation, b.conversation))
	})
	g := NewGrouper(r.by, limit)
	for _, key := range keys[:min(len(keys), limit)] {
		g.groups[key] = new(tally)
	}
	return g
}
