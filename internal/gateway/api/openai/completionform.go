package openai

import (
	"slices"
	"unicode/utf8"

	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
	"github.com/terrace-kv/terrace/internal/prompt/tokenizer"
)

// completionForm shapes the choices of text completions.
type completionForm struct {
	*tokenDetails
	// echoed is nil unless each choice repeats its prompt. tokenizer is set if that takes decoding.
	echoed    []infer.Prompt
	tokenizer *tokenizer.Tokenizer
	// echoLengths has the characters of the echo of each choice that has begun.
	echoLengths map[int]int
}

type completionChoice struct {
	Index        int                 `json:"index"`
	Text         string              `json:"text"`
	Logprobs     *completionLogprobs `json:"logprobs"`
	FinishReason *string             `json:"finish_reason"`
	TokenIDs     []int32             `json:"token_ids,omitzero"`
	promptDetails
}

// completionLogprobs has nulls for a prompt's first token, which nothing predicts.
type completionLogprobs struct {
	Tokens        []string             `json:"tokens"`
	TokenLogprobs []*float32           `json:"token_logprobs"`
	TopLogprobs   []map[string]float32 `json:"top_logprobs"`
	TextOffset    []int                `json:"text_offset"`
}

func (*completionForm) names() (idPrefix, whole, chunk string) {
	return "cmpl-", "text_completion", "text_completion"
}

// head adds nothing, since each choice has the details of its own prompt.
func (*completionForm) head(infer.Event) promptDetails { return promptDetails{} }

// echo returns the text that a choice starts with. Token ids are decoded only here, once the request has passed its checks.
func (f *completionForm) echo(choice int) string {
	if f.echoed == nil {
		return ""
	}
	i := choice / f.choices
	switch prompt := f.echoed[i]; {
	case prompt.LastTokens > 0:
		return f.tokenizer.Decode(f.prompts[i])
	case prompt.Tokens != nil:
		return f.tokenizer.Decode(prompt.Tokens)
	default:
		return prompt.Text
	}
}

// start returns a choice as it is before its first token.
func (f *completionForm) start(first infer.Event) completionChoice {
	choice := completionChoice{Index: first.Choice, Text: f.echo(first.Choice), promptDetails: f.ofPrompt(first)}
	if f.echoed == nil || f.top == nil || len(first.PromptLogprobs) == 0 {
		return choice
	}
	choice.Logprobs = f.appendLogprobs(nil, first.PromptLogprobs, 0)
	choice.Logprobs.TokenLogprobs[0] = nil
	choice.Logprobs.TopLogprobs[0] = nil
	if f.echoLengths == nil {
		f.echoLengths = map[int]int{}
	}
	f.echoLengths[first.Choice] = utf8.RuneCountInString(choice.Text)
	return choice
}

func (f *completionForm) whole(first infer.Event, blocks infer.Blocks, tokens []*infer.Logprobs, finish infer.Finish) any {
	choice := f.start(first)
	choice.Text += textOf(blocks, parse.Text)
	choice.Logprobs = f.appendLogprobs(choice.Logprobs, tokens, f.echoLengths[first.Choice])
	choice.TokenIDs = f.idsOf(tokens)
	choice.FinishReason = finishReason(finish)
	return choice
}

func (f *completionForm) opening(first infer.Event) any {
	choice := f.start(first)
	if choice.Text == "" && choice.Logprobs == nil && choice.PromptTokenIDs == nil && choice.PromptLogprobs == nil {
		return nil
	}
	return choice
}

func (f *completionForm) delta(index int, part parse.Part, tokens []*infer.Logprobs) any {
	logprobs := f.appendLogprobs(nil, tokens, f.echoLengths[index])
	return completionChoice{Index: index, Text: part.Text, Logprobs: logprobs, TokenIDs: f.idsOf(tokens)}
}

func (*completionForm) closing(index int, finish infer.Finish) any {
	return completionChoice{Index: index, FinishReason: finishReason(finish)}
}

// appendLogprobs adds tokens to out, which may be nil. Their text starts at the character offset.
func (f *completionForm) appendLogprobs(out *completionLogprobs, tokens []*infer.Logprobs, offset int) *completionLogprobs {
	if f.top == nil || len(tokens) == 0 {
		return out
	}
	if out == nil {
		out = new(completionLogprobs)
	}
	const partial = "bytes:"
	for _, token := range tokens {
		// Where tokens spell the same text, the chosen one wins, then the likeliest.
		top := map[string]float32{}
		for _, other := range slices.Backward(likeliest(token, *f.top)) {
			top[f.name(other, partial)] = other.Logprob
		}
		name := f.name(token.Candidate, partial)
		top[name] = token.Logprob
		out.Tokens = append(out.Tokens, name)
		out.TokenLogprobs = append(out.TokenLogprobs, &token.Logprob)
		out.TopLogprobs = append(out.TopLogprobs, top)
		out.TextOffset = append(out.TextOffset, offset+token.Offset)
	}
	return out
}
