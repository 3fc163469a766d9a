package sdktest_test

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3/responses"

	responsesapi "github.com/terrace-kv/terrace/internal/gateway/api/responses"
)

const (
	responsesHi = `{"role": "user", "content": "hi"}`
	hostedTool  = "a hosted tool is skipped with its calls, and is missing from the response's tools"
	onlyALabel  = "it only labels the request"
)

func TestEveryFieldOfResponses(t *testing.T) {
	fields := responsesSettings()
	for _, more := range []map[string]field{responsesTools(), responsesItems(), responsesParts(), responsesActions()} {
		maps.Copy(fields, more)
	}
	table := fieldTable{route: responsesPath, smallest: `"input": "hi"`, parse: parser(responsesapi.NewMemory().Parse), fields: fields}
	table.check(t, reflect.TypeFor[responses.ResponseNewParams](), "stream", "personality")
}

// The routes that count and compact read their bodies as /v1/responses does, so its table holds for them.
func TestCountingAndCompactingHaveNoFieldsOfTheirOwn(t *testing.T) {
	known := map[string]bool{"personality": true}
	for _, path := range fieldPaths(reflect.TypeFor[responses.ResponseNewParams](), "", nil) {
		known[path] = true
	}
	sameThing := strings.NewReplacer("input.ResponseInputItemArray", "input.InputItemList", "InputTokenCounts", "ResponseNews")
	for _, request := range []reflect.Type{reflect.TypeFor[responses.InputTokenCountParams](), reflect.TypeFor[responses.ResponseCompactParams]()} {
		for _, path := range fieldPaths(request, "", nil) {
			if !known[sameThing.Replace(path)] {
				t.Errorf("%s has the field %s, which a response's request lacks", request, path)
			}
		}
	}
	// The table has no stored item to refer to, so it does not look inside a reference.
	if got := fieldPaths(reflect.TypeFor[responses.ResponseInputItemItemReferenceParam](), "", nil); !slices.Equal(got, []string{"id", "type"}) {
		t.Errorf("an item_reference has the fields %v", got)
	}
}

func responsesSettings() map[string]field {
	format := func(members string) field { return done(`"text": {"format": {` + members + `}}`) }
	const schema = `"type": "json_schema", "schema": {"const": 1}`
	const tools = `"tools": [{"type": "function", "name": "a"}, {"type": "function", "name": "b"}, {"type": "custom", "name": "c"},
		{"type": "custom", "name": "d"}, {"type": "shell"}, {"type": "apply_patch"}, {"type": "computer"}], "max_output_tokens": 2`
	choice := func(value string) field { return done(tools + `, "tool_choice": ` + value) }
	return map[string]field{
		"model":             harmless("a gateway serves one model", `"model": "any"`),
		"instructions":      done(`"instructions": "Be brief."`),
		"max_output_tokens": done(`"max_output_tokens": 1`),
		"temperature":       done(`"temperature": 0.01`),
		"top_p":             done(`"top_p": 0.5`),
		"top_logprobs":      done(`"top_logprobs": 1`),
		"include":           done(`"include": ["message.output_text.logprobs", "reasoning.encrypted_content"]`),
		"truncation":        done(`"truncation": "auto"`),
		"store":             done(`"store": false`),
		"stream":            done(`"stream": true`),
		// A stored response is served, as the tests of package apitest show.
		"previous_response_id": refused("Previous response with id 'x' not found", `"previous_response_id": "x"`),

		"metadata":           harmless(onlyALabel, `"metadata": {"a": "b"}`),
		"user":               harmless(onlyALabel, `"user": "a"`),
		"safety_identifier":  harmless(onlyALabel, `"safety_identifier": "a"`),
		"prompt_cache_key":   harmless("pages are found by their content", `"prompt_cache_key": "a"`),
		"service_tier":       harmless("there is one tier, which the response names", `"service_tier": "flex"`),
		"stream_options":     harmless("it only pads events", `"stream_options": {"include_obfuscation": true}`),
		"access_programs":    harmless("it relaxes filters that do not exist here", `"access_programs": {"cyber": "standard"}`),
		"background_options": harmless("it needs background, which is refused", `"background_options": {"completion_window": "soonest"}`),
		"background":         refused("background", `"background": true`),
		"conversation":       refused("conversation", `"conversation": "conv_1"`),
		"prompt":             refused("prompt", `"prompt": {"id": "pmpt_1"}`),
		"moderation":         refused("moderation", `"moderation": {"model": "m"}`),
		"personality":        refused("personality", `"personality": "friendly"`),
		"image":              refused("image.context_compression", `"image": {"context_compression": "enabled"}`),

		"prompt_cache_retention":                      done(`"prompt_cache_retention": "24h"`),
		"prompt_cache_options":                        done(`"prompt_cache_options": {}`),
		"prompt_cache_options.mode":                   done(`"prompt_cache_options": {<<"mode": "explicit">>}`),
		"prompt_cache_options.ttl":                    done(`"prompt_cache_options": {<<"ttl": "12h">>}`),
		"prompt_cache_options.prewarm":                done(`"prompt_cache_options": {<<"prewarm": true>>}`),
		"prompt_cache_options.comparison_response_id": harmless("it asks for diagnostics where they are enabled"),

		"context_management":                   done(`"context_management": [<<{"type": "compaction", "compact_threshold": 1}>>]`),
		"context_management.type":              refused("context_management[0].type", `"context_management": [{"type": "other"}]`),
		"context_management.compact_threshold": done(`"context_management": [{"type": "compaction"<<, "compact_threshold": 1>>}]`),

		"reasoning":                  done(`"reasoning": {"effort": "none"}`),
		"reasoning.effort":           done(`"reasoning": {"effort": "<<low||high>>"}`),
		"reasoning.context":          done(`"reasoning": {"context": "<<current_turn||all_turns>>"}`),
		"reasoning.summary":          done(`"reasoning": {"summary": "<<auto||none>>"}`),
		"reasoning.generate_summary": done(`"reasoning": {"generate_summary": "<<auto||none>>"}`),
		"reasoning.mode":             refused("reasoning.mode", `"reasoning": {"mode": "pro"}`),

		"text":                             done(`"text": {"verbosity": "low"}`),
		"text.verbosity":                   done(`"text": {"verbosity": "<<low||high>>"}`),
		"**.text.format":                   format(schema),
		"**.format.Text":                   harmless("it is the default", `"text": {"format": {"type": "text"}}`),
		"text.format.JSONObject":           done(`"max_output_tokens": 2<<, "text": {"format": {"type": "json_object"}}>>`),
		"**.format.JSONSchema":             format(schema),
		"**.format.JSONSchema.name":        harmless(onlyALabel),
		"**.format.JSONSchema.schema":      format(`"type": "json_schema", "schema": {"const": <<1||2>>}`),
		"**.format.JSONSchema.strict":      format(schema + `<<, "strict": true>>`),
		"**.format.JSONSchema.description": format(schema + `<<, "description": "A count.">>`),

		"parallel_tool_calls":                      done(tools + `<<, "parallel_tool_calls": false>>`),
		"max_tool_calls":                           done(tools + `<<, "max_tool_calls": 1>>`),
		"tool_choice":                              choice(`"<<none||auto>>"`),
		"tool_choice.ToolChoiceMode":               choice(`"<<required||auto>>"`),
		"tool_choice.AllowedTools":                 choice(`<<{"type": "allowed_tools", "tools": [{"type": "shell"}]}||"auto">>`),
		"tool_choice.AllowedTools.mode":            choice(`{"type": "allowed_tools", "mode": "<<required||auto>>", "tools": [{"type": "shell"}]}`),
		"tool_choice.AllowedTools.tools":           choice(`{"type": "allowed_tools", "tools": [{"type": "function", "name": "<<a||b>>"}]}`),
		"tool_choice.FunctionTool":                 choice(`<<{"type": "function", "name": "a"}||"required">>`),
		"tool_choice.FunctionTool.name":            choice(`{"type": "function", "name": "<<a||b>>"}`),
		"tool_choice.CustomTool":                   choice(`<<{"type": "custom", "name": "c"}||"required">>`),
		"tool_choice.CustomTool.name":              choice(`{"type": "custom", "name": "<<c||d>>"}`),
		"tool_choice.SpecificApplyPatchToolChoice": choice(`<<{"type": "apply_patch"}||"required">>`),
		"tool_choice.SpecificShellToolChoice":      choice(`<<{"type": "shell"}||"required">>`),
		"tool_choice.HostedTool":                   choice(`<<{"type": "computer"}||"required">>`),
		"tool_choice.HostedTool.type":              refused("file_search", `"tool_choice": {"type": "file_search"}`),
		"tool_choice.McpTool":                      refused("mcp", `"tool_choice": {"type": "mcp", "server_label": "a"}`),
		"tool_choice.ResponseNewsToolChoiceSpecificProgrammaticToolCallingParam": refused("programmatic_tool_calling",
			`"tool_choice": {"type": "programmatic_tool_calling"}`),
	}
}

// responsesTools holds wherever a list of tools is: in the request, in an item or in a namespace.
func responsesTools() map[string]field {
	tool := func(members string) field { return done(`"tools": [{"type": ` + members + `}]`) }
	const function, custom = `"function", "name": "a"`, `"custom", "name": "a"`
	const preview, search = `"computer_use_preview"`, `"tool_search", "execution": "client"`
	skill := func(members string) field {
		return tool(`"shell", "environment": {"type": "local", "skills": [{` + members + `}]}`)
	}
	grammar := func(members string) field { return tool(custom + `, "format": {"type": "grammar", ` + members + `}`) }
	namespace := func(members string) field {
		return tool(`"namespace", "tools": [{"type": "function", "name": "a"}], ` + members)
	}
	fields := map[string]field{
		"tools":                           tool(function),
		"**.tools.*.allowed_callers":      refused("allowed_callers", `"tools": [{"type": "shell", "allowed_callers": ["programmatic"]}]`),
		"**.tools.*.async":                harmless("it allows a late result, and the model may as well wait"),
		"**.tools.*.defer_loading":        done(`"tools": [{"type": ` + search + `}, {"type": ` + function + `<<, "defer_loading": true>>}]`),
		"**.tools.Function":               tool(function),
		"**.tools.Function.name":          tool(`"function", "name": "<<a||b>>"`),
		"**.tools.Function.description":   tool(function + `<<, "description": "Acts.">>`),
		"**.tools.Function.parameters":    tool(function + `<<, "parameters": {"type": "object"}>>`),
		"**.tools.Function.strict":        tool(function + `<<, "strict": true>>`),
		"**.tools.Function.output_schema": tool(function + `<<, "output_schema": {"type": "string"}>>`),

		"**.tools.Custom":                           tool(custom),
		"**.tools.Custom.name":                      tool(`"custom", "name": "<<a||b>>"`),
		"**.tools.Custom.description":               tool(custom + `<<, "description": "Acts.">>`),
		"**.tools.Custom.format":                    tool(custom + `<<, "format": {"type": "grammar", "syntax": "regex", "definition": "a"}>>`),
		"**.tools.Custom.format.Grammar":            grammar(`"syntax": "regex", "definition": "<<a>>"`),
		"**.tools.Custom.format.Grammar.definition": grammar(`"syntax": "regex", "definition": "<<a||b>>"`),
		"**.tools.Custom.format.Grammar.syntax":     grammar(`"syntax": "<<lark||regex>>", "definition": "start: /a/"`),

		"**.tools.Namespace":             namespace(`"name": "n"`),
		"**.tools.Namespace.name":        namespace(`"name": "<<m||n>>"`),
		"**.tools.Namespace.description": namespace(`"name": "n"<<, "description": "Git.">>`),
		"**.tools.Namespace.tools":       tool(`"namespace", "name": "n", "tools": [<<{"type": "function", "name": "a"}>>]`),

		"**.tools.ToolSearch":             tool(search),
		"**.tools.ToolSearch.execution":   tool(`"tool_search", "execution": "<<client||server>>"`),
		"**.tools.ToolSearch.description": tool(search + `<<, "description": "Finds.">>`),
		"**.tools.ToolSearch.parameters":  tool(search + `<<, "parameters": {"type": "object"}>>`),

		"**.tools.ApplyPatch":                        tool(`"apply_patch"`),
		"**.tools.LocalShell":                        tool(`"local_shell"`),
		"**.tools.Computer":                          tool(`"computer"`),
		"**.tools.ComputerUsePreview":                tool(preview),
		"**.tools.ComputerUsePreview.display_width":  tool(preview + `<<, "display_width": 8>>`),
		"**.tools.ComputerUsePreview.display_height": tool(preview + `<<, "display_height": 6>>`),
		"**.tools.ComputerUsePreview.environment":    tool(preview + `<<, "environment": "mac">>`),

		"**.tools.Shell":                                      tool(`"shell"`),
		"**.tools.Shell.environment":                          tool(`"shell", "environment": {"type": "<<local||container_auto>>"}`),
		"**.tools.Shell.environment.Local":                    tool(`"shell", "environment": {"type": "local"}`),
		"**.tools.Shell.environment.Local.skills":             tool(`"shell", "environment": {"type": "local"<<, "skills": [{"name": "a"}]>>}`),
		"**.tools.Shell.environment.Local.skills.name":        skill(`<<"name": "a">>`),
		"**.tools.Shell.environment.Local.skills.description": skill(`<<"description": "a">>`),
		"**.tools.Shell.environment.Local.skills.path":        skill(`<<"path": "a">>`),
		"**.tools.Shell.environment.ContainerAuto":            harmless(hostedTool),
		"**.tools.Shell.environment.ContainerReference":       harmless(hostedTool),
	}
	for variant, kind := range map[string]string{
		"FileSearch": "file_search", "WebSearch": "web_search", "WebSearchPreview": "web_search_preview", "Mcp": "mcp",
		"CodeInterpreter": "code_interpreter", "ImageGeneration": "image_generation", "ProgrammaticToolCalling": "programmatic_tool_calling",
	} {
		fields["**.tools."+variant] = harmless(hostedTool, `"tools": [{"type": "`+kind+`"}]`)
	}
	return fields
}

// afterHi is a sample of one item, which follows a user's message.
func afterHi(members string) string { return `"input": [` + responsesHi + `, {` + members + `}]` }

func responsesItems() map[string]field {
	item := func(members string) field { return done(afterHi(members)) }
	const (
		call, result  = `"type": "function_call", "name": "a"`, `"type": "function_call_output"`
		custom        = `"type": "custom_tool_call", "name": "a"`
		search, found = `"type": "tool_search_call", "execution": "client"`, `"type": "tool_search_output", "execution": "client"`
		tools         = `"tools": [<<{"type": "function", "name": "a"}>>]`
		patched       = `"type": "apply_patch_call_output"`
		thought       = `"type": "reasoning", `
		update        = `"type": "configuration_update"`
		shellResult   = `"type": "shell_call_output", "output": [{"outcome": `
		exited        = shellResult + `{"type": "exit"}`
		ofTheClient   = "it concerns only the client, which has run the call"
	)
	items := map[string]field{
		"*.id":        harmless("ids differ between requests, and are never rendered"),
		"*.status":    harmless("an item is rendered as far as it goes"),
		"*.phase":     harmless("templates have one kind of assistant message"),
		"*.caller":    harmless("a call is rendered alike whoever made it"),
		"*.async":     harmless("a result is rendered where it arrives"),
		"*.type":      item(`"type": "<<message||reasoning>>", "role": "user", "content": "a"`),
		"*.role":      item(`"role": "<<user||assistant>>", "content": "a"`),
		"*.call_id":   item(call + `, "call_id": "<<a||b>>"`),
		"*.name":      item(`"type": "function_call", "name": "<<a||b>>"`),
		"*.namespace": item(call + `<<, "namespace": "n">>`),

		"Message":                              item(`"role": "user", "content": "a"`),
		"Message.content":                      item(`"role": "user", "content": "<<a||b>>"`),
		"Message.content.String":               item(`"role": "user", "content": "a"`),
		"Message.content.InputItemContentList": item(`"role": "user", "content": [{"type": "input_text", "text": "a"}]`),
		"InputMessage":                         item(`"type": "message", "role": "developer", "content": "a"`),
		"InputMessage.content":                 item(`"role": "developer", "content": [<<{"type": "input_text", "text": "a"}>>]`),
		"OutputMessage":                        item(`"role": "assistant", "content": "a"`),
		"OutputMessage.content":                item(`"role": "assistant", "content": [<<{"type": "output_text", "text": "a"}>>]`),

		"Reasoning":                   item(thought + `"content": "a"`),
		"Reasoning.content":           item(thought + `"content": [<<{"type": "reasoning_text", "text": "a"}>>]`),
		"Reasoning.content.text":      item(thought + `"content": [{"type": "reasoning_text", "text": "<<a||b>>"}]`),
		"Reasoning.summary":           item(thought + `"summary": [<<{"type": "summary_text", "text": "a"}>>]`),
		"Reasoning.summary.text":      item(thought + `"summary": [{"type": "summary_text", "text": "<<a||b>>"}]`),
		"Reasoning.encrypted_content": item(thought + `"encrypted_content": "terrace.reasoning.<<YQ||Yg>>"`),

		"FunctionCall":                     item(call),
		"FunctionCall.arguments":           item(call + `<<, "arguments": "{\"a\": 1}">>`),
		"FunctionCallOutput":               item(result),
		"FunctionCallOutput.name":          item(result + `<<, "name": "a">>`),
		"FunctionCallOutput.output":        item(result + `<<, "output": "a">>`),
		"FunctionCallOutput.output.String": item(result + `, "output": "<<a||b>>"`),
		"FunctionCallOutput.output.ResponseFunctionCallOutputItemArray": item(result + `, "output": [<<{"type": "input_text", "text": "a"}>>]`),

		"CustomToolCall":                                item(custom),
		"CustomToolCall.input":                          item(custom + `<<, "input": "a">>`),
		"CustomToolCallOutput":                          item(`"type": "custom_tool_call_output"`),
		"CustomToolCallOutput.output":                   item(`"type": "custom_tool_call_output"<<, "output": "a">>`),
		"CustomToolCallOutput.output.String":            item(`"type": "custom_tool_call_output", "output": "<<a||b>>"`),
		"CustomToolCallOutput.output.OutputContentList": item(`"type": "custom_tool_call_output", "output": [<<{"type": "input_text", "text": "a"}>>]`),

		"ToolSearchCall":             item(search),
		"ToolSearchCall.arguments":   item(search + `<<, "arguments": {"a": 1}>>`),
		"ToolSearchCall.execution":   item(`"type": "tool_search_call", "execution": "<<client||server>>"`),
		"ToolSearchOutput":           item(found),
		"ToolSearchOutput.tools":     item(found + `, ` + tools),
		"ToolSearchOutput.execution": item(`"type": "tool_search_output", "execution": "<<client||server>>"`),
		"AdditionalTools":            item(`"type": "additional_tools", "tools": [{"type": "shell"}]`),
		"AdditionalTools.tools":      item(`"type": "additional_tools", ` + tools),

		"ApplyPatchCall":              item(`"type": "apply_patch_call", "operation": {}`),
		"ApplyPatchCallOutput":        item(patched),
		"ApplyPatchCallOutput.status": item(patched + `, "status": "<<failed||completed>>"`),
		"ApplyPatchCallOutput.output": item(patched + `<<, "output": "a">>`),

		"LocalShellCall":              item(`"type": "local_shell_call", "action": {}`),
		"LocalShellCallOutput":        item(`"type": "local_shell_call_output"`),
		"LocalShellCallOutput.id":     item(`"type": "local_shell_call_output", "id": "<<a||b>>"`),
		"LocalShellCallOutput.output": item(`"type": "local_shell_call_output"<<, "output": "a">>`),

		"ShellCall":                                     item(`"type": "shell_call", "action": {}`),
		"ShellCall.environment":                         harmless(ofTheClient),
		"ShellCallOutput":                               item(`"type": "shell_call_output"`),
		"ShellCallOutput.max_output_length":             harmless(ofTheClient),
		"ShellCallOutput.output":                        item(exited + `}]`),
		"ShellCallOutput.output.stdout":                 item(exited + `<<, "stdout": "a">>}]`),
		"ShellCallOutput.output.stderr":                 item(exited + `<<, "stderr": "a">>}]`),
		"ShellCallOutput.output.outcome":                item(shellResult + `{"type": "<<exit||timeout>>"}}]`),
		"ShellCallOutput.output.outcome.Timeout":        item(shellResult + `{"type": "timeout"}}]`),
		"ShellCallOutput.output.outcome.Exit":           item(exited + `}]`),
		"ShellCallOutput.output.outcome.Exit.exit_code": item(shellResult + `{"type": "exit"<<, "exit_code": 1>>}}]`),

		"ComputerCall":                                  item(`"type": "computer_call", "action": {}`),
		"ComputerCall.pending_safety_checks":            harmless(ofTheClient),
		"ComputerCallOutput":                            item(`"type": "computer_call_output"`),
		"ComputerCallOutput.acknowledged_safety_checks": harmless(ofTheClient),
		"ComputerCallOutput.output":                     item(`"type": "computer_call_output"<<, "output": {"type": "computer_screenshot"}>>`),

		"ConfigurationUpdate":                  item(update + `, "reasoning": {"effort": "none"}`),
		"ConfigurationUpdate.reasoning":        item(update + `<<, "reasoning": {"effort": "none"}>>`),
		"ConfigurationUpdate.reasoning.effort": item(update + `, "reasoning": {"effort": "<<low||high>>"}`),
		"ConfigurationUpdate.text":             item(update + `<<, "text": {"format": {"type": "json_schema", "schema": {"const": 1}}}>>`),

		"Compaction":                   item(`"type": "compaction", "encrypted_content": "terrace.summary.YQ"`),
		"Compaction.encrypted_content": item(`"type": "compaction", "encrypted_content": "terrace.summary.<<YQ||Yg>>"`),
		"CompactionTrigger":            item(`"type": "compaction_trigger"`),
		// A stored item is served, as the tests of package apitest show.
		"ItemReference": refused("Item with id 'x' not found", afterHi(`"type": "item_reference", "id": "x"`)),
	}
	for variant, kind := range map[string]string{
		"FileSearchCall": "file_search_call", "WebSearchCall": "web_search_call", "McpCall": "mcp_call",
		"ImageGenerationCall": "image_generation_call", "CodeInterpreterCall": "code_interpreter_call",
	} {
		items[variant] = harmless(hostedTool, afterHi(`"type": "`+kind+`"`))
	}
	for variant, kind := range map[string]string{
		"McpListTools": "mcp_list_tools", "McpApprovalRequest": "mcp_approval_request", "McpApprovalResponse": "mcp_approval_response",
		"Program": "program", "ProgramOutput": "program_output",
	} {
		items[variant] = refused(kind, afterHi(`"type": "`+kind+`"`))
	}
	fields := map[string]field{
		"input":               done(`"input": "a"`),
		"input.String":        done(`"input": "<<a||b>>"`),
		"input.InputItemList": done(afterHi(`"role": "user", "content": "a"`)),
	}
	for path, verdict := range items {
		fields["input.InputItemList."+path] = verdict
	}
	return fields
}

// responsesParts holds wherever a list of parts is: in a message or in a tool's result.
func responsesParts() map[string]field {
	part := func(role, members string) field {
		return done(afterHi(`"role": "` + role + `", "content": [{"type": ` + members + `}]`))
	}
	const unseen = "the part becomes a placeholder, which says that the model cannot see it"
	const external = unseen + "; package external tests what an engine with vision gets"
	return map[string]field{
		"**.InputText":                   part("user", `"input_text", "text": "a"`),
		"**.InputText.text":              part("user", `"input_text", "text": "<<a||b>>"`),
		"**.prompt_cache_breakpoint":     part("user", `"input_text"<<, "prompt_cache_breakpoint": {"mode": "explicit"}>>`),
		"**.prompt_cache_breakpoint.ttl": part("user", `"input_text", "prompt_cache_breakpoint": {<<"ttl": "12h">>}`),

		"**.InputImage":         part("user", `"<<input_image||input_text>>"`),
		"**.image_url":          harmless(external),
		"**.detail":             harmless(external),
		"**.file_id":            harmless(unseen),
		"**.InputFile":          part("user", `"<<input_file||input_text>>"`),
		"**.InputFile.filename": part("user", `"input_file"<<, "filename": "a.pdf">>`),
		"**.file_data":          harmless(unseen),
		"**.file_url":           harmless(unseen),

		"**.OutputText":             part("assistant", `"output_text", "text": "a"`),
		"**.OutputText.text":        part("assistant", `"output_text", "text": "<<a||b>>"`),
		"**.OutputText.annotations": harmless("the model did not write them"),
		"**.OutputText.logprobs":    harmless("the model did not write them"),
		"**.Refusal":                part("assistant", `"refusal", "refusal": "a"`),
		"**.Refusal.refusal":        part("assistant", `"refusal", "refusal": "<<a||b>>"`),
	}
}

// responsesActions has the members of the client tools' calls, each of which the model sees as an argument.
func responsesActions() map[string]field {
	fields := map[string]field{}
	add := func(path, kind, holder string, names ...string) {
		sample := func(members string) field {
			return done(afterHi(`"type": "` + kind + `", "` + holder + `": {` + members + `}`))
		}
		fields[path] = sample("")
		for _, name := range names {
			fields[path+"."+name] = sample(`<<"` + name + `": 1>>`)
		}
	}
	add("**.ShellCall.action", "shell_call", "action", "commands", "timeout_ms", "max_output_length")
	add("**.LocalShellCall.action", "local_shell_call", "action", "command", "env", "timeout_ms", "user", "working_directory")
	add("**.ApplyPatchCall.operation", "apply_patch_call", "operation")
	for variant, names := range map[string][]string{"CreateFile": {"path", "diff"}, "UpdateFile": {"path", "diff"}, "DeleteFile": {"path"}} {
		add("**.operation."+variant, "apply_patch_call", "operation", names...)
	}
	add("**.ComputerCall.action", "computer_call", "action")
	fields["**.ComputerCall.actions"] = done(afterHi(`"type": "computer_call", "actions": [{"type": "wait"}<<, {"type": "wait"}>>]`))
	for variant, names := range map[string]string{
		"Click": "button x y keys", "DoubleClick": "x y keys", "Move": "x y keys", "Scroll": "x y scroll_x scroll_y keys",
		"Drag": "path keys", "Keypress": "keys", "Type": "text", "Screenshot": "", "Wait": "",
	} {
		add("**.ComputerCall.*."+variant, "computer_call", "action", strings.Fields(names)...)
	}
	for _, name := range []string{"x", "y"} {
		fields["**.Drag.path."+name] = done(afterHi(`"type": "computer_call", "action": {"path": [{<<"` + name + `": 1>>}]}`))
	}
	return fields
}
