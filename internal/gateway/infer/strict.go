package infer

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
	"github.com/terrace-kv/terrace/internal/prompt/grammar"
)

// A model that chooses whether to call writes freely, in its own format. So a call of a strict
// tool is held back until it is whole and valid, and a call of a tool that the request rules out
// is stopped at its name. The reply then goes on from where that call began, under a grammar, and
// the client sees only the second try.

// callGuard passes on a reply's parts, up to the first call that the request does not allow.
// Its zero value passes everything.
type callGuard struct {
	tools Tools
	// enforced has the tools whose calls are checked, by name.
	enforced map[string]Tool
	// calls counts the calls that have begun.
	calls int
	// held names the tool whose call is being held back, and arguments collects that call's.
	held      string
	arguments strings.Builder
	// rejected names the tool whose call was not allowed.
	rejected string
}

func newCallGuard(tools Tools) *callGuard {
	g := &callGuard{tools: tools, enforced: map[string]Tool{}}
	for _, tool := range tools.callable() {
		if tool.enforced() {
			g.enforced[tool.Name] = tool
		}
	}
	return g
}

// mayReject reports whether there is any call that the guard would not pass.
func (g *callGuard) mayReject() bool {
	return len(g.enforced) > 0 || g.tools.Barred || len(g.tools.Only) > 0
}

// pass returns the parts that may go to the client. finish is that of the reply.
func (g *callGuard) pass(parts []parse.Part, finish Finish) (out []parse.Part) {
	if !g.mayReject() {
		return parts
	}
	release := func(check bool) bool {
		if check && !g.enforced[g.held].accepts(g.arguments.String()) {
			g.rejected = g.held
			return false
		}
		out = append(out, parse.Part{Kind: parse.Call, Text: g.held})
		if g.arguments.Len() > 0 {
			out = append(out, parse.Part{Kind: parse.Arguments, Text: g.arguments.String()})
		}
		g.held = ""
		g.arguments.Reset()
		return true
	}
	for _, part := range parts {
		if g.held != "" && part.Kind == parse.Arguments {
			g.arguments.WriteString(part.Text)
			continue
		}
		if g.held != "" && !release(true) {
			return out
		}
		if part.Kind != parse.Call {
			out = append(out, part)
			continue
		}
		g.calls++
		switch {
		case !g.tools.mayCall(part.Text):
			g.rejected = part.Text
			return out
		case g.enforced[part.Text].enforced():
			g.held = part.Text
		default:
			out = append(out, part)
		}
	}
	if g.held != "" && finish != NotFinished {
		release(finish != Length) // a call that is cut short is reported as that
	}
	return out
}

// accepts checks the arguments of an enforced tool's call.
func (t Tool) accepts(arguments string) bool {
	if t.Input == nil {
		return grammar.Satisfies(objectSchema(t.schema()), arguments)
	}
	var members map[string]any
	_ = json.Unmarshal([]byte(arguments), &members) // what is not an object has no input
	input, isText := members[grammar.InputArgument].(string)
	if !isText {
		return false
	}
	texts, err := grammar.Compile(grammar.Language(t.Input.language()))
	return err == nil && texts.Matches(input)
}

// engineGuard checks the reply of an external engine, which follows schemas by its own rules.
type engineGuard struct {
	*callGuard
	// format is nil unless the text must satisfy it.
	format *Format
	text   strings.Builder
}

func newEngineGuard(req *Request) *engineGuard {
	return &engineGuard{callGuard: newCallGuard(req.Tools), format: req.strictFormat()}
}

// check holds back an event's parts as pass does, and fails if the reply breaks a strict schema.
func (g *engineGuard) check(event *Event) error {
	broke := func(what string) error {
		return Errorf(http.StatusBadGateway, "schema_not_satisfied", "the engine's reply does not satisfy the strict schema of %s", what)
	}
	event.Parts = g.pass(event.Parts, event.Finish)
	if g.rejected != "" && !g.tools.mayCall(g.rejected) {
		return Errorf(http.StatusBadGateway, "tool_not_allowed", "the engine's reply calls %.80q, which tool_choice rules out", g.rejected)
	}
	if g.rejected != "" {
		return broke(fmt.Sprintf("the tool %q", g.rejected))
	}
	if g.format == nil {
		return nil
	}
	for _, part := range event.Parts {
		if part.Kind == parse.Text {
			g.text.WriteString(part.Text)
		}
	}
	if event.Finish == StopToken && !grammar.Satisfies(string(g.format.Schema), g.text.String()) {
		return broke(g.format.Field)
	}
	return nil
}
