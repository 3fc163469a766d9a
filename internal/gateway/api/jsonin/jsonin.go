// Package jsonin decodes JSON that people wrote. Its errors speak of JSON and
// name the field, and it bounds what a document can cost before decoding it.
package jsonin

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"unicode/utf8"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
	"github.com/terrace-kv/terrace/internal/gateway/admission"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/gateway/jsonshape"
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
	if _, err := jsonshape.Measure(body); err != nil {
		return malformed("%v", err)
	}
	err := jsonv2.Unmarshal(body, v, onePass)
	if err == nil {
		return nil
	}
	// encoding/json reports a fault of syntax before any of type, in plainer words. It must not decode
	// into v: it goes on past a value of the wrong type, and may make a large struct for each.
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(body, new(struct{}))); ok {
		return malformed("malformed JSON at byte %d: %v", int(syntax.Offset)+skipped, syntax)
	}
	return describe(err)
}

// describe words a fault of type.
func describe(err error) error {
	wrong, ok := errors.AsType[*jsonv2.SemanticError](err)
	if !ok || wrong.GoType == nil {
		return malformed("malformed JSON: %.200s", err)
	}
	var names []string
	for name := range wrong.JSONPointer.Tokens() {
		if strings.Trim(name, "0123456789") != "" { // which is an index
			names = append(names, fmt.Sprintf("%.80s", name))
		}
	}
	kinds := map[jsontext.Kind]string{'"': "string", '0': "number", 't': "bool", 'f': "bool", '[': "array", '{': "object"}
	field := strings.Join(names, ".")
	found := article(cmp.Or(kinds[wrong.JSONKind], "value"))
	switch {
	case field == "":
		return malformed("expected a JSON object, got %s", found)
	case errors.Is(wrong.Err, strconv.ErrRange):
		return infer.Invalid(field, "is out of range: %.40s", wrong.JSONValue)
	}
	return infer.Invalid(field, "has %s where %s is expected, near byte %d", found, expected(wrong.GoType), wrong.ByteOffset)
}

// Reserve grows the claim of ctx to cover a body and its parsing. The claim has held bytes of that already.
func Reserve(ctx context.Context, body []byte, held int64) error {
	cost, err := jsonshape.Cost(body)
	if err != nil {
		return malformed("%v", err)
	}
	claim := admission.From(ctx)
	// Rendering makes a template's values of the same parts again.
	claim.Expect(2*cost + (jsonshape.LikelyCopies-2*jsonshape.Copies)*int64(len(body)))
	defer claim.Expect(0)
	return claim.Grow(ctx, cost-held)
}

func malformed(format string, args ...any) error {
	return infer.Errorf(http.StatusBadRequest, "", format, args...)
}

func article(kind string) redact.Safe {
	switch kind {
	case "bool":
		return "a boolean"
	case "array", "object":
		return redact.Safe("an " + kind)
	}
	return redact.Safe("a " + kind)
}

func expected(t reflect.Type) redact.Safe {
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
