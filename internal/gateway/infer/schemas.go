package infer

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"golang.org/x/sync/semaphore"

	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
	"github.com/terrace-kv/terrace/internal/prompt/grammar"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// compilers bounds the requests whose schemas are being compiled, since the costliest
// take about 100 MB while that lasts.
var compilers = semaphore.NewWeighted(2)

// whileCompiling runs work once its turn has come.
func whileCompiling(ctx context.Context, work func() error) error {
	if err := compilers.Acquire(ctx, 1); err != nil {
		return err
	}
	defer compilers.Release(1)
	return work()
}

// mayCall reports whether a reply may call a tool of this name. If the request
// does not limit its calls, even a name that the model made up is passed on.
func (t Tools) mayCall(name string) bool {
	return !t.Barred && (len(t.Only) == 0 || slices.Contains(t.Only, name))
}

// callable returns the tools that a reply may call. Of two with one name, one that is enforced counts.
func (t Tools) callable() (tools []Tool) {
	places := map[string]int{}
	for _, tool := range t.All {
		i, twice := places[tool.Name]
		switch {
		case !t.mayCall(tool.Name):
		case !twice:
			places[tool.Name] = len(tools)
			tools = append(tools, tool)
		case tool.enforced():
			tools[i] = tool
		}
	}
	return tools
}

// enforced reports whether every call of the tool must satisfy its schema or its input's format.
func (t Tool) enforced() bool { return t.Strict || t.Input != nil }

// inputSchema is the schema of a tool that takes free text.
const inputSchema = `{"type":"object","properties":{"` + grammar.InputArgument + `":{"type":"string"}}}`

// parsingSchemas returns, by name, the schemas by which a parser types the tools' arguments.
func (t Tools) parsingSchemas() map[string]json.RawMessage {
	schemas := map[string]json.RawMessage{}
	for _, tool := range t.All {
		schemas[tool.Name] = tool.Schema
	}
	// A grammar allows what the parser reads back, so both must have the same schema.
	for _, tool := range t.callable() {
		if tool.Input != nil {
			schemas[tool.Name] = []byte(inputSchema)
		} else if tool.Strict {
			schemas[tool.Name] = []byte(objectSchema(tool.schema()))
		}
	}
	return schemas
}

// takeInFull adds an enforced tool to a budget and returns the grammar of its arguments, or refuses it.
func (t Tool) takeInFull(budget *grammar.Budget, notation parse.Notation) (*pb.Grammar, error) {
	if t.Input != nil {
		g := grammar.Input(notation, t.Input.language())
		if err := budget.Take(g, true); err != nil {
			return nil, Invalid(cmp.Or(t.Input.Field, "tools"), "has a grammar for %q that cannot be enforced: %v", t.Name, err)
		}
		return g, nil
	}
	if !allowsObjects(t.schema()) {
		return nil, Invalid("tools", `has a strict schema for %q that cannot be enforced: "type" at # must be "object"`, t.Name)
	}
	g := grammar.Arguments(notation, objectSchema(t.schema()))
	if err := budget.Take(g, true); err != nil {
		return nil, Invalid("tools", "has a strict schema for %q that cannot be enforced: %v", t.Name, err)
	}
	return g, nil
}

// takeEnforced returns the grammars of the enforced tools' arguments, by name.
func takeEnforced(budget *grammar.Budget, tools []Tool, notation parse.Notation) (map[string]*pb.Grammar, error) {
	arguments := map[string]*pb.Grammar{}
	for _, tool := range tools {
		if !tool.enforced() {
			continue
		}
		var err error
		arguments[tool.Name], err = tool.takeInFull(budget, notation)
		if err != nil {
			return nil, err
		}
	}
	return arguments, nil
}

// settleStrict is for a reply that starts without a grammar. It refuses the tools to which a second try
// could not hold a call, and returns a copy in which each tool that is StrictIfPossible is Strict or not.
func (t Tools) settleStrict(ctx context.Context, tenant string, notation parse.Notation) (Tools, error) {
	if !slices.ContainsFunc(t.callable(), func(tool Tool) bool { return tool.enforced() || tool.StrictIfPossible }) {
		return t, nil
	}
	key := newVerdictKey("settleStrict", t, notation, nil)
	strict, err := remembered(ctx, tenant, key, func() ([]bool, error) { return t.findStrict(notation) })
	t.All = slices.Clone(t.All)
	for i := range strict {
		t.All[i].Strict = strict[i]
	}
	return t, err
}

// findStrict says of each tool whether it is to be Strict.
func (t Tools) findStrict(notation parse.Notation) ([]bool, error) {
	var budget grammar.Budget
	if _, err := takeEnforced(&budget, t.callable(), notation); err != nil {
		return nil, err
	}
	strict := make([]bool, len(t.All))
	for i, tool := range t.All {
		strict[i] = tool.Strict
		if tool.StrictIfPossible && !tool.enforced() && t.mayCall(tool.Name) && len(tool.Schema) <= maxSchemaBytes {
			_, refusal := tool.takeInFull(&budget, notation)
			strict[i] = refusal == nil
		}
	}
	return strict, nil
}

// strictFormat returns the JSON schema that the reply's text must satisfy in full, or nil.
func (r *Request) strictFormat() *Format {
	if r.Format == nil || r.Format.Syntax != JSONSchema || !r.Format.Strict || r.Tools.Required {
		return nil
	}
	return r.Format
}

// checkStrict refuses the schemas and grammars against which an external engine's reply could not be checked.
func checkStrict(ctx context.Context, req *Request) error {
	tools := req.Tools.callable()
	format := req.strictFormat()
	if format == nil && !slices.ContainsFunc(tools, Tool.enforced) {
		return nil
	}
	key := newVerdictKey("checkStrict", req.Tools, parse.SpacedJSON, format)
	_, err := remembered(ctx, req.Tenant, key, func() ([]bool, error) {
		var budget grammar.Budget
		_, err := takeEnforced(&budget, tools, parse.SpacedJSON)
		if err == nil && format != nil {
			_, err = format.take(&budget, nil)
		}
		return nil, err
	})
	return err
}

func allowsObjects(schema json.RawMessage) bool {
	var keywords map[string]json.RawMessage
	_ = json.Unmarshal(schema, &keywords) // it has been checked to be an object
	return absent(keywords["type"]) || bytes.Contains(keywords["type"], []byte(`"object"`))
}

// objectSchema makes sure that arguments are an object. Of two equal keys the last counts.
func objectSchema(schema json.RawMessage) string {
	if inner := bytes.TrimSpace(schema[1 : len(schema)-1]); len(inner) > 0 {
		return `{` + string(inner) + `,"type":"object","nullable":false}`
	}
	return `{"type":"object"}`
}
