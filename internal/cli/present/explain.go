package present

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/terrace-kv/terrace/internal/cli/text"
	"github.com/terrace-kv/terrace/internal/gateway/admin/explain"
	"github.com/terrace-kv/terrace/internal/gateway/admin/report"
	"github.com/terrace-kv/terrace/kvstore/devicetier"
)

// Explained prints an explanation for each of the names, and where two prompts diverge.
func (p *Printer) Explained(r explain.Response, names []string) {
	for i, x := range r.Prompts {
		if i > 0 {
			p.Line("")
		}
		p.explanation(x, names[min(i, len(names)-1)], r.Parting == nil)
	}
	if r.Parting != nil && len(names) == 2 {
		p.Line("")
		p.parting(*r.Parting, names[0], names[1])
	}
}

func hit(x explain.Explanation) string {
	if x.Cached.Total() == 0 {
		return "0 of " + count(x.PromptTokens, "token")
	}
	return fmt.Sprintf("%s of %s (%.1f%%): %s", comma(x.Cached.Total()), count(x.PromptTokens, "token"), 100*float64(x.Cached.Total())/float64(x.PromptTokens), tiers(x.Cached))
}

func (p *Printer) heading(format string, args ...any) {
	p.write(p.style(bold, text.Plain(fmt.Sprintf(format, args...))) + "\n")
}

func (p *Printer) explanation(x explain.Explanation, name string, withText bool) {
	about := x.API + " API"
	if x.Tenant != "" {
		about += ", tenant " + x.Tenant
	}
	nodes := ""
	if x.DecodeNode != "" {
		nodes = ", on " + x.DecodeNode
	}
	if x.PrefillNode != "" {
		nodes += " through " + x.PrefillNode
	}
	var facts [][]string
	if r := x.Request; r == nil {
		p.heading("%s (%s)", name, about)
		facts = [][]string{{"Would hit", hit(x) + nodes}}
	} else {
		p.heading("%s (%s, %s, status %d)", r.ID, about, clock(r.Time), r.Status)
		if x.MissReason == "" {
			p.Line("%s", x.Why)
			p.Table(nil, requestNames(*r))
			return
		}
		facts = [][]string{
			{"Hit", hit(x) + nodes},
			{"First token", fmt.Sprintf("after %.3f s, of which %.3f s in queues", r.FirstTokenSeconds, r.QueueSeconds)},
		}
	}
	facts = append(facts,
		[]string{"Match ends", "at token " + comma(x.MatchedTokens) + inPart(x.End)},
		[]string{"Reason", x.MissReason},
		[]string{"Why", x.Why})
	if x.End != nil && withText {
		facts = append(facts, []string{"Text there", quote(x.End.Before) + " | " + quote(x.End.After)})
	}
	if last := x.Last; last != nil && last.Request != nil {
		facts = append(facts, []string{"Last sent", fmt.Sprintf("as %s, %s, when it hit %s", last.Request.ID, ago(&last.Request.Time), hit(*last))})
		if last.MissReason != x.MissReason {
			facts = append(facts, []string{"Reason then", last.MissReason + ". " + last.Why})
		}
	}
	if x.Request != nil && x.PromptTokens > int64(x.PageTokens) {
		now := "its pages are not found"
		if x.Now != nil {
			now = fmt.Sprintf("it would hit at least %s tokens; see terrace cache show %s", length(x.Now.Usable, x.Now.PageTokens), short(x.Now.Key))
		}
		facts = append(facts, []string{"Now", now})
	}
	if r := x.Request; r != nil {
		if r.Failure != "" {
			facts = append(facts, []string{"Failure", r.Failure})
		}
		facts = append(facts, requestNames(*r)...)
	}
	p.Table(nil, facts)
}

// requestNames returns the other names that a request has.
func requestNames(r report.Request) [][]string {
	names := [][]string{{"Client's id", r.ClientRequestID}, {"Conversation", r.Conversation}, {"Trace", r.TraceID}}
	return slices.DeleteFunc(names, func(fact []string) bool { return fact[1] == "" })
}

// inPart names the part of a prompt that a place is in, as the end of a sentence.
func inPart(place *explain.Place) string {
	if place == nil || place.Part == "" {
		return ""
	}
	return ", in " + place.Part
}

func quote(s string) string { return strconv.QuoteToGraphic(s) }

func (p *Printer) parting(x explain.Parting, first, second string) {
	switch x.Relation {
	case "equal":
		p.heading("The prompts are the same.")
	case "first_is_prefix":
		p.heading("%s goes on from the end of %s, at token %s.", second, first, comma(x.First.Token))
	case "second_is_prefix":
		p.heading("%s goes on from the end of %s, at token %s.", first, second, comma(x.First.Token))
	default:
		p.heading("The prompts part at token %s%s.", comma(x.First.Token), cmp.Or(inPart(&x.Second), inPart(&x.First)))
		width := max(len(first), len(second), len("Both"))
		line := func(name, code, excerpt string) {
			p.write(text.Plain(name) + strings.Repeat(" ", width+2-len(name)) + p.style(code, quote(excerpt)) + "\n")
		}
		line("Both", "0", x.First.Before)
		line(first, red, x.First.After)
		line(second, green, x.Second.After)
	}
	switch {
	case !x.SameSalt:
		p.Line("Their cache_salt differs, so they share nothing.")
	case x.First.Token < devicetier.LeastOpening:
		p.Line("They can share %s of whole pages.", count(x.SharedTokens, "token"))
	default:
		p.Line("They can share %s of whole pages, and up to %s on one node's device.", count(x.SharedTokens, "token"), comma(x.First.Token))
	}
}
