package apitest_test

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/gateway"
	"github.com/terrace-kv/terrace/internal/gateway/admin/inspect"
	"github.com/terrace-kv/terrace/internal/gateway/admin/report"
	"github.com/terrace-kv/terrace/internal/testutil/testapi"
	"github.com/terrace-kv/terrace/internal/testutil/testproc"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

// marker is a user's text. It could pass for a field's name.
const marker = "zebra_crossing"

// logged is a stack whose request log a test reads.
type logged struct {
	testapi.Stack
	t *testing.T
}

// send returns a response's id and body. The headers are pairs of a name and a value.
func (s logged) send(method, path, body string, headers ...string) (id, answer string) {
	s.t.Helper()
	request, err := http.NewRequest(method, s.URL+path, strings.NewReader(body))
	if err != nil {
		s.t.Fatal(err)
	}
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		s.t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	all, _ := io.ReadAll(response.Body)
	return response.Header.Get("X-Request-Id"), string(all)
}

func (s logged) read(path string, into any) (text string) {
	s.t.Helper()
	_, text = s.send(http.MethodGet, path, "", "X-Api-Key", "admin")
	if err := json.Unmarshal([]byte(text), into); err != nil {
		s.t.Fatal(err)
	}
	return text
}

func (s logged) requests(query string) (r inspect.Requests) {
	s.t.Helper()
	s.read("/v1/requests?"+query, &r)
	return r
}

// record waits for a request's record, which is made after its reply has been sent.
func (s logged) record(id string) (found report.Request) {
	s.t.Helper()
	testproc.Eventually(s.t, id+" is in the log", func() bool {
		for _, found = range s.requests("id=" + id).Requests {
			return true
		}
		return false
	})
	return found
}

// mutations returns a JSON value with the marker put in each of its places in turn.
func mutations(value any) []any {
	all := []any{marker, map[string]any{marker: []any{marker}}}
	switch value := value.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			for _, changed := range mutations(value[key]) {
				object := maps.Clone(value)
				object[key] = changed
				all = append(all, object)
			}
		}
	case []any:
		for i := range value {
			for _, changed := range mutations(value[i]) {
				all = append(all, slices.Replace(slices.Clone(value), i, i+1, changed))
			}
		}
	}
	return all
}

func TestNoFailureOnRecordQuotesItsRequest(t *testing.T) {
	const schema = `{"type": "object", "properties": {"zebra_crossing": {"type": "string", "pattern": "zebra_crossing(?=a)"}}}`
	bodies := map[string]string{
		chatPath: `{"messages": [{"role": "user", "content": [{"type": "text", "text": "a"}]}], "logit_bias": {"1": 1}, "seed": 1, "verbosity": "low",
			"tools": [{"type": "function", "function": {"name": "zebra_crossing", "strict": true, "parameters": ` + schema + `}}],
			"tool_choice": {"type": "function", "function": {"name": "zebra_crossing"}}, "chat_template_kwargs": {}, "max_tokens": 1}`,
		"/v1/completions": `{"prompt": [1, 2], "max_tokens": 1, "priority": 1, "stop": ["a"], "guided_regex": "(zebra_crossing", "prompt_cache_retention": "24h"}`,
		messagesPath: `{"max_tokens": 1, "thinking": {"type": "disabled"}, "system": [{"type": "text", "text": "a", "cache_control": {"type": "ephemeral", "ttl": "1h"}}],
			"messages": [{"role": "user", "content": [{"type": "text", "text": "a"}]}], "context_management": {"edits": [{"type": "clear_thinking_20251015"}]},
			"tools": [{"type": "custom", "name": "ls", "input_schema": {}}], "tool_choice": {"type": "tool", "name": "zebra_crossing"}}`,
		responsesPath: `{"input": [{"type": "message", "role": "user", "content": "a"}], "previous_response_id": null, "truncation": "auto", "metadata": {},
			"max_output_tokens": 1, "reasoning": {"summary": "auto"}, "text": {"format": {"type": "json_schema", "name": "a", "strict": true, "schema": ` + schema + `}}}`,
	}
	s := logged{testapi.Start(t, teststack.Options{}), t}
	var last string
	quoted := 0
	send := func(method, path, body string, headers ...string) {
		var answer string
		last, answer = s.send(method, path, body, headers...)
		if strings.Contains(answer, `"message":`) && strings.Contains(answer, marker) {
			quoted++
		}
	}
	for path, body := range bodies {
		var valid any
		if err := json.Unmarshal([]byte(body), &valid); err != nil {
			t.Fatal(err)
		}
		for _, changed := range mutations(valid) {
			text, _ := json.Marshal(changed)
			send(http.MethodPost, path, string(text))
		}
		send(http.MethodPost, path, "{"+marker)
		send(http.MethodPost, path, "{}", "Content-Encoding", marker)
		send(marker, path, "")
	}
	send(http.MethodGet, "/v1/responses/"+marker+"?"+marker, "")
	s.record(last)

	var failed inspect.Requests
	text := s.read("/v1/requests?failed=true&limit=1000", &failed)
	if strings.Contains(text, "zebra") || quoted < 60 {
		t.Errorf("%d errors quoted the marker, and the log has %s", quoted, text)
	}
	causes := map[string]bool{}
	for _, r := range failed.Requests {
		causes[r.Failure] = true
		if r.Failure == "" || strings.HasPrefix(r.Failure, "…") || strings.Contains(r.Failure, "%!") || r.API != "other" && r.Model != "org/tiny" {
			t.Errorf("got %+v", r)
		}
	}
	testapi.ExpectIn(t, strings.Join(slices.Sorted(maps.Keys(causes)), "\n"),
		"Content-Encoding must be one of zstd, gzip and deflate, not …",
		"logit_bias.… has an array where a number is expected, near byte",
		"messages[0].role must be user, assistant or system, got …",
		"tool_choice names …, which is not in tools")
}

func TestRequestsAreFoundByWhatTheirClientsCallThem(t *testing.T) {
	keys := gateway.Config{AdminKey: "admin", Tenants: map[string]string{"key-a": "alice", "key-b": "bob"}}
	s := logged{testapi.Start(t, teststack.Options{Gateway: keys}), t}
	ask := func(key, path, fields string, headers ...string) report.Request {
		id, _ := s.send(http.MethodPost, path, `{"max_tokens": 2, `+fields+hello[path]+`}`, append(headers, "X-Api-Key", key)...)
		return s.record(id)
	}
	const session = "0199a1b2-c3d4-7e5f-8a9b-0c1d2e3f4a5b"
	first := ask("key-a", messagesPath, "", "X-Claude-Code-Session-Id", session, "X-Client-Request-Id", "turn-1",
		"Traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-00")
	if len(first.Conversation) != 16 || first.ClientRequestID != "turn-1" || first.TraceID != "0af7651916cd43dd8448eb211c80319c" {
		t.Fatalf("got %+v", first)
	}
	for client, r := range map[string]report.Request{
		"Claude Code":     ask("key-a", messagesPath, `"metadata": {"user_id": "{\"device_id\":\"d\",\"session_id\":\"`+session+`\"}"},`),
		"an older one":    ask("key-a", messagesPath, `"metadata": {"user_id": "user_ab_account__session_`+session+`"},`),
		"Codex":           ask("key-a", responsesPath, `"store": false,`, "Session-Id", session, "X-Client-Request-Id", session),
		"Codex by a body": ask("key-a", responsesPath, `"prompt_cache_key": "`+session+`",`, "X-Client-Request-Id", session),
		"OpenCode":        ask("key-a", chatPath, `"temperature": -1, "request_id": "`+session+`",`, "X-Session-Affinity", session),
	} {
		if r.Conversation != first.Conversation || r.ClientRequestID != "" {
			t.Errorf("%s has %+v", client, r)
		}
	}
	other := ask("key-b", chatPath, "", "X-Session-Id", session, "X-Request-Id", "=cmd|' my text")
	if other.Conversation == first.Conversation || !strings.HasPrefix(other.ClientRequestID, "sha256:") {
		t.Errorf("got %+v", other)
	}
	if r := ask("key-b", messagesPath, `"metadata": {"user_id": "bob"},`); r.Conversation != "" {
		t.Errorf("a user counts as a conversation: %+v", r)
	}

	// A chain of responses is named by its first.
	var chain []string
	var lastID string
	for previous := "null"; len(chain) < 3; {
		var answer string
		lastID, answer = s.send(http.MethodPost, responsesPath, `{"input": "hi", "previous_response_id": `+previous+`}`, "X-Api-Key", "key-b")
		chain = append(chain, strings.Trim(testapi.Parse(t, answer).At("id"), `"`))
		previous = fmt.Sprintf("%q", chain[len(chain)-1])
	}
	s.record(lastID)

	for query, want := range map[string]int{
		"conversation=" + session:                             7,
		"conversation=" + session + "&tenant=bob":             1,
		"conversation=" + strings.ToUpper(first.Conversation): 6,
		"conversation=" + chain[0]:                            3,
		"conversation=-":                                      1,
		"id=turn-1":                                           1,
		"id=" + first.TraceID:                                 1,
		"id=" + url.QueryEscape("=cmd|' my text"):             1,
		"model=ORG/Tiny":                                      11,
		"model=another":                                       0,
		"failed=true":                                         1,
		"status=200&tenant=alice":                             5,
	} {
		var r inspect.Report
		s.read("/v1/report?"+query, &r)
		if got := len(s.requests(query).Requests); got != want || int(r.Statuses["200"]+r.Statuses["400"]) != want {
			t.Errorf("%s picks %d, and the report has %v, want %d", query, got, r.Statuses, want)
		}
	}

	var r inspect.Report
	s.read("/v1/report?by=Conversation&limit=2", &r)
	if len(r.Groups) != 2 || *r.Groups[0].Conversation != first.Conversation || *r.Groups[0].Tenant != "alice" || r.Groups[0].Requests != 6 ||
		r.Groups[0].Failed != 1 || r.Groups[1].Requests != 3 || r.Rest.Requests != 2 ||
		r.Groups[0].Tokens.Input+r.Groups[1].Tokens.Input+r.Rest.Tokens.Input != r.Tokens.Input {
		t.Errorf("got %+v and %+v", r.Groups, r.Rest)
	}
	if len(r.Failures) != 1 || !strings.HasPrefix(r.Failures[0].Cause, "temperature must be") {
		t.Errorf("got %+v", r.Failures)
	}
	if groups := s.requests("by=tenant,model").Groups; len(groups) != 2 || groups[0].Latest != lastID || groups[0].Requests != 5 || *groups[1].Model != "org/tiny" {
		t.Errorf("got %+v", groups)
	}
	_, answer := s.send(http.MethodPost, "/v1/cache/explain", `{"id": "turn-1"}`, "X-Api-Key", "admin")
	testapi.ExpectIn(t, answer, first.ID)
	_, answer = s.send(http.MethodGet, "/v1/report?by=user", "", "X-Api-Key", "admin")
	testapi.ExpectIn(t, answer, "by takes tenant, model and conversation")
}

func TestManagementRoutesTakeAnAliasForItsModel(t *testing.T) {
	s := logged{testapi.Start(t, teststack.Options{Aliases: []string{"fast", "*"}}), t}
	id, _ := s.send(http.MethodPost, "/v1/completions", `{"prompt": "`+strings.Repeat("x", 100)+`"}`)
	s.record(id)
	testproc.Eventually(t, "the prompt is pinned", func() bool {
		_, answer := s.send(http.MethodPost, "/v1/cache/pin", `{"prefix": "`+id+`", "seconds": 600}`)
		return strings.Contains(answer, `"pages":6`)
	})
	const named = `"model":"org/tiny"`
	for route, want := range map[string]string{"requests": named, "report": `"200":1`, "cache/pages": named, "cache/tree": named, "cache/pins": named} {
		_, byAlias := s.send(http.MethodGet, "/v1/"+route+"?model=FAST", "")
		_, byAnother := s.send(http.MethodGet, "/v1/"+route+"?model=retired", "")
		if !strings.Contains(byAlias, want) || strings.Contains(byAnother, want) {
			t.Errorf("%s has %s for an alias, and %s for another name", route, byAlias, byAnother)
		}
	}
	for _, model := range []string{"retired", "fast"} {
		s.send(http.MethodPost, "/v1/cache/unpin", `{"model": "`+model+`"}`)
		_, pins := s.send(http.MethodGet, "/v1/cache/pins", "")
		if kept := strings.Contains(pins, named); kept != (model == "retired") {
			t.Errorf("unpinning %s leaves %s", model, pins)
		}
	}
}
