package infer

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
	"github.com/terrace-kv/terrace/internal/prompt/grammar"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// builtinRequest is a generation on the built-in engine.
type builtinRequest struct {
	*generation
	parsing parse.Options
}

// newBuiltinRequest decides how the reply is parsed, and adds its grammar to g.work.
func newBuiltinRequest(ctx context.Context, g *generation, prompt chat.Prompt) (*builtinRequest, error) {
	req, model := g.req, g.model
	parsing := parse.Options{Format: parse.NoCalls, Thinking: prompt.Thinking}
	if req.Prompt.Chat != nil {
		parsing.Protocol = model.Template.Protocol
		parsing.Answering = req.Prompt.ReplyStart != ""
		// Only with a protocol can reasoning follow the start of an answer.
		parsing.Thinks = model.Template.Thinks && (!parsing.Answering || parsing.Protocol != nil)
	}
	if len(req.Tools.All) > 0 {
		g.work.ToolCallTokens = model.tokenIDs(model.Template.Calls.Tags)
		parsing.Format = model.Template.Calls
		parsing.CallsFirst = req.Format != nil
		parsing.Tools = map[string]json.RawMessage{}
		for _, tool := range req.Tools.All {
			parsing.Tools[tool.Name] = tool.Schema
		}
	}
	var err error
	g.work.Grammar, err = constrain(ctx, req, parsing, prompt)
	if err != nil {
		return nil, err
	}
	parsing.Constrained = g.work.Grammar != nil
	// A grammar cannot tell a control token from its characters, so under one the parser must not either.
	parsing.Marked = parsing.Protocol != nil && !parsing.Constrained && model.tokenIDs(parsing.Protocol.Controls) != nil
	return &builtinRequest{generation: g, parsing: parsing}, nil
}

func (g *builtinRequest) runChoice(ctx context.Context, choice int, onToken func()) error {
	work := g.work
	work.Sampling = proto.CloneOf(work.Sampling)
	work.Sampling.Seed += uint64(choice)
	r := g.newReply()
	defer func() { r.parser.Close(false) }() // callAgain replaces the parser
	// With logprobs no token is replaced, since tokens that the model did not pick have none.
	if g.parsing.Format != parse.NoCalls && work.Grammar == nil && !r.logprobs {
		work.Overrule = func(stop int32) []int32 { return g.closeReasoning(r.parser, stop) }
	}

	timeTokens := g.tokenTimer()
	var origin *nodepool.Origin // stays that of the first token, even if a call is written again
	unfinished := false
	take := func(from *nodepool.Origin, token *pb.Token) bool {
		timeTokens(1)
		origin = cmp.Or(origin, from)
		event := r.next(token)
		event.Choice = choice
		more := Usage{Prompt: len(g.work.Route), Completion: 1}
		if drafted := int(token.GetDrafted()); drafted > 0 {
			more.Drafts = Drafts{Steps: 1, Drafted: drafted, Accepted: int(token.GetAccepted())}
			g.metrics.countDrafts(more.Drafts)
		}
		if len(event.Parts) > 0 && event.Parts[0].Kind == parse.Reasoning {
			more.Reasoning = 1
		}
		sent := g.emit(ctx, origin, event, more)
		onToken()
		unfinished = sent && event.Finish == NotFinished
		return unfinished && r.guard.rejected == ""
	}
	if err := g.pool.Generate(ctx, work, take); err != nil {
		return err
	}
	if !unfinished || r.guard.rejected == "" {
		return nil
	}

	// A call broke its tool's strict schema.
	work, err := g.callAgain(ctx, work, r)
	if err != nil {
		return err
	}
	return g.pool.Generate(ctx, work, take)
}

func (g *builtinRequest) newReply() *reply {
	r := &reply{
		tokenizer:  g.model.Tokenizer,
		decoder:    g.model.Tokenizer.NewDecoder(g.work.Route),
		parser:     parse.New(g.parsing),
		stops:      newStopFilter(g.req.Params.Stop),
		stopTokens: g.work.StopTokens,
		logprobs:   g.req.Params.TopLogprobs != nil,
		singleCall: g.req.Tools.Single,
		showTags:   g.parsing.Thinks || g.parsing.Format != parse.NoCalls || g.parsing.Protocol != nil || g.work.Grammar != nil,
		guard:      &callGuard{},
		maxTokens:  g.work.MaxTokens,
	}
	if !g.req.Tools.Required { // a required call is written under a grammar, so it needs no check
		r.guard.schemas = g.req.Tools.strictSchemas()
	}
	return r
}

// closeReasoning returns the end of a thought, if the model is stopping inside one.
// SmolLM3 does that after most tool results, and an agent would get an empty answer.
func (g *builtinRequest) closeReasoning(parser *parse.Parser, stop int32) []int32 {
	if !parser.OnlyThought() || slices.Contains(g.req.Params.StopTokenIDs, stop) {
		return nil
	}
	end := "\n" + parse.ThinkClose
	if protocol := g.parsing.Protocol; protocol != nil {
		end = protocol.ThoughtClose + protocol.AfterThought + protocol.AnswerStart
	}
	return g.model.Tokenizer.Bare(g.model.Tokenizer.Encode(end))
}

// callAgain returns the work that writes a reply's rejected call anew, and readies the reply for its tokens.
func (g *builtinRequest) callAgain(ctx context.Context, work nodepool.Request, r *reply) (nodepool.Request, error) {
	err := whileCompiling(ctx, func() (err error) {
		work.Grammar, err = callsGrammar(new(grammar.Budget), g.req.Tools, g.parsing.Format, r.guard.rejected)
		return err
	})
	// Keep the tokens that end before the rejected call starts.
	kept, _ := slices.BinarySearch(r.ends, r.parser.CallStart(r.guard.calls-1)+1)
	work.Route = slices.Concat(work.Route, r.ids[:kept])
	work.Prompt = tokenPrompt(g.req, work.Route)
	work.MaxTokens -= r.tokens
	work.Overrule = nil

	r.parser.Close(false)
	r.parser = parse.New(parse.Options{Protocol: g.parsing.Protocol, Format: g.parsing.Format, Tools: g.parsing.Tools, Constrained: true})
	r.decoder = g.model.Tokenizer.NewDecoder(work.Route)
	r.guard = &callGuard{}
	return work, err
}
