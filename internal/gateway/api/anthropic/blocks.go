package anthropic

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/terrace-kv/terrace/internal/gateway/api/jsonin"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
)

// This file turns the content blocks that a model reads into text.

// block has the fields of every type of content block. A body may have a million blocks, so
// the fields of rare types are pointers, which keeps it within jsonshape's estimate.
type block struct {
	Type         string               `json:"type"`
	Text         string               `json:"text"`
	Content      jsonin.TextOr[block] `json:"content"`
	CacheControl *cacheControl        `json:"cache_control"`

	Thinking  string `json:"thinking"`
	Signature string `json:"signature"`

	// These are for calls and their results.
	ID        string          `json:"id"`
	Name      string          `json:"name"`
	Toolset   *string         `json:"toolset_name"`
	Input     json.RawMessage `json:"input"`
	ToolUseID string          `json:"tool_use_id"`
	IsError   bool            `json:"is_error"`

	// Source is an object in images and documents, and a string in search results.
	Source  *jsonin.TextOr[source] `json:"source"`
	Title   *string                `json:"title"`
	Context *string                `json:"context"`
	// Citations is an object in documents and search results, and a list in text.
	Citations       *jsonin.TextOr[citations] `json:"citations"`
	Transformations *transformations          `json:"transformations"`

	ToolName    *string       `json:"tool_name"`
	Tool        *toolTarget   `json:"tool"`
	ToolChanges *[]toolChange `json:"tool_changes"`

	// These are a browser's state.
	Tabs         *json.RawMessage `json:"tabs"`
	StateChanges *json.RawMessage `json:"state_changes"`
}

type source struct {
	Type      string               `json:"type"`
	MediaType string               `json:"media_type"`
	Data      string               `json:"data"`
	URL       string               `json:"url"`
	Content   jsonin.TextOr[block] `json:"content"`
}

type citations struct {
	Enabled bool `json:"enabled"`
}

type transformations struct {
	Oversized string `json:"oversized_image"`
}

// place names a block in errors. It is a function because few blocks are ever named.
type place func() string

// field names one of the block's fields, or one of the request's own if p gives no name.
func (p place) field(name string) string { return strings.TrimPrefix(p()+"."+name, ".") }

func (p place) item(list string, i int) place {
	return func() string { return fmt.Sprintf("%s.%s[%d]", p(), list, i) }
}

func textBlock(text string) block { return block{Type: "text", Text: text} }

// orZero returns what an optional field holds.
func orZero[T any](field *T) (value T) {
	if field != nil {
		return *field
	}
	return value
}

func (b *block) source() source {
	if b.Source == nil || len(b.Source.Parts) == 0 {
		return source{}
	}
	return b.Source.Parts[0]
}

// text returns what a block says. known is false for a type that it does not read.
func (c *conversation) text(b *block, at place) (text string, known bool, err error) {
	switch b.Type {
	case "text":
		text = b.Text
	case "image":
		text, err = c.image(b, at)
	case "document":
		text, err = c.document(b, at)
	case "search_result":
		text, err = c.searchResult(b, at)
	case "container_upload":
		text = infer.Omitted("file")
	case "audio", "input_audio", "video", "file", "input_file", "image_url", "input_image": // which proxies pass on from other APIs
		text = infer.Omitted(b.Type)
	case "browser_state":
		text = browserState(b)
	case "tool_reference":
		text = c.tools.load(orZero(b.ToolName))
	case "tool_addition", "tool_removal":
		text, err = c.tools.change(toolChange{Type: b.Type, Tool: b.Tool}, at)
	default:
		return "", false, nil
	}
	return text, true, err
}

func unknownBlock(b *block, at place) error {
	return infer.Invalid(at(), "has type %.40q, which is not supported there", b.Type)
}

func (c *conversation) image(b *block, at place) (string, error) {
	if orZero(b.Transformations).Oversized == "error" {
		return "", infer.Invalid(at.field("transformations.oversized_image"), "cannot be error, since the model's limits on images are not known here")
	}
	if c.inAssistant { // whose text may be the start of the reply, where an engine takes no image
		return infer.Omitted("image"), nil
	}
	source := b.source()
	url := source.URL
	if source.Type == "base64" && c.caller.Model.External { // the built-in engine has no use for the copy
		url = "data:" + source.MediaType + ";base64," + source.Data
	}
	return c.caller.ImageText(url, nil), nil
}

func (c *conversation) document(b *block, at place) (string, error) {
	if err := refuseCitations(b, at); err != nil {
		return "", err
	}
	var text string
	var err error
	switch source := b.source(); source.Type {
	case "text":
		text = source.Data
	case "content":
		text, err = c.passages(source.Content, at, "source.content")
	default:
		text = infer.Omitted(b.Type)
	}
	return chat.Paragraphs(labelled("Title", b.Title), labelled("Context", b.Context), text), err
}

func (c *conversation) searchResult(b *block, at place) (string, error) {
	if err := refuseCitations(b, at); err != nil {
		return "", err
	}
	text, err := c.passages(b.Content, at, "content")
	return chat.Paragraphs(labelled("Title", b.Title), orZero(orZero(b.Source).Text), text), err
}

// passages joins the content of a document or a search result, which nests no further.
func (c *conversation) passages(content jsonin.TextOr[block], parent place, list string) (string, error) {
	blocks := content.List(textBlock)
	texts := make([]string, len(blocks))
	for i := range blocks {
		b, at := &blocks[i], parent.item(list, i)
		if b.Type != "text" && b.Type != "image" {
			return "", unknownBlock(b, at)
		}
		if err := c.noteHint(b.CacheControl, at); err != nil {
			return "", err
		}
		var err error
		texts[i], _, err = c.text(b, at)
		if err != nil {
			return "", err
		}
	}
	return chat.Paragraphs(texts...), nil
}

func labelled(label string, text *string) string {
	if orZero(text) == "" {
		return ""
	}
	return label + ": " + *text
}

func refuseCitations(b *block, at place) error {
	if given := orZero(b.Citations).Parts; len(given) > 0 && given[0].Enabled {
		return infer.Invalid(at.field("citations"), "cannot be enabled, since replies have no citations")
	}
	return nil
}

func browserState(b *block) string {
	var lines []string
	if b.Tabs != nil {
		lines = append(lines, "Open tabs: "+chat.Spell(*b.Tabs))
	}
	if b.StateChanges != nil {
		lines = append(lines, "Changes: "+chat.Spell(*b.StateChanges))
	}
	return strings.Join(lines, "\n")
}
