package openai

import (
	"crypto/rand"
	"strings"

	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
)

// chatForm shapes the choices of chat completions.
type chatForm struct {
	*tokenDetails
	// custom has the names of the tools that take free text.
	custom map[string]bool
	// legacy says that the request had functions, so a call is a function_call.
	legacy bool
	// calls has an entry for each choice that has streamed a call.
	calls map[int]*streamedCalls
}

// streamedCalls follows the calls of one choice.
type streamedCalls struct {
	count int
	// held names the custom tool whose call is open. Its input is known only once its arguments are whole.
	held      string
	arguments strings.Builder
}

type chatChoice struct {
	Index        int           `json:"index"`
	Message      *chatMessage  `json:"message,omitempty"`
	Delta        *chatDelta    `json:"delta,omitempty"`
	Logprobs     *chatLogprobs `json:"logprobs"`
	FinishReason *string       `json:"finish_reason"`
	TokenIDs     []int32       `json:"token_ids,omitzero"`
	// PromptTokenIDs is SGLang's place for them. vLLM's is the response.
	PromptTokenIDs []int32 `json:"prompt_token_ids,omitempty"`
}

type chatMessage struct {
	Role      string  `json:"role"`
	Content   *string `json:"content"`
	Refusal   *string `json:"refusal"`
	Reasoning string  `json:"reasoning_content,omitempty"`
	chatCalls
}

type chatDelta struct {
	Role      string  `json:"role,omitempty"`
	Content   *string `json:"content,omitempty"`
	Reasoning string  `json:"reasoning_content,omitempty"`
	chatCalls
}

type chatCalls struct {
	ToolCalls    []chatCall    `json:"tool_calls,omitempty"`
	FunctionCall *functionCall `json:"function_call,omitempty"`
}

type chatCall struct {
	Index    *int          `json:"index,omitempty"`
	ID       string        `json:"id,omitempty"`
	Type     string        `json:"type,omitempty"`
	Function *functionCall `json:"function,omitempty"`
	Custom   *customCall   `json:"custom,omitempty"`
}

type functionCall struct {
	Name      string `json:"name,omitempty"`
	Arguments string `json:"arguments"`
}

func (f *chatForm) newCall(name, arguments string) chatCall {
	id := "call_" + rand.Text()
	if f.custom[name] {
		return chatCall{ID: id, Type: "custom", Custom: &customCall{name, customInput(arguments)}}
	}
	return chatCall{ID: id, Type: "function", Function: &functionCall{name, arguments}}
}

// wireCalls puts calls in the form that the request used.
func (f *chatForm) wireCalls(calls ...chatCall) chatCalls {
	if f.legacy && len(calls) > 0 {
		return chatCalls{FunctionCall: calls[0].Function}
	}
	return chatCalls{ToolCalls: calls}
}

func (f *chatForm) finishReason(finish infer.Finish) *string {
	if f.legacy && finish == infer.ToolCalls {
		return new("function_call")
	}
	return finishReason(finish)
}

func (*chatForm) names() (idPrefix, whole, chunk string) {
	return "chatcmpl-", "chat.completion", "chat.completion.chunk"
}

func (f *chatForm) head(first infer.Event) promptDetails { return f.ofPrompt(first) }

func (f *chatForm) whole(first infer.Event, blocks infer.Blocks, tokens []*infer.Logprobs, finish infer.Finish) any {
	var calls []chatCall
	for _, b := range blocks {
		if b.Kind == parse.Call {
			calls = append(calls, f.newCall(b.Name, b.Text()))
		}
	}
	m := &chatMessage{Role: "assistant", Reasoning: textOf(blocks, parse.Reasoning), chatCalls: f.wireCalls(calls...)}
	if text := textOf(blocks, parse.Text); text != "" || calls == nil {
		m.Content = &text
	}
	return chatChoice{
		Index: first.Choice, Message: m, Logprobs: f.logprobs(tokens), FinishReason: f.finishReason(finish),
		TokenIDs: f.idsOf(tokens), PromptTokenIDs: f.idsOfPrompt(first.Choice),
	}
}

func (*chatForm) opening(first infer.Event) any {
	return chatChoice{Index: first.Choice, Delta: &chatDelta{Role: "assistant", Content: new("")}}
}

func (f *chatForm) delta(index int, part parse.Part, tokens []*infer.Logprobs) any {
	var delta chatDelta
	switch part.Kind {
	case parse.Text:
		delta.Content = &part.Text
	case parse.Reasoning:
		delta.Reasoning = part.Text
	default:
		calls := f.callDelta(index, part)
		if calls == nil {
			return nil
		}
		delta.chatCalls = f.wireCalls(calls...)
	}
	return chatChoice{Index: index, Delta: &delta, Logprobs: f.logprobs(tokens), TokenIDs: f.idsOf(tokens)}
}

// callDelta returns what to send for a part of a call, which may be nothing. A call's id and name are in its first delta only.
func (f *chatForm) callDelta(index int, part parse.Part) []chatCall {
	if f.calls[index] == nil {
		f.calls[index] = new(streamedCalls)
	}
	s := f.calls[index]
	var call chatCall
	switch {
	case part.Kind == parse.Call && f.custom[part.Text]:
		s.held = part.Text
		s.arguments.Reset()
		return nil
	case part.Kind == parse.Call:
		call = f.newCall(part.Text, "")
		s.count++
	case part.Kind == parse.Arguments && s.held != "":
		s.arguments.WriteString(part.Text)
		return nil
	case part.Kind == parse.Arguments:
		call.Function = &functionCall{Arguments: part.Text}
	case s.held != "":
		call = f.newCall(s.held, s.arguments.String())
		s.held = ""
		s.count++
	default:
		return nil
	}
	call.Index = new(s.count - 1)
	return []chatCall{call}
}

// closing also has a custom tool's call that the reply's end cut short.
func (f *chatForm) closing(index int, finish infer.Finish) any {
	delta := &chatDelta{chatCalls: f.wireCalls(f.callDelta(index, parse.Part{Kind: parse.CallEnd})...)}
	return chatChoice{Index: index, Delta: delta, FinishReason: f.finishReason(finish)}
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

func (f *chatForm) logprobs(tokens []*infer.Logprobs) *chatLogprobs {
	if tokens == nil || f.top == nil {
		return nil
	}
	content := make([]chatToken, len(tokens))
	for i, token := range tokens {
		content[i] = chatToken{f.candidate(token.Candidate), make([]chatCandidate, len(token.Top))}
		for j, alt := range token.Top {
			content[i].Top[j] = f.candidate(alt)
		}
	}
	return &chatLogprobs{Content: content}
}

func (f *chatForm) candidate(c infer.Candidate) chatCandidate {
	numbers := make([]int, len(c.Bytes)) // a []byte would be written as base64
	for i, b := range c.Bytes {
		numbers[i] = int(b)
	}
	return chatCandidate{Token: f.name(c, ""), Logprob: c.Logprob, Bytes: numbers}
}
