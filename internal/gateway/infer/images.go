package infer

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/terrace-kv/terrace/internal/prompt/chat"
)

// An image travels inside its message's text, between two marks. So it keeps its place when
// messages are merged, and is counted, stored and compared as text is. The marks come off
// when the request for an external engine is built.

// imageMark is random and never leaves the process, so no client's text can hold it.
var imageMark = rand.Text()

const (
	// imageTokens is what routing takes an image to cost, whatever its size in bytes.
	imageTokens = 1024
	// paragraphBreak is what chat.Paragraphs puts between two texts.
	paragraphBreak = "\n\n"
)

var dataURLHead = regexp.MustCompile(`^data:image/[\w.+-]{1,64};base64,`)

// ImageText returns the text that stands for an image in a message, as a paragraph of its own. That is a
// placeholder, unless the engine is external and the URL holds the image itself. An engine would open any
// other URL, be it a local file or a host on its network. options are the fields beside the URL, or nil.
func (c Caller) ImageText(url string, options map[string]any) string {
	if !c.Model.External {
		return Omitted("image")
	}
	head := dataURLHead.FindString(url)
	if head == "" || head == url || strings.ContainsFunc(url[len(head):], notBase64) {
		return placeholder("image", "links and files are not fetched")
	}
	// A number that is missing or of another type is zero, which is left out.
	number := func(name string) float64 {
		value, _ := options[name].(float64)
		return value
	}
	image := imageURL{MaxPatches: number("max_dynamic_patch"), MinPatches: number("min_dynamic_patch"), MaxSide: number("max_long_side_pixel")}
	if detail, _ := options["detail"].(string); detail == "low" || detail == "high" { // the engines know no other but auto, their default
		image.Detail = detail
	}
	header, _ := json.Marshal(image) // its numbers came from JSON
	return imageMark + string(header) + " " + url + imageMark
}

func notBase64(r rune) bool {
	letter := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z'
	digit := '0' <= r && r <= '9'
	return !letter && !digit && r != '+' && r != '/' && r != '='
}

// contentPart is a part of a message in OpenAI's chat API.
type contentPart struct {
	Type  string   `json:"type"`
	Text  string   `json:"text,omitempty"`
	Image imageURL `json:"image_url,omitzero"`
}

type imageURL struct {
	URL    string `json:"url"`
	Detail string `json:"detail,omitempty"`
	// These are SGLang's own.
	MaxPatches float64 `json:"max_dynamic_patch,omitempty"`
	MinPatches float64 `json:"min_dynamic_patch,omitempty"`
	MaxSide    float64 `json:"max_long_side_pixel,omitempty"`
}

// splitImages returns the parts of a text that has images. The breaks beside an image are left to the engine's template.
func splitImages(content string) (parts []contentPart) {
	pieces := strings.Split(content, imageMark)
	for i, piece := range pieces {
		if i%2 == 1 {
			header, url, _ := strings.Cut(piece, " ")
			var image imageURL
			_ = json.Unmarshal([]byte(header), &image) // ImageText wrote it
			image.URL = url
			parts = append(parts, contentPart{Type: "image_url", Image: image})
			continue
		}
		if i > 0 {
			piece = strings.TrimPrefix(piece, paragraphBreak)
		}
		if i < len(pieces)-1 {
			piece = strings.TrimSuffix(piece, paragraphBreak)
		}
		if piece != "" {
			parts = append(parts, contentPart{Type: "text", Text: piece})
		}
	}
	return parts
}

// imageMessages is the messages of a conversation that has images. Each content is a string or a []contentPart.
type imageMessages []map[string]any

// unmarkImages gives each message of an engine's request that has images its list of parts.
func unmarkImages(conversation *chat.Request, fields map[string]any) error {
	if !slices.ContainsFunc(conversation.Messages, func(m chat.Message) bool { return strings.Contains(m.Content, imageMark) }) {
		return nil
	}
	text, err := json.Marshal(fields["messages"])
	if err != nil {
		return err
	}
	var messages imageMessages
	if err := json.Unmarshal(text, &messages); err != nil {
		return err
	}
	for _, message := range messages {
		if content, _ := message["content"].(string); strings.Contains(content, imageMark) {
			message["content"] = splitImages(content)
		}
	}
	fields["messages"] = messages
	return nil
}

// forRouting returns a copy in which each image is its hash, repeated to the length of imageTokens.
func (messages imageMessages) forRouting() imageMessages {
	messages = slices.Clone(messages)
	for i, message := range messages {
		parts, ok := message["content"].([]contentPart)
		if !ok {
			continue
		}
		parts = slices.Clone(parts)
		for j := range parts {
			if image := &parts[j].Image; image.URL != "" {
				hash := fmt.Sprintf("%x", sha256.Sum256([]byte(image.URL)))
				image.URL = strings.Repeat(hash, imageTokens*routingTokenBytes/len(hash))
			}
		}
		messages[i] = maps.Clone(message)
		messages[i]["content"] = parts
	}
	return messages
}
