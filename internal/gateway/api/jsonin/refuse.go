package jsonin

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/terrace-kv/terrace/internal/gateway/infer"
)

// maxHarmlessBytes is longer than any harmless value, however it is indented.
const maxHarmlessBytes = 1024

// Refuse returns a 400 that names a field, unless its value is absent, null or one of harmless.
// Those are compact JSON with sorted keys, such as `1`, `"auto"` or `[]`. The message ends
// with advice, which may be empty.
func Refuse(param string, value json.RawMessage, advice string, harmless ...string) error {
	if Absent(value) {
		return nil
	}
	if len(value) <= maxHarmlessBytes {
		canonical := jsontext.Value(bytes.Clone(value))
		if canonical.Canonicalize() == nil && slices.Contains(harmless, string(canonical)) {
			return nil
		}
	}
	var more string
	if len(harmless) > 0 {
		more += " unless it is " + harmless[0]
	}
	if advice != "" {
		more += "; " + advice
	}
	return infer.Invalid(param, "is not supported%s", more)
}

// Absent reports whether a field was left out, or is null.
func Absent(value json.RawMessage) bool { return len(value) == 0 || string(value) == "null" }
