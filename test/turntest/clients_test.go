package turntest

import (
	"encoding/json"
	"strings"
)

// api is a client of one API.
type api struct {
	route string
	// request returns a body without the field stream.
	request func(s settings, history []any) object
	// echo returns what a client adds to the history for a response: the reply, and a result for each call.
	// It passes each call's arguments through respell.
	echo func(response string, respell func(string) string) (items []any, calls int)
}

// settings are those of a conversation. Its tools are in the form of Responses.
type settings struct {
	tools            []object
	thinking, single bool
}

var apis = []api{
	{"/v1/chat/completions", chatRequest, chatEcho},
	{"/v1/messages", messagesRequest, messagesEcho},
	{"/v1/responses", responsesRequest, responsesEcho},
}

// events returns the JSON of a stream's events, and none for a whole response.
func events(response string) (all []string) {
	for line := range strings.Lines(response) {
		if strings.HasPrefix(line, "data: {") {
			all = append(all, strings.TrimPrefix(line, "data: "))
		}
	}
	return all
}

func chatRequest(s settings, history []any) object {
	var tools []object
	for _, tool := range s.tools {
		tools = append(tools, object{"type": "function", "function": object{"name": tool["name"], "parameters": tool["parameters"]}})
	}
	return object{
		"messages": history, "tools": tools, "parallel_tool_calls": !s.single,
		"chat_template_kwargs": object{"enable_thinking": s.thinking},
	}
}

func chatEcho(response string, respell func(string) string) ([]any, int) {
	type call struct {
		ID       string
		Function struct{ Name, Arguments string }
	}
	type piece struct {
		Content   string
		Reasoning string `json:"reasoning_content"`
		Calls     []call `json:"tool_calls"`
	}
	chunks := events(response)
	if chunks == nil {
		chunks = []string{response}
	}
	var reply piece
	for _, chunk := range chunks {
		for _, choice := range decode[struct {
			Choices []struct{ Message, Delta piece }
		}](chunk).Choices {
			reply.Content += choice.Message.Content + choice.Delta.Content
			reply.Reasoning += choice.Message.Reasoning + choice.Delta.Reasoning
			for _, c := range append(choice.Message.Calls, choice.Delta.Calls...) {
				if c.ID != "" {
					reply.Calls = append(reply.Calls, c)
				} else {
					reply.Calls[len(reply.Calls)-1].Function.Arguments += c.Function.Arguments
				}
			}
		}
	}
	var calls, results []any
	for _, c := range reply.Calls {
		function := object{"name": c.Function.Name, "arguments": respell(c.Function.Arguments)}
		calls = append(calls, object{"id": c.ID, "type": "function", "function": function})
		results = append(results, object{"role": "tool", "tool_call_id": c.ID, "content": "done"})
	}
	said := object{"role": "assistant", "content": reply.Content, "reasoning_content": reply.Reasoning, "tool_calls": calls}
	return append([]any{said}, results...), len(calls)
}

func messagesRequest(s settings, history []any) object {
	var tools []object
	for _, tool := range s.tools {
		tools = append(tools, object{"name": tool["name"], "input_schema": tool["parameters"]})
	}
	body := object{"messages": history, "max_tokens": 4000, "thinking": object{"type": "disabled"}}
	if s.thinking {
		body["thinking"] = object{"type": "adaptive"}
	}
	if tools != nil {
		body["tools"] = tools
		body["tool_choice"] = object{"type": "auto", "disable_parallel_tool_use": s.single}
	}
	return body
}

type block struct {
	Type      string          `json:"type"`
	Text      string          `json:"text,omitempty"`
	Thinking  string          `json:"thinking,omitempty"`
	Signature string          `json:"signature,omitempty"`
	ID        string          `json:"id,omitempty"`
	Name      string          `json:"name,omitempty"`
	Input     json.RawMessage `json:"input,omitempty"`
	Partial   string          `json:"partial_json,omitempty"`
}

func messagesEcho(response string, respell func(string) string) ([]any, int) {
	var blocks []block
	if events(response) == nil {
		blocks = decode[struct{ Content []block }](response).Content
	}
	for _, data := range events(response) {
		event := decode[struct {
			Type  string
			Start block `json:"content_block"`
			Delta block
		}](data)
		switch event.Type {
		case "content_block_start":
			event.Start.Input = nil
			blocks = append(blocks, event.Start)
		case "content_block_delta":
			last := &blocks[len(blocks)-1]
			last.Text += event.Delta.Text
			last.Thinking += event.Delta.Thinking
			last.Signature += event.Delta.Signature
			last.Input = append(last.Input, event.Delta.Partial...)
		}
	}
	var results []object
	for i, b := range blocks {
		if b.Type == "tool_use" {
			blocks[i].Input = []byte(respell(string(b.Input)))
			results = append(results, object{"type": "tool_result", "tool_use_id": b.ID, "content": "done"})
		}
	}
	items := []any{object{"role": "assistant", "content": blocks}}
	if results != nil {
		items = append(items, object{"role": "user", "content": results})
	}
	return items, len(results)
}

func responsesRequest(s settings, history []any) object {
	effort := "none"
	if s.thinking {
		effort = "medium"
	}
	return object{"input": history, "tools": s.tools, "parallel_tool_calls": !s.single, "store": false, "reasoning": object{"effort": effort}}
}

func responsesEcho(response string, respell func(string) string) (items []any, calls int) {
	var output []object
	if events(response) == nil {
		output = decode[struct{ Output []object }](response).Output
	}
	for _, data := range events(response) {
		event := decode[struct {
			Type string
			Item object
		}](data)
		if event.Type == "response.output_item.done" {
			output = append(output, event.Item)
		}
	}
	var results []any
	for _, item := range output {
		if arguments, isCall := item["arguments"].(string); isCall {
			item["arguments"] = respell(arguments)
			results = append(results, object{"type": "function_call_output", "call_id": item["call_id"], "output": "done"})
		}
		items = append(items, item)
	}
	return append(items, results...), len(results)
}
