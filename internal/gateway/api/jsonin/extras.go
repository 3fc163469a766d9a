package jsonin

import (
	"cmp"
	"encoding/json"

	"github.com/terrace-kv/terrace/internal/gateway/infer"
)

// Extras has the fields that vLLM and SGLang add to an API. Every API embeds it in the struct
// of its request. A field of that struct hides one of the same JSON name here, so an API
// keeps its own meaning of a name.
type Extras struct {
	samplingExtras
	formatExtras
	promptExtras
	thinkingExtras
	Priority *json.RawMessage `json:"priority"`
	// Others has the request's fields that no struct names.
	Others map[string]json.RawMessage `json:",embed"` //nolint:staticcheck // this JSON library's name for what others call inline
}

// Apply adds the extras to a request whose prompt, format and limit of tokens are set, and refuses
// those that are not done. It also calls Caller.ReadExtra, for which body and own are.
func (e *Extras) Apply(req *infer.Request, body []byte, caller infer.Caller, own ...string) error {
	if err := caller.ReadExtra(req, body, own...); err != nil {
		return err
	}
	if err := e.refuseOthers(caller); err != nil {
		return err
	}
	if err := cmp.Or(e.applySampling(&req.Params), e.applyThinking(req), e.applyFormat(req, caller), e.applyPriority(req)); err != nil {
		return err
	}
	if caller.Model.External { // the engine gets the rest from req.Extra
		return nil
	}
	return e.applyToPrompt(req, caller)
}

// applyPriority reads the digits itself, since a float would merge priorities that are timestamps.
func (e *Extras) applyPriority(req *infer.Request) error {
	if e.Priority == nil {
		return nil
	}
	priority, ok := parseInt64(string(*e.Priority))
	if !ok {
		return infer.Invalid("priority", "must be a whole number that fits in 64 bits, got %.40s", *e.Priority)
	}
	req.Priority = priority
	return nil
}

// otherAPIs has fields of chat completions and completions, each with its harmless values. An API
// that does not read one of them has no way to do what it asks.
var otherAPIs = map[string][]string{
	"n":                          {"1"},
	"best_of":                    {"1"},
	"max_tokens":                 nil,
	"max_completion_tokens":      nil,
	"response_format":            {`{"type":"text"}`},
	"echo":                       {"false"},
	"logprobs":                   {"false"},
	"top_logprobs":               {"0"},
	"prompt_logprobs":            nil,
	"return_token_ids":           {"false"},
	"return_prompt_token_ids":    {"false"},
	"return_tokens_as_token_ids": {"false"},
}

// notBuiltIn has the fields that the built-in engine does not do, each with its harmless values.
var notBuiltIn = map[string][]string{
	"lora_path":              {`""`},
	"use_beam_search":        {"false"},
	"bad_words":              {"[]"},
	"stop_regex":             {"[]", `""`},
	"repetition_detection":   {"{}"},
	"logprob_token_ids":      {"[]"},
	"watermarking":           {"false"},
	"watermark":              {`{"enabled":false}`, "{}"},
	"logits_processors":      {"[]"},
	"custom_logit_processor": {`""`},
	"vllm_xargs":             {"{}"},
	"include_reasoning":      {"true"},
	"separate_reasoning":     {"true"},

	"chat_template":  nil,
	"task":           nil,
	"input_ids":      nil,
	"prompt_embeds":  nil,
	"session_params": {"{}"},

	"kv_transfer_params": {"{}"},
	"ec_transfer_params": {"{}"},
	"bootstrap_host":     nil,
	"bootstrap_port":     nil,
	"bootstrap_room":     nil,

	"return_hidden_states":                {"false"},
	"return_routed_experts":               {"false"},
	"return_meta_info":                    {"false"},
	"return_sampling_mask":                {"false"},
	"return_prompt_text":                  {"false"},
	"return_weight_versions":              {"false"},
	"return_input_ids_in_sglext":          {"false"},
	"return_output_ids_in_sglext":         {"false"},
	"return_flat_raw_output_top_logprobs": {"false"},
}

// refuseOthers refuses a field that would otherwise be ignored, although it asks for something.
func (e *Extras) refuseOthers(caller infer.Caller) error {
	for name, value := range e.Others {
		var err error
		if harmless, listed := otherAPIs[name]; listed {
			err = Refuse(name, value, "this route has no such field", harmless...)
		} else if harmless, listed := notBuiltIn[name]; listed && !caller.Model.External {
			err = Refuse(name, value, "", harmless...)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
