package infer

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/prompt/chat"
	"github.com/terrace-kv/terrace/internal/prompt/tokenizer"
)

func chatMLModel(t *testing.T) *Model {
	tok, err := tokenizer.Bytes(300)
	if err != nil {
		t.Fatal(err)
	}
	return &Model{Tokenizer: tok, Template: chat.ChatML(tok, chat.Options{}), Vocab: 300}
}

func TestDroppingOldTurnsKeepsTheHeadAndSeldomBreaksThePrefix(t *testing.T) {
	const contextLength, turns = 4000, 60
	// A question comes in every third turn, or only in the first, as in one long tool loop.
	for _, every := range []int{3, turns} {
		m := chatMLModel(t)
		messages := []chat.Message{{Role: "system", Content: "RULES"}}
		last, question, breaks := "", "", 0
		for turn := range turns {
			if turn%every == 0 {
				question = fmt.Sprintf("question %d.", turn)
				messages = append(messages, chat.Message{Role: "user", Content: question})
			}
			messages = append(messages,
				chat.Message{Role: "assistant", ToolCalls: []chat.ToolCall{{ID: "1", Name: "run"}}},
				chat.Message{Role: "tool", ToolCallID: "1", Content: fmt.Sprintf("result %d. %s", turn, strings.Repeat("x", 100))})
			conversation := &chat.Request{Messages: messages, Tools: []json.RawMessage{Tool{Name: "TOOL"}.JSON()}}
			req := &Request{Prompt: Prompt{Chat: conversation, DropOldest: true}, Keep: []Keep{{Messages: len(messages) - 2}}}
			prompt, err := m.encode(t.Context(), req, contextLength)
			if err != nil {
				t.Fatal(err)
			}
			text := m.Tokenizer.Spell(prompt.IDs)
			for _, want := range []string{"RULES", "TOOL", question, fmt.Sprintf("result %d.", turn)} {
				if !strings.Contains(text, want) {
					t.Fatalf("turn %d lacks %q: %s", turn, want, text)
				}
			}
			if strings.Count(text, `"run"`) != strings.Count(text, "<tool_response>") || len(prompt.IDs) > contextLength*7/8 {
				t.Fatalf("turn %d has %d tokens: %s", turn, len(prompt.IDs), text)
			}
			if kept := m.Tokenizer.Spell(prompt.IDs[prompt.PrefixTokens[0]:]); strings.Count(kept, `"run"`) != 1 {
				t.Fatalf("turn %d: the hint leaves out %s", turn, kept)
			}
			if !strings.HasPrefix(text, strings.TrimSuffix(last, "<|im_start|>assistant\n")) {
				breaks++
			}
			last = text
		}
		if breaks == 0 || breaks > turns/6 {
			t.Errorf("with a question every %d turns, %d of %d turns did not extend the last", every, breaks, turns)
		}
	}
}

func TestALastTurnThatDoesNotFitIsStillRefused(t *testing.T) {
	messages := []chat.Message{{Role: "user", Content: "a"}, {Role: "assistant", Content: "b"}, {Role: "user", Content: strings.Repeat("c", 500)}}
	_, err := chatMLModel(t).encode(t.Context(), &Request{Prompt: Prompt{Chat: &chat.Request{Messages: messages}, DropOldest: true}}, 400)
	if err == nil || AsError(err).Code != "context_length_exceeded" {
		t.Errorf("got %v", err)
	}
}

func TestLastTokensCutsAnyKindOfPrompt(t *testing.T) {
	m := chatMLModel(t)
	long := strings.Repeat("x", 500) + "the end"
	closed := &chat.Request{Messages: []chat.Message{{Role: "user", Content: long}}}
	closed.Default("add_generation_prompt", false)
	for want, p := range map[string]Prompt{
		"he end":           {Text: long},
		"abcdef":           {Tokens: slices.Concat(make([]int32, 500), m.Tokenizer.Encode("abcdef"))},
		" end<|im_end|>\n": {Chat: closed},
		"few":              {Text: "few"},
	} {
		p.LastTokens = 6
		prompt, err := m.encode(t.Context(), &Request{Prompt: p}, 100)
		if got := m.Tokenizer.Spell(prompt.IDs); err != nil || got != want {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
}

func TestAnExternalEngineGetsToolsInOneOrder(t *testing.T) {
	sent := func(sorted bool, tools ...string) string {
		req := &Request{Prompt: Prompt{Chat: &chat.Request{Messages: []chat.Message{{Role: "user", Content: "q"}}}}}
		for _, tool := range tools {
			req.Prompt.Chat.Tools = append(req.Prompt.Chat.Tools, []byte(tool))
		}
		(&Model{External: true, SortTools: sorted}).orderTools(req)
		return fmt.Sprintf("%s", req.Prompt.Chat.ForEngine("")["tools"])
	}
	const (
		a         = `{"type":"function","function":{"name":"a","parameters":{"type":"object","properties":{"z":{},"y":{}},"required":["z"]}}}`
		shuffledA = `{"function":{"parameters":{"required":["z"],"properties":{"y":{},"z":{}},"type":"object"},"name":"a"},"type":"function"}`
		b         = `{"type":"function","function":{"name":"b"}}`
	)
	if got := sent(false, b, shuffledA); got != "["+b+" "+a+"]" {
		t.Errorf("got %s", got)
	}
	if got := sent(true, b, shuffledA); got != "["+a+" "+b+"]" {
		t.Errorf("with --sort-tools, got %s", got)
	}
}
