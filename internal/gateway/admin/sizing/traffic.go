// Package sizing turns the request log into a trace, and predicts from that what caches of other sizes would have hit.
package sizing

import (
	"bytes"
	"cmp"
	"slices"
	"time"
	"unique"

	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/replay"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// Traffic collects entries of the log, newest or oldest first.
type Traffic struct {
	// From starts the period. Earlier requests only warm up.
	From time.Time
	// Tenant, if not nil, is the one whose requests count. The others' only take room.
	Tenant *string

	prompts []*prompt
	pool    history
	// unrecorded counts the generations that would count, but have no footprint.
	unrecorded int
}

// prompt is a footprint, and what else a trace needs of its record.
type prompt struct {
	id reqlog.ID
	*pb.Footprint
	marks []reqlog.Mark

	tenant, decodeNode, prefillNode unique.Handle[string]
	output                          uint32
	// These are from its arrival.
	queue, firstToken, total time.Duration
	// prefill is the time in which computed tokens were computed. Only a request's first prompt has them.
	prefill  time.Duration
	computed uint32
}

// begun is when its wait ended, to the millisecond.
func (p *prompt) begun() time.Time { return p.id.Time().Add(p.queue.Truncate(time.Millisecond)) }

// Len returns the number of prompts so far.
func (t *Traffic) Len() int { return len(t.prompts) }

func (t *Traffic) counts(at time.Time, tenant string) bool {
	return at.UnixMilli() >= t.From.UnixMilli() && (t.Tenant == nil || *t.Tenant == tenant)
}

// Add takes an entry that was read with its marks.
func (t *Traffic) Add(e reqlog.Entry) {
	if e.Sample != nil {
		t.pool.add(e.ID.Time(), e.Sample)
		return
	}
	marks := e.SplitMarks()
	if len(marks) == 0 && e.OutputTokens > 0 && t.counts(e.ID.Time(), e.Tenant) {
		t.unrecorded++
	}
	for i := range marks {
		if e.Footprints[i].PageTokens == 0 {
			continue
		}
		p := &prompt{
			id:          e.ID,
			Footprint:   e.Footprints[i],
			marks:       marks[i],
			tenant:      unique.Make(e.Tenant),
			decodeNode:  unique.Make(e.DecodeNode),
			prefillNode: unique.Make(e.PrefillNode),
			output:      e.OutputTokens / uint32(len(marks)),
			queue:       micros(min(e.QueueMicros, e.FirstTokenMicros)),
			firstToken:  micros(e.FirstTokenMicros),
			total:       micros(e.TotalMicros),
		}
		if p.PromptTokens == e.PromptTokens { // the times of several prompts cannot be told apart
			p.prefill = p.firstToken - p.queue
			p.computed = e.PromptTokens - min(e.DeviceTokens+e.RamTokens+e.DiskTokens+e.PeerTokens, e.PromptTokens)
		}
		t.prompts = append(t.prompts, p)
	}
}

func micros(n uint64) time.Duration { return time.Duration(n) * time.Microsecond }

// Recording is a trace, and what else its records said.
type Recording struct {
	*replay.Trace
	// Unrecorded counts the period's generations that the trace lacks, and Unsized those of its requests whose pages have no known size.
	Unrecorded, Unsized int
	// Resized says that the stores had other sizes earlier in the period.
	Resized bool

	// prefills is by model.
	prefills []prefillTimes
	external bool
}

// Recording builds the trace. The Traffic must not be used afterwards.
func (t *Traffic) Recording() Recording {
	slices.SortStableFunc(t.prompts, func(a, b *prompt) int { return cmp.Or(a.begun().Compare(b.begun()), bytes.Compare(a.id[:], b.id[:])) })
	out := Recording{Trace: &replay.Trace{Quotas: map[int]replay.Quota{}}, Unrecorded: t.unrecorded}
	if len(t.prompts) == 0 {
		return out
	}
	start := t.prompts[0].begun()
	last := t.prompts[len(t.prompts)-1]
	end := last.id.Time().Add(last.total)
	pool := t.pool.at(end)
	out.Stores = storesOf(pool)
	out.Resized = t.pool.resized(later(t.From, start), end)

	type modelKey struct{ id, pageTokens uint32 }
	models := map[modelKey]int{}
	tenants, nodes := numbers{}, numbers{}
	links := newLinker(out.Trace, t.prompts)
	for _, p := range t.prompts {
		key := modelKey{p.Model, p.PageTokens}
		if _, known := models[key]; !known {
			models[key] = len(out.Models)
			out.Models = append(out.Models, t.pool.model(p.Model, p.PageTokens, end))
			out.prefills = append(out.prefills, prefillTimes{})
		}
		r := p.request()
		r.At = p.begun().Sub(start)
		r.Model = models[key]
		r.Tenant = tenants.of(p.tenant)
		r.Node = nodes.of(p.decodeNode)
		if p.prefillNode.Value() != "" {
			r.PrefillNode = nodes.of(p.prefillNode)
		}
		r.WarmUp = !t.counts(p.id.Time(), p.tenant.Value())
		links.append(r)

		if !r.WarmUp {
			out.prefills[r.Model].add(p)
			out.external = out.external || p.External
		}
		if !r.WarmUp && out.Models[r.Model].PageBytes == 0 {
			out.Unsized++
		}
	}
	for name, number := range tenants {
		out.Quotas[number] = quotaOf(pool, name.Value())
	}
	return out
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// numbers replaces names with numbers from 1, in order of appearance.
type numbers map[unique.Handle[string]]int

func (n numbers) of(name unique.Handle[string]) int {
	n[name] = cmp.Or(n[name], len(n)+1)
	return n[name]
}

// request returns what the prompt's own record says.
func (p *prompt) request() replay.Request {
	size := int(p.PageTokens)
	tokens := int(p.PromptTokens)
	r := replay.Request{
		Duration: max(p.total-p.queue, 0).Truncate(time.Millisecond),
		Prefill:  max(min(p.firstToken, p.total)-p.queue, 0).Truncate(time.Millisecond),
		Tokens:   tokens,
		Output:   int(p.output),
		Pages:    tokens/size + int(p.ReplyPages),
		Cached:   min(int(p.CachedPages), tokens/size),
		OnDevice: min(int(p.DevicePages), tokens/size),
		EndsTurn: p.EndedTurn,
	}
	if !p.Recomputed {
		r.Reusable = max(max(tokens-1, 0)/size, r.Cached) // the last token is always computed
	}
	for _, hint := range p.Hints {
		r.Hints = append(r.Hints, kvstore.HintedPrefix{Pages: min(int(hint.Tokens), tokens) / size, For: time.Duration(hint.Seconds) * time.Second})
	}
	return r
}
