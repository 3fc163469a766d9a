package infer

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// Limits on a request's tools.
const (
	MaxTools     = 1024
	MaxNameBytes = 256
	// maxSchemaBytes is for formats and strict tools. Another tool's schema need not be enforced.
	maxSchemaBytes = 1 << 20
)

// Tool is a function that the model may call.
type Tool struct {
	Name        string
	Description string
	// Schema is that of its arguments, if it has one.
	Schema json.RawMessage
	// Strict says that a call must satisfy all of Schema.
	Strict bool
	// StrictIfPossible is Strict if the built-in engine can enforce all of Schema, and otherwise nothing.
	StrictIfPossible bool
	// Input, if not nil, limits the one string argument, "input", of a tool that takes free text.
	Input *Format
}

// JSON returns the tool in OpenAI's form, which templates take.
func (t Tool) JSON() json.RawMessage {
	name, _ := json.Marshal(t.Name)
	description, _ := json.Marshal(t.Description)
	return fmt.Appendf(nil, `{"type":"function","function":{"name":%s,"description":%s,"parameters":%s}}`, name, description, t.schema())
}

func (t Tool) schema() json.RawMessage {
	if absent(t.Schema) {
		return []byte(`{"type":"object","properties":{}}`)
	}
	return t.Schema
}

func absent(value json.RawMessage) bool { return len(value) == 0 || string(value) == "null" }

// Tools says which calls a reply may hold. The prompt describes the tools by itself.
type Tools struct {
	All []Tool
	// Required makes the reply a call, and Barred allows it none.
	Required, Barred bool
	// Only, unless it is empty, names the tools that may be called.
	Only []string
	// Single ends the reply after its first call.
	Single bool
}

func (t Tools) validate() error {
	if err := AtMost("tools", len(t.All), MaxTools); err != nil {
		return err
	}
	names := map[string]bool{}
	for _, tool := range t.All {
		// A name with these could not be read back from a reply.
		if tool.Name == "" || len(tool.Name) > MaxNameBytes || strings.ContainsAny(tool.Name, `<>"\`) || strings.ContainsFunc(tool.Name, unicode.IsControl) {
			return Invalid("tools", `need names of 1 to %d bytes, without < > " \ or control characters, and one is %.40q`, MaxNameBytes, tool.Name)
		}
		if err := checkSchema("tools", fmt.Sprintf("has a schema for %q that ", tool.Name), tool.schema(), tool.Strict); err != nil {
			return err
		}
		if tool.Input != nil && tool.Input.Syntax == JSONSchema {
			return Invalid("tools", "has a format for the input of %q that is neither a grammar nor a regular expression", tool.Name)
		}
		names[tool.Name] = true
	}
	if err := AtMost("tool_choice", len(t.Only), MaxTools); err != nil {
		return err
	}
	if i := slices.IndexFunc(t.Only, func(name string) bool { return !names[name] }); i >= 0 {
		return Invalid("tool_choice", "names %.80q, which is not in tools", t.Only[i])
	}
	if t.Required && t.Barred {
		return Invalid("tool_choice", "cannot both ask for a call and bar calls")
	}
	if t.Required && len(t.All) == 0 {
		return Invalid("tool_choice", "asks for a call, but there are no tools")
	}
	return nil
}

func checkSchema(param, subject string, schema json.RawMessage, limited bool) error {
	switch {
	case limited && len(schema) > maxSchemaBytes:
		return Invalid(param, "%sis %d bytes long, and the limit is %d", subject, len(schema), maxSchemaBytes)
	case !bytes.HasPrefix(schema, []byte("{")):
		return Invalid(param, "%sis not a JSON object", subject)
	}
	return nil
}
