package openai

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/terrace-kv/terrace/internal/gateway/api/jsonin"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
)

// chatFields are those that make a conversation's prompt.
type chatFields struct {
	Messages   []message                  `json:"messages"`
	Tools      []json.RawMessage          `json:"tools"`
	ToolChoice any                        `json:"tool_choice"`
	Parallel   *bool                      `json:"parallel_tool_calls"`
	Functions  []json.RawMessage          `json:"functions"`
	Kwargs     map[string]json.RawMessage `json:"chat_template_kwargs"`
}

type chatRequest struct {
	sharedFields
	chatFields
	Modalities  []string `json:"modalities"`
	Logprobs    bool     `json:"logprobs"`
	TopLogprobs *float64 `json:"top_logprobs"`
}

// ParseChat reads the body of POST /v1/chat/completions.
func ParseChat(body []byte, caller infer.Caller) (*infer.Request, *Encoder, error) {
	var wire chatRequest
	if err := jsonin.Decode(body, &wire); err != nil {
		return nil, nil, err
	}
	req, err := wire.request(caller)
	if err != nil {
		return nil, nil, err
	}
	top, errTop := alternatives("top_logprobs", wire.TopLogprobs)
	if err := cmp.Or(wire.addConversation(req, caller), errTop); err != nil {
		return nil, nil, err
	}
	if err := wire.Apply(req, body, caller); err != nil {
		return nil, nil, err
	}
	if slices.ContainsFunc(wire.Modalities, func(m string) bool { return m != "text" }) {
		return nil, nil, infer.Invalid("modalities", "other than \"text\" are not supported")
	}
	if wire.Logprobs {
		req.Params.TopLogprobs = cmp.Or(top, new(0))
	} else if top != nil && *top > 0 {
		return nil, nil, infer.Invalid("top_logprobs", "needs logprobs to be true")
	}
	return req, newEncoder(chatForm{calls: map[int]int{}}, caller, &wire.sharedFields, req), nil
}

// ParseTokenize reads the body of POST /tokenize, which has a prompt or a conversation.
func ParseTokenize(body []byte, caller infer.Caller) (*infer.Request, error) {
	var wire struct {
		sharedFields
		chatFields
		Prompt *string `json:"prompt"`
		// In a conversation the template writes the special tokens, whatever this says.
		SpecialTokens *bool `json:"add_special_tokens"`
	}
	if err := jsonin.Decode(body, &wire); err != nil {
		return nil, err
	}
	req := new(infer.Request)
	if (wire.Prompt == nil) == (wire.Messages == nil) {
		return nil, infer.Invalid("prompt", "or messages is required, but not both")
	}
	if wire.Prompt != nil {
		req.Prompt = infer.Prompt{Field: "prompt", Text: *wire.Prompt, Bare: !*cmp.Or(wire.SpecialTokens, new(true))}
	} else if err := wire.addConversation(req, caller); err != nil {
		return nil, err
	}
	// Clients count the tokens of a whole request, so the fields that ask for a reply are no fault here.
	for _, name := range []string{"logprobs", "top_logprobs", "echo"} {
		delete(wire.Others, name)
	}
	if req.Prompt.Chat != nil && wire.GenerationPrompt != nil && !wire.ContinueFinal {
		req.Prompt.Chat.Default("add_generation_prompt", *wire.GenerationPrompt)
	}
	return req, wire.Apply(req, body, caller, "add_special_tokens", "add_generation_prompt")
}

func (f *chatFields) addConversation(req *infer.Request, caller infer.Caller) error {
	messages, err := convertMessages(f.Messages, caller)
	if err != nil {
		return err
	}
	req.Prompt = infer.Prompt{Field: "messages", Chat: &chat.Request{Messages: messages, Tools: f.Tools, Kwargs: f.Kwargs}}
	if len(f.Functions) > 0 {
		return infer.Invalid("functions", "is not supported; use tools")
	}
	for i, raw := range f.Tools {
		var tool struct {
			Function struct {
				Name       string
				Parameters json.RawMessage
				Strict     bool
			}
		}
		if json.Unmarshal(raw, &tool) != nil || tool.Function.Name == "" {
			return infer.Invalid(fmt.Sprintf("tools[%d]", i), "must be an object whose \"function\" has a \"name\", and a boolean for any \"strict\"; custom tools need /v1/responses")
		}
		req.Tools.All = append(req.Tools.All, infer.Tool{Name: tool.Function.Name, Schema: tool.Function.Parameters, Strict: tool.Function.Strict})
	}
	req.Tools.Single = f.Parallel != nil && !*f.Parallel
	return f.chooseTools(req)
}

func (f *chatFields) chooseTools(req *infer.Request) error {
	choice, _ := f.ToolChoice.(map[string]any)
	allowed, _ := choice["allowed_tools"].(map[string]any)
	named := []any{choice}
	switch word, _ := f.ToolChoice.(string); {
	case word == "none":
		req.Prompt.Chat.Tools = nil
		req.Tools = infer.Tools{}
		return nil
	case f.ToolChoice == nil || word == "auto" || allowed["mode"] == "auto":
		return nil
	case word == "required" || allowed["mode"] == "required":
		named, _ = allowed["tools"].([]any)
	case choice["function"] == nil:
		return infer.Invalid("tool_choice", `must be "auto", "none", "required" or {"type": "function", "function": {"name": "..."}}`)
	}
	req.Tools.Required = true
	for _, item := range named {
		fields, _ := item.(map[string]any)
		function, _ := fields["function"].(map[string]any)
		name, _ := function["name"].(string)
		req.Tools.Only = append(req.Tools.Only, name)
	}
	return nil
}
