package parse

import (
	"bytes"
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
)

// Parameter is what a schema says about one argument, whose value a model writes as raw text.
type Parameter struct {
	// types has its JSON types, with integers as numbers. If there are none, any will do.
	types []string
	// listed has the strings of its enums, sorted.
	listed []string
}

// Takes reports whether the argument may have a JSON type.
func (p Parameter) Takes(kind string) bool {
	return len(p.types) == 0 || slices.Contains(p.types, kind)
}

func (p Parameter) isFreeText() bool {
	return slices.Equal(p.types, []string{"string"}) && len(p.listed) == 0
}

func (p Parameter) lists(text string) bool {
	_, found := slices.BinarySearch(p.listed, text)
	return found
}

// Read returns a value as JSON of one of the argument's types if it reads as that, and otherwise as a string.
func (p Parameter) Read(value string) string {
	text := strings.TrimSpace(value)
	text = cmp.Or(pythonWords[text], text)
	var decoded any
	if json.Unmarshal([]byte(text), &decoded) != nil {
		return quote(value)
	}
	kind := typeOf(decoded)
	isWord := kind == "null" || kind == "boolean"
	if kind == "string" || isWord && p.lists(value) {
		return quote(value)
	}
	if p.Takes(kind) || kind == "null" && !p.Takes("string") {
		return text
	}
	return quote(value)
}

// looseNumber matches the numbers of Python and of prose, and has their sign, whole part, fraction and exponent.
var looseNumber = regexp.MustCompile(`^(?:\+|(-))?0*(\d+(?:_\d+)*)?(?:\.(\d*))?([eE][+-]?\d+)?$`)

// mend respells a value that a model wrote in another way than Read takes it.
func (p Parameter) mend(value string) string {
	text := strings.TrimSpace(value)
	if p.lists(value) {
		return value
	}
	unquoted := withoutQuotes(text)
	switch {
	case p.lists(unquoted):
		return unquoted
	case len(p.types) == 0 && strings.IndexAny(text, "[{") == 0:
		return p.mendContainer(text, value)
	case p.Takes("string"):
		return value // it fits as it is
	}
	text = strings.TrimSpace(unquoted)
	switch lower := strings.ToLower(text); {
	case lower == "true", lower == "false", lower == "null":
		return p.ifRead(lower, value)
	case lower == "none", text == "" && p.Takes("null"):
		return "null"
	case strings.IndexAny(text, "[{(") == 0:
		return p.mendContainer(text, value)
	}
	mantissa, _, _ := strings.Cut(strings.ToLower(text), "e")
	if match := looseNumber.FindStringSubmatch(text); match != nil && strings.ContainsAny(mantissa, "0123456789") {
		number := match[1] + cmp.Or(strings.ReplaceAll(match[2], "_", ""), "0")
		if match[3] != "" {
			number += "." + match[3]
		}
		return p.ifRead(number+match[4], value)
	}
	return value
}

// mendContainer takes lists and objects as Python prints them, since some templates do.
func (p Parameter) mendContainer(text, value string) string {
	if !json.Valid([]byte(text)) {
		text = fromPython(text)
	}
	return p.ifRead(text, value)
}

// ifRead returns mended if that is read as one of the argument's types, and otherwise the value as it was.
func (p Parameter) ifRead(mended, value string) string {
	if strings.HasPrefix(p.Read(mended), `"`) {
		return value
	}
	return mended
}

// withoutQuotes returns the content of a JSON or Python string, and any other text as it is.
func withoutQuotes(text string) string {
	if strings.IndexAny(text, `"'`) != 0 {
		return text
	}
	content, rest, ok := pythonString(text[1:], text[0])
	if !ok || rest != "" {
		return text
	}
	return content
}

func quote(text string) string {
	var b bytes.Buffer
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // a string always encodes
	return strings.TrimSuffix(b.String(), "\n")
}
