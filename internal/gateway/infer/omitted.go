package infer

import (
	"fmt"
	"strings"
)

// Omitted stands for an image, a sound or a file, anywhere in a conversation. Clients send their whole
// history with each turn, so a refusal would end the conversation for good. kind is the API's
// type for the part, such as "image", "input_audio" or "video_url".
func Omitted(kind string) string {
	kind = strings.TrimPrefix(kind, "input_")
	kind = strings.TrimSuffix(kind, "_url")
	return placeholder(kind, "this model reads only text")
}

func placeholder(kind, reason string) string {
	return fmt.Sprintf("[%.40s omitted: %s, so you cannot see it]", kind, reason)
}
