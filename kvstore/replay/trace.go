// Package replay runs a trace of requests through the store's own matching and
// eviction, without payloads.
package replay

import (
	"slices"
	"time"

	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/retention"
)

// Shape is a model's pages.
type Shape = retention.Shape

// Trace is requests, in the order in which they are played, and the pool that they ran on.
type Trace struct {
	// PageSize is that of the first request.
	PageSize int
	Models   []Model
	// Stores is zero unless Terrace recorded the trace.
	Stores Stores
	// Quotas are by Request.Tenant.
	Quotas map[int]Quota

	requests []numbered
	// pages counts the distinct pages.
	pages int
}

// Model is a model and its nodes. A trace that Terrace did not record has one, with only a PageSize.
type Model struct {
	PageSize int
	Shape
	// The device tier of each decode node, and of each prefill node. Zero is none.
	DeviceBytes, PrefillDeviceBytes int64
	// LeastLoadTokens is the shortest run that an external engine loads, beyond what it has itself.
	LeastLoadTokens int
}

// Stores is a number of stores, and the tiers of each.
type Stores struct {
	Count               int
	RAMBytes, DiskBytes int64
}

// Quota is the most that a tenant holds in each store's tiers. Nil is no limit.
type Quota struct{ RAMBytes, DiskBytes *int64 }

// Request is a prompt and its reply.
type Request struct {
	// It is served from At for Duration, of which Prefill comes before its first token. Those two may be unknown.
	At, Duration, Prefill time.Duration
	Tokens, Output        int
	// Model is an index into the trace's. The others are any numbers, and PrefillNode is zero for none.
	Model, Tenant, Node, PrefillNode int
	// Session is empty if the trace names no conversations.
	Session string

	// Pages counts the whole pages of the prompt and the reply. The first Shared of
	// them are also those of the earlier request with the index From.
	Pages, Shared, From int
	// Reusable counts the leading pages that a cache could supply.
	Reusable int
	// Cached counts the pages that it really hit, if that is known.
	Cached int
	// Earlier counts the leading pages that were cached by requests that the trace lacks.
	Earlier int
	// OnDevice counts the pages that it hit on a device whose size is not known.
	OnDevice int

	// EndsTurn says that its reply called no tool.
	EndsTurn bool
	Hints    []kvstore.HintedPrefix
	// WarmUp says that it fills the cache, and is left out of every rate.
	WarmUp bool
}

// numbered is a request whose From is the one that first had its last shared page. Pages are
// numbered from 1 in order of appearance, so those that are new in a request are a run.
type numbered struct {
	Request
	// before is the number before that of its first new page.
	before int
	// counted is as before, for the count by which pages are picked to be played. That count goes on along
	// a conversation, so that each has its true length. A further branch starts anew, or like branches would all err alike.
	counted int
	// continued is the most of its pages that a later request with it as From shares.
	continued int
}

// Append adds a request, and returns its index. From must have at least Shared pages.
func (t *Trace) Append(r Request) int {
	r.From = t.Owner(r.From, r.Shared)
	if len(t.requests) == 0 {
		t.PageSize = t.Models[r.Model].PageSize
	}
	counted := t.pages
	if r.Shared > 0 && r.Shared > t.requests[r.From].continued {
		owner := &t.requests[r.From]
		owner.continued = r.Shared
		counted = owner.counted + r.Shared - owner.Shared
	}
	t.requests = append(t.requests, numbered{Request: r, before: t.pages, counted: counted})
	t.pages += r.Pages - r.Shared
	return len(t.requests) - 1
}

// At returns a request. Its Pages, Shared and From must not be changed.
func (t *Trace) At(i int) *Request { return &t.requests[i].Request }

// Owner returns the request that first had the last of another's leading pages. It is zero for no pages.
func (t *Trace) Owner(i, pages int) int {
	if pages == 0 {
		return 0
	}
	for t.requests[i].Shared >= pages {
		i = t.requests[i].From
	}
	return i
}

// page is a page's number, and its place in its chain.
type page struct{ number, depth int }

// chain returns one in step of a request's pages, root first. It overwrites buffer.
func (t *Trace) chain(i, step int, buffer []page) []page {
	chain := buffer[:0]
	for end := t.requests[i].Pages; end > 0; {
		r := &t.requests[i]
		own := end - r.Shared
		for n := own - (r.counted+own)%step; n > 0; n -= step {
			chain = append(chain, page{r.before + n, r.Shared + n - 1})
		}
		i = r.From
		end = r.Shared
	}
	slices.Reverse(chain)
	return chain
}

// Len returns the number of requests, with those that warm up.
func (t *Trace) Len() int { return len(t.requests) }

// Totals adds up the requests that do not warm up. Hits are in tokens of whole pages.
type Totals struct {
	Requests int
	Tokens   int64
	// Cached is what they really hit, and Unexplained the part of it that no earlier request of the trace had.
	Cached, Unexplained int64
	// Repeated is what a cache that keeps every page and every window would hit, for each model.
	Repeated []int64
}

// Totals adds up the trace.
func (t *Trace) Totals() Totals {
	sum := Totals{Repeated: make([]int64, len(t.Models))}
	for i := range t.requests {
		r := t.At(i)
		if r.WarmUp {
			continue
		}
		size := int64(t.Models[r.Model].PageSize)
		sum.Requests++
		sum.Tokens += int64(r.Tokens)
		sum.Cached += size * int64(r.Cached)
		sum.Unexplained += size * int64(max(r.Earlier-r.Shared, 0))
		sum.Repeated[r.Model] += size * int64(r.repeated())
	}
	return sum
}

// repeated returns the pages that an infinite cache would supply.
func (r *Request) repeated() int { return min(max(r.Shared, r.Earlier), r.Reusable) }

// Share returns tokens as a share of the prompts'.
func (s Totals) Share(tokens int64) float64 { return float64(tokens) / float64(max(s.Tokens, 1)) }

// Ceiling is the hit rate of a cache that keeps every page and every window.
func (s Totals) Ceiling() float64 {
	var repeated int64
	for _, tokens := range s.Repeated {
		repeated += tokens
	}
	return s.Share(repeated)
}
