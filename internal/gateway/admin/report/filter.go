package report

import (
	"encoding/hex"
	"net/http"
	"strings"

	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
)

// Absent selects the requests that have no model, or no conversation, on record. Tables show it for them.
const Absent = "-"

// Filter picks the requests that fit all of its fields. Its zero value picks all.
type Filter struct {
	// Model is a served name, in any letter case.
	Model string `json:"model,omitempty"`
	// Conversation is a conversation's hash, or the id that its client gave it.
	Conversation string `json:"conversation,omitempty"`
	// ID is a request's id, its response's, its client's id for it, or its trace's.
	ID string `json:"id,omitempty"`
	// Failed picks those with a status of 400 or more, and Status those with one status.
	Failed bool `json:"failed,omitempty"`
	Status int  `json:"status,omitempty"`
}

// ModelName points to the name that picks a model, so that a gateway can replace an alias.
func (f *Filter) ModelName() *string { return &f.Model }

// Matcher reports whether an entry of the log is picked.
type Matcher func(reqlog.Entry) bool

// Matcher returns the test for the filter and a tenant, which may be nil. An entry that only
// counts requests has no tenant, model or id, so a filter on any of those leaves it out.
func (f Filter) Matcher(tenant *string) Matcher {
	var tests []Matcher
	if tenant != nil {
		tests = append(tests, func(e reqlog.Entry) bool { return e.Tenant == *tenant })
	}
	if model := strings.TrimSpace(f.Model); model != "" {
		tests = append(tests, ofModel(model))
	}
	if conversation := strings.TrimSpace(f.Conversation); conversation != "" {
		tests = append(tests, ofConversation(conversation))
	}
	if id := strings.TrimSpace(f.ID); id != "" {
		tests = append(tests, withID(id))
	}
	return func(e reqlog.Entry) bool {
		switch {
		case f.Failed && !Failed(e), f.Status != 0 && int(e.Status) != f.Status, e.Count > 0 && len(tests) > 0:
			return false
		}
		for _, fits := range tests {
			if !fits(e) {
				return false
			}
		}
		return true
	}
}

// Failed reports whether an entry is of a request that failed, or that its client left.
func Failed(e reqlog.Entry) bool { return e.Status >= http.StatusBadRequest }

// remember works out f once for each of a log's few tenants or models.
func remember[V any](f func(string) V) func(string) V {
	known := map[string]V{}
	return func(name string) V {
		value, ok := known[name]
		if !ok {
			value = f(name)
			known[name] = value
		}
		return value
	}
}

func ofModel(want string) Matcher {
	fits := remember(func(model string) bool {
		if model == "" {
			return want == Absent
		}
		return strings.EqualFold(model, reqlog.Name(want)) || nodepool.SameName(model, want)
	})
	return func(e reqlog.Entry) bool { return fits(e.Model) }
}

func ofConversation(want string) Matcher {
	given := reqlog.ParseConversation(want)
	hashed := remember(func(tenant string) reqlog.Conversation { return reqlog.NewConversation(tenant, want) })
	return func(e reqlog.Entry) bool {
		conversation := reqlog.Conversation(e.Conversation)
		if conversation == 0 {
			return want == Absent
		}
		return conversation == given || conversation == hashed(e.Tenant)
	}
}

func withID(want string) Matcher {
	own, _ := reqlog.ParseID(want)
	client := reqlog.ClientID(want)
	trace, err := hex.DecodeString(want)
	return func(e reqlog.Entry) bool {
		return e.ID == own || e.ClientRequestId == client || err == nil && string(e.TraceId) == string(trace)
	}
}
