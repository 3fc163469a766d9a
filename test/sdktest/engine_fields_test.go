package sdktest_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
)

// engineRequest lists the fields of a request class of vLLM or SGLang.
type engineRequest struct {
	Release, Route, File string
	Classes              []string
	// Fields are sorted, with spaces between them.
	Fields string
}

func engineRequests(t *testing.T) (requests []engineRequest) {
	text, err := os.ReadFile("testdata/engine_fields.json")
	if err == nil {
		err = json.Unmarshal(text, &requests)
	}
	if err != nil {
		t.Fatal(err)
	}
	return requests
}

// engineExtras returns the verdicts, for the built-in engine, on the engines' fields that both routes have.
func engineExtras() map[string]field {
	const (
		label    = "it labels the request"
		noMedia  = "it is about images or video, for which the model gets a placeholder"
		rendered = "only vLLM's routes for rendering read it"
		reported = "the terrace object and the metrics report that"
		oneRank  = "it picks among an engine's ranks, which all give the same reply"
	)
	fields := map[string]field{
		"length_penalty":                harmless("it ranks only the beams of a beam search", `"length_penalty": 2`),
		"spaces_between_special_tokens": harmless("fast tokenizers ignore it in the engines too", `"spaces_between_special_tokens": false`),
		"stream_interval":               harmless("it changes only how a stream is cut into chunks", `"stream_interval": 4`),
		"request_id":                    harmless(label, `"request_id": "r"`),
		"rid":                           harmless(label, `"rid": "r"`),
		"session_id":                    harmless(label, `"session_id": "s"`),
		"routed_experts_prompt_start":   harmless("it counts only with routed experts, which are not returned"),
		"routed_experts_start_len":      harmless("it counts only with return_routed_experts, which is refused"),
		"return_token_offsets":          harmless(rendered),
		"return_mm_kwargs":              harmless(rendered),
		"mm_payload":                    harmless(rendered),
		"mm_processor_kwargs":           harmless(noMedia),
		"images_config":                 harmless(noMedia),
		"return_cached_tokens_details":  harmless(reported),
		"return_spec_tokens_details":    harmless(reported),
		"data_parallel_rank":            harmless(oneRank),
		"routed_dp_rank":                harmless(oneRank),
		"disagg_prefill_dp_rank":        harmless(oneRank),
		"truncation_side":               refused("truncation_side", `"truncate_prompt_tokens": 2, "truncation_side": "right"`),
	}
	for name, value := range map[string]string{
		"top_k": "5", "min_p": "0.5", "repetition_penalty": "1.5", "min_tokens": "1", "stop_token_ids": "[107]", "allowed_token_ids": "[257]",
		"ignore_eos": "true", "include_stop_str_in_output": "true", "no_stop_trim": "true", "skip_special_tokens": "false",
		"regex": `"o."`, "ebnf": `"root ::= \"ok\""`, "structured_outputs": `{"choice": ["ok"]}`,
		"thinking_token_budget": "5", "custom_params": `{"thinking_budget": 5}`, "truncate_prompt_tokens": "1",
		"prompt_logprobs": "1", "return_token_ids": "true", "cache_salt": `"s"`, "extra_key": `"k"`, "priority": "3",
	} {
		fields[name] = done(`"max_tokens": 3<<, "` + name + `": ` + value + `>>`)
	}
	for name, value := range map[string]string{
		"lora_path": `"sql"`, "use_beam_search": "true", "bad_words": `["a"]`, "stop_regex": `"a"`, "logprob_token_ids": "[1]",
		"repetition_detection": `{"min_count": 2}`, "watermarking": "true", "watermark": `{"key": 1}`, "custom_logit_processor": `"x"`,
		"vllm_xargs": `{"a": 1}`, "session_params": `{"id": "s"}`, "kv_transfer_params": `{"a": 1}`, "ec_transfer_params": `{"a": 1}`,
		"bootstrap_host": `"h"`, "bootstrap_port": "1", "bootstrap_room": "1",
		"return_hidden_states": "true", "return_routed_experts": "true", "return_weight_versions": "true",
	} {
		fields[name] = refused(name, `"`+name+`": `+value)
	}
	return fields
}

func chatExtras() map[string]field {
	const noMedia = "it is about images or video, for which the model gets a placeholder"
	fields := map[string]field{
		"add_generation_prompt":            done(`"add_generation_prompt": false`),
		"continue_final_message":           done(`"messages": [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "A"}]<<, "continue_final_message": true>>`),
		"chat_template_kwargs":             done(`"chat_template_kwargs": {"a": 1}`),
		"documents":                        done(`"documents": [{"text": "a"}]`),
		"thinking":                         done(`"thinking": {"type": "disabled"}`),
		"include_reasoning":                done(`"include_reasoning": false`).saying("<think>\nHm.\n</think>\nok"),
		"return_prompt_token_ids":          done(`"return_prompt_token_ids": true`),
		"return_tokens_as_token_ids":       done(`"logprobs": true<<, "return_tokens_as_token_ids": true>>`),
		"add_special_tokens":               harmless("this tokenizer adds none, and with one that does, true is refused", `"add_special_tokens": true`),
		"stream_reasoning":                 harmless("it changes only how a stream is cut into chunks", `"stream_reasoning": false`),
		"sampling_logprobs_mode":           harmless("it counts only with return_sampling_mask, which is refused"),
		"return_flat_raw_top_logprobs_b64": harmless("it counts only with return_flat_raw_output_top_logprobs, which is refused"),
	}
	for _, name := range []string{"media_io_kwargs", "max_dynamic_patch", "min_dynamic_patch", "use_audio_in_video", "video_config"} {
		fields[name] = harmless(noMedia)
	}
	for name, value := range map[string]string{
		"echo": "true", "chat_template": `"x"`, "task": `"title"`, "input_ids": "[1]", "separate_reasoning": "false",
		"return_prompt_text": "true", "return_meta_info": "true", "return_sampling_mask": "true",
		"return_input_ids_in_sglext": "true", "return_output_ids_in_sglext": "true", "return_flat_raw_output_top_logprobs": "true",
	} {
		fields[name] = refused(name, `"`+name+`": `+value)
	}
	return fields
}

func TestEveryExtraFieldOfVLLMAndSGLang(t *testing.T) {
	for request, table := range map[reflect.Type]fieldTable{
		reflect.TypeFor[openai.ChatCompletionNewParams](): chatTable(engineExtras(), chatExtras()),
		reflect.TypeFor[openai.CompletionNewParams](): completionsTable(engineExtras(), map[string]field{
			"add_special_tokens":         done(`"add_special_tokens": false`),
			"json_schema":                done(`"json_schema": "{\"type\": \"integer\"}"`),
			"response_format":            done(`"response_format": {"type": "json_object"}`),
			"return_tokens_as_token_ids": done(`"logprobs": 0<<, "return_tokens_as_token_ids": true>>`),
			"prompt_embeds":              refused("prompt_embeds", `"prompt_embeds": "AAAA"`),
			"custom_labels":              harmless("it labels SGLang's metrics"),
		}),
	} {
		t.Run(table.route, func(t *testing.T) {
			var extras []string
			for _, engine := range engineRequests(t) {
				if engine.Route == table.route {
					extras = append(extras, strings.Fields(engine.Fields)...)
				}
			}
			inSDK := append(fieldPaths(request, "", nil), "stream")
			table.checkPaths(t, slices.DeleteFunc(extras, func(name string) bool { return slices.Contains(inSDK, name) }))
			table.checkSamples(t)
		})
	}
}

// TERRACE_TEST_ENGINES lists, as PATH does, the site-packages folders that hold vLLM and SGLang.
func TestTheEnginesHaveNoUnlistedFields(t *testing.T) {
	folders := filepath.SplitList(os.Getenv("TERRACE_TEST_ENGINES"))
	if len(folders) == 0 {
		t.Skip("needs the source of vLLM and SGLang")
	}
	annotated := regexp.MustCompile(`(?m)^    ([a-z]\w*): `)
	for _, engine := range engineRequests(t) {
		var source []byte
		for _, folder := range folders {
			if text, err := os.ReadFile(filepath.Join(folder, engine.File)); err == nil {
				source = text
			}
		}
		var names []string
		for _, class := range engine.Classes {
			body := regexp.MustCompile(`(?ms)^class ` + class + `\(.*?^(class|def) `).Find(source)
			for _, match := range annotated.FindAllSubmatch(body, -1) {
				names = append(names, string(match[1]))
			}
		}
		slices.Sort(names)
		if got := strings.Join(slices.Compact(names), " "); got != engine.Fields {
			t.Errorf("%v in %s no longer has the fields of %s, but: %s", engine.Classes, engine.File, engine.Release, got)
		}
	}
}
