package infer

import (
	"context"
	"regexp"
	"slices"
	"sort"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
	"github.com/terrace-kv/terrace/internal/prompt/grammar"
	"github.com/terrace-kv/terrace/internal/prompt/tokenizer"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// When a reply does what its request rules out, the gateway stops it, takes back some tokens,
// may write a few of its own, and sends the whole as a new prompt. That prompt is a cache hit.

// maxBarredCalls is how often a model that may not call is asked for text instead, before its reply ends.
const maxBarredCalls = 3

const whiteSpace = " \t\r\n"

// detour says how a reply goes on.
type detour struct {
	// tokens take the place of those since the last detour. added is how many more they are, if they are.
	tokens []int32
	added  int
	// grammar is nil for free text.
	grammar *pb.Grammar
	// rejected is set if calls follow that grammar. It names the tool that the model tried to call.
	rejected string

	parsing parse.Options
	// parsed is text that the new parser must have read before the next token.
	parsed string
	guard  *callGuard
}

// trail remembers a reply's tokens, so that it can be cut back.
type trail struct {
	ids []int32
	// cuts has the places between two tokens that are also between two characters.
	cuts []cut
}

// cut counts the tokens and the bytes of text before it.
type cut struct{ tokens, bytes int32 }

// add takes a token, after which the text has so many bytes.
func (t *trail) add(id int32, bytes int, decoder *tokenizer.Decoder) {
	t.ids = append(t.ids, id)
	if copied := *decoder; copied.Flush() == "" {
		t.cuts = append(t.cuts, cut{int32(len(t.ids)), int32(bytes)})
	}
}

// lastCut returns the last cut within so many bytes of text.
func (t *trail) lastCut(bytes int) cut {
	n := sort.Search(len(t.cuts), func(i int) bool { return int(t.cuts[i].bytes) > bytes })
	if n == 0 {
		return cut{}
	}
	return t.cuts[n-1]
}

// rewrite returns a detour that keeps the start of the reply's text, closes its reasoning if
// asked to, and then writes more. It is parsed as the reply was, but from after the reasoning.
func (c *choiceRun) rewrite(kept string, closesThought bool, more string) *detour {
	trail := &c.reply.trail
	at := trail.lastCut(len(kept))
	if closesThought {
		more = c.frame.thoughtClose + c.frame.afterThought + more
	}
	// Templates trim reasoning, and put it on lines of its own. The last token is encoded
	// again together with its line break, as it will be in the next prompt.
	if closesThought && c.parsing.Protocol == nil {
		kept = strings.TrimRight(kept, whiteSpace)
		at = trail.lastCut(len(kept) - 1)
		more = "\n" + more
		if strings.HasSuffix(kept, c.frame.thoughtOpen) {
			more = "\n" + more
		}
	}
	d := &detour{parsing: c.parsing, guard: c.newGuard()}
	d.tokens = slices.Concat(trail.ids[:at.tokens], c.encode(parse.Unmark(kept[at.bytes:])+more))
	d.added = max(len(d.tokens)-len(trail.ids), 0)
	d.parsing.Thinking = false
	d.parsing.Thinks = d.parsing.Thinks && d.parsing.Protocol != nil
	d.parsing.Answering = strings.HasSuffix(more, c.frame.answerStart) && c.frame.answerStart != ""
	return d
}

// afterLongThought closes reasoning that has reached its budget.
func (c *choiceRun) afterLongThought() *detour {
	c.cutThoughts++
	// The model gets one chance to choose between a call and an answer, and not more reasoning.
	mayCall := c.parsing.Format != parse.NoCalls && !c.tools.Barred && c.cutThoughts == 1
	answerStart := c.frame.answerStart
	if mayCall || c.afterThought != nil {
		answerStart = ""
	}
	d := c.rewrite(c.reply.parser.Written(), true, answerStart)
	d.grammar = c.afterThought
	return d
}

// afterRejectedCall returns nil if the reply is to end without that call.
func (c *choiceRun) afterRejectedCall() *detour {
	guard := c.reply.guard
	site := c.reply.parser.CallSite(guard.calls - 1)
	if c.tools.Barred {
		return c.textInstead(site)
	}
	format := c.parsing.Format
	d := c.rewrite(site.Before, site.InThought, "")
	d.parsing = parse.Options{Protocol: c.parsing.Protocol, Format: format, Tools: c.parsing.Tools, Constrained: true}
	d.guard = &callGuard{}
	d.rejected = guard.rejected
	d.grammar = startOfCalls(format)
	if site.InList {
		d.grammar = grammar.Text("")
		d.parsed = format.Tags[0] + format.Layout.Start
	}
	return d
}

// textInstead makes the model write text where it began a call. Only the start of that text is
// constrained: a model whose tag is barred further on would write the rest of the call without it.
func (c *choiceRun) textInstead(site parse.CallSite) *detour {
	c.barredCalls++
	if c.barredCalls > maxBarredCalls {
		return nil
	}
	r := c.reply
	d := c.rewrite(site.Before, site.InThought, c.frame.answerStart)
	switch {
	case !r.said:
	case c.frame.answerStart != "":
		r.gap = "\n\n" // two messages are two paragraphs
	case c.parsing.Protocol == nil:
		r.gap = site.Before[len(strings.TrimRight(site.Before, whiteSpace)):] // which the parser dropped
	}

	// Where tags are tokens of their own, the text may start with other markup, such as <summary>.
	markup := []string{"<"}
	if len(c.work.ToolCallTokens) > 0 {
		markup = []string{"</", `<\|`, "<f"}
		for _, tag := range c.parsing.Format.Tags {
			markup = append(markup, regexp.QuoteMeta(tag[:2]))
		}
	}
	d.grammar = grammar.Regex(`\s{0,2}(?!` + strings.Join(markup, "|") + `)[^\s{\[\x60](?s:.*)`)
	if r.said {
		d.grammar = optional(d.grammar)
	}
	return d
}

// takeDetour readies the next leg, and the reply for its tokens.
func (c *choiceRun) takeDetour(ctx context.Context) error {
	d, r := c.pending, c.reply
	c.pending = nil
	c.leg.Route = slices.Concat(c.leg.Route, d.tokens)
	c.leg.Prompt = proto.CloneOf(c.leg.Prompt)
	c.leg.Prompt.GetTokens().Ids = c.leg.Route
	c.leg.MaxTokens = c.work.MaxTokens - r.tokens
	c.transcript.resume(c.leg.Route[len(c.work.Route):])

	r.parser.Close(false)
	r.parser = parse.New(d.parsing)
	r.parser.Write(d.parsed)
	r.decoder = c.model.Tokenizer.NewDecoder(c.leg.Route)
	r.guard = d.guard
	r.trail = trail{}
	c.leg.Grammar = d.grammar
	if d.rejected == "" {
		return nil
	}
	return whileCompiling(ctx, func() error {
		calls, err := callsGrammar(new(grammar.Budget), c.model.inPromptOrder(c.tools), c.parsing.Format, d.rejected)
		c.leg.Grammar = grammar.Sequence(d.grammar, calls)
		return err
	})
}
