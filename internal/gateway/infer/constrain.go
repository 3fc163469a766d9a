package infer

import (
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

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
func (g *builtinRequest) constrain(ctx context.Context) error {
	mayThink := g.prompt.MayThink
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
		options = append(options, grammar.Sequence(startOfCalls(format), calls))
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

// startOfCalls is the text before a reply's first call.
func startOfCalls(format *parse.Format) *pb.Grammar {
	if !format.Layout.Tagged {
		return grammar.Text(format.Layout.Start)
	}
	var starts []*pb.Grammar
	for _, tag := range format.Tags {
		starts = append(starts, grammar.Text(tag+format.Layout.Start))
	}
	return grammar.Choice(starts...)
}

// maxRepeatedBytes limits the schemas that a grammar holds twice, for both orders of a call's members.
const maxRepeatedBytes = 256 << 10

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
	var each []*pb.Grammar
	var firstCall *pb.Grammar
	size := 0
	for _, tool := range callable {
		arguments := enforced[tool.Name]
		if arguments == nil {
			arguments = budget.TakeNearestArguments(layout.Notation, objectSchema(tool.schema()))
		}
		one := grammar.Sequence(grammar.Text(beforeName+tool.Name+afterName), arguments, grammar.Text(afterArguments))
		size += proto.Size(arguments)
		if layout.ArgumentsMayLead && size <= maxRepeatedBytes {
			before, after := layout.FrameOfLeadingArguments(tool.Name)
			one = grammar.Choice(one, grammar.Sequence(grammar.Text(before), arguments, grammar.Text(after)))
		}
		each = append(each, one)
		if tool.Name == first {
			firstCall = one
		}
	}
	calls := grammar.Choice(each...)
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
