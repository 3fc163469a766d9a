// Package jsonshape measures JSON without decoding it. A few bytes of it can
// decode to a few hundred, so its length alone says little of what it will cost.
package jsonshape

import (
	"bytes"
	"unicode/utf8"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
)

// The limits on a document.
const (
	MaxDepth      = 128
	maxContainers = 1 << 20
	maxValues     = 1 << 22
)

// What the parts of a document may take once decoded, with the slack of a growing slice.
const (
	// containerBytes covers the largest struct of a request, and a map with smallObject members.
	// A null in a list of structs takes as much.
	containerBytes = 560
	smallObject    = 8
	memberBytes    = 16
	// wideMemberBytes is for each member past those.
	wideMemberBytes = 160
	elementBytes    = 64
	// indentBytes is the widest indentation that templates use for a level.
	indentBytes = 4
)

const (
	// Copies is how many copies of a document's text may exist while it is decoded and converted.
	Copies = 6
	// LikelyCopies adds those that rendering and tokenising take, if all of it is a prompt.
	LikelyCopies = 26
)

// Shape is the measure of a document.
type Shape struct {
	// Parts is the memory that its objects, arrays and values may take, beside their text.
	Parts int64
	// Indentation is what printing it over several lines may add.
	Indentation int64
}

// Measure refuses JSON that nests too deeply or has too many parts. It does not check the syntax.
func Measure(data []byte) (s Shape, err error) {
	var (
		depth, containers, values int
		members                   [MaxDepth + 1]int32 // so far, in each open container
		last                      byte                // the last bracket or comma
	)
	for i := 0; i < len(data); i++ {
		switch data[i] {
		case '"':
			i = closingQuote(data, i)
		case '{', '[':
			depth++
			containers++
			if depth > MaxDepth {
				return s, redact.Errorf("the JSON nests more than %d levels deep", MaxDepth)
			}
			if containers > maxContainers {
				return s, redact.Errorf("the JSON has more than %d objects and arrays", maxContainers)
			}
			members[depth] = 0
			s.Parts += containerBytes
			s.Indentation += 2 * indentBytes * int64(depth)
			last = data[i]
		case '}', ']':
			depth = max(depth-1, 0)
			last = '}'
		case 'n':
			if members[depth] == 0 {
				s.Parts += containerBytes
			}
		case ':':
			members[depth]++
			s.Parts += memberBytes
			if members[depth] > smallObject {
				s.Parts += wideMemberBytes
			}
		case ',':
			// A prompt may have a million token ids, so a run of numbers is taken at once.
			end := endOfNumbers(data, i)
			commas := bytes.Count(data[i:end], []byte{','})
			i = end - 1
			values += commas
			if values >= maxValues {
				return s, redact.Errorf("the JSON has more than %d values", maxValues)
			}
			elements := commas
			if last == '}' {
				elements--
			}
			if members[depth] == 0 {
				s.Parts += elementBytes * int64(elements)
			}
			s.Indentation += indentBytes * int64(depth) * int64(commas)
			last = ','
		}
	}
	return s, nil
}

// inNumbers has the bytes of a list of whole numbers.
var inNumbers = func() (set [256]bool) {
	for _, c := range "0123456789, " {
		set[c] = true
	}
	return set
}()

// endOfNumbers returns where the run of those bytes that starts at data[at] ends.
func endOfNumbers(data []byte, at int) int {
	for at < len(data) && inNumbers[data[at]] {
		at++
	}
	return at
}

// closingQuote returns where the string that opens at data[at] ends, or len(data).
func closingQuote(data []byte, at int) int {
	for {
		n := bytes.IndexByte(data[at+1:], '"')
		if n < 0 {
			return len(data)
		}
		at += 1 + n
		backslashes := 0
		for data[at-1-backslashes] == '\\' {
			backslashes++
		}
		if backslashes%2 == 0 {
			return at
		}
	}
}

// Cost returns the most memory that a request's body takes, with all that parsing makes of it.
func Cost(body []byte) (int64, error) {
	s, err := Measure(body)
	text := len(body)
	if !utf8.Valid(body) { // every other byte may become three
		text *= 2
	}
	// Parts of a request are encoded again, which spells each of these in six bytes.
	for _, escaped := range []string{"<", ">", "&", "\u2028", "\u2029"} {
		text += 5 * bytes.Count(body, []byte(escaped))
	}
	return Copies*int64(text) + s.Parts, err
}
