package responses

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/terrace-kv/terrace/internal/gateway/api/jsonin"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
)

// part is a piece of an item's content or output.
type part struct {
	Type    string `json:"type,omitempty"`
	Text    string `json:"text,omitempty"`
	Refusal string `json:"refusal,omitempty"`
	// Sealed is what one of Codex's agents says to another, which only OpenAI encrypts.
	Sealed string `json:"encrypted_content,omitempty"`

	ImageURL looseString `json:"image_url,omitempty"`
	Detail   looseString `json:"detail,omitempty"`
	Filename looseString `json:"filename,omitempty"`

	// These are a shell command's.
	Stdout  string `json:"stdout,omitempty"`
	Stderr  string `json:"stderr,omitempty"`
	Outcome *struct {
		Type     string `json:"type"`
		ExitCode int    `json:"exit_code"`
	} `json:"outcome,omitempty"`

	Breakpoint *struct {
		Mode string `json:"mode,omitempty"`
		TTL  string `json:"ttl,omitempty"`
	} `json:"prompt_cache_breakpoint,omitempty"`
}

// looseString is empty if the value is no string. Parts of other types may use the same names for anything.
type looseString string

// UnmarshalJSONFrom implements jsonv2.UnmarshalerFrom.
func (s *looseString) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	if d.PeekKind() != '"' {
		return d.SkipValue()
	}
	token, err := d.ReadToken()
	if err == nil {
		*s = looseString(token.String())
	}
	return err
}

// content is a string, or a list of parts.
type content = jsonin.TextOr[part]

func textContent(kind, text string) content { return content{Parts: []part{{Type: kind, Text: text}}} }

// joinText returns content as text, with a placeholder for each part that is not text.
func (c *conversation) joinText(content content) string { return c.join(content, false) }

// joinWithImages is joinText for the places where an external engine takes images.
func (c *conversation) joinWithImages(content content) string { return c.join(content, true) }

func (c *conversation) join(content content, images bool) string {
	if content.Text != nil {
		return *content.Text
	}
	texts := make([]string, len(content.Parts))
	for i := range content.Parts {
		p := &content.Parts[i]
		texts[i] = c.partText(p, images)
		if p.Breakpoint != nil {
			c.breakpoints = append(c.breakpoints, breakpoint{messages: -1, ttl: p.Breakpoint.TTL})
		}
	}
	if len(texts) == 1 && texts[0] == content.Parts[0].Text {
		return texts[0]
	}
	text := chat.Paragraphs(texts...)
	c.copiedBytes += len(text)
	return text
}

func (c *conversation) partText(p *part, images bool) string {
	switch {
	case strings.HasSuffix(p.Type, "text") || p.Type == "refusal" || p.Type == "encrypted_content":
		return cmp.Or(p.Text, p.Refusal, p.Sealed)
	case p.Outcome != nil:
		return commandResult(p)
	case p.Type == "input_image" || p.Type == "computer_screenshot":
		if !images {
			return infer.Omitted("image")
		}
		return c.caller.ImageText(string(p.ImageURL), map[string]any{"detail": string(p.Detail)})
	case p.Filename != "":
		return fmt.Sprintf("%.255s: %s", p.Filename, infer.Omitted(p.Type))
	}
	return cmp.Or(p.Text, infer.Omitted(cmp.Or(p.Type, "part")))
}

// commandResult describes one command of a shell call.
func commandResult(p *part) string {
	lines := []string{fmt.Sprint("Exit code: ", p.Outcome.ExitCode)}
	if p.Outcome.Type == "timeout" {
		lines[0] = "The command timed out."
	}
	if p.Stdout != "" {
		lines = append(lines, "stdout:", p.Stdout)
	}
	if p.Stderr != "" {
		lines = append(lines, "stderr:", p.Stderr)
	}
	return strings.Join(lines, "\n")
}
