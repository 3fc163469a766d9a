package jsonshape

import (
	"bytes"
	"iter"

	"github.com/go-json-experiment/json/jsontext"
)

// escapeBytes is the length of \u0041, the longest way to spell an ASCII character.
const escapeBytes = 6

// StringField returns the string that decoding an object into a struct would leave in the field with
// this ASCII name: that of the last member whose name is the same in any letter case. It skips
// members whose value is no string. It does not check the syntax.
func StringField(data []byte, name string) string {
	var last []byte
	for key, value := range members(data) {
		if spells(key, name) && bytes.HasPrefix(value, []byte(`"`)) {
			last = value
		}
	}
	return String(last)
}

// Fields returns the JSON of an object's last member of each ASCII name, in any letter
// case, or nil where it has none. It copies nothing, and does not check the syntax.
func Fields(data []byte, names ...string) map[string][]byte {
	fields := map[string][]byte{}
	for key, value := range members(data) {
		for _, name := range names {
			if spells(key, name) {
				fields[name] = value
			}
		}
	}
	return fields
}

// String returns the text of a JSON string, or "" for any other value.
func String(value []byte) string {
	text, _ := jsontext.AppendUnquote(nil, value) // which mends what it complains of
	return string(text)
}

// members yields the quoted key and the value of each member of the outermost object.
// It skips strings without decoding them.
func members(data []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		var key []byte
		depth := 0
		// valueStart is zero between a member's end and the next colon.
		valueStart := 0
		endMember := func(end int) (goOn bool) {
			start := valueStart
			valueStart = 0
			return start == 0 || yield(key, bytes.TrimSpace(data[start:end]))
		}
		for i := 0; i < len(data); i++ {
			switch data[i] {
			case '"':
				start := i
				i = closingQuote(data, i)
				if depth == 1 && valueStart == 0 && i < len(data) {
					key = data[start : i+1]
				}
			case '{', '[':
				depth++
			case '}', ']':
				depth--
				if depth == 0 && !endMember(i) {
					return
				}
			case ':':
				if depth == 1 {
					valueStart = i + 1
				}
			case ',':
				if depth == 1 && !endMember(i) {
					return
				}
				i = endOfNumbers(data, i) - 1
			}
		}
	}
}

// spells reports whether a quoted key is a name, in any letter case.
func spells(key []byte, name string) bool {
	if len(key) < len(name)+2 || len(key) > escapeBytes*len(name)+2 {
		return false
	}
	var buffer [64]byte
	text, _ := jsontext.AppendUnquote(buffer[:0], key)
	return bytes.EqualFold(text, []byte(name))
}
