package responses

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/terrace-kv/terrace/internal/gateway/api/jsonin"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
	"github.com/terrace-kv/terrace/internal/prompt/grammar"
)

// A function's arguments travel as a string, but those of a client tool as an object, which SDKs write
// back in their own order and with their own nulls. The next prompt must have them as the model wrote
// them. So the call's id ends in this mark and one digit for each argument: its index in the tool's fields.
const orderMark = "_o"

// action returns the object that a call's item carries, and the end of its call id. It reports
// false if the model's arguments make no valid action.
func (t *clientTool) action(arguments string) (action json.RawMessage, idSuffix string, ok bool) {
	var members map[string]json.RawMessage
	if !grammar.Satisfies(t.schema, arguments) || json.Unmarshal([]byte(arguments), &members) != nil {
		return nil, "", false
	}
	var kind string
	_ = json.Unmarshal(members["type"], &kind) // not every tool has types
	if slices.ContainsFunc(t.needs[kind], func(name string) bool { return members[name] == nil }) {
		return nil, "", false
	}
	names := memberNames(arguments)
	idSuffix = orderMark
	for _, name := range names {
		idSuffix += string(rune('0' + slices.Index(t.fields, name)))
	}
	for _, name := range slices.Sorted(maps.Keys(t.fixed)) {
		if members[name] == nil {
			members[name] = t.fixed[name]
			names = append(names, name)
		}
	}
	return writeObject(names, members), idSuffix, true
}

// arguments is the reverse of action.
func (t *clientTool) arguments(action json.RawMessage, callID string) (json.RawMessage, error) {
	var members map[string]json.RawMessage
	if err := jsonin.Decode(action, &members); err != nil {
		return nil, err
	}
	var written []string
	if _, digits, marked := strings.Cut(callID, orderMark); marked && len(digits) <= len(t.fields) {
		for _, digit := range digits {
			if i := int(digit - '0'); 0 <= i && i < len(t.fields) {
				written = append(written, t.fields[i])
			}
		}
	}
	// The client may have changed the action, or have it from another server.
	var names []string
	for _, name := range slices.Concat(written, t.fields) {
		value := members[name]
		added := bytes.Equal(value, t.fixed[name]) && !slices.Contains(written, name)
		if !jsonin.Absent(value) && !added && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return writeObject(names, members), nil
}

// memberNames lists those of a valid JSON object in their order, each once.
func memberNames(text string) (names []string) {
	decoder := jsontext.NewDecoder(strings.NewReader(text), jsontext.AllowDuplicateNames(true))
	_, err := decoder.ReadToken()
	for err == nil && decoder.PeekKind() == '"' {
		token, _ := decoder.ReadToken()
		if name := token.String(); !slices.Contains(names, name) {
			names = append(names, name)
		}
		err = decoder.SkipValue()
	}
	return names
}

// writeObject takes names that need no escapes.
func writeObject(names []string, members map[string]json.RawMessage) json.RawMessage {
	pairs := make([]string, len(names))
	for i, name := range names {
		pairs[i] = `"` + name + `":` + string(members[name])
	}
	return []byte("{" + strings.Join(pairs, ",") + "}")
}

// addClientCall adds a client tool's call as the function call that the model made.
func (c *conversation) addClientCall(it *item, path string) error {
	client := clientTools[strings.TrimSuffix(it.Type, "_call")]
	action, field := it.Action, ".action"
	switch {
	case client == &patchTool:
		action, field = it.Operation, ".operation"
	case !jsonin.Absent(it.Actions):
		field = ".actions"
		var batch []json.RawMessage
		if json.Unmarshal(it.Actions, &batch) != nil {
			return infer.Invalid(path+field, "must be an array")
		}
		if len(batch) != 1 { // only OpenAI's models make batches, and each has one result
			c.Call(chat.ToolCall{ID: it.CallID, Name: client.name, Arguments: slices.Concat([]byte(`{"actions":`), it.Actions, []byte("}"))})
			return nil
		}
		action = batch[0]
	}
	if jsonin.Absent(action) {
		return infer.Invalid(path+field, "is required")
	}
	arguments, err := client.arguments(action, it.CallID)
	if err != nil {
		return infer.Invalid(path+field, "is wrong: %v", err)
	}
	c.Call(chat.ToolCall{ID: it.CallID, Name: client.name, Arguments: arguments})
	return nil
}
