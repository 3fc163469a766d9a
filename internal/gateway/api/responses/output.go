package responses

import (
	"crypto/rand"
	"encoding/json"
	"strings"

	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
)

// openItem is the block of the reply that is being generated.
type openItem struct {
	*infer.Block
	id, callID string
	// tool has no kind if the model made its name up. The client will tell the model so.
	tool tool
	// logprobs has those of the item's tokens, if the client asked. Only text shows them.
	logprobs []*infer.Logprobs
}

func (e *Encoder) newItem(b *infer.Block) *openItem {
	it := &openItem{Block: b, id: "msg_"}
	switch b.Kind {
	case parse.Reasoning:
		it.id = "rs_"
	case parse.Call:
		it.callID = "call_" + rand.Text()
		it.tool = e.tools[b.Name]
		switch it.tool.kind {
		case "":
			it.id = "fc_"
			it.tool.name = b.Name
		case "custom":
			it.id = "ctc_"
		case searchTool:
			it.id = "ts_"
		default:
			it.id = "fc_" // also for a client tool, until its arguments prove valid
		}
	}
	it.id += rand.Text()
	return it
}

// isFunction reports whether the item is a function's call, whose arguments can be sent as they come.
func (it *openItem) isFunction() bool {
	return it.Kind == parse.Call && (it.tool.kind == "function" || it.tool.kind == "")
}

// asItem returns the item so far, as a client would send it back.
func (it *openItem) asItem(status string) *item {
	out := &item{ID: it.id, Status: status, generated: true}
	switch it.Kind {
	case parse.Text:
		out.Type = "message"
		out.Role = "assistant"
		out.Content = textContent("output_text", it.Text())
	case parse.Reasoning:
		out.Type = "reasoning"
		out.Content = textContent("reasoning_text", it.Text())
	default:
		out.CallID = it.callID
		it.fillCall(out)
	}
	return out
}

// fillCall gives a call the type of its tool. If the arguments do not fit that type, a client tool's call
// becomes a function call. Then the client runs nothing, and can tell the model of its mistake.
func (it *openItem) fillCall(out *item) {
	if it.tool.kind == searchTool {
		out.Type = "tool_search_call"
		out.Execution = "client"
		out.Arguments = infer.Object(it.Text())
		return
	}
	if client := clientTools[it.tool.kind]; client != nil && it.fillClientCall(out, client) {
		return
	}
	out.Name = it.tool.name
	if it.tool.name != it.Name {
		out.Namespace = it.tool.namespace
	}
	if it.tool.kind == "custom" {
		out.Type = "custom_tool_call"
		out.Input = customInput(it.Text())
		return
	}
	out.Type = "function_call"
	out.Arguments, _ = json.Marshal(it.Text()) // strings always encode
}

func (it *openItem) fillClientCall(out *item, client *clientTool) bool {
	action, idSuffix, ok := client.action(it.Text())
	if !ok {
		return false
	}
	out.Type = client.itemType
	out.ID = client.idPrefix + strings.TrimPrefix(it.id, "fc_")
	out.CallID += idSuffix
	out.Status = "completed" // the action is whole, even if the reply was cut right after it
	switch it.tool.kind {
	case "apply_patch":
		out.Operation = action
	case "computer":
		out.Actions = []byte("[" + string(action) + "]")
	default:
		out.Action = action
	}
	return true
}

// customInput unwraps a custom tool's input, or gives what the model wrote in its place.
func customInput(arguments string) string {
	var fields struct{ Input *string }
	if json.Unmarshal([]byte(arguments), &fields) == nil && fields.Input != nil {
		return *fields.Input
	}
	return arguments
}
