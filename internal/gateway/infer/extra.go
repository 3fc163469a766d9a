package infer

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/terrace-kv/terrace/internal/prompt/chat"
)

// This file says what becomes of the fields that SGLang and vLLM take beyond those of the
// built-in engine. Only listed fields are passed on, so that a field that an engine gains
// later cannot take a client round its tenant.

// takers is a set of engines' routes.
type takers uint8

const (
	sglangChat takers = 1 << iota
	sglangCompletion
	vllmChat
	vllmCompletion

	sglang     = sglangChat | sglangCompletion
	vllm       = vllmChat | vllmCompletion
	everyChat  = sglangChat | vllmChat
	everyRoute = sglang | vllm
)

// promptExtras are passed on, and change the prompt's tokens.
var promptExtras = map[string]takers{
	"reasoning_effort":       everyRoute,
	"thinking":               everyRoute,
	"continue_final_message": everyChat,
	"task":                   sglangChat,
	"images_config":          sglang,
	"max_dynamic_patch":      sglangChat,
	"min_dynamic_patch":      sglangChat,
	"add_generation_prompt":  vllmChat,
	"add_special_tokens":     vllm,
	"documents":              vllmChat,
	"truncate_prompt_tokens": vllm,
	"truncation_side":        vllm,
}

// replyExtras are passed on, and leave the prompt's tokens as they are.
var replyExtras = map[string]takers{
	"priority":                      everyRoute,
	"min_tokens":                    everyRoute,
	"skip_special_tokens":           everyRoute,
	"stop_regex":                    sglang,
	"custom_params":                 sglang,
	"watermark":                     sglang,
	"separate_reasoning":            sglangChat,
	"stream_reasoning":              sglangChat,
	"structured_outputs":            vllm,
	"allowed_token_ids":             vllm,
	"bad_words":                     vllm,
	"spaces_between_special_tokens": vllm,
	"logprob_token_ids":             vllm,
	"repetition_detection":          vllm,
	"watermarking":                  vllm,
	"include_reasoning":             vllmChat,
}

// usualValues are what one engine's fields mean anyway on the other, so that they are harmless to leave out there.
var usualValues = map[string]string{
	"add_generation_prompt":         "true",
	"add_special_tokens":            "false",
	"include_reasoning":             "true",
	"spaces_between_special_tokens": "true",
	"separate_reasoning":            "true",
	"stream_reasoning":              "true",
	"continue_final_message":        "false",
	"watermarking":                  "false",
	"bad_words":                     "[]",
}

// samplingExtras are OpenAI's or both engines' own, but the Messages and Responses APIs lack some of them.
var samplingExtras = []string{
	"top_k", "min_p", "presence_penalty", "frequency_penalty", "repetition_penalty", "logit_bias", "seed", "stop_token_ids", "ignore_eos",
}

var (
	// reservedExtras would move pages or requests behind the pool's back, or make the engine run a client's code or open its files.
	reservedExtras = []string{
		"kv_transfer_params", "ec_transfer_params", "vllm_xargs", "session_params",
		"bootstrap_host", "bootstrap_port", "bootstrap_room", "routed_dp_rank", "disagg_prefill_dp_rank", "data_parallel_rank",
		"input_ids", "prompt_embeds", "mm_payload", "mm_processor_kwargs", "media_io_kwargs", "chat_template", "custom_logit_processor",
		"logits_processors",
	}
	// uncarriedExtras ask for a reply that the gateway has no form for.
	uncarriedExtras = []string{
		"use_beam_search", "prompt_logprobs", "return_hidden_states", "return_routed_experts", "return_meta_info", "return_sampling_mask",
		"return_token_ids", "return_prompt_token_ids", "return_tokens_as_token_ids", "return_prompt_text",
		"return_input_ids_in_sglext", "return_output_ids_in_sglext", "return_weight_versions", "return_flat_raw_output_top_logprobs",
	}
	// gatewayExtras are read by the gateway, and are not passed on as they are.
	gatewayExtras = []string{"model", "lora_path", "extra_key", "reasoning", "output_config", "response_format", "stream"}
)

func isExtra(name string) bool {
	if promptExtras[name]|replyExtras[name] != 0 {
		return true
	}
	lists := [][]string{samplingExtras, reservedExtras, uncarriedExtras, gatewayExtras}
	return slices.ContainsFunc(lists, func(names []string) bool { return slices.Contains(names, name) })
}

// ReadExtra fills in req.Extra and req.Model from a body that has been decoded, if the engine is
// external. It leaves out the fields named in own, to which the body's API gives another meaning.
func (c Caller) ReadExtra(req *Request, body []byte, own ...string) error {
	if !c.Model.External {
		return nil
	}
	extra, err := topFields(body, func(name string) bool { return isExtra(name) && !slices.Contains(own, name) })
	if err != nil {
		return Invalid("body", "is wrong: %.200s", err)
	}
	for _, name := range reservedExtras {
		if extra[name] != nil {
			return Invalid(name, "is not passed on to the engine, since it could reach beyond the request's tenant")
		}
	}
	for _, name := range uncarriedExtras {
		if extra[name] != nil && string(extra[name]) != "false" {
			return unsupportedExternally(name)
		}
	}
	var custom map[string]json.RawMessage
	if json.Unmarshal(extra["custom_params"], &custom) == nil && len(custom) == 1 && custom["thinking_budget"] != nil {
		delete(extra, "custom_params") // the budget reaches either engine from Params
	}
	_ = json.Unmarshal(extra["model"], &req.Model) // any other value reaches the one served model too
	// Each API has its own place for the effort.
	for _, name := range []string{"reasoning", "output_config"} {
		var holder struct{ Effort json.RawMessage }
		if extra["reasoning_effort"] == nil && json.Unmarshal(extra[name], &holder) == nil && !absent(holder.Effort) {
			extra["reasoning_effort"] = holder.Effort
		}
	}
	req.Extra = extra
	return nil
}

// defaultThinking turns thinking on or off as SGLang's own fields ask, unless the request's API has decided that.
func defaultThinking(conversation *chat.Request, extra map[string]json.RawMessage) {
	var reasoning struct{ Enabled *bool }
	if json.Unmarshal(extra["reasoning"], &reasoning) == nil && reasoning.Enabled != nil {
		conversation.Default(chat.EnableThinking, *reasoning.Enabled)
	}
	if effort := extra["reasoning_effort"]; effort != nil {
		conversation.Default(chat.EnableThinking, string(effort) != `"none"`)
	}
}

// topFields returns the wanted fields of a JSON object that ask for anything. It copies no others.
func topFields(body []byte, wanted func(name string) bool) (map[string]json.RawMessage, error) {
	input := bytes.NewBuffer(bytes.TrimPrefix(body, []byte("\ufeff")))
	decoder := jsontext.NewDecoder(input, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	fields := map[string]json.RawMessage{}
	_, err := decoder.ReadToken()
	for err == nil && decoder.PeekKind() == '"' {
		token, errName := decoder.ReadToken()
		name := token.String()
		value, errValue := decoder.ReadValue()
		err = cmp.Or(errName, errValue)
		if err == nil && wanted(name) && !asksNothing(name, value) {
			fields[name] = bytes.ToValidUTF8(value, []byte("\ufffd"))
		}
	}
	return fields, err
}

// asksNothing reports whether a field is null, or is an empty object in place of one that would be refused.
func asksNothing(name string, value []byte) bool {
	return absent(value) || slices.Contains(reservedExtras, name) && string(bytes.Trim(value, "{} \t\r\n")) == ""
}

// addExtras adds those of a request's fields that are in a table. It refuses one that the engine would ignore.
func addExtras(fields map[string]any, table map[string]takers, req *Request, engine string) error {
	route := sglangCompletion | vllmCompletion
	api := "completions"
	if req.Prompt.Chat != nil {
		route = everyChat
		api = "chat completions"
	}
	if engine == "vllm" {
		route &= vllm
	} else {
		route &= sglang
	}
	for name, value := range req.Extra {
		switch takenBy := table[name]; {
		case takenBy&route != 0:
			fields[name] = value
		case takenBy != 0 && string(value) != usualValues[name]:
			return Invalid(name, "is not a field of %s's %s", engine, api)
		}
	}
	return nil
}
