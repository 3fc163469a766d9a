package apitest_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/testutil/testapi"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

// Claude Code drops the signed thinking of a reply that bears another name than the one it asked for.
func TestAMessagesReplyBearsTheModelNameThatWasAskedFor(t *testing.T) {
	s := testapi.Start(t, teststack.Options{})
	const question = `"messages": [{"role": "user", "content": "Hi"}]`
	s.Post(messagesPath, question, `"model": "terrace"`).Expect("model", "terrace")
	s.Post(messagesPath, question).Expect("model", "org/tiny")
	s.Post(messagesPath, question, `"model": "`+strings.Repeat("x", 257)+`"`).Expect("model", "org/tiny")
}

func TestExplainFindsClaudeCodesSummaryAfterABlockThatEndsInANewline(t *testing.T) {
	s := testapi.Start(t, teststack.Options{})
	const system = `"system": "You are a careful agent, and you keep your changes small."`
	s.Render(messagesPath, system, `"messages": [{"role": "user", "content": "Find the password in these files."}]`)
	const body = `{` + system + `, "messages": [{"role": "user", "content": [{"type": "text", "text": "<system-reminder>A note.</system-reminder>\n"},` +
		`{"type": "text", "text": "This session is being continued from a previous conversation."}]}]}`
	s.Post("/v1/cache/explain", `"api": "messages"`, `"bodies": [`+strconv.Quote(body)+`]`).Expect("prompts.0.cause.difference", "history_shortened")
}
