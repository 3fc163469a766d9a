package infer

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// builtinRequest is a generation on the built-in engine.
type builtinRequest struct {
	*generation
	prompt chat.Prompt
	// tools is the request's, once it is settled which are strict.
	tools   Tools
	parsing parse.Options
	frame   frame
	// afterThought is the part of the reply's grammar that follows its reasoning, or nil if it has none.
	afterThought *pb.Grammar
	// fillsContext says that it is the context that limits the reply's length.
	fillsContext bool
}

// newBuiltinRequest decides how the reply is parsed, and adds its grammar to g.work.
func newBuiltinRequest(ctx context.Context, g *generation, prompt chat.Prompt) (*builtinRequest, error) {
	req, model := g.req, g.model
	b := &builtinRequest{generation: g, prompt: prompt, tools: req.Tools, parsing: parse.Options{Format: parse.NoCalls, Thinking: prompt.Thinking}}
	room := g.pool.ContextLength() - len(g.work.Route)
	b.fillsContext = !req.Params.NoReply && g.work.MaxTokens >= room && req.Params.MaxTokens != room

	parsing := &b.parsing
	if req.Prompt.Chat != nil {
		parsing.Protocol = model.Template.Protocol
		parsing.Answering = req.Prompt.ReplyStart != ""
		// Only with a protocol can reasoning follow the start of an answer.
		parsing.Thinks = model.Template.Thinks && (!parsing.Answering || parsing.Protocol != nil)
	}
	b.frame = newFrame(parsing.Protocol, prompt.AfterThought)
	if len(req.Tools.All) > 0 {
		g.work.ToolCallTokens = model.tokenIDs(model.Template.Calls.Tags)
		parsing.Format = model.Template.Calls
	}

	var err error
	if req.Format != nil || req.Tools.Required {
		err = b.constrain(ctx)
	} else {
		b.tools, err = req.Tools.settleStrict(ctx, req.Tenant, parsing.Format.Layout.Notation)
	}
	if err != nil {
		return nil, err
	}
	parsing.Tools = b.tools.parsingSchemas()
	// A grammar cannot tell a control token from its characters, so under one the parser must not either.
	parsing.Marked = parsing.Protocol != nil && !parsing.Constrained && model.tokenIDs(parsing.Protocol.Controls) != nil
	return b, nil
}

// choiceRun is one choice of a builtinRequest while it is generated.
type choiceRun struct {
	*builtinRequest
	choice     int
	reply      *reply
	transcript *transcript
	// leg is the work since the last detour.
	leg nodepool.Request
	// origin stays that of the first token, whatever detours follow.
	origin *nodepool.Origin
	// pending is the detour that the reply takes next, if any.
	pending *detour
	// cutThoughts and barredCalls count the detours of those kinds.
	cutThoughts, barredCalls int
}

func (g *builtinRequest) runChoice(ctx context.Context, choice int, onToken func()) error {
	c := &choiceRun{builtinRequest: g, choice: choice, reply: g.newReply(), transcript: g.newTranscript(g.prompt), leg: g.work}
	c.leg.Sampling = proto.CloneOf(c.leg.Sampling)
	c.leg.Sampling.Seed += uint64(choice)
	defer func() { c.reply.parser.Close(false) }() // a detour replaces the parser

	timeTokens := g.tokenTimer()
	take := func(from *nodepool.Origin, token *pb.Token) bool {
		timeTokens(1)
		c.origin = cmp.Or(c.origin, from)
		if choice == 0 {
			c.noteToken(token)
		}
		event, more := c.step(token)
		c.transcript.add(token.GetId(), event)
		sent := g.emit(ctx, c.origin, event, more)
		onToken()
		if !sent {
			c.pending = nil
		}
		return sent && event.Finish == NotFinished && c.pending == nil
	}
	for {
		c.leg.Overrule = nil
		// With logprobs no token is replaced, since tokens that the model did not pick have none.
		if g.parsing.Format != parse.NoCalls && c.leg.Grammar == nil && g.req.Params.TopLogprobs == nil {
			c.leg.Overrule = c.closeReasoning
		}
		if err := g.pool.Generate(ctx, c.leg, take); err != nil || c.pending == nil {
			return err
		}
		if err := c.takeDetour(ctx); err != nil {
			return err
		}
		if choice == 0 {
			c.noteDetour(c.leg.Route[len(c.work.Route):])
		}
	}
}

// step returns the event for a node's token, and what it adds to the usage. It may set c.pending.
func (c *choiceRun) step(token *pb.Token) (event Event, more Usage) {
	r := c.reply
	more.Prompt = len(c.work.Route)
	if drafted := int(token.GetDrafted()); drafted > 0 {
		more.Drafts = Drafts{Steps: 1, Drafted: drafted, Accepted: int(token.GetAccepted())}
		c.metrics.countDrafts(more.Drafts)
	}
	if r.thoughtIsOverBudget() {
		event = r.cutThought() // and the token is dropped
		if event.Finish == NotFinished {
			c.pending = c.afterLongThought()
		}
	} else {
		event = r.next(token)
		more.Completion = 1
		if len(event.Parts) > 0 && event.Parts[0].Kind == parse.Reasoning {
			more.Reasoning = 1
		}
		if r.withheld {
			c.transcript = nil // the next prompt must not have more than the client got
		}
		if event.Finish == NotFinished && r.guard.rejected != "" {
			c.pending = c.afterRejectedCall()
			if c.pending == nil {
				c.transcript = nil // its tokens end with a call that the client did not get
				r.end(&event, StopToken)
			}
		}
	}

	if c.pending != nil && r.tokens+c.pending.added >= c.work.MaxTokens {
		c.pending = nil
		r.end(&event, Length)
	} else if c.pending != nil {
		r.tokens += c.pending.added
		more.Completion += c.pending.added
	}
	event.Choice = c.choice
	event.ContextFull = event.Finish == Length && c.fillsContext
	return event, more
}

func (g *builtinRequest) newReply() *reply {
	r := &reply{
		params:     g.req.Params,
		tokenizer:  g.model.Tokenizer,
		decoder:    g.model.Tokenizer.NewDecoder(g.work.Route),
		parser:     parse.New(g.parsing),
		stops:      newStopFilter(g.req.Params.Stop),
		stopTokens: g.work.StopTokens,
		singleCall: g.tools.Single,
		showTags:   g.parsing.Thinks || g.parsing.Format != parse.NoCalls || g.parsing.Protocol != nil || g.work.Grammar != nil,
		guard:      g.newGuard(),
	}
	r.stops.keep = g.req.Params.KeepStop
	return r
}

// newGuard checks nothing if the grammar is all that can start a call, so that such calls stream.
func (g *builtinRequest) newGuard() *callGuard {
	if g.tools.Required {
		return &callGuard{}
	}
	return newCallGuard(g.tools)
}

// closeReasoning returns the end of a thought, if the model is stopping inside one.
// SmolLM3 does that after most tool results, and an agent would get an empty answer.
func (c *choiceRun) closeReasoning(stop int32) []int32 {
	if !c.reply.parser.OnlyThought() || slices.Contains(c.req.Params.StopTokenIDs, stop) {
		return nil
	}
	if c.parsing.Protocol == nil {
		return c.encode("\n" + c.frame.thoughtClose)
	}
	return c.encode(c.frame.thoughtClose + c.frame.afterThought + c.frame.answerStart)
}

// encode returns the tokens of text that Terrace writes for the model.
func (g *builtinRequest) encode(text string) []int32 {
	if text == "" {
		return nil
	}
	return g.model.Tokenizer.Bare(g.model.Tokenizer.Encode(text))
}
