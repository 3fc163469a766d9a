package openai

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/terrace-kv/terrace/internal/chat"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/gateway/jsonin"
)

type chatRequest struct {
	sharedFields
	Messages    []message                  `json:"messages"`
	Tools       []json.RawMessage          `json:"tools"`
	ToolChoice  any                        `json:"tool_choice"`
	Functions   []json.RawMessage          `json:"functions"`
	Modalities  []string                   `json:"modalities"`
	Kwargs      map[string]json.RawMessage `json:"chat_template_kwargs"`
	Logprobs    bool                       `json:"logprobs"`
	TopLogprobs *float64                   `json:"top_logprobs"`
}

// ParseChat reads the body of POST /v1/chat/completions.
func ParseChat(body []byte, model *infer.Model) (*infer.Request, *Encoder, error) {
	var wire chatRequest
	if err := jsonin.Decode(body, &wire); err != nil {
		return nil, nil, err
	}
	req, errShared := wire.request()
	messages, errMessages := convertMessages(wire.Messages)
	tools, errTools := wire.offeredTools()
	top, errTop := alternatives("top_logprobs", wire.TopLogprobs)
	if err := cmp.Or(errShared, errMessages, errTools, errTop); err != nil {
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
	req.Prompt = infer.Prompt{Field: "messages", Chat: &chat.Request{Messages: messages, Tools: tools, Kwargs: wire.Kwargs}}
	return req, newEncoder(chatForm{}, model, &wire.sharedFields), nil
}

// offeredTools returns the tools that the template is to render.
func (r *chatRequest) offeredTools() ([]json.RawMessage, error) {
	if len(r.Functions) > 0 {
		return nil, infer.Invalid("functions", "is not supported; use tools")
	}
	for i, raw := range r.Tools {
		var tool struct {
			Function struct{ Name string }
		}
		if json.Unmarshal(raw, &tool) != nil || tool.Function.Name == "" {
			return nil, infer.Invalid(fmt.Sprintf("tools[%d]", i), "must be an object whose \"function\" has a \"name\"")
		}
	}
	switch r.ToolChoice {
	case nil, "auto":
		return r.Tools, nil
	case "none":
		return nil, nil
	}
	return nil, infer.Invalid("tool_choice", "must be \"auto\" or \"none\": a required or named tool is not supported")
}

// chatForm shapes the choices of chat completions.
type chatForm struct{}

type chatChoice struct {
	Index        int           `json:"index"`
	Message      *chatMessage  `json:"message,omitempty"`
	Delta        *chatDelta    `json:"delta,omitempty"`
	Logprobs     *chatLogprobs `json:"logprobs"`
	FinishReason *string       `json:"finish_reason"`
}

type chatMessage struct {
	Role    string  `json:"role"`
	Content string  `json:"content"`
	Refusal *string `json:"refusal"`
}

type chatDelta struct {
	Role    string  `json:"role,omitempty"`
	Content *string `json:"content,omitempty"`
}

type chatLogprobs struct {
	Content []chatToken `json:"content"`
	Refusal []chatToken `json:"refusal"`
}

type chatToken struct {
	chatCandidate
	Top []chatCandidate `json:"top_logprobs"`
}

type chatCandidate struct {
	Token   string  `json:"token"`
	Logprob float32 `json:"logprob"`
	Bytes   []int   `json:"bytes"`
}

func (chatForm) names() (idPrefix, whole, chunk string) {
	return "chatcmpl-", "chat.completion", "chat.completion.chunk"
}

func (chatForm) whole(text string, logprobs []*infer.Logprobs, finish *string) any {
	return chatChoice{Message: &chatMessage{Role: "assistant", Content: text}, Logprobs: newChatLogprobs(logprobs), FinishReason: finish}
}

func (chatForm) opening() any {
	return chatChoice{Delta: &chatDelta{Role: "assistant", Content: new("")}}
}

func (chatForm) delta(text string, logprobs []*infer.Logprobs) any {
	return chatChoice{Delta: &chatDelta{Content: &text}, Logprobs: newChatLogprobs(logprobs)}
}

func (chatForm) closing(finish *string) any {
	return chatChoice{Delta: &chatDelta{}, FinishReason: finish}
}

func newChatLogprobs(tokens []*infer.Logprobs) *chatLogprobs {
	if tokens == nil {
		return nil
	}
	content := make([]chatToken, len(tokens))
	for i, token := range tokens {
		content[i] = chatToken{newChatCandidate(token.Candidate), make([]chatCandidate, len(token.Top))}
		for j, alt := range token.Top {
			content[i].Top[j] = newChatCandidate(alt)
		}
	}
	return &chatLogprobs{Content: content}
}

func newChatCandidate(c infer.Candidate) chatCandidate {
	numbers := make([]int, len(c.Bytes)) // a []byte would be written as base64
	for i, b := range c.Bytes {
		numbers[i] = int(b)
	}
	return chatCandidate{Token: tokenText(c.Bytes), Logprob: c.Logprob, Bytes: numbers}
}
