package tokenizer

import (
	"strings"
	"unicode/utf8"
)

// SpellMarked returns the text of tokens that a model generated, with their control tokens marked.
// It fails if the text is not valid UTF-8, or has a control token that is not allowed.
func (g *Guard) SpellMarked(ids []int32, allowed func(control string) bool) (text string, ok bool) {
	var marked, plain strings.Builder
	for _, id := range ids {
		piece := string(g.t.TokenBytes(id))
		plain.WriteString(piece)
		if control, known := g.ids[piece]; !known || control != id {
			marked.WriteString(piece)
			continue
		}
		if !allowed(piece) {
			return "", false
		}
		marked.WriteString(markOpen + piece + markClose)
	}
	return marked.String(), utf8.ValidString(plain.String())
}

// TokensWithin returns how many of the leading ids of a marked text lie within its first bytes.
// Where a normaliser has changed the text's length, the count is off by as much.
func (g *Guard) TokensWithin(ids []int32, text string, bytes int) int {
	left := bytes - strings.Count(text[:bytes], markOpen) - strings.Count(text[:bytes], markClose)
	for i, id := range ids {
		left -= len(g.t.pieces[id])
		if left < 0 {
			return i
		}
	}
	return len(ids)
}

// HasMark reports whether a text has a marked control token.
func HasMark(text string) bool { return strings.Contains(text, markOpen) }
