package tokenizer

import (
	"context"
	"regexp"
	"strings"

	"github.com/terrace-kv/terrace/internal/prompt/tokenizer/bpe"
)

// Mark wraps control tokens in two bytes that UTF-8 never uses. No way of
// cutting, joining or normalising valid text can produce them.
const (
	markOpen  = "\xff"
	markClose = "\xfe"
)

// barrier is a third byte that UTF-8 never uses. No merge crosses it, and it yields no token.
const barrier = "\xfd"

var (
	// bracketed tells tags from added tokens that are words or white space.
	bracketed = regexp.MustCompile(`^\s*[<\[◁].*[>\]▷]\s*$`)
	// controlTag matches the tags that steer a model even if its template
	// never writes them.
	controlTag = regexp.MustCompile(`(?i)^<[|｜].*[|｜]>$|^[<\[]/?(think|reasoning|tool|function)[\w-]*[>\]]$`)
)

// Guard encodes text in which only marked control tokens count, and all other
// control text is ordinary text. It is safe for concurrent use.
type Guard struct {
	t       *Tokenizer
	control bpe.Set // the added control tokens
	merged  matcher // think and tool tags that are ordinary vocabulary
	ids     map[string]int32
	matcher matcher // all control tokens

	segments *segments
	// owner keeps the guard's segments apart from those of the others that share the cache.
	owner uint64
}

// NewGuard returns the guard for a chat template, given its literal text.
// Control tokens are the special tokens, think and tool tags, and any other
// added tag that the template writes.
func (t *Tokenizer) NewGuard(templateText string) *Guard {
	g := &Guard{
		t:        t,
		control:  make(bpe.Set, len(t.pieces)),
		ids:      map[string]int32{},
		segments: newSegments(reuseBytes),
		owner:    guards.Add(1),
	}
	for i := range t.added {
		a := &t.added[i]
		if a.Special || controlTag.MatchString(a.Content) ||
			bracketed.MatchString(a.Content) && strings.Contains(templateText, a.Content) {
			g.control[a.ID] = true
			g.ids[a.Content] = a.ID
			g.matcher.add(a.Content, a)
		}
	}
	for id, piece := range t.pieces {
		if _, known := g.ids[piece]; !known && !g.control[id] && controlTag.MatchString(piece) {
			tag := &addedToken{ID: int32(id), Content: piece}
			g.ids[piece] = tag.ID
			g.matcher.add(piece, tag)
			g.merged.add(piece, tag)
		}
	}
	return g
}

// breakTags returns s[from:to] with a barrier inside each unmarked tag that
// merging could build. Banning the tag's id would deny it to the template too.
func (g *Guard) breakTags(s string, from, to int, marks []mark) string {
	var b strings.Builder
	for at := from; ; {
		tag, start, end := g.merged.find(s[:to], at, nil, nil)
		if tag == nil {
			return b.String() + s[from:to]
		}
		at = end
		if !isMarked(marks, mark{end, tag.ID}) {
			// A tag's first character is one byte, and another tag may start inside it.
			b.WriteString(s[from:start+1] + barrier)
			from, at = start+1, start+1
		}
	}
}

// Mark returns trusted text with its control tokens marked. The result is not
// valid UTF-8 if it has any.
func (g *Guard) Mark(trusted string) string {
	var b strings.Builder
	for at := 0; ; {
		token, start, end := g.matcher.find(trusted, at, nil, nil)
		if token == nil {
			return b.String() + trusted[at:]
		}
		b.WriteString(trusted[at:start] + markOpen + token.Content + markClose)
		at = end
	}
}

// Unmark returns text without its marks.
func Unmark(text string) string {
	return strings.ReplaceAll(strings.ReplaceAll(text, markOpen, ""), markClose, "")
}

// Encode returns the ids of text made of results of Mark and of valid UTF-8.
// It adds no BOS. The text is encoded as a whole, so merges cross the joints.
func (g *Guard) Encode(text string) []int32 {
	plain, marks := g.findMarks(text)
	ids, _ := g.t.encode(context.Background(), nil, plain, g, marks, nil) // only a context that ends makes it fail
	return ids
}

// findMarks returns text without its marks, and where they were.
func (g *Guard) findMarks(text string) (string, []mark) {
	var (
		plain strings.Builder
		marks []mark
	)
	plain.Grow(len(text))
	for part := range strings.SplitAfterSeq(text, markClose) {
		part, closed := strings.CutSuffix(part, markClose)
		for between := range strings.SplitSeq(part, markOpen) {
			plain.WriteString(between)
		}
		if open := strings.LastIndex(part, markOpen); closed && open >= 0 {
			if id, ok := g.ids[part[open+len(markOpen):]]; ok {
				marks = append(marks, mark{plain.Len(), id})
			}
		}
	}
	return plain.String(), marks
}
