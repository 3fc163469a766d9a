package apitest_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/gateway"
	"github.com/terrace-kv/terrace/internal/testutil/testapi"
	"github.com/terrace-kv/terrace/internal/testutil/testproc"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

// responsesClient calls the routes under /v1/responses with one header.
type responsesClient struct {
	t             *testing.T
	url           string
	header, value string
}

func withKey(t *testing.T, s testapi.Stack, key string) responsesClient {
	return responsesClient{t, s.URL, "Authorization", "Bearer " + key}
}

func (c responsesClient) send(method, path string, fields ...string) testapi.Answer {
	c.t.Helper()
	var body io.Reader
	if fields != nil {
		body = strings.NewReader("{" + strings.Join(fields, ",") + "}")
	}
	req, err := http.NewRequestWithContext(c.t.Context(), method, c.url+responsesPath+path, body)
	if err != nil {
		c.t.Fatal(err)
	}
	req.Header.Set(c.header, c.value)
	req.Header.Set("Content-Type", "application/json")
	r, err := http.DefaultClient.Do(req)
	if err != nil {
		c.t.Fatal(err)
	}
	defer func() { _ = r.Body.Close() }()
	text, err := io.ReadAll(r.Body)
	if err != nil {
		c.t.Fatal(err)
	}
	a := testapi.Parse(c.t, string(text))
	a.Status = r.StatusCode
	return a
}

func TestOnlyItsTenantCanGetListReferToOrDeleteAResponse(t *testing.T) {
	s := testapi.Start(t, teststack.Options{Gateway: gateway.Config{Tenants: map[string]string{"key-a": "a", "key-b": "b"}}})
	owner, other, stranger := withKey(t, s, "key-a"), withKey(t, s, "key-b"), withKey(t, s, "wrong")
	s.Say(testapi.Thoughtful)
	made := owner.send(http.MethodPost, "", inputOf(userHi), lsAndCat, `"instructions": "Be <brief>."`, `"metadata": {"k": "v"}`)
	path := "/" + made.At("id")
	reference := inputOf(userHi, fmt.Sprintf(`{"type": "item_reference", "id": %q}`, made.At("output.1.id")))
	expectAll := func(c responsesClient, status, referring int) {
		t.Helper()
		for want, answers := range map[int][]testapi.Answer{
			referring: {c.send(http.MethodPost, "", reference), c.send(http.MethodPost, "/input_tokens", reference), c.send(http.MethodPost, "/compact", reference)},
			status:    {c.send(http.MethodGet, path), c.send(http.MethodGet, path+"/input_items"), c.send(http.MethodDelete, path)},
		} {
			for _, a := range answers {
				if a.Status != want {
					t.Errorf("got %d %.200s, want %d", a.Status, a.Body, want)
				}
			}
		}
	}
	expectAll(other, http.StatusNotFound, http.StatusBadRequest)
	for _, method := range []string{http.MethodGet, http.MethodDelete} {
		if a := stranger.send(method, path); a.Status != http.StatusUnauthorized {
			t.Errorf("%s without a key got %d", method, a.Status)
		}
	}

	whole := func(a testapi.Answer) string { return testapi.Parse(t, "["+a.Body+"]").At("0") }
	if got := owner.send(http.MethodGet, path); whole(got) != whole(made) {
		t.Errorf("got\n%s\nwant\n%s", got.Body, made.Body)
	}
	expectRefusalOf(t, owner.send(http.MethodGet, path+"?stream=true"), "stream")
	testapi.ExpectIn(t, owner.send(http.MethodPut, path).Body, "takes GET, DELETE")
	owner.send(http.MethodDelete, path).Expect("id", made.At("id"), "deleted", "true")
	expectAll(owner, http.StatusNotFound, http.StatusBadRequest)
}

func TestInputItemsArePaged(t *testing.T) {
	s := testapi.Start(t, teststack.Options{})
	c := withKey(t, s, "none")
	first := s.Post(responsesPath, `"input": "One."`)
	second := s.Post(responsesPath, fmt.Sprintf(`"previous_response_id": %q`, first.At("id")),
		inputOf(`{"type": "function_call", "call_id": "1", "name": "ls", "arguments": "{}"}`, `{"type": "function_call_output", "call_id": "1", "output": "a.go"}`))
	path := "/" + second.At("id") + "/input_items"

	c.send(http.MethodGet, path).Expect("object", "list", "has_more", "false", "data.0.output", "a.go", "data.1.arguments", "{}", "data.4", "")
	page := c.send(http.MethodGet, path+"?order=asc&limit=2").Expect("has_more", "true", "last_id", first.At("output.0.id"),
		"data.0.type", "message", "data.0.role", "user", "data.0.content", `[{"text":"One.","type":"input_text"}]`)
	c.send(http.MethodGet, path+"?order=asc&limit=2&after="+page.At("last_id")).Expect("has_more", "false", "data.0.name", "ls")
	c.send(http.MethodGet, path+"?after="+page.At("first_id")).Expect("data", "[]")
	for _, param := range []string{"limit", "order", "after"} {
		expectRefusalOf(t, c.send(http.MethodGet, path+"?"+param+"=101"), param)
	}
}

func TestInputTokensAreThoseOfTheResponse(t *testing.T) {
	s := testapi.Start(t, teststack.Options{})
	previous := fmt.Sprintf(`"previous_response_id": %q`, s.Post(responsesPath, inputOf(userHi)).At("id"))
	fields := []string{previous, lsAndCat, inputOf(userHi), `"instructions": "Be brief."`}
	count := s.Post(responsesPath+"/input_tokens", fields...).Expect("object", "response.input_tokens")
	s.Post(responsesPath, fields...).Expect("usage.input_tokens", count.At("input_tokens"))
}

func TestTheItemsOfAStreamThatItsClientLeftCanBeReferredTo(t *testing.T) {
	s := testapi.Start(t, teststack.Options{})
	s.Say(strings.Repeat("Long. ", 2500))
	stream := s.Open(responsesPath, inputOf(userHi), streaming)
	id := ""
	for lines := bufio.NewScanner(stream.Body); id == "" && lines.Scan(); {
		if data, ok := strings.CutPrefix(lines.Text(), "data: "); ok && strings.Contains(data, `"delta":"."`) {
			id = testapi.Parse(t, data).At("item_id")
		}
	}
	_ = stream.Body.Close()
	next := inputOf(userHi, fmt.Sprintf(`{"type": "item_reference", "id": %q}`, id), userHi)
	testproc.Eventually(t, "the item is stored", func() bool { return s.Post(responsesPath+"/input_tokens", next).Status == http.StatusOK })
	s.Say("ok")
	testapi.ExpectIn(t, s.Render(responsesPath, next), "assistant\nLong.")
}
