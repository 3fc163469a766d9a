// Package responses converts between OpenAI's Responses API and the requests and
// events of package infer. It does no I/O.
package responses

import (
	"cmp"
	"crypto/rand"
	"encoding/json"

	"github.com/terrace-kv/terrace/internal/gateway/api/jsonin"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
)

// request is a body of POST /v1/responses, or of the routes that count or compact its input.
type request struct {
	jsonin.Extras
	cacheFields
	refusedFields

	Instructions *string              `json:"instructions"`
	Input        jsonin.TextOr[*item] `json:"input"`
	Previous     *string              `json:"previous_response_id"`
	Truncation   string               `json:"truncation"`
	Management   []contextManagement  `json:"context_management"`

	Tools        []json.RawMessage `json:"tools"`
	ToolChoice   any               `json:"tool_choice"`
	Parallel     *bool             `json:"parallel_tool_calls"`
	MaxToolCalls *float64          `json:"max_tool_calls"`

	Text        textFields                 `json:"text"`
	Reasoning   reasoningFields            `json:"reasoning"`
	Kwargs      map[string]json.RawMessage `json:"chat_template_kwargs"`
	MaxTokens   *float64                   `json:"max_output_tokens"`
	Temperature *float64                   `json:"temperature"`
	TopP        *float64                   `json:"top_p"`
	// ChatMaxTokens is the name in chat completions, which clients of both APIs sometimes send.
	ChatMaxTokens *float64 `json:"max_tokens"`

	Stream      bool     `json:"stream"`
	Store       *bool    `json:"store"`
	Include     []string `json:"include"`
	TopLogprobs *float64 `json:"top_logprobs"`

	// These are only repeated in the response.
	Metadata         map[string]json.RawMessage `json:"metadata"`
	SafetyIdentifier *string                    `json:"safety_identifier"`
	User             *string                    `json:"user"`
}

// refusedFields ask for services that only OpenAI has.
type refusedFields struct {
	Background   json.RawMessage `json:"background"`
	Conversation json.RawMessage `json:"conversation"`
	Prompt       json.RawMessage `json:"prompt"`
	Moderation   json.RawMessage `json:"moderation"`
	Personality  json.RawMessage `json:"personality"`
	Image        struct {
		Compression json.RawMessage `json:"context_compression"`
	} `json:"image"`
}

func (f *refusedFields) refuse() error {
	return cmp.Or(
		jsonin.Refuse("background", f.Background, "stream the response instead", "false"),
		jsonin.Refuse("conversation", f.Conversation, "send the whole input, or previous_response_id"),
		jsonin.Refuse("prompt", f.Prompt, "send its text as instructions or input"),
		jsonin.Refuse("moderation", f.Moderation, ""),
		jsonin.Refuse("personality", f.Personality, "describe the style in instructions"),
		jsonin.Refuse("image.context_compression", f.Image.Compression, "", `"disabled"`, `"auto"`),
	)
}

// turn is a decoded request, with the stored items that it names in their places.
type turn struct {
	*request
	body   []byte
	caller infer.Caller
	// past has the items up to the end of the previous response, and input those of this request.
	past  history
	input []*item
	// storedBytes is the size of all that came from stored responses.
	storedBytes int
	// declared has the tools of the field "tools".
	declared toolList
}

// Parse reads the body of POST /v1/responses.
func (m *Memory) Parse(body []byte, caller infer.Caller) (*infer.Request, *Encoder, error) {
	t, err := m.readTurn(body, caller)
	if err != nil {
		return nil, nil, err
	}
	threshold, errThreshold := t.compactionThreshold()
	maxCalls, errCalls := jsonin.Integer("max_tool_calls", t.MaxToolCalls, 1)
	if err := cmp.Or(errThreshold, errCalls); err != nil {
		return nil, nil, err
	}
	compacts := t.endsInTrigger()
	req, c, err := t.convert(compacts)
	if err != nil {
		return nil, nil, err
	}

	// Whoever has a response's id can continue the conversation, so the id has a random
	// part that the request log does not show.
	e := &Encoder{
		head:     t.newResponse("resp_"+caller.ID+rand.Text(), req, c),
		streamed: t.Stream,
		tools:    c.offered,
		maxCalls: *cmp.Or(maxCalls, new(0)),
		showing:  t.Reasoning.showing(),
		compacts: compacts,
		prewarms: req.Params.NoReply,
	}
	e.head.MaxToolCalls = maxCalls
	if len(t.Management) > 0 && !compacts && !e.prewarms {
		e.compactor = &Compactor{threshold: threshold, turn: t, encoder: e}
	}
	if e.head.Store {
		tenant, past, input := caller.Tenant, t.past, t.input
		e.remember = func(r response, output []*item) { m.put(tenant, r, past, input, output) }
	}
	return req, e, nil
}

func (m *Memory) readTurn(body []byte, caller infer.Caller) (*turn, error) {
	t := &turn{request: new(request), body: body, caller: caller}
	if err := jsonin.Decode(body, t.request); err != nil {
		return nil, err
	}
	if err := cmp.Or(t.refuse(), t.Reasoning.validate(), m.resolve(t)); err != nil {
		return nil, err
	}
	if t.Truncation != "" && t.Truncation != "auto" && t.Truncation != "disabled" {
		return nil, infer.Invalid("truncation", "must be auto or disabled, not %.40q", t.Truncation)
	}
	var err error
	t.declared, err = readTools(caller, "tools", t.Tools)
	return t, err
}

func (t *turn) stores() bool { return t.Store == nil || *t.Store }

// convert returns the turn's generation. If summarize is set, that asks the model for a
// summary of the conversation, in place of its next reply.
func (t *turn) convert(summarize bool) (*infer.Request, *conversation, error) {
	c := &conversation{caller: t.caller, effort: t.Reasoning.Effort, format: t.Text.Format, formatField: "text.format"}
	instructions := *cmp.Or(t.Instructions, new(""))
	verbosity, err := verbosityNote(t.Text.Verbosity)
	if err != nil {
		return nil, nil, err
	}
	if system := chat.Paragraphs(instructions, verbosity, t.Text.Format.note()); system != "" {
		c.Add(chat.Message{Role: "system", Content: system})
	}
	before := len(c.Messages())
	if err := c.addItems(t.past.items(), t.input); err != nil {
		return nil, nil, err
	}
	if len(c.Messages()) == before && (!t.CacheOptions.prewarms() || before == 0) {
		return nil, nil, infer.Invalid("input", "must be a string or an array of at least one item")
	}
	if summarize {
		c.Add(chat.Message{Role: "user", Content: infer.SummaryInstructions})
	}

	maxTokens, errMax := jsonin.Integer("max_output_tokens", cmp.Or(t.MaxTokens, t.ChatMaxTokens), 1)
	format, errFormat := infer.NewFormat(c.formatField, c.format.Type, c.format.Schema, c.format.Strict)
	top, errTop := t.topLogprobs()
	keep, errKeep := t.keep(c.breakpoints)
	if err := cmp.Or(errMax, errFormat, errTop, errKeep); err != nil {
		return nil, nil, err
	}
	req := &infer.Request{
		Prompt: infer.Prompt{
			Field:      "input",
			Chat:       &chat.Request{Messages: c.Messages(), Kwargs: t.Kwargs},
			DropOldest: t.Truncation == "auto",
			Kept:       len(instructions) + t.storedBytes,
		},
		Params: infer.Params{
			Temperature: t.Temperature,
			TopP:        t.TopP,
			MaxTokens:   *cmp.Or(maxTokens, new(0)),
			TopLogprobs: top,
			NoReply:     t.CacheOptions.prewarms(),
		},
		Format:    format,
		CacheSalt: t.CacheSalt,
		Keep:      keep,
	}
	if t.stores() {
		req.Prompt.Kept += c.copiedBytes
	}
	if err := cmp.Or(t.Reasoning.apply(req, c.effort), t.offerTools(req, c)); err != nil {
		return nil, nil, err
	}
	if err := t.Apply(req, t.body, t.caller); err != nil {
		return nil, nil, err
	}
	if req.Extra["reasoning_effort"] != nil && c.effortUpdated {
		req.Extra["reasoning_effort"], _ = json.Marshal(c.effort) // a string
	}
	if summarize {
		req.LimitToSummary()
	}
	return req, c, nil
}
