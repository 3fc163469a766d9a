package openai

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/terrace-kv/terrace/internal/gateway/api/jsonin"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
)

type chatRequest struct {
	sharedFields
	toolFields
	Messages  []message                  `json:"messages"`
	Kwargs    map[string]json.RawMessage `json:"chat_template_kwargs"`
	Verbosity string                     `json:"verbosity"`

	Logprobs         bool     `json:"logprobs"`
	TopLogprobs      *float64 `json:"top_logprobs"`
	IncludeReasoning *bool    `json:"include_reasoning"`

	Modalities []string        `json:"modalities"`
	Audio      json.RawMessage `json:"audio"`
	Moderation json.RawMessage `json:"moderation"`
	WebSearch  json.RawMessage `json:"web_search_options"`
}

// ParseChat reads the body of POST /v1/chat/completions.
func ParseChat(body []byte, caller infer.Caller) (*infer.Request, *Encoder, error) {
	var wire chatRequest
	if err := jsonin.Decode(body, &wire); err != nil {
		return nil, nil, err
	}
	req, err := wire.request(caller, 1)
	if err != nil {
		return nil, nil, err
	}
	top, errTop := alternatives("top_logprobs", wire.TopLogprobs)
	custom, errConversation := wire.addConversation(req, caller)
	if err := cmp.Or(errConversation, errTop, wire.refuseHosted()); err != nil {
		return nil, nil, err
	}
	if err := wire.Apply(req, body, caller, "include_reasoning"); err != nil {
		return nil, nil, err
	}
	if wire.Logprobs {
		top = cmp.Or(top, new(0))
	} else if top != nil && *top > 0 {
		return nil, nil, infer.Invalid("top_logprobs", "needs logprobs to be true")
	} else {
		top = nil
	}
	details, err := wire.askForDetails(req, top)
	if err != nil {
		return nil, nil, err
	}
	form := &chatForm{tokenDetails: details, custom: custom, legacy: len(wire.Functions) > 0, calls: map[int]*streamedCalls{}}
	e := newEncoder(form, details, caller, &wire.sharedFields, req)
	e.hidesReasoning = wire.Reasoning.Exclude || wire.IncludeReasoning != nil && !*wire.IncludeReasoning
	return req, e, nil
}

// refuseHosted refuses what only OpenAI's own servers do.
func (r *chatRequest) refuseHosted() error {
	if slices.ContainsFunc(r.Modalities, func(m string) bool { return m != "text" }) {
		return infer.Invalid("modalities", `other than "text" are not supported`)
	}
	return cmp.Or(
		jsonin.Refuse("audio", r.Audio, "replies are text"),
		jsonin.Refuse("moderation", r.Moderation, ""),
		jsonin.Refuse("web_search_options", r.WebSearch, "give the model a search tool that the client runs"),
	)
}

// ParseTokenize reads the body of POST /tokenize, which has a prompt or a conversation.
func ParseTokenize(body []byte, caller infer.Caller) (*infer.Request, error) {
	var wire struct {
		chatRequest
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
	} else if _, err := wire.addConversation(req, caller); err != nil {
		return nil, err
	}
	if req.Prompt.Chat != nil && wire.GenerationPrompt != nil && !wire.ContinueFinal {
		req.Prompt.Chat.Default("add_generation_prompt", *wire.GenerationPrompt)
	}
	return req, wire.Apply(req, body, caller, "add_special_tokens", "add_generation_prompt")
}

// addConversation sets the request's prompt, tools and cache hints. It returns the names of the custom tools.
func (r *chatRequest) addConversation(req *infer.Request, caller infer.Caller) (custom map[string]bool, err error) {
	if len(r.Messages) == 0 {
		return nil, infer.Invalid("messages", "must be an array of at least one message")
	}
	note, ok := verbosityNotes[r.Verbosity]
	if !ok {
		return nil, infer.Invalid("verbosity", "must be low, medium or high, not %.40q", r.Verbosity)
	}
	c := conversation{caller: caller, note: note}
	if err := c.add(r.Messages); err != nil {
		return nil, err
	}
	req.Prompt = infer.Prompt{Field: "messages", Chat: &chat.Request{Messages: c.messages, Kwargs: r.Kwargs}}
	if last := r.Messages[len(r.Messages)-1]; last.Prefix || last.Partial {
		if err := jsonin.ContinueFinalMessage("prefix or partial", &req.Prompt); err != nil {
			return nil, err
		}
	}
	offered, err := r.offerTools(req)
	if err != nil {
		return nil, err
	}
	req.Keep, err = r.keep(append(offered.marks, c.marks...), len(req.Prompt.Chat.Messages))
	return offered.custom, err
}

// verbosityNotes tell the model in words, since open models have no setting for verbosity.
var verbosityNotes = map[string]string{
	"":       "",
	"low":    "Keep your answers brief.",
	"medium": "",
	"high":   "Give thorough and detailed answers.",
}
