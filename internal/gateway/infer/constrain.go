package infer

import (
	"context"
	"slices"

	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
	"github.com/terrace-kv/terrace/internal/prompt/grammar"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// frame is the text with which a model sets its reasoning apart from its answer.
type frame struct{ thoughtOpen, thoughtClose, afterThought, answerStart string }

func newFrame(protocol *parse.Protocol, afterThought string) frame {
	if protocol == nil {
		return frame{parse.ThinkOpen, parse.ThinkClose, afterThought, ""}
	}
	return frame{protocol.ThoughtOpen, protocol.ThoughtClose, afterThought, protocol.AnswerStart}
}

// constrain sets the grammars of a reply that must be in a format, or a call. Reasoning before that is free.
func (g *builtinRequest) constrain(ctx context.Context, mayThink bool) error {
	begun := g.req.Prompt.ReplyStart != ""
	switch {
	case g.tools.Required && g.parsing.Format == parse.NoCalls:
		return Invalid("tool_choice", "cannot ask for a call, since --tool-call-parser is none")
	case g.tools.Required && begun:
		return Invalid("tool_choice", "cannot be enforced on a reply that a last assistant message has begun")
	case g.tools.Barred, begun:
		g.parsing.Format = parse.NoCalls // the whole reply is in the format
	}
	g.parsing.Thinks = g.parsing.Thinks && (mayThink || g.parsing.Thinking)
	g.parsing.CallsFirst = g.req.Format != nil
	g.parsing.Constrained = true
	g.parsing.AfterThought = g.frame.afterThought

	err := whileCompiling(ctx, func() (err error) {
		if begun {
			g.afterThought, err = g.restOfAnswer()
		} else {
			g.afterThought, err = g.answerOrCalls()
		}
		return err
	})
	if err != nil {
		return err
	}
	thought := grammar.Sequence(grammar.Until(g.frame.thoughtClose), grammar.Text(g.frame.afterThought))
	switch {
	case g.parsing.Thinking:
		g.work.Grammar = grammar.Sequence(thought, g.afterThought)
	case mayThink:
		g.work.Grammar = grammar.Sequence(optional(grammar.Sequence(grammar.Text(g.frame.thoughtOpen), thought)), g.afterThought)
	default:
		g.work.Grammar = g.afterThought
	}
	return nil
}

// restOfAnswer returns the grammar of an answer in the request's format, whose start is in the prompt.
func (g *builtinRequest) restOfAnswer() (*pb.Grammar, error) {
	answer, err := g.req.Format.take(new(grammar.Budget), nil)
	if err != nil {
		return nil, err
	}
	answer.Begun = g.req.Prompt.ReplyStart
	if _, err := grammar.Compile(answer); err != nil {
		return nil, g.req.Format.unenforceable(err)
	}
	return answer, nil
}

func (g *builtinRequest) answerOrCalls() (*pb.Grammar, error) {
	var budget grammar.Budget
	var options []*pb.Grammar
	if !g.tools.Required {
		answer, err := g.req.Format.take(&budget, g.tagsAtStart())
		if err != nil {
			return nil, err
		}
		options = append(options, grammar.Sequence(grammar.Text(g.frame.answerStart), answer))
	}
	if format := g.parsing.Format; format != parse.NoCalls {
		calls, err := callsGrammar(&budget, g.tools, format, "")
		if err != nil {
			return nil, err
		}
		// A model that is free to answer must be able to start its calls with the tag that it likes.
		tags := format.Tags
		if g.tools.Required {
			tags = ownTag(format)
		}
		options = append(options, grammar.Sequence(startOfCalls(format, tags), calls))
	}
	return grammar.Choice(options...), nil
}

// tagsAtStart returns the texts that the parser would not take for the start of an answer.
func (g *builtinRequest) tagsAtStart() (tags []string) {
	if g.frame.answerStart != "" {
		return nil // the answer has a header of its own
	}
	if protocol := g.parsing.Protocol; protocol != nil {
		return slices.Concat([]string{protocol.Channel}, protocol.Calls.Tags)
	}
	if g.parsing.Thinks {
		tags = append(tags, g.frame.thoughtOpen)
	}
	return append(tags, g.parsing.Format.Tags...)
}

func optional(g *pb.Grammar) *pb.Grammar { return grammar.Choice(g, grammar.Text("")) }

// ownTag returns the tag with which a later prompt starts calls, if the format has one.
func ownTag(format *parse.Format) []string { return format.Tags[:min(len(format.Tags), 1)] }

// startOfCalls is the text before a reply's first call, with any of some tags if the layout has one there.
func startOfCalls(format *parse.Format, tags []string) *pb.Grammar {
	if !format.Layout.Tagged {
		return grammar.Text(format.Layout.Start)
	}
	var starts []*pb.Grammar
	for _, tag := range tags {
		starts = append(starts, grammar.Text(tag+format.Layout.Start))
	}
	return grammar.Choice(starts...)
}

// callsGrammar has the calls that a reply may make in a format, from after startOfCalls. If first
// names a tool that may be called, the first call is of that tool.
func callsGrammar(budget *grammar.Budget, tools Tools, format *parse.Format, first string) (*pb.Grammar, error) {
	callable := tools.callable()
	layout := format.Layout
	beforeName, afterName, afterArguments := layout.Frame()
	// Enforced tools go first, since the others can make do with what is left.
	enforced, err := takeEnforced(budget, callable, layout.Notation)
	if err != nil {
		return nil, err
	}
	call := func(each ...*pb.Grammar) *pb.Grammar {
		return grammar.Sequence(grammar.Text(beforeName), grammar.Choice(each...), grammar.Text(afterArguments))
	}
	var each []*pb.Grammar
	var firstCall *pb.Grammar
	for _, tool := range callable {
		arguments := enforced[tool.Name]
		if arguments == nil {
			arguments = budget.TakeNearestArguments(layout.Notation, objectSchema(tool.schema()))
		}
		one := grammar.Sequence(grammar.Text(tool.Name+afterName), arguments)
		each = append(each, one)
		if tool.Name == first {
			firstCall = call(one)
		}
	}
	calls := call(each...)
	named := tools.Required && len(tools.Only) == 1
	several := !layout.Single && !tools.Single && !named
	switch {
	case firstCall != nil && several:
		calls = grammar.Sequence(firstCall, optional(grammar.Sequence(grammar.Text(layout.Between), grammar.Repeat(calls, layout.Between))))
	case firstCall != nil:
		calls = firstCall
	case several:
		calls = grammar.Repeat(calls, layout.Between)
	}
	return grammar.Sequence(calls, grammar.Text(layout.End)), nil
}
