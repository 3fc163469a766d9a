package parse

import (
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
)

const pairBytes = len(`\ud83d\ude00`)

var (
	// numberKey matches a key of a dictionary that is an integer.
	numberKey     = regexp.MustCompile(`^(-?\d+)\s*:`)
	surrogatePair = regexp.MustCompile(`^\\u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2}`)
)

// pythonWords are how templates print these values, and so how models write them.
var pythonWords = map[string]string{"True": "true", "False": "false", "None": "null"}

// pythonTypes has JSON's name for each type that schemas written by hand call by Python's.
var pythonTypes = map[string]string{
	"str": "string", "int": "number", "float": "number", "bool": "boolean", "list": "array", "tuple": "array", "dict": "object",
}

// fromPython respells a Python literal as JSON. Given anything else, it returns text that is not JSON.
func fromPython(text string) string {
	var out strings.Builder
	for text != "" {
		n := 1
		switch c := text[0]; c {
		case '\'', '"':
			value, rest, ok := pythonString(text[1:], c)
			if !ok {
				return ""
			}
			out.WriteString(quote(value))
			n = len(text) - len(rest)
		case '(':
			out.WriteByte('[')
		case ')':
			out.WriteByte(']')
		case ',':
			if next := strings.TrimLeft(text[1:], whiteSpace); next == "" || !strings.Contains(")]}", next[:1]) {
				out.WriteByte(c)
			}
		default:
			spelled := text[:1]
			if key := numberKey.FindStringSubmatch(text); key != nil {
				out.WriteString(quote(key[1]))
				text = text[len(key[1]):]
				continue
			}
			if digits := len(text) - len(strings.TrimLeft(text, "0123456789")); digits > 0 {
				spelled, n = text[:digits], digits
			}
			for word, inJSON := range pythonWords {
				if strings.HasPrefix(text, word) {
					spelled, n = inJSON, len(word)
				}
			}
			out.WriteString(spelled)
		}
		text = text[n:]
	}
	return out.String()
}

// pythonString reads a string from after its opening quote.
func pythonString(text string, closing byte) (value, rest string, ok bool) {
	var b strings.Builder
	for text != "" && text[0] != closing {
		r, _, tail, err := strconv.UnquoteChar(text, closing)
		switch {
		case strings.HasPrefix(text, `\'`), strings.HasPrefix(text, `\"`):
			r, tail = rune(text[1]), text[2:]
		case strings.HasPrefix(text, `\/`) && closing == '"': // JSON's escapes, beside Python's words
			r, tail = '/', text[2:]
		case err != nil && surrogatePair.MatchString(text):
			var pair string
			_ = json.Unmarshal([]byte(`"`+text[:pairBytes]+`"`), &pair) // the pattern has checked it
			r, tail = []rune(pair)[0], text[pairBytes:]
		case err != nil: // an unknown escape keeps its backslash
			r, tail = '\\', text[1:]
		}
		b.WriteRune(r)
		text = tail
	}
	rest, ok = strings.CutPrefix(text, string(closing))
	return b.String(), rest, ok
}
