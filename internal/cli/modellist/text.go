package modellist

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// In text, a comma ends an item, and a semicolon or a new line ends a model. An item is KEY=VALUE, or
// a value alone. That is the model if it comes first, and otherwise one more for the key before it.
// A value that has one of those separators is in double quotes, or is a JSON object or array.

const (
	separators = ",;\n"
	blanks     = " \t\r"
)

// keyPattern does not match a path that has an equals sign, such as runs/step=100.
var keyPattern = regexp.MustCompile(`^([A-Za-z_-]+)[ \t]*=`)

func readText(text string) (all []Settings, err error) {
	var s Settings
	key := modelKey
	for rest := text + ";"; rest != ""; rest = rest[1:] {
		rest = strings.TrimLeft(rest, blanks)
		match := keyPattern.FindStringSubmatch(rest)
		if match != nil {
			key = plainKey(match[1])
			rest = strings.TrimLeft(rest[len(match[0]):], blanks)
		}
		var value any
		value, rest, err = cutValue(rest)
		if err == nil && (match != nil || value != "") {
			err = s.add(key, value)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", key, err)
		}
		if rest[0] != ',' && s != nil {
			all = append(all, s)
			s = nil
			key = modelKey
		}
	}
	if all == nil {
		return nil, errors.New("expected a model or its settings, got nothing")
	}
	return all, nil
}

// cutValue reads the value at the start of text, which ends with a semicolon. The rest starts with a separator.
func cutValue(text string) (value any, rest string, err error) {
	length := strings.IndexAny(text, separators)
	switch text[0] {
	case '"':
		var quoted string
		quoted, err = strconv.QuotedPrefix(text)
		length = len(quoted)
		value, _ = strconv.Unquote(quoted) // which fails only if the line above did
	case '{', '[':
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		err = decoder.Decode(&value)
		length = int(decoder.InputOffset())
	default:
		value = strings.TrimRight(text[:length], blanks)
	}
	if err != nil {
		return nil, "", fmt.Errorf("%.80q is neither whole JSON nor text in closed quotes", strings.TrimSuffix(text, ";"))
	}
	rest = strings.TrimLeft(text[length:], blanks)
	if !strings.ContainsAny(rest[:1], separators) {
		return nil, "", fmt.Errorf("expected a comma after %.80s", text[:length])
	}
	return value, rest, nil
}
