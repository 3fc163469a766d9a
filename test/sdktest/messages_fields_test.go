package sdktest_test

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"

	messagesapi "github.com/terrace-kv/terrace/internal/gateway/api/anthropic"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

func TestEveryFieldOfMessagesIsDoneHarmlessOrRefused(t *testing.T) {
	table := fieldTable{
		route:    messagesPath,
		smallest: `"messages": [{"role":"user","content":"hi"}]`,
		options:  teststack.Options{Context: 32768},
		parse: func(body []byte, caller infer.Caller) (*infer.Request, error) {
			// With the test model, a byte of text is a token.
			caller.Count = func(req *infer.Request) (int, error) { return req.Prompt.TextBytes(), nil }
			return parser(messagesapi.Parse)(body, caller)
		},
		fields: map[string]field{},
	}
	for _, part := range []map[string]field{messagesRequestFields(), messagesEditFields(), messagesBlockFields(), messagesToolFields()} {
		maps.Copy(table.fields, part)
	}
	// The SDK has dropped the fields for sampling, which older clients send.
	paths := []string{"stream", "temperature", "top_p", "top_k"}
	for _, request := range []reflect.Type{
		reflect.TypeFor[anthropic.MessageNewParams](), reflect.TypeFor[anthropic.MessageCountTokensParams](),
		reflect.TypeFor[anthropic.BetaMessageNewParams](), reflect.TypeFor[anthropic.BetaMessageCountTokensParams](),
	} {
		paths = append(paths, fieldPaths(request, "", nil)...)
	}
	// An inline definition has the type of an entry of tools, and the same code reads it.
	paths = slices.DeleteFunc(paths, func(path string) bool { return strings.Contains(path, ".definition.") })
	table.checkPaths(t, paths)
	table.checkSamples(t)
}

const hourHint = `"cache_control":{"type":"ephemeral","ttl":"1h"}`

func messagesRequestFields() map[string]field {
	const (
		billing   = "only changes Anthropic's bill, or where and how fast its servers run"
		oneTool   = `"tools":[{"name":"ls","input_schema":{"type":"object","additionalProperties":false}}],`
		thought   = "<think>\nHm.\n</think>\nok"
		oslo      = `{"type":"json_schema","schema":{"enum":["Oslo"]}}`
		neverFail = "no reply is declined, so nothing falls back"
	)
	return map[string]field{
		"model":          harmless("every name reaches the one served model", `"model":"claude-any"`),
		"max_tokens":     done(`"max_tokens":0`),
		"temperature":    done(`"temperature":0.1`),
		"top_p":          done(`"top_p":0.5`),
		"top_k":          done(`"top_k":1`),
		"stop_sequences": done(`"stop_sequences":["k"]`),
		"stream":         done(`"stream":true`),

		"system":                    done(`"system":"Be brief."`),
		"system.String":             done(`"system":"Be brief."`),
		"system.TextBlockArray":     done(`"system":[{"type":"text","text":"Be brief."}]`),
		"system.BetaTextBlockArray": done(`"system":[{"type":"text","text":"Be brief."}]`),
		"system.**.text":            done(`"system":[{"type":"text","text":"<<a||b>>"}]`),
		"system.**.citations":       harmless("the text that they cite is in the prompt already"),
		"cache_control":             done(hourHint),
		"**.cache_control.ttl":      done(`"cache_control":{"type":"ephemeral","ttl":"<<1h||5m>>"}`),
		"system.**.cache_control":   done(`"system":[{"type":"text","text":"a"<<,` + hourHint + `>>}]`),

		"thinking":                       done(`"thinking":{"type":"adaptive"}`),
		"thinking.Adaptive":              done(`"thinking":{"type":"adaptive"}`),
		"thinking.Enabled":               done(`"thinking":{"type":"enabled","budget_tokens":1024}`),
		"thinking.Disabled":              done(`"thinking":{"type":"<<disabled||adaptive>>"}`),
		"thinking.BetweenTools":          done(`"thinking":{"type":"<<between_tools||adaptive>>"}`),
		"thinking.Enabled.budget_tokens": done(`"thinking":{"type":"enabled","budget_tokens":<<1024||2048>>}`),
		"thinking.*.display":             done(`"thinking":{"type":"adaptive"<<,"display":"omitted">>}`).saying(thought),
		"thinking.*.block_binding":       harmless("thinking blocks are bound to no conversation, so none fails the check"),

		"tool_choice":                             done(oneTool + `"tool_choice":{"type":"<<none||auto>>"}`),
		"tool_choice.Auto":                        done(oneTool + `"tool_choice":{"type":"<<auto||none>>"}`),
		"tool_choice.None":                        done(oneTool + `"tool_choice":{"type":"<<none||auto>>"}`),
		"tool_choice.Any":                         done(oneTool + `"tool_choice":{"type":"<<any||auto>>"}`),
		"tool_choice.Tool":                        done(oneTool + `"tool_choice":{"type":"<<tool||auto>>","name":"ls"}`),
		"tool_choice.Tool.name":                   done(oneTool + `"tool_choice":{"type":"tool","name":"<<ls||cat>>"}`),
		"tool_choice.*.disable_parallel_tool_use": done(oneTool + `"tool_choice":{"type":"auto"<<,"disable_parallel_tool_use":true>>}`),

		"output_config":               done(`"output_config":{"effort":"low"}`),
		"output_config.effort":        done(`"output_config":{"effort":"low"}`),
		"output_config.format":        done(`"output_config":{"format":` + oslo + `}`),
		"output_config.format.schema": done(`"output_config":{"format":{"type":"json_schema","schema":{"enum":["<<a||b>>"]}}}`),
		"output_format":               done(`"output_format":` + oslo),
		"output_format.schema":        done(`"output_format":{"type":"json_schema","schema":{"enum":["<<a||b>>"]}}`),
		"output_config.task_budget":   refused("task_budget", `"output_config":{"task_budget":{"type":"tokens","total":50000}}`),

		"container":   refused("container", `"container":"c"`),
		"mcp_servers": refused("mcp_servers", `"mcp_servers":[{"type":"url","name":"m","url":"https://example.com"}]`),
		"thread":      refused("thread", `"thread":{"type":"create"}`),

		"metadata":              harmless("only says who asked", `"metadata":{"user_id":"u"}`),
		"diagnostics":           harmless("only asks why the cache missed, which the terrace object says", `"diagnostics":{"previous_message_id":null}`),
		"inference_geo":         harmless(billing, `"inference_geo":"us"`),
		"service_tier":          harmless(billing, `"service_tier":"auto"`),
		"speed":                 harmless(billing, `"speed":"fast"`),
		"billing_policy":        harmless(billing, `"billing_policy":{"type":"billing_policy","bill_to":"self"}`),
		"fallbacks":             harmless(neverFail, `"fallbacks":"default"`),
		"fallback_credit_token": harmless(neverFail, `"fallback_credit_token":"t"`),
	}
}

func messagesEditFields() map[string]field {
	history := `"messages":[{"role":"user","content":"hi"}`
	for i := range 4 {
		history += fmt.Sprintf(`,{"role":"assistant","content":[{"type":"thinking","thinking":"Hm."},{"type":"tool_use","id":"%d","name":"ls","input":{"a":1}}]},`+
			`{"role":"user","content":[{"type":"tool_result","tool_use_id":"%[1]d","content":"%s"},{"type":"text","text":"And?"}]}`, i, strings.Repeat(".", 80))
	}
	edit := func(members string) field {
		return done(history + `],"context_management":{"edits":[` + members + `]}`)
	}
	const (
		soon     = `"trigger":{"type":"input_tokens","value":1}`
		clearing = `{"type":"clear_tool_uses_20250919",`
		thinking = `{"type":"clear_thinking_20251015",`
		compact  = `{"type":"compact_20260112",`
	)
	fields := map[string]field{
		"context_management":        edit(`<<` + clearing + soon + `}>>`),
		"context_management.edits":  edit(`<<` + clearing + soon + `}>>`),
		"compaction":                done(`"compaction":{"type":"summarize"}`),
		"compaction.Summarize":      done(`"compaction":{"type":"summarize"}`),
		"compaction.*.instructions": done(`"compaction":{"type":"summarize"<<,"instructions":"Briefly.">>}`),
	}
	add := func(f field, keys ...string) {
		for _, key := range keys {
			fields["context_management.edits."+key] = f
		}
	}
	const uses, turns, compaction = "ClearToolUses20250919", "ClearThinking20251015", "Compact20260112"
	add(edit(`<<`+clearing+soon+`}>>`), uses)
	add(edit(clearing+`"trigger":{"type":"input_tokens","value":<<1||9999>>}}`), uses+".trigger", uses+".trigger.InputTokens", uses+".trigger.InputTokens.value")
	add(edit(clearing+`"trigger":{"type":"tool_uses","value":<<3||4>>}}`), uses+".trigger.ToolUses", uses+".trigger.ToolUses.value")
	add(edit(clearing+soon+`,"keep":{"type":"tool_uses","value":<<1||2>>}}`), uses+".keep", uses+".keep.value")
	add(edit(clearing+soon+`,"clear_at_least":{"type":"input_tokens","value":<<9999||1>>}}`), uses+".clear_at_least", uses+".clear_at_least.value")
	add(edit(clearing+soon+`<<,"exclude_tools":["ls"]>>}`), uses+".exclude_tools")
	add(edit(clearing+soon+`<<,"clear_tool_inputs":true>>}`), uses+".clear_tool_inputs", uses+".clear_tool_inputs.Bool")
	add(edit(clearing+soon+`<<,"clear_tool_inputs":["ls"]>>}`), uses+".clear_tool_inputs.StringArray")
	add(edit(thinking+`"keep":{"type":"thinking_turns","value":<<1||2>>}}`), turns, turns+".keep", turns+".keep.ThinkingTurns", turns+".keep.ThinkingTurns.value")
	add(edit(thinking+`"keep":<<"all"||null>>}`), turns+".keep.All")
	add(edit(thinking+`"keep":<<{"type":"all"}||null>>}`), turns+".keep.AllThinkingTurns")
	add(edit(compact+`"trigger":{"type":"input_tokens","value":<<1||9999>>}}`), compaction, compaction+".trigger", compaction+".trigger.value")
	add(edit(compact+soon+`<<,"instructions":"Briefly.">>}`), compaction+".instructions")
	add(edit(compact+soon+`<<,"pause_after_compaction":true>>}`), compaction+".pause_after_compaction")
	return fields
}

func messagesBlockFields() map[string]field {
	// in is a conversation with a message of this role, whose last blocks are given.
	in := func(role, blocks string) string {
		return `"tools":[{"name":"ls"},{"name":"cat"}],"messages":[{"role":"user","content":"hi"},` +
			`{"role":"` + role + `","content":[{"type":"text","text":"a"}` + blocks + `]},{"role":"user","content":"And?"}]`
	}
	// whole is done for a whole block, and part for what is marked in one.
	whole := func(role, block string) field { return done(in(role, "<<,"+block+">>")) }
	part := func(role, block string) field { return done(in(role, ","+block)) }
	inResult := func(block string) field { return part("user", `{"type":"tool_result","content":[`+block+`]}`) }
	document := func(source string) field { return part("user", `{"type":"document","source":`+source+`}`) }
	changed := func(kind, tool string) string { return `{"type":"tool_` + kind + `","tool":` + tool + `}` }
	const (
		unseen   = "the built-in engine's models read only text, and get a placeholder"
		servers  = "only Anthropic's servers write or read it"
		plain    = `"source":{"type":"text","data":"d"}`
		call     = `"type":"tool_use","id":"1","name":"ls"`
		ls       = `{"type":"tool_reference","name":"ls"}`
		image    = `{"type":"image","source":{"type":"base64","media_type":"image/png","data":"AA=="}}`
		twoTurns = `"messages":[{"role":"user","content":"hi"},`
	)
	fields := map[string]field{
		"messages":                             done(`"messages":[{"role":"user","content":"ho"}]`),
		"messages.User":                        whole("user", `{"type":"text","text":"b"}`),
		"messages.Assistant":                   whole("assistant", `{"type":"text","text":"b"}`),
		"messages.System":                      whole("system", `{"type":"text","text":"b"}`),
		"messages.*.content":                   done(`"messages":[{"role":"user","content":"ho"}]`),
		"messages.System.clear_at":             done(twoTurns + `{"role":"system","content":"a"<<,"clear_at":"next_user_message">>},{"role":"user","content":"b"}]`),
		"messages.System.output_config":        done(twoTurns + `{"role":"system","content":"a"<<,"output_config":{"effort":"low"}>>}]`),
		"messages.System.output_config.effort": done(twoTurns + `{"role":"system","output_config":{"effort":"<<low||high>>"}}]`),
	}
	add := func(f field, keys ...string) {
		for _, key := range keys {
			fields["messages.**."+key] = f
		}
	}
	add(part("user", `{"type":"text","text":"b"<<,`+hourHint+`>>}`), "cache_control")
	fields["messages.**.cache_control.ttl"] = part("user", `{"type":"text","text":"b","cache_control":{"ttl":"<<1h||5m>>"}}`)
	add(part("user", `{"type":"text","text":"<<b||c>>"}`), "Text", "Text.text")
	add(part("system", `{"type":"text","text":"<<b||c>>"}`), "System.content.text")
	add(harmless("the text that they cite is in the prompt already"), "Text.citations", "SearchResult.content.citations", "System.content.citations")

	add(whole("user", image), "Image")
	add(harmless(unseen), "Image.source", "Document.source.Base64", "Document.source.URL", "Document.source.File", "ContainerUpload.file_id")
	add(refused("oversized_image", in("user", `,{"type":"image","transformations":{"oversized_image":"error"}}`)), "Image.transformations")
	add(whole("user", `{"type":"container_upload","file_id":"f"}`), "ContainerUpload")

	add(document(`{"type":"text","data":"<<b||c>>"}`), "Document", "Document.source", "Document.source.Text", "Document.source.Text.data")
	add(document(`{"type":"content","content":"<<b||c>>"}`), "Document.source.Content", "Document.source.Content.content", "Document.source.Content.content.String")
	add(document(`{"type":"content","content":[{"type":"text","text":"<<b||c>>"}]}`),
		"Content.content.ContentBlockSourceContent", "Content.content.BetaContentBlockSourceContent")
	add(part("user", `{"type":"document",`+plain+`<<,"title":"t">>}`), "Document.title")
	add(part("user", `{"type":"document",`+plain+`<<,"context":"c">>}`), "Document.context")
	add(refused("citations", in("user", `,{"type":"document",`+plain+`,"citations":{"enabled":true}}`)), "Document.citations")

	add(part("user", `{"type":"search_result","content":[{"type":"text","text":"<<b||c>>"}]}`), "SearchResult", "SearchResult.content", "SearchResult.content.text")
	add(part("user", `{"type":"search_result","source":"<<b||c>>"}`), "SearchResult.source")
	add(part("user", `{"type":"search_result","title":"<<b||c>>"}`), "SearchResult.title")
	add(refused("citations", in("user", `,{"type":"search_result","citations":{"enabled":true}}`)), "SearchResult.citations")

	add(part("assistant", `{"type":"thinking","thinking":"<<b||c>>"}`), "Thinking", "Thinking.thinking")
	add(part("assistant", `{"type":"thinking","thinking":"","signature":"<<VGVycmFjZTE6SG0u>>"}`), "Thinking.signature")

	add(part("assistant", `{`+call+`,"input":{"a":<<1||2>>}}`), "ToolUse", "ToolUse.input")
	add(part("assistant", `{"type":"tool_use","name":"ls","id":"<<1||2>>"}`), "ToolUse.id")
	add(part("assistant", `{"type":"tool_use","name":"<<ls||cat>>"}`), "ToolUse.name")
	add(part("assistant", `{`+call+`<<,"toolset_name":"browser">>}`), "ToolUse.toolset_name")
	add(harmless("a call is rendered alike whoever made it"), "ToolUse.caller")
	add(inResult(`{"type":"text","text":"<<b||c>>"}`), "ToolResult", "ToolResult.content")
	add(part("user", `{"type":"tool_result","tool_use_id":"<<1||2>>"}`), "ToolResult.tool_use_id")
	add(part("user", `{"type":"tool_result"<<,"is_error":true>>}`), "ToolResult.is_error")
	add(harmless("the result's call names the toolset"), "ToolResult.toolset_name")
	add(inResult(`{"type":"tool_reference","tool_name":"<<ls||cat>>"}`), "content.ToolReference", "ToolReference.tool_name")
	// The model gets these two as JSON, with whatever fields they have.
	add(inResult(`{"type":"browser_state","tabs":[{"title":"<<b||c>>"}]}`), "BrowserState", "BrowserState.tabs", "BrowserState.tabs.**")
	add(inResult(`{"type":"browser_state","state_changes":[{"url":"<<b||c>>"}]}`), "BrowserState.state_changes", "BrowserState.state_changes.**")

	add(part("assistant", `{"type":"compaction","content":"<<b||c>>"}`), "Compaction", "Compaction.content")
	add(part("assistant", `{"type":"compaction","content":"b"<<,"tool_changes":[`+changed("removal", ls)+`]>>}`), "Compaction.tool_changes")
	add(harmless(servers), "Compaction.encrypted_content", "Compaction.signature")
	add(part("system", changed("addition", `{"type":"tool_reference","name":"<<ls||cat>>"}`)), "ToolAddition", "ToolAddition.tool")
	add(part("system", changed("removal", `{"type":"tool_reference","name":"<<ls||cat>>"}`)), "ToolRemoval", "ToolRemoval.tool", "tool.ToolReference", "tool.ToolReference.name")
	add(part("system", changed("addition", `{"type":"tool_definition","definition":{"name":"<<b||c>>"}}`)), "tool.ToolDefinition", "tool.ToolDefinition.definition")
	add(refused("mcp_tool_reference", in("system", ","+changed("addition", `{"type":"mcp_tool_reference"}`))), "tool.MCPToolReference")
	add(refused("mcp_toolset_reference", in("system", ","+changed("removal", `{"type":"mcp_toolset_reference"}`))), "tool.MCPToolsetReference")

	for variant, block := range map[string]string{
		"RedactedThinking":                  `"redacted_thinking","data":"x"`,
		"ServerToolUse":                     `"server_tool_use","id":"1","name":"web_search","input":{}`,
		"WebSearchToolResult":               `"web_search_tool_result","content":[{"type":"web_search_result","title":"t","url":"u"}]`,
		"WebFetchToolResult":                `"web_fetch_tool_result","content":{"type":"web_fetch_result","content":{"type":"document",` + plain + `}}`,
		"AdvisorToolResult":                 `"advisor_tool_result","content":{"type":"advisor_result","text":"t"}`,
		"CodeExecutionToolResult":           `"code_execution_tool_result","content":{"type":"code_execution_result","content":[]}`,
		"BashCodeExecutionToolResult":       `"bash_code_execution_tool_result","content":{"type":"bash_code_execution_result","content":[]}`,
		"TextEditorCodeExecutionToolResult": `"text_editor_code_execution_tool_result","content":{"content":"c","file_type":"text"}`,
		"ToolSearchToolResult":              `"tool_search_tool_result","content":{"tool_references":[]}`,
		"MCPToolUse":                        `"mcp_tool_use","id":"1","name":"n","input":{}`,
		"MCPToolResult":                     `"mcp_tool_result","content":"c"`,
		"MCPToolListing":                    `"mcp_tool_listing","tools":[]`,
		"Fallback":                          `"fallback","from":{"model":"a"},"to":{"model":"b"}`,
	} {
		fields["messages.*.content."+variant] = harmless(servers, in("assistant", `,{"type":`+block+`}`))
	}
	return fields
}

func messagesToolFields() map[string]field {
	tool := func(members string) field { return done(`"tools":[{` + members + `}]`) }
	const computer = `"type":"computer_20251124"`
	fields := map[string]field{
		"tools":                            tool(`"name":"ls"`),
		"tools.Tool":                       tool(`"name":"ls"`),
		"tools.Tool.type":                  tool(`"name":"bash","type":"<<custom||bash_20250124>>"`),
		"tools.Tool.name":                  tool(`"name":"<<ls||cat>>"`),
		"tools.Tool.description":           tool(`"name":"ls"<<,"description":"Lists.">>`),
		"tools.Tool.input_schema":          tool(`"name":"ls"<<,"input_schema":{"type":"object"}>>`),
		"tools.Tool.input_schema.*":        tool(`"name":"ls","input_schema":{"type":"object"<<,"properties":{"a":{}},"required":["a"]>>}`),
		"tools.Tool.eager_input_streaming": harmless("it only changes the size of a stream's pieces"),
		"tools.*.defer_loading":            tool(`"name":"ls"<<,"defer_loading":true>>`),
		"tools.*.strict":                   tool(`"name":"ls"<<,"strict":true>>`),
		"tools.*.allowed_callers":          tool(`"name":"ls"<<,"allowed_callers":["code_execution_20250825"]>>`),
		"tools.*.input_examples":           tool(`"name":"ls"<<,"input_examples":[{"a":1}]>>`),
		"tools.*.cache_control":            tool(`"name":"ls"<<,` + hourHint + `>>`),
		"tools.*.display_width_px":         tool(computer + `,"display_width_px":<<1||2>>`),
		"tools.*.display_height_px":        tool(computer + `,"display_height_px":<<1||2>>`),
		"tools.*.display_number":           tool(computer + `<<,"display_number":1>>`),
		"tools.*.enable_zoom":              tool(computer + `<<,"enable_zoom":true>>`),
		"tools.*.max_characters":           tool(`"type":"text_editor_20250728"<<,"max_characters":100>>`),
		"tools.*.configs":                  tool(`"type":"computer_toolset_20260801"<<,"configs":{"zoom":{"enabled":false}}>>`),
		"tools.*.configs.*.enabled":        tool(`"type":"computer_toolset_20260801","configs":{"zoom":{"enabled":<<false||true>>}}`),
		"tools.*.configs.*.defer_loading":  tool(`"type":"computer_toolset_20260801","configs":{"zoom":{"defer_loading":<<true||false>>}}`),
		"tools.MCPToolset":                 refused("mcp_toolset", `"tools":[{"type":"mcp_toolset","mcp_server_name":"m"}]`),
		// A toolset refuses a member that it lacks, which TestToolsetsHaveTheSDKsMembersAndArguments would find.
		"tools.*.configs.*": tool(`"type":"browser_toolset_20260801"<<,"configs":{"file_upload":{"enabled":true}}>>`),
	}
	for variant, kind := range map[string]string{
		"BashTool20241022": "bash_20241022", "BashTool20250124": "bash_20250124", "MemoryTool20250818": "memory_20250818",
		"TextEditor20241022": "text_editor_20241022", "TextEditor20250124": "text_editor_20250124",
		"TextEditor20250429": "text_editor_20250429", "TextEditor20250728": "text_editor_20250728",
		"ComputerUseTool20241022": "computer_20241022", "ComputerUseTool20250124": "computer_20250124", "ComputerUseTool20251124": "computer_20251124",
		"ComputerToolset20260801": "computer_toolset_20260801", "BrowserToolset20260801": "browser_toolset_20260801",
	} {
		fields["tools."+variant] = tool(`"type":"` + kind + `"`)
	}
	for variant, kind := range map[string]string{
		"CodeExecutionTool20250522": "code_execution_20250522", "CodeExecutionTool20250825": "code_execution_20250825",
		"CodeExecutionTool20260120": "code_execution_20260120", "CodeExecutionTool20260521": "code_execution_20260521",
		"WebSearchTool20250305": "web_search_20250305", "WebSearchTool20260209": "web_search_20260209", "WebSearchTool20260318": "web_search_20260318",
		"WebFetchTool20250910": "web_fetch_20250910", "WebFetchTool20260209": "web_fetch_20260209",
		"WebFetchTool20260309": "web_fetch_20260309", "WebFetchTool20260318": "web_fetch_20260318",
		"AdvisorTool20260301":         "advisor_20260301",
		"ToolSearchToolBm25_20251119": "tool_search_tool_bm25_20251119", "ToolSearchToolRegex20251119": "tool_search_tool_regex_20251119",
	} {
		fields["tools."+variant] = harmless("Anthropic's servers would run it, and a model is free not to use a tool", `"tools":[{"type":"`+kind+`","name":"n"}]`)
	}
	return fields
}
