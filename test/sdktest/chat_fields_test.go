package sdktest_test

import (
	"maps"
	"reflect"
	"testing"

	"github.com/openai/openai-go/v3"

	chatapi "github.com/terrace-kv/terrace/internal/gateway/api/openai"
)

const completionsPath = "/v1/completions"

func chatTable(fields ...map[string]field) fieldTable {
	return fieldTable{route: chatPath, smallest: `"messages": [{"role": "user", "content": "hi"}]`, parse: parser(chatapi.ParseChat), fields: joinFields(fields)}
}

func completionsTable(fields ...map[string]field) fieldTable {
	return fieldTable{route: completionsPath, smallest: `"prompt": "hi"`, parse: parser(chatapi.ParseCompletion), fields: joinFields(fields)}
}

func joinFields(parts []map[string]field) map[string]field {
	all := map[string]field{}
	for _, part := range parts {
		maps.Copy(all, part)
	}
	return all
}

// openAIFields are those that chat completions and completions share.
var openAIFields = map[string]field{
	"model":             harmless("any name reaches the one served model", `"model": "gpt-5"`),
	"user":              harmless("it labels the caller, whose key gives the tenant", `"user": "u"`),
	"max_tokens":        done(`"max_tokens": 1`),
	"n":                 done(`"n": 2`),
	"seed":              done(`"seed": 1`),
	"temperature":       done(`"temperature": 0.5`),
	"top_p":             done(`"top_p": 0.5`),
	"frequency_penalty": done(`"frequency_penalty": 1`),
	"presence_penalty":  done(`"presence_penalty": 1`),
	"logit_bias":        done(`"logit_bias": {"7": 1}`),
	"stop":              done(`"stop": "x"`),
	"stop.String":       done(`"stop": "x"`),
	"stop.StringArray":  done(`"stop": ["x"<<, "y">>]`),

	"stream":                             done(`"stream": true`),
	"stream_options":                     done(`"stream": true<<, "stream_options": {"include_usage": true}>>`),
	"stream_options.include_usage":       done(`"stream": true, "stream_options": {"include_usage": <<true||false>>}`),
	"stream_options.include_obfuscation": harmless("it pads chunks, and no client reads the padding", `"stream_options": {"include_obfuscation": true}`),
}

func TestEveryFieldOfCompletions(t *testing.T) {
	completionsTable(openAIFields, map[string]field{
		"prompt":                    done(`"prompt": "a"`),
		"prompt.String":             done(`"prompt": "a"`),
		"prompt.ArrayOfStrings":     done(`"prompt": ["a"<<, "b">>]`),
		"prompt.ArrayOfTokens":      done(`"prompt": [1<<, 2>>]`),
		"prompt.ArrayOfTokenArrays": done(`"prompt": [[1]<<, [2]>>]`),
		"echo":                      done(`"echo": true`),
		"logprobs":                  done(`"logprobs": 1`),
		"best_of":                   refused("best_of", `"best_of": 2`),
		"suffix":                    refused("suffix", `"suffix": "x"`),
	}).check(t, reflect.TypeFor[openai.CompletionNewParams](), "stream")
}

// betweenUsers puts a message between two of the user's.
func betweenUsers(message string) field {
	return done(`"messages": [{"role": "user", "content": "hi"}, ` + message + `, {"role": "user", "content": "And?"}]`)
}

func chatMessageFields() map[string]field {
	part := func(role, part string) field {
		return betweenUsers(`{"role": "` + role + `", "content": [{"type": "text", "text": "a"}` + part + `]}`)
	}
	assistant := func(members string) field { return betweenUsers(`{"role": "assistant"` + members + `}`) }
	call := func(members string) field { return assistant(`, "tool_calls": [{` + members + `}]`) }
	const unseen = "the model gets a placeholder, whatever the part holds"
	fields := map[string]field{
		"messages":                       betweenUsers(`{"role": "assistant", "content": "a"}`),
		"**.prompt_cache_breakpoint":     part("user", `, {"type": "text", "text": "b"<<, "prompt_cache_breakpoint": {"mode": "explicit"}>>}`),
		"**.prompt_cache_breakpoint.ttl": part("user", `, {"type": "text", "text": "b", "prompt_cache_breakpoint": {<<"ttl": "12h">>}}`),

		"messages.*.content.ArrayOfContentParts":      part("user", `<<, {"type": "text", "text": "b"}>>`),
		"messages.*.content.ArrayOfContentParts.text": part("tool", `, {"type": "text", "text": "<<b||c>>"}`),
		"**.ArrayOfContentParts.Text":                 part("assistant", `<<, {"type": "text", "text": "b"}>>`),
		"**.ArrayOfContentParts.Text.text":            part("user", `, {"type": "text", "text": "<<b||c>>"}`),
		"**.Refusal":                                  part("assistant", `<<, {"type": "refusal", "refusal": "No."}>>`),
		"**.Refusal.refusal":                          part("assistant", `, {"type": "refusal", "refusal": "<<No||Never>>"}`),
		"**.ImageURL":                                 part("user", `<<, {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}>>`),
		"**.ImageURL.image_url":                       harmless(unseen + ", unless an external engine takes the image"),
		"**.InputAudio":                               part("user", `<<, {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}>>`),
		"**.InputAudio.input_audio":                   harmless(unseen),
		"**.File":                                     part("user", `<<, {"type": "file", "file": {"file_id": "f"}}>>`),
		"**.File.file":                                harmless(unseen),

		"messages.*.content":          betweenUsers(`{"role": "assistant"<<, "content": "a">>}`),
		"messages.*.content.String":   betweenUsers(`{"role": "user", "content": "<<a||b>>"}`),
		"messages.*.name":             betweenUsers(`{"role": "user", "content": "a"<<, "name": "Ann">>}`),
		"messages.Tool.tool_call_id":  betweenUsers(`{"role": "tool", "content": "a", "tool_call_id": "<<1||2>>"}`),
		"messages.Assistant.refusal":  assistant(`<<, "refusal": "No.">>`),
		"messages.Assistant.audio":    assistant(`<<, "audio": {"id": "a"}>>`),
		"messages.Assistant.audio.id": harmless(unseen),

		"messages.Assistant.function_call":           assistant(`<<, "function_call": {"name": "ls", "arguments": "{}"}>>`),
		"messages.Assistant.function_call.name":      assistant(`, "function_call": {"name": "<<ls||cat>>", "arguments": "{}"}`),
		"messages.Assistant.function_call.arguments": assistant(`, "function_call": {"name": "ls", "arguments": "{<<\"a\": 1>>}"}`),
		"messages.Assistant.tool_calls":              assistant(`<<, "tool_calls": [{"function": {"name": "ls"}}]>>`),
		"**.tool_calls.*.id":                         call(`"id": "<<1||2>>", "function": {"name": "ls"}`),
		"**.tool_calls.Function.function.arguments":  call(`"function": {"name": "ls", "arguments": "{<<\"a\": 1>>}"}`),
		"**.tool_calls.Custom.custom.input":          call(`"custom": {"name": "ls", "input": "<<a||b>>"}`),
	}
	for _, inner := range []string{"", ".function", ".function.name"} {
		fields["**.tool_calls.Function"+inner] = call(`"type": "function", "function": {"name": "<<ls||cat>>"}`)
	}
	for _, inner := range []string{"", ".custom", ".custom.name"} {
		fields["**.tool_calls.Custom"+inner] = call(`"type": "custom", "custom": {"name": "<<ls||cat>>", "input": "a"}`)
	}
	for variant, role := range map[string]string{"Developer": "developer", "System": "system", "Assistant": "assistant", "Tool": "tool", "Function": "function"} {
		fields["messages."+variant] = betweenUsers(`{"role": "<<` + role + `||user>>", "content": "a"}`)
	}
	fields["messages.User"] = betweenUsers(`{"role": "<<user||assistant>>", "content": "a"}`)
	return fields
}

func chatToolFields() map[string]field {
	const offered = `"max_tokens": 2, "tools": [{"type": "function", "function": {"name": "ls"}}, {"type": "function", "function": {"name": "cat"}},
		{"type": "custom", "custom": {"name": "sh"}}]`
	choice := func(value string) field { return done(offered + `, "tool_choice": ` + value) }
	function := func(members string) field {
		return done(`"tools": [{"type": "function", "function": {` + members + `}}]`)
	}
	custom := func(members string) field { return done(`"tools": [{"type": "custom", "custom": {` + members + `}}]`) }
	grammar := func(members string) field {
		return custom(`"name": "sh", "format": {"type": "grammar", "grammar": {` + members + `}}`)
	}
	const legacy = `"max_tokens": 2, "functions": [{"name": "ls"}, {"name": "cat"}]`
	fields := map[string]field{
		"parallel_tool_calls":                 done(offered + `<<, "parallel_tool_calls": false>>`),
		"tools":                               done(offered),
		"tools.Function.function.description": function(`"name": "ls"<<, "description": "Lists.">>`),
		"tools.Function.function.parameters":  function(`"name": "ls"<<, "parameters": {"type": "object"}>>`),
		"tools.Function.function.strict":      function(`"name": "ls", "parameters": {"type": "object", "additionalProperties": false}<<, "strict": true>>`),
		"tools.Custom.custom.description":     custom(`"name": "sh"<<, "description": "Runs.">>`),
		"tools.Custom.custom.format.Text":     harmless("it is the default", `"tools": [{"type": "custom", "custom": {"name": "sh", "format": {"type": "text"}}}]`),
		"**.Grammar.grammar.syntax":           grammar(`"syntax": "<<lark||regex>>", "definition": "start: \"a\""`),

		"tool_choice":                    choice(`<<"none"||null>>`),
		"tool_choice.Auto":               choice(`"<<required||auto>>"`),
		"**.allowed_tools.mode":          choice(`{"type": "allowed_tools", "allowed_tools": {"mode": "<<required||auto>>", "tools": [{"function": {"name": "ls"}}]}}`),
		"functions":                      done(legacy),
		"functions.name":                 done(`"functions": [{"name": "<<ls||cat>>"}]`),
		"functions.description":          done(`"functions": [{"name": "ls"<<, "description": "Lists.">>}]`),
		"functions.parameters":           done(`"functions": [{"name": "ls"<<, "parameters": {"type": "object"}>>}]`),
		"function_call":                  done(legacy + `<<, "function_call": "none">>`),
		"function_call.FunctionCallMode": done(legacy + `, "function_call": "<<none||auto>>"`),
	}
	// Each of these variants holds little but its innermost field, so one sample stands for the whole chain.
	chain := func(f field, path string, inner ...string) {
		fields[path] = f
		for _, name := range inner {
			path += "." + name
			fields[path] = f
		}
	}
	chain(function(`"name": "<<ls||cat>>"`), "tools.Function", "function", "name")
	chain(custom(`"name": "<<sh||py>>"`), "tools.Custom", "custom", "name")
	chain(grammar(`"syntax": "regex", "definition": "<<a+||b+>>"`), "tools.Custom.custom.format", "Grammar", "grammar", "definition")
	chain(choice(`{"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [{"function": {"name": "<<ls||cat>>"}}]}}`),
		"tool_choice.AllowedTools", "allowed_tools", "tools")
	chain(choice(`{"type": "function", "function": {"name": "<<ls||cat>>"}}`), "tool_choice.FunctionToolChoice", "function", "name")
	chain(choice(`<<{"type": "custom", "custom": {"name": "sh"}}||"required">>`), "tool_choice.CustomToolChoice", "custom", "name")
	chain(done(legacy+`, "function_call": {"name": "<<ls||cat>>"}`), "function_call.FunctionCallOption", "name")
	return fields
}

func TestEveryFieldOfChatCompletions(t *testing.T) {
	schema := func(members string) field {
		return done(`"max_tokens": 2, "response_format": {"type": "json_schema", "json_schema": {` + members + `}}`)
	}
	const label = "it labels the format, and the schema alone says which replies fit"
	chatTable(openAIFields, chatMessageFields(), chatToolFields(), map[string]field{
		"max_completion_tokens": done(`"max_completion_tokens": 1`),
		"logprobs":              done(`"logprobs": true`),
		"top_logprobs":          done(`"logprobs": true<<, "top_logprobs": 2>>`),
		"reasoning_effort":      done(`"reasoning_effort": "none"`),
		"verbosity":             done(`"verbosity": "low"`),

		"response_format":                        done(`"response_format": {"type": "json_object"}`),
		"response_format.Text":                   harmless("it is the default", `"response_format": {"type": "text"}`),
		"response_format.JSONObject":             done(`"response_format": {"type": "json_object"}`),
		"response_format.JSONSchema":             schema(`"schema": {"type": "integer"}`),
		"response_format.JSONSchema.json_schema": schema(`"schema": {"type": "integer"}`),
		"**.json_schema.schema":                  schema(`"schema": {"type": "<<integer||string>>"}`),
		"**.json_schema.strict":                  schema(`"schema": {"type": "integer"}<<, "strict": true>>`),
		"**.json_schema.name":                    harmless(label),
		"**.json_schema.description":             harmless(label),

		"prompt_cache_retention":    done(`"prompt_cache_retention": "24h"`),
		"prompt_cache_options":      done(`"prompt_cache_options": {}`),
		"prompt_cache_options.mode": done(`"prompt_cache_options": {"mode": "<<explicit||implicit>>"}`),
		"prompt_cache_options.ttl":  done(`"prompt_cache_options": {"ttl": "<<12h||30m>>"}`),
		"prompt_cache_key":          harmless("it helps OpenAI to route, and Terrace routes by the prompt itself", `"prompt_cache_key": "k"`),
		"safety_identifier":         harmless("it labels the caller", `"safety_identifier": "u"`),
		"metadata":                  harmless("it labels the request", `"metadata": {"a": "b"}`),
		"store":                     harmless("it asks OpenAI to keep a copy for its own tools", `"store": true`),
		"service_tier":              harmless("it changes only the price and the wait", `"service_tier": "flex"`),
		"prediction":                harmless("it changes only the speed", `"prediction": {"type": "content", "content": "ok"}`),

		"audio":              refused("audio", `"audio": {"format": "wav", "voice": "ash"}`),
		"modalities":         refused("modalities", `"modalities": ["text", "audio"]`),
		"moderation":         refused("moderation", `"moderation": {"model": "m"}`),
		"web_search_options": refused("web_search_options", `"web_search_options": {}`),
	}).check(t, reflect.TypeFor[openai.ChatCompletionNewParams](), "stream")
}
