package turntest

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/terrace-kv/terrace/internal/gateway/admin/explain"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
	"github.com/terrace-kv/terrace/internal/testutil/testproc"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

func explained(t *testing.T, s *teststack.Stack, body object) explain.Explanation {
	q := explain.Request{API: "chat", Bodies: []string{string(must(json.Marshal(body)))}}
	return decode[explain.Response](post(t, s, "/v1/cache/explain", q)).Prompts[0]
}

func TestExplainNamesTheMissesThatClientsMake(t *testing.T) {
	s := start(t, teststack.Options{}, "testdata/objects.jinja")
	pad := strings.Repeat(" and so on", 8)
	thought := func(text, reasoning string) object {
		return object{"role": "assistant", "content": text + pad, "reasoning_content": reasoning}
	}
	s.Say("<think>\nT2" + pad + "\n</think>\n\nA2" + pad)
	type turn struct {
		messages []any
		tools    []string
	}
	const system, question, firstReply, lastReply = 0, 1, 2, 6
	for name, c := range map[string]struct {
		change func(next *turn)
		want   string
	}{
		"the tools in another order":   {func(n *turn) { slices.Reverse(n.tools) }, "tool_order 0"},
		"required in another order":    {func(n *turn) { n.tools[0] = reorderedEditTool }, "tool_order 0"},
		"a tool less":                  {func(n *turn) { n.tools = n.tools[:1] }, "tools 0"},
		"no tools":                     {func(n *turn) { n.tools = nil }, "tools_removed 0"},
		"the last reasoning dropped":   {func(n *turn) { n.messages[lastReply] = thought("A2", "") }, "reasoning_dropped 6"},
		"earlier reasoning dropped":    {func(n *turn) { n.messages[firstReply] = thought("A1", "") }, "reasoning_dropped 2"},
		"the reply changed":            {func(n *turn) { n.messages[lastReply] = thought("Other", "T2"+pad) }, "reply 6"},
		"the oldest turn dropped":      {func(n *turn) { n.messages = slices.Delete(n.messages, question, question+2) }, "history_shortened 1"},
		"a turn in the middle gone":    {func(n *turn) { n.messages = slices.Delete(n.messages, firstReply, firstReply+2) }, "history_shortened 2"},
		"an edit beside respelt tools": {func(n *turn) { n.tools[0], n.messages[firstReply] = respelledEditTool, thought("Other", "T1") }, "message 2"},
		"a request for a summary": {func(n *turn) {
			*n = turn{messages: []any{message("system", "Sum up."), message("user", "Here is the conversation so far:"+pad)}}
		}, "history_shortened 1"},
		"a compaction": {func(n *turn) {
			n.messages = []any{n.messages[system], message("user", "A note.\n\nThis session is being continued from a previous conversation."+pad)}
		}, "history_shortened 1"},
	} {
		next := turn{tools: []string{editTool, listTool}, messages: []any{
			message("system", strings.Repeat(name, 40)), message("user", name+pad), thought("A1", "T1"),
			message("user", "Q2"+pad), thought("A", "T"), message("user", "Q3"+name),
		}}
		body := func() object {
			b := withTools(next.messages, next.tools...)
			b["cache_salt"] = name
			return b
		}
		post(t, s, chatRoute, body())
		next.messages = append(next.messages, thought("A2", "T2"+pad), message("user", "Q4"+pad))
		c.change(&next)

		x := explained(t, s, body())
		if x.Cause == nil || fmt.Sprint(x.Cause.Difference, " ", x.Cause.Message) != c.want || strings.Contains(x.Why, "%!") {
			t.Errorf("%s: got %+v: %s", name, x.Cause, x.Why)
			continue
		}
		if strings.Contains(x.Why, "--sort-tools") != (x.Cause.Difference == "tool_order") {
			t.Errorf("%s: %s", name, x.Why)
		}
		// The request itself gets the same cause, which the log keeps.
		id := decode[struct{ ID string }](post(t, s, chatRoute, body())).ID
		var logged string
		testproc.Eventually(t, "the request is in the log", func() bool {
			var status int
			status, logged = send(t, s, "/v1/cache/explain", explain.Request{ID: id})
			return status == 200
		})
		if past := decode[explain.Response](logged).Prompts[0]; past.Cause == nil || *past.Cause != *x.Cause {
			t.Errorf("%s: the log has %+v, and not %+v", name, past.Cause, x.Cause)
		}
	}
}

func TestExplainNamesTheDateOfAConversationThatBeganOnAnotherGateway(t *testing.T) {
	s := start(t, teststack.Options{}, sharedTemplates+"dated.jinja")
	question := strings.Repeat("Tell me more. ", 10)
	yesterday := chat.Request{Messages: []chat.Message{{Role: "user", Content: question}}, Date: time.Now().AddDate(0, 0, -1)}
	post(t, s, "/v1/completions", object{"prompt": must(s.Model.Template.Prompt(t.Context(), yesterday, "")).IDs})

	x := explained(t, s, object{"messages": []any{message("user", question), message("assistant", "ok"), message("user", "And?")}})
	if x.Cause == nil || x.Cause.Difference != "date" || !strings.Contains(x.Why, yesterday.Date.Format(time.DateOnly)) {
		t.Errorf("got %+v: %s", x.Cause, x.Why)
	}
}
