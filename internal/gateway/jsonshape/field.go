package jsonshape

import (
	"bytes"

	"github.com/go-json-experiment/json/jsontext"
)

// escapeBytes is the length of \u0041, the longest way to spell an ASCII character.
const escapeBytes = 6

// StringField returns the string that decoding an object into a struct would leave in the field with
// this ASCII name: that of the last member whose name is the same in any letter case. It skips other
// strings without decoding them, and members whose value is no string. It does not check the syntax.
func StringField(data []byte, name string) string {
	var (
		depth      int
		key, value []byte // with their quotes
		inValue    bool   // of a member of the outermost object
	)
	for i := 0; i < len(data); i++ {
		switch data[i] {
		case '"':
			start := i
			i = closingQuote(data, i)
			if depth != 1 || i == len(data) {
				continue
			}
			if !inValue {
				key = data[start : i+1]
			} else if spells(key, name) {
				value = data[start : i+1]
			}
		case '{', '[':
			depth++
		case '}', ']':
			depth--
		case ':':
			inValue = true
		case ',':
			inValue = false
			i = endOfNumbers(data, i) - 1
		}
	}
	if value == nil {
		return ""
	}
	text, _ := jsontext.AppendUnquote(nil, value) // which mends what it complains of
	return string(text)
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
