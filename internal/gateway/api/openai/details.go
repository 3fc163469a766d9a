package openai

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/terrace-kv/terrace/internal/gateway/infer"
)

// This file has what a response tells of single tokens, in the shapes that vLLM and SGLang give it.

// detailFields ask for those details.
type detailFields struct {
	PromptLogprobs *float64 `json:"prompt_logprobs"`
	TokenIDs       bool     `json:"return_token_ids"`
	PromptTokenIDs bool     `json:"return_prompt_token_ids"`
	TokensAsIDs    bool     `json:"return_tokens_as_token_ids"`
}

// tokenDetails is what the client asked for. The request may ask the engine for more.
type tokenDetails struct {
	// top and promptTop count the alternatives to show for the reply's and the prompt's tokens. Nil shows no logprobs.
	top, promptTop *int
	// replyIDs and promptIDs show token ids, and asIDs names each token in logprobs by its id.
	replyIDs, promptIDs, asIDs bool
	// needsPrompts says that prompts must be filled in, with the tokens of each prompt.
	needsPrompts bool
	prompts      [][]int32
	// choices is the number of choices for each prompt.
	choices int
}

// askForDetails makes the request yield what the fields ask for. top is the route's own number of alternatives.
func (f *detailFields) askForDetails(req *infer.Request, top *int) (*tokenDetails, error) {
	promptTop, err := alternatives("prompt_logprobs", f.PromptLogprobs)
	req.Params.PromptLogprobs = promptTop
	req.Params.TopLogprobs = top
	if f.TokenIDs { // an event has a token's id only among its logprobs
		req.Params.TopLogprobs = cmp.Or(top, new(0))
	}
	promptIDs := f.TokenIDs || f.PromptTokenIDs
	return &tokenDetails{
		top: top, promptTop: promptTop, replyIDs: f.TokenIDs, promptIDs: promptIDs, asIDs: f.TokensAsIDs,
		needsPrompts: promptIDs, choices: req.Choices,
	}, err
}

// promptDetails is part of a completion's choice, or of a chat's response.
type promptDetails struct {
	PromptTokenIDs []int32 `json:"prompt_token_ids,omitempty"`
	// PromptLogprobs has a map by token id for each token. That of the first is null.
	PromptLogprobs []map[int32]rankedToken `json:"prompt_logprobs,omitempty"`
}

type rankedToken struct {
	Logprob float32 `json:"logprob"`
	Rank    int     `json:"rank"`
	Text    string  `json:"decoded_token"`
}

// ofPrompt takes the first event of a choice.
func (d *tokenDetails) ofPrompt(first infer.Event) promptDetails {
	out := promptDetails{PromptTokenIDs: d.idsOfPrompt(first.Choice)}
	if d.promptTop == nil {
		return out
	}
	out.PromptLogprobs = make([]map[int32]rankedToken, len(first.PromptLogprobs))
	for i, token := range first.PromptLogprobs {
		if i == 0 {
			continue
		}
		ranked := map[int32]rankedToken{}
		for j, other := range likeliest(token, *d.promptTop) {
			ranked[other.ID] = rankedToken{other.Logprob, j + 1, tokenText(other.Bytes)}
		}
		ranked[token.ID] = rankedToken{token.Logprob, token.Rank, tokenText(token.Bytes)}
		out.PromptLogprobs[i] = ranked
	}
	return out
}

func (d *tokenDetails) idsOfPrompt(choice int) []int32 {
	if !d.promptIDs {
		return nil
	}
	return d.prompts[choice/d.choices]
}

func (d *tokenDetails) idsOf(tokens []*infer.Logprobs) []int32 {
	if !d.replyIDs {
		return nil
	}
	ids := make([]int32, len(tokens))
	for i, token := range tokens {
		ids[i] = token.ID
	}
	return ids
}

// name returns a token's name in logprobs. prefix comes before one that is not whole characters.
func (d *tokenDetails) name(token infer.Candidate, prefix string) string {
	switch {
	case d.asIDs:
		return "token_id:" + strconv.Itoa(int(token.ID))
	case utf8.Valid(token.Bytes):
		return string(token.Bytes)
	}
	return prefix + tokenText(token.Bytes)
}

func likeliest(token *infer.Logprobs, n int) []infer.Candidate {
	return token.Top[:min(n, len(token.Top))]
}

// tokenText spells a token, with \x escapes if it is not whole characters.
func tokenText(token []byte) string {
	if utf8.Valid(token) {
		return string(token)
	}
	var text strings.Builder
	for _, b := range token {
		fmt.Fprintf(&text, `\x%02x`, b)
	}
	return text.String()
}
