package jsonin

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"

	"github.com/terrace-kv/terrace/internal/gateway/infer"
)

// promptExtras change how the prompt becomes tokens, or whose pages it may share.
type promptExtras struct {
	GenerationPrompt *bool           `json:"add_generation_prompt"`
	ContinueFinal    bool            `json:"continue_final_message"`
	SpecialTokens    *bool           `json:"add_special_tokens"`
	Documents        json.RawMessage `json:"documents"`
	Truncate         *float64        `json:"truncate_prompt_tokens"`
	TruncationSide   json.RawMessage `json:"truncation_side"`
	ExtraKey         string          `json:"extra_key"`
}

func (e *promptExtras) applyToPrompt(req *infer.Request, caller infer.Caller) error {
	if e.ExtraKey != "" {
		req.CacheSalt = fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q", req.CacheSalt, e.ExtraKey)))
	}
	lastTokens, err := e.lastTokens(req.Params, caller)
	if err != nil {
		return err
	}
	req.Prompt.LastTokens = lastTokens
	if req.Prompt.Chat != nil {
		return e.applyToChat(&req.Prompt, caller)
	}
	if e.SpecialTokens != nil {
		req.Prompt.Bare = !*e.SpecialTokens
	}
	return nil
}

// lastTokens returns how many of the prompt's last tokens to keep, or zero for all.
func (e *promptExtras) lastTokens(params infer.Params, caller infer.Caller) (int, error) {
	const param, asManyAsFit = "truncate_prompt_tokens", -1
	keep, err := Integer(param, e.Truncate, asManyAsFit)
	if keep == nil {
		return 0, err
	}
	if err := Refuse("truncation_side", e.TruncationSide, "", `"left"`); err != nil {
		return 0, err
	}
	switch *keep {
	case 0:
		return 0, infer.Invalid(param, "must be positive, or -1 for as many as fit")
	case asManyAsFit:
		return max(caller.ContextLength()-max(cmp.Or(params.MaxTokens, params.FallbackMaxTokens), 1), 0), nil
	}
	return *keep, nil
}

func (e *promptExtras) applyToChat(prompt *infer.Prompt, caller infer.Caller) error {
	if e.SpecialTokens != nil && *e.SpecialTokens && len(caller.Model.Tokenizer.Encode("")) > 0 {
		return infer.Invalid("add_special_tokens", "must be false in a conversation, whose template writes this model's special tokens")
	}
	if !Absent(e.Documents) {
		if prompt.Chat.Kwargs == nil {
			prompt.Chat.Kwargs = map[string]json.RawMessage{}
		}
		prompt.Chat.Kwargs["documents"] = e.Documents
	}
	if e.ContinueFinal {
		// vLLM needs add_generation_prompt to be false beside it, which then asks for nothing more.
		return ContinueFinalMessage("continue_final_message", prompt)
	}
	if e.GenerationPrompt != nil && !*e.GenerationPrompt {
		prompt.Chat.Default("add_generation_prompt", false)
	}
	return nil
}

// ContinueFinalMessage makes the last message the start of the reply, unless the API has done so. param asked for it.
func ContinueFinalMessage(param string, prompt *infer.Prompt) error {
	if prompt.ReplyStart != "" {
		return nil
	}
	messages := prompt.Chat.Messages
	last := len(messages) - 1
	if last < 1 || messages[last].Role != "assistant" || len(messages[last].ToolCalls) > 0 || messages[last].Reasoning != "" {
		return infer.Invalid(param, "needs the last message to be the assistant's, with only text, and to follow another")
	}
	prompt.ReplyStart = messages[last].Content
	prompt.Chat.Messages = messages[:last:last]
	return nil
}
