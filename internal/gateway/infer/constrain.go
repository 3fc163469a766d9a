package infer

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/terrace-kv/terrace/internal/chat"
	"github.com/terrace-kv/terrace/internal/chat/parse"
	"github.com/terrace-kv/terrace/internal/grammar"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// constrain returns the grammar of a reply that must be JSON or a call, or nil.
// Reasoning before that is free.
func constrain(req *Request, format *parse.Format, prompt chat.Prompt) (*pb.Grammar, error) {
	if req.Format == nil && !req.Tools.Required {
		return nil, nil
	}
	field := "tool_choice"
	var bodies []*pb.Grammar
	if !req.Tools.Required {
		field, bodies = req.Format.Field, append(bodies, grammar.JSON(string(req.Format.Schema)))
	}
	if len(req.Tools.All) > 0 && format != parse.NoCalls {
		bodies = append(bodies, callsGrammar(req.Tools, format))
	} else if req.Tools.Required {
		return nil, Invalid(field, "cannot ask for a call, since --tool-call-parser is none")
	}
	if req.Prompt.ReplyStart != "" {
		return nil, Invalid(field, "cannot be enforced on a reply that a last assistant message has begun")
	}
	g, thought := grammar.Choice(bodies...), grammar.Sequence(grammar.Until(parse.ThinkClose), grammar.Text(prompt.AfterThought))
	if prompt.Thinking {
		g = grammar.Sequence(thought, g)
	} else if prompt.MayThink {
		g = grammar.Sequence(optional(grammar.Sequence(grammar.Text(parse.ThinkOpen), thought)), g)
	}
	if _, err := grammar.Compile(g); err != nil {
		return nil, Invalid(field, "cannot be enforced: %v", err)
	}
	return g, nil
}

func optional(g *pb.Grammar) *pb.Grammar { return grammar.Choice(g, grammar.Text("")) }

// callsGrammar has the calls that a reply may make, in a format's layout.
func callsGrammar(tools Tools, format *parse.Format) *pb.Grammar {
	layout := format.Layout
	var each []*pb.Grammar
	for _, tool := range tools.All {
		if len(tools.Only) == 0 || slices.Contains(tools.Only, tool.Name) {
			name := grammar.Text(tool.Name + `", "` + layout.ArgumentsKey + `": `)
			each = append(each, grammar.Sequence(name, grammar.JSON(objectSchema(tool.schema()))))
		}
	}
	calls := grammar.Sequence(grammar.Text(layout.Before+`{"name": "`), grammar.Choice(each...), grammar.Text("}"+layout.After))
	if !tools.Single && len(tools.Only) != 1 {
		calls = grammar.Repeat(calls, layout.Between)
	}
	calls = grammar.Sequence(grammar.Text(layout.Start), calls, grammar.Text(layout.End))
	if !layout.Tagged {
		return calls
	}
	var tags []*pb.Grammar
	for _, tag := range format.Tags {
		tags = append(tags, grammar.Text(tag))
	}
	return grammar.Sequence(grammar.Choice(tags...), calls)
}

// objectSchema makes sure that arguments are an object. Of two equal keys the last counts.
func objectSchema(schema json.RawMessage) string {
	if inner := bytes.TrimSpace(schema[1 : len(schema)-1]); len(inner) > 0 {
		return `{` + string(inner) + `,"type":"object"}`
	}
	return `{"type":"object"}`
}
