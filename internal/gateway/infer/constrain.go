package infer

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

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
		calls, err := callsGrammar(req.Tools, form)
		if err != nil {
			return nil, Invalid(field, "cannot be enforced: %v", err)
		}
		bodies = append(bodies, calls)
	} else if req.Tools.Required {
		return nil, Invalid(field, "cannot ask for a call, since --tool-call-parser is none")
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

// callsGrammar writes calls as the templates of that form do.
func callsGrammar(tools Tools, form parse.Form) (*pb.Grammar, error) {
	var each []*pb.Grammar
	budget := grammar.MaxBytes
	for _, tool := range tools.All {
		if len(tools.Only) > 0 && !slices.Contains(tools.Only, tool.Name) {
			continue
		}
		var head string
		arguments := grammar.JSON(objectSchema(tool.schema()))
		switch form {
		case parse.Hermes:
			head = `", "arguments": `
		case parse.Llama:
			head = `", "parameters": `
		default:
			if head, arguments = ">\n", parametersGrammar(tool.schema(), &budget); budget < 0 {
				return nil, fmt.Errorf("the tools' schemas need more than %d bytes", grammar.MaxBytes)
			}
		}
		each = append(each, grammar.Sequence(grammar.Text(tool.Name+head), arguments))
	}
	before, after, between := parse.CallOpen+"\n"+`{"name": "`, "}\n"+parse.CallClose, "\n"
	switch form {
	case parse.Llama:
		before, after, between = `{"name": "`, "}", "; "
	case parse.Parameters:
		before, after = parse.CallOpen+"\n<function=", "</function>\n"+parse.CallClose
	}
	call := grammar.Sequence(grammar.Text(before), grammar.Choice(each...), grammar.Text(after))
	if tools.Single || len(tools.Only) == 1 {
		return call, nil
	}
	return grammar.Repeat(call, between), nil
}

// objectSchema makes sure that arguments are an object. Of two equal keys the last counts.
func objectSchema(schema json.RawMessage) string {
	if inner := bytes.TrimSpace(schema[1 : len(schema)-1]); len(inner) > 0 {
		return `{` + string(inner) + `,"type":"object"}`
	}
	return `{"type":"object"}`
}

// parametersGrammar takes a schema's properties in their order. Strings are raw
// text there, so only their enums are enforced.
func parametersGrammar(schema json.RawMessage, budget *int) *pb.Grammar {
	const end = "\n</parameter>\n"
	var object struct {
		Properties  json.RawMessage `json:"properties"`
		Required    []string        `json:"required"`
		Defs        json.RawMessage `json:"$defs"`
		Definitions json.RawMessage `json:"definitions"`
	}
	_ = json.Unmarshal(schema, &object) // what does not fit is not enforced
	signature, required := parse.ReadSignature(schema), map[string]bool{}
	for _, name := range object.Required {
		required[name] = true
	}
	parameters := []*pb.Grammar{grammar.Text("")}
	properties := json.NewDecoder(bytes.NewReader(object.Properties))
	for open, _ := properties.Token(); open == json.Delim('{') && properties.More() && *budget >= 0; {
		token, _ := properties.Token()
		name, _ := token.(string)
		var property json.RawMessage
		_ = properties.Decode(&property)

		value := grammar.Until(end)
		if types, words := signature.Argument(name); len(words) > 0 {
			choices := make([]*pb.Grammar, len(words))
			for i, word := range words {
				choices[i] = grammar.Text(word + end)
			}
			value = grammar.Choice(choices...)
		} else if len(types) > 0 && !slices.Contains(types, "string") {
			if bytes.Contains(property, []byte(`"$ref"`)) {
				property, _ = json.Marshal(map[string]any{"allOf": []any{property}, "$defs": object.Defs, "definitions": object.Definitions})
			}
			value = grammar.Sequence(grammar.JSON(string(property)), grammar.Text(end))
		}
		parameter := grammar.Sequence(grammar.Text("<parameter="+name+">\n"), value)
		if *budget -= proto.Size(parameter); !required[name] {
			parameter = optional(parameter)
		}
		parameters = append(parameters, parameter)
	}
	return grammar.Sequence(parameters...)
}
