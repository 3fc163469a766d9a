package setting

import (
	"errors"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// ErrNoKeys refuses a key file that is empty, as one is while it is being written.
var ErrNoKeys = errors.New("it has no keys")

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// KeyFileLines yields the number and the fields of each line that has more than a comment.
func KeyFileLines(text []byte) iter.Seq2[int, []string] {
	return func(yield func(int, []string) bool) {
		number := 0
		for line := range strings.Lines(lineEnds.Replace(string(text))) {
			number++
			// Files that were joined have a byte order mark each.
			fields := strings.Fields(strings.TrimPrefix(line, "\ufeff"))
			comment := slices.IndexFunc(fields, func(field string) bool { return strings.HasPrefix(field, "#") })
			if comment >= 0 {
				fields = fields[:comment]
			}
			if len(fields) > 0 && !yield(number, fields) {
				return
			}
		}
	}
}

// columnTitle matches the letters and digits of what people write over a column of tenants
// or of keys. A rule under a title has none.
var columnTitle = regexp.MustCompile(`^((tenant|user|client|customer|team|org|organi[sz]ation|account|owner|project|name|id|` +
	`terrace|your|api|access|auth|bearer|key|token|secret|password|credential|value)s?)*$`)

// IsColumnTitle reports whether a field of a key file is a heading, which anyone could guess as a key.
func IsColumnTitle(field string) bool {
	return columnTitle.MatchString(strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, field))
}

// ParseKeys reads a file with a key on each line. It skips headings. Its errors never quote the file.
func ParseKeys(text []byte) (keys []string, err error) {
	for number, fields := range KeyFileLines(text) {
		key := Clean(fields[0])
		switch {
		case len(fields) > 1 || !utf8.ValidString(key) || strings.ContainsFunc(key, unicode.IsControl):
			return nil, fmt.Errorf("line %d must be one key and nothing else, in UTF-8; start a heading or a comment with #", number)
		case !IsColumnTitle(key):
			keys = append(keys, key)
		}
	}
	if len(keys) == 0 {
		return nil, ErrNoKeys
	}
	return keys, nil
}
