package openai

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/terrace-kv/terrace/internal/gateway/api/jsonin"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
)

type message struct {
	Role             string     `json:"role"`
	Content          any        `json:"content"`
	Refusal          string     `json:"refusal"`
	Audio            any        `json:"audio"`
	ReasoningContent string     `json:"reasoning_content"`
	Reasoning        any        `json:"reasoning"`
	Name             string     `json:"name"`
	ToolCallID       string     `json:"tool_call_id"`
	ToolCalls        []toolCall `json:"tool_calls"`
	FunctionCall     *function  `json:"function_call"`
	CacheControl     any        `json:"cache_control"`
	// Prefix and Partial are DeepSeek's and Kimi's names for continue_final_message.
	Prefix  bool `json:"prefix"`
	Partial bool `json:"partial"`
	// Tools is SGLang's.
	Tools json.RawMessage `json:"tools"`
}

type toolCall struct {
	ID       string      `json:"id"`
	Function function    `json:"function"`
	Custom   *customCall `json:"custom"`
}

type function struct {
	Name      string          `json:"name"`
	Arguments json.RawMessage `json:"arguments"`
}

// customCall is a call of a tool that takes free text.
type customCall struct {
	Name  string `json:"name"`
	Input string `json:"input"`
}

// mediaTypes are the types of the parts that hold an image, a sound or a file, in OpenAI's API and the engines'.
var mediaTypes = []string{
	"image_url", "image", "input_image", "image_pil", "image_embeds",
	"input_audio", "audio", "audio_url", "audio_embeds",
	"video", "video_url", "file", "input_file", "document",
}

// conversation gathers a request's messages.
type conversation struct {
	caller infer.Caller
	// note, unless it is empty, ends the system prompt.
	note     string
	messages []chat.Message
	marks    []cacheMark
	// legacyID is the id made for the last function_call, which its result needs too.
	legacyID string
}

func (c *conversation) add(wire []message) error {
	c.messages = make([]chat.Message, 0, len(wire)+1)
	if c.note != "" && wire[0].Role != "system" && wire[0].Role != "developer" {
		c.messages = append(c.messages, chat.Message{Role: "system"})
	}
	for i, m := range wire {
		converted, err := c.convert(m, fmt.Sprintf("messages[%d]", i))
		if err != nil {
			return err
		}
		c.messages = append(c.messages, converted)
	}
	if c.note != "" {
		c.messages[0].Content = chat.Paragraphs(c.messages[0].Content, c.note)
	}
	return nil
}

func (c *conversation) convert(m message, path string) (chat.Message, error) {
	out := chat.Message{Role: m.Role, Name: m.Name, ToolCallID: m.ToolCallID}
	switch m.Role {
	case "system", "user", "assistant", "tool":
	case "developer":
		out.Role = "system"
	case "function":
		out.Role = "tool"
		out.ToolCallID = c.legacyID
	default:
		return out, infer.Invalid(path+".role", "must be system, developer, user, assistant, tool or function, got %.40q", m.Role)
	}
	if !jsonin.Absent(m.Tools) {
		if err := jsonin.Refuse(path+".tools", m.Tools, "list them in the request's tools", "[]"); err != nil {
			return out, err
		}
	}
	if err := c.addContent(&out, m.Content, path); err != nil {
		return out, err
	}
	c.mark(m.CacheControl, nil)
	reasoning, _ := m.Reasoning.(string)
	out.Reasoning = cmp.Or(m.ReasoningContent, reasoning, out.Reasoning)
	out.Content = cmp.Or(out.Content, m.Refusal)
	if m.Audio != nil {
		out.Content = chat.Paragraphs(out.Content, infer.Omitted("audio"))
	}
	return out, c.addCalls(&out, m, path)
}

func (c *conversation) addCalls(out *chat.Message, m message, path string) error {
	add := func(id string, f function, path string) error {
		if f.Name == "" {
			return infer.Invalid(path+".name", "is required")
		}
		out.ToolCalls = append(out.ToolCalls, chat.ToolCall{ID: id, Name: f.Name, Arguments: f.Arguments})
		return jsonin.CheckArguments(path+".arguments", f.Arguments)
	}
	for i, call := range m.ToolCalls {
		member := "function"
		if call.Custom != nil {
			member = "custom"
			call.Function = function{call.Custom.Name, customArguments(call.Custom.Input)}
		}
		if err := add(call.ID, call.Function, fmt.Sprintf("%s.tool_calls[%d].%s", path, i, member)); err != nil {
			return err
		}
	}
	if m.FunctionCall == nil || len(m.ToolCalls) > 0 {
		return nil
	}
	// The id is the same in every turn, and has the nine characters that Mistral's templates need.
	c.legacyID = fmt.Sprintf("call%05d", len(c.messages))
	return add(c.legacyID, *m.FunctionCall, path+".function_call")
}

// addContent joins text parts with nothing between them, as the templates that take parts do.
func (c *conversation) addContent(out *chat.Message, content any, path string) error {
	parts, isList := content.([]any)
	if !isList {
		text, isText := content.(string)
		if !isText && content != nil {
			return infer.Invalid(path+".content", "must be a string, an array of text parts or null")
		}
		out.Content = text
		return nil
	}
	var text, reasoning strings.Builder
	for i, item := range parts {
		part, _ := item.(map[string]any)
		kind, _ := part["type"].(string)
		if kind == "input_text" || kind == "output_text" {
			kind = "text"
		}
		piece, hasText := part[kind].(string)
		switch {
		case hasText && (kind == "text" || kind == "refusal"):
			text.WriteString(piece)
		case hasText && kind == "thinking":
			reasoning.WriteString(piece)
		case slices.Contains(mediaTypes, kind), out.Role == "tool" && kind != "" && kind != "text":
			// The breaks make it a paragraph.
			text.WriteString("\n\n" + c.mediaText(out.Role, kind, part) + "\n\n")
		default:
			return infer.Invalid(fmt.Sprintf("%s.content[%d]", path, i), `must be an object like {"type": "text", "text": "..."}`)
		}
		c.mark(part["cache_control"], part["prompt_cache_breakpoint"])
	}
	out.Content = text.String()
	out.Reasoning = reasoning.String()
	return nil
}

// mediaText returns what stands for a part that is not text. An assistant's image never goes to
// the engine, since its message may become the start of the reply, which is only text.
func (c *conversation) mediaText(role, kind string, part map[string]any) string {
	if kind != "image_url" || role == "assistant" {
		return infer.Omitted(kind)
	}
	if url, ok := part[kind].(string); ok { // as some clients send it
		return c.caller.ImageText(url, nil)
	}
	image, _ := part[kind].(map[string]any)
	url, _ := image["url"].(string)
	return c.caller.ImageText(url, image)
}

// mark notes the cache hints, if any, of the message that is being converted.
func (c *conversation) mark(control, breakpoint any) {
	if control != nil || breakpoint != nil {
		c.marks = append(c.marks, cacheMark{messages: len(c.messages) + 1, control: control, breakpoint: breakpoint})
	}
}
