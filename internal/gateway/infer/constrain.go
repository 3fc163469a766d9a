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
func constrain(req *Request, form parse.Form, prompt chat.Prompt) (*pb.Grammar, error) {
	if req.Format == nil && !req.Tools.Required {
		return nil, nil
	}
	field := "tool_choice"
	var bodies []*pb.Grammar
	if !req.Tools.Required {
		field, bodies = req.Format.Field, append(bodies, grammar.JSON(string(req.Format.Schema)))
	}
	if len(req.Tools.All) > 0 && form != parse.NoCalls {
		bodies = append(bodies, callsGrammar(req.Tools, form))
	} else if req.Tools.Required {
		return nil, Invalid(field, "cannot ask for a call, since --tool-call-parser is none")
	}
	if req.Prompt.ReplyStart != "" {
		return nil, Invalid(field, "cannot be enforced on a reply that a last assistant message has begun")
	}
	g, thought := grammar.Choice(bodies...), grammar.Sequence(grammar.Until(parse.ThinkClose), grammar.Text("\n\n"))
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

// callsGrammar has JSON calls, also for a model that would write tags for its
// parameters: raw text cannot be held to a schema, and the parser reads both.
func callsGrammar(tools Tools, form parse.Form) *pb.Grammar {
	before, key, after, between := parse.CallOpen+"\n", "arguments", "\n"+parse.CallClose, "\n"
	if form == parse.Llama {
		before, key, after, between = "", "parameters", "", "; "
	}
	var each []*pb.Grammar
	for _, tool := range tools.All {
		if len(tools.Only) == 0 || slices.Contains(tools.Only, tool.Name) {
			each = append(each, grammar.Sequence(grammar.Text(tool.Name+`", "`+key+`": `), grammar.JSON(objectSchema(tool.schema()))))
		}
	}
	call := grammar.Sequence(grammar.Text(before+`{"name": "`), grammar.Choice(each...), grammar.Text("}"+after))
	if tools.Single || len(tools.Only) == 1 {
		return call
	}
	return grammar.Repeat(call, between)
}

// objectSchema makes sure that arguments are an object. Of two equal keys the last counts.
func objectSchema(schema json.RawMessage) string {
	if inner := bytes.TrimSpace(schema[1 : len(schema)-1]); len(inner) > 0 {
		return `{` + string(inner) + `,"type":"object"}`
	}
	return `{"type":"object"}`
}
