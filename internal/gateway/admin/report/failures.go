package report

import (
	"cmp"
	"net/http"
	"regexp"
	"slices"

	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
)

// maxFailureKinds bounds the causes that a report tells apart. Later ones count together, by status.
const maxFailureKinds = 256

// Failure counts the requests that failed for one cause.
type Failure struct {
	Status int `json:"status"`
	// Cause is that of the latest. Those of the others may have other numbers.
	Cause    string `json:"cause"`
	Requests int64  `json:"requests"`
	// Latest is the id of the last one. It is empty if they were only counted.
	Latest string `json:"latest"`
	latest reqlog.ID
}

type failureKind struct {
	status  uint32
	pattern string
}

// failures sorts failed requests by their causes.
type failures map[failureKind]*Failure

// number matches a number by itself, and not one in a name such as decode-0.
var number = regexp.MustCompile(`(^|[ \[=])-?[0-9][0-9.e+]*`)

func pattern(cause string) string { return number.ReplaceAllString(cause, "${1}0") }

// SameCause reports whether two failures would count together.
func (f Failure) SameCause(other Failure) bool {
	return f.Status == other.Status && pattern(f.Cause) == pattern(other.Cause)
}

// countedCauses are those of the requests that the log only counts.
var countedCauses = map[uint32]string{
	http.StatusUnauthorized: "the key is missing or wrong",
	http.StatusForbidden:    "the key, the host's name or the page's site is not allowed",
	http.StatusNotFound:     "there is no such route",
}

func (all failures) add(e reqlog.Entry) {
	cause := e.Failure
	if e.Count > 0 {
		cause = countedCauses[e.Status]
	}
	cause = cmp.Or(cause, "no cause is on record")
	kind := failureKind{e.Status, pattern(cause)}
	if all[kind] == nil && len(all) >= maxFailureKinds {
		cause = "other causes"
		kind.pattern = cause
	}
	f := all[kind]
	if f == nil {
		f = &Failure{Status: int(e.Status)}
		all[kind] = f
	}
	f.Cause = cause
	f.Requests += int64(max(e.Count, 1))
	if e.Count == 0 {
		f.latest = e.ID
	}
}

// sorted has the commonest first.
func (all failures) sorted() []Failure {
	list := make([]Failure, 0, len(all))
	for _, f := range all {
		if f.latest != (reqlog.ID{}) {
			f.Latest = f.latest.String()
		}
		list = append(list, *f)
	}
	slices.SortFunc(list, func(a, b Failure) int {
		return cmp.Or(cmp.Compare(b.Requests, a.Requests), cmp.Compare(a.Status, b.Status), cmp.Compare(a.Cause, b.Cause))
	})
	return list
}
