// Package jsonin decodes JSON that people wrote. Its errors speak of JSON and
// name the field, and it bounds what a document can cost before decoding it.
package jsonin

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"reflect"
	"strings"
	"unicode"
	"unicode/utf8"

	jsonv2 "github.com/go-json-experiment/json"
	jsonv1 "github.com/go-json-experiment/json/v1"

	"github.com/terrace-kv/terrace/internal/gateway/infer"
)

// A few bytes of JSON can decode to a few hundred, so size alone is no bound.
const (
	maxDepth      = 128
	maxContainers = 1 << 20
	maxValues     = 1 << 22
)

// onePass accepts what encoding/json does, without a first pass to check the syntax.
var onePass = jsonv2.JoinOptions(jsonv1.DefaultOptionsV1(), jsonv1.ReportErrorsWithLegacySemantics(false))

// Decode reads a JSON object, after any byte order mark, into the struct or map
// that v points to. Its errors are 400s.
func Decode(data []byte, v any) error {
	body := bytes.TrimPrefix(data, []byte("\ufeff"))
	skipped := len(data) - len(body)
	if !utf8.Valid(body) { // strings would be mended, but not the values that stay raw
		body = bytes.ToValidUTF8(body, []byte("\ufffd"))
	}
	if err := CheckShape(body); err != nil {
		return malformed("%v", err)
	}
	if jsonv2.Unmarshal(body, v, onePass) == nil {
		return nil
	}
	// encoding/json reports a fault of syntax before any of type, in plainer words.
	err := json.Unmarshal(body, v)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return malformed("malformed JSON at byte %d: %v", int(syntax.Offset)+skipped, syntax)
	}
	wrong, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok {
		return err
	}
	found, number, _ := strings.Cut(wrong.Value, " ")
	field := fieldPath(wrong.Field)
	switch {
	case field == "":
		return malformed("expected a JSON object, got %s", article(found))
	case number != "":
		return infer.Invalid(field, "is out of range: %.40s", number)
	}
	return infer.Invalid(field, "has %s where %s is expected, near byte %d", article(found), expected(wrong.Type), wrong.Offset)
}

func malformed(format string, args ...any) error {
	return &infer.Error{Status: http.StatusBadRequest, Message: fmt.Sprintf(format, args...)}
}

// fieldPath drops the names of embedded structs, which encoding/json includes.
// They are told from JSON fields by their capital letter.
func fieldPath(path string) string {
	var kept []string
	for part := range strings.SplitSeq(path, ".") {
		if !strings.ContainsFunc(part, unicode.IsUpper) {
			kept = append(kept, part)
		}
	}
	return strings.Join(kept, ".")
}

func article(kind string) string {
	switch kind {
	case "bool":
		return "a boolean"
	case "array", "object":
		return "an " + kind
	}
	return "a " + kind
}

func expected(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Bool:
		return "true or false"
	case reflect.String:
		return "a string"
	case reflect.Slice:
		return "an array"
	case reflect.Struct, reflect.Map:
		return "an object"
	}
	return "a number"
}

// CheckShape refuses JSON that nests too deeply or has too many parts. It does
// not check the syntax.
func CheckShape(data []byte) error {
	depth, containers, values := 0, 0, 0
	for i := 0; i < len(data); i++ {
		switch data[i] {
		case '"':
			i = closingQuote(data, i)
		case '{', '[':
			if depth++; depth > maxDepth {
				return fmt.Errorf("the JSON nests more than %d levels deep", maxDepth)
			}
			if containers++; containers > maxContainers {
				return fmt.Errorf("the JSON has more than %d objects and arrays", maxContainers)
			}
		case '}', ']':
			depth--
		case ',':
			if values++; values >= maxValues {
				return fmt.Errorf("the JSON has more than %d values", maxValues)
			}
		}
	}
	return nil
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

// Integer converts an optional number that must be whole, however it is
// spelled, and at least low. One beyond 32 bits saturates.
func Integer(param string, number *float64, low int) (*int, error) {
	switch {
	case number == nil:
		return nil, nil
	case *number != math.Trunc(*number):
		return nil, infer.Invalid(param, "must be a whole number, got %v", *number)
	case *number < float64(low):
		return nil, infer.Invalid(param, "must be at least %d, got %v", low, *number)
	}
	return new(int(min(*number, math.MaxInt32))), nil
}

// TokenIDs converts a decoded array of token ids.
func TokenIDs(param string, items []any) ([]int32, error) {
	ids := make([]int32, len(items))
	for i, item := range items {
		number, ok := item.(float64)
		if !ok || number != math.Trunc(number) {
			return nil, infer.Invalid(param, "must hold whole numbers as token ids, and item %d is not one", i)
		}
		if math.Abs(number) > math.MaxInt32 {
			return nil, infer.Invalid(param, "has token id %v, which is outside the vocabulary", number)
		}
		ids[i] = int32(number)
	}
	return ids, nil
}
