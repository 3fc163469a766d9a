package infer

import (
	_ "embed"
	"regexp"
	"strings"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
)

// fieldList has the names of the APIs' fields. A test checks that it lacks none.
//
//go:embed fieldnames.txt
var fieldList string

var fieldNames = func() map[string]bool {
	names := map[string]bool{}
	for name := range strings.FieldsSeq(fieldList) {
		names[name] = true
	}
	return names
}()

// pathStep is a name, with any indexes after it.
var pathStep = regexp.MustCompile(`^([A-Za-z_]+)(\[\d{1,7}\])*$`)

// safePath returns a field's path up to the first name that no API has. A user may have
// written that one and those after it, as the keys of a map or of a schema.
func safePath(path string) redact.Safe {
	const mostSteps = 8
	var kept []string
	for step := range strings.SplitSeq(path, ".") {
		match := pathStep.FindStringSubmatch(step)
		if match == nil || !fieldNames[strings.ToLower(match[1])] || len(kept) == mostSteps {
			kept = append(kept, redact.Hidden)
			break
		}
		kept = append(kept, strings.ToLower(step))
	}
	return redact.Safe(strings.Join(kept, "."))
}
