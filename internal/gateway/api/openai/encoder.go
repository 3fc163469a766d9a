package openai

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/terrace-kv/terrace/internal/gateway/api/sse"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
)

// form is what differs between the two routes' responses: the choice inside. first is a choice's first event.
type form interface {
	names() (idPrefix, whole, chunk string)
	// head returns what the response itself, or its first chunk, says of the prompt.
	head(first infer.Event) promptDetails
	whole(first infer.Event, blocks infer.Blocks, tokens []*infer.Logprobs, finish infer.Finish) any
	// opening and delta return nil if there is nothing to send.
	opening(first infer.Event) any
	delta(index int, part parse.Part, tokens []*infer.Logprobs) any
	closing(index int, finish infer.Finish) any
}

type response struct {
	ID      string        `json:"id"`
	Object  string        `json:"object"`
	Created int64         `json:"created"`
	Model   string        `json:"model"`
	Choices []any         `json:"choices"`
	Usage   any           `json:"usage,omitempty"` // absent, null or a *usage
	Terrace *infer.Report `json:"terrace,omitempty"`
	promptDetails
}

type usage struct {
	PromptTokens     int `json:"prompt_tokens"`
	CompletionTokens int `json:"completion_tokens"`
	TotalTokens      int `json:"total_tokens"`
	PromptDetails    struct {
		CachedTokens int `json:"cached_tokens"`
		// Retained counts the tokens that a hint keeps, and Written those of them that were not cached before.
		Retained int `json:"retained_tokens,omitempty"`
		Written  int `json:"cache_write_tokens,omitempty"`
	} `json:"prompt_tokens_details"`
	CompletionDetails struct {
		ReasoningTokens int `json:"reasoning_tokens"`
	} `json:"completion_tokens_details,omitzero"`
}

func newUsage(u infer.Usage) *usage {
	out := &usage{PromptTokens: u.Prompt, CompletionTokens: u.Completion, TotalTokens: u.Prompt + u.Completion}
	out.PromptDetails.CachedTokens = u.Cached
	out.PromptDetails.Retained = u.Retained
	out.PromptDetails.Written = max(u.Retained-u.Cached, 0)
	out.CompletionDetails.ReasoningTokens = u.Reasoning
	return out
}

// Encoder makes the response to one request from its events.
type Encoder struct {
	form     form
	head     response
	streamed bool
	options  streamOptions
	opened   []bool // one for each choice of each prompt
	details  *tokenDetails
	// hidesReasoning leaves the reasoning out of the response. Usage still counts it.
	hidesReasoning bool
}

func newEncoder(f form, details *tokenDetails, caller infer.Caller, fields *sharedFields, req *infer.Request) *Encoder {
	idPrefix, object, chunk := f.names()
	if fields.Stream {
		object = chunk
	}
	return &Encoder{
		form: f, streamed: fields.Stream, options: fields.StreamOptions, details: details,
		opened: make([]bool, req.Choices*(1+len(req.MorePrompts))),
		head: response{
			ID:      idPrefix + caller.ID,
			Object:  object,
			Created: time.Now().Unix(),
			Model:   caller.Model.Name,
		},
	}
}

// Streamed reports whether the client asked for a stream.
func (e *Encoder) Streamed() bool { return e.streamed }

// NeedsPrompts reports whether the response shows the prompts' tokens, so that SetPrompts must be called first.
func (e *Encoder) NeedsPrompts() bool { return e.details.needsPrompts }

// SetPrompts gives the tokens of each of the request's prompts.
func (e *Encoder) SetPrompts(tokens [][]int32) { e.details.prompts = tokens }

// Whole returns the body for a finished reply.
func (e *Encoder) Whole(events []infer.Event) any {
	choices := make([][]infer.Event, len(e.opened))
	for _, event := range events {
		choices[event.Choice] = append(choices[event.Choice], event)
	}
	last, body := events[len(events)-1], e.head
	for _, own := range choices {
		var tokens []*infer.Logprobs
		for _, event := range own {
			tokens = append(tokens, event.Logprobs...)
		}
		blocks := infer.Collect(own)
		if e.hidesReasoning {
			blocks = slices.DeleteFunc(blocks, func(b *infer.Block) bool { return b.Kind == parse.Reasoning })
		}
		body.Choices = append(body.Choices, e.form.whole(own[0], blocks, tokens, own[len(own)-1].Finish))
	}
	body.promptDetails = e.form.head(choices[0][0])
	body.Usage = newUsage(last.Usage)
	body.Terrace = last.Report
	return body
}

func textOf(blocks infer.Blocks, kind parse.Kind) string {
	var texts []string
	for _, b := range blocks {
		if b.Kind == kind {
			texts = append(texts, b.Text())
		}
	}
	return strings.Join(texts, "")
}

// Stream returns what to send for the next event.
func (e *Encoder) Stream(event infer.Event) []sse.Event {
	if event.Err != nil {
		return []sse.Event{{JSON: ErrorBody(event.Err)}}
	}
	var out []sse.Event
	add := func(choice any, counts infer.Usage) *response {
		chunk := e.head
		chunk.Choices = []any{choice}
		if e.options.ContinuousUsage {
			chunk.Usage = newUsage(counts)
		} else if e.options.IncludeUsage {
			chunk.Usage = (*usage)(nil)
		}
		out = append(out, sse.Event{JSON: &chunk})
		return &chunk
	}
	if !e.opened[event.Choice] {
		e.opened[event.Choice] = true
		if choice := e.form.opening(event); choice != nil {
			before := event.Usage
			before.Completion = max(before.Completion-1, 0)
			before.Reasoning = 0
			chunk := add(choice, before)
			if event.Choice == 0 {
				chunk.promptDetails = e.form.head(event)
			}
		}
	}
	tokens := event.Logprobs
	sent := false
	for _, part := range event.Parts {
		if e.hidesReasoning && part.Kind == parse.Reasoning {
			continue
		}
		if choice := e.form.delta(event.Choice, part, tokens); choice != nil {
			add(choice, event.Usage)
			tokens = nil
			sent = true
		}
	}
	if !sent && (tokens != nil || e.options.ContinuousUsage) {
		add(e.form.delta(event.Choice, parse.Part{Kind: parse.Text}, tokens), event.Usage)
	}
	if event.Finish == infer.NotFinished {
		return out
	}
	last := add(e.form.closing(event.Choice, event.Finish), event.Usage)
	if !event.Last {
		return out
	}
	if e.options.IncludeUsage {
		last = add(nil, event.Usage)
		last.Choices = []any{}
		last.Usage = newUsage(event.Usage)
	}
	last.Terrace = event.Report
	return append(out, sse.Event{Text: "[DONE]"})
}

// KeepAlive returns what to send when a stream has been silent for long.
func (e *Encoder) KeepAlive() []sse.Event { return []sse.Event{{Comment: "keep-alive"}} }

func finishReason(finish infer.Finish) *string {
	switch finish {
	case infer.Length:
		return new("length")
	case infer.ToolCalls:
		return new("tool_calls")
	}
	return new("stop")
}

// ErrorBody returns an error in OpenAI's shape.
func ErrorBody(e *infer.Error) any {
	type detail struct {
		Message string  `json:"message"`
		Type    string  `json:"type"`
		Param   *string `json:"param"`
		Code    *string `json:"code"`
	}
	d := detail{Message: e.Message, Type: "invalid_request_error"}
	if e.Status == http.StatusTooManyRequests {
		d.Type = "rate_limit_error"
	} else if e.Status >= http.StatusInternalServerError {
		d.Type = "server_error"
	}
	if e.Param != "" {
		d.Param = &e.Param
	}
	if e.Code != "" {
		d.Code = &e.Code
	}
	return map[string]detail{"error": d}
}
