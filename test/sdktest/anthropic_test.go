package sdktest_test

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"

	"github.com/terrace-kv/terrace/internal/gateway"
	"github.com/terrace-kv/terrace/internal/testutil/testapi"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

func TestAnthropicSDK(t *testing.T) {
	bothWays(t, func(t *testing.T, streamed bool) {
		s := testapi.Start(t, teststack.Options{Context: 2000, Gateway: gateway.Config{APIKey: "key"}})
		client := anthropic.NewClient(option.WithBaseURL(s.URL), option.WithAPIKey("key"), option.WithMaxRetries(0))
		try := func(p anthropic.MessageNewParams, o ...option.RequestOption) (*anthropic.Message, error) {
			if !streamed {
				return client.Messages.New(t.Context(), p, o...)
			}
			stream := client.Messages.NewStreaming(t.Context(), p, o...)
			sum := new(anthropic.Message)
			for stream.Next() {
				if err := sum.Accumulate(stream.Current()); err != nil {
					return nil, err
				}
			}
			return sum, stream.Err()
		}
		send := func(p anthropic.MessageNewParams, reason anthropic.StopReason, blocks int) *anthropic.Message {
			t.Helper()
			m, err := try(p)
			if err != nil || m.StopReason != reason || len(m.Content) != blocks || m.Role != "assistant" {
				t.Fatalf("got %+v, %v", m, err)
			}
			return m
		}
		base := anthropic.MessageNewParams{
			Model: "claude-any", MaxTokens: 4000, System: []anthropic.TextBlockParam{{Text: "Be brief."}},
			Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock("hi"))},
		}

		s.Say("Hé 🙂. Bye")
		if m := send(base, "end_turn", 1); m.Content[0].Text != "Hé 🙂. Bye" || m.Usage.InputTokens != testapi.TokensOf(s.Prompt()) || m.Usage.OutputTokens != 14 {
			t.Errorf("got %s for %q", m.RawJSON(), s.Prompt())
		}
		p := base
		p.StopSequences = []string{"zz", ". B"}
		if m := send(p, "stop_sequence", 1); m.Content[0].Text != "Hé 🙂" || m.StopSequence != ". B" {
			t.Errorf("got %s", m.RawJSON())
		}
		p.MaxTokens = 3
		send(p, "max_tokens", 1)

		s.Say(testapi.Thoughtful)
		p = base
		p.Thinking = anthropic.ThinkingConfigParamOfEnabled(1024)
		p.Tools = []anthropic.ToolUnionParam{
			{OfTool: &anthropic.ToolParam{Name: "ls"}},
			{OfTool: &anthropic.ToolParam{Name: "cat", InputSchema: anthropic.ToolInputSchemaParam{Properties: citySchema["properties"], Required: []string{"city"}}}},
		}
		first := send(p, "tool_use", 4)
		c := first.Content
		if c[0].Thinking != "Hm é." || c[1].Text != "Looking." || c[2].Name != "ls" || c[3].Name != "cat" || c[2].ID == c[3].ID ||
			strings.ReplaceAll(string(c[2].Input), " ", "") != strings.ReplaceAll(testapi.FirstArguments, " ", "") || string(c[3].Input) != "{}" {
			t.Errorf("got %s", first.RawJSON())
		}

		// The next turn finds the reply's own pages too.
		s.Say("Done.")
		before := s.Prompt()
		p.Messages = append(p.Messages, first.ToParam(), anthropic.NewUserMessage(
			anthropic.NewToolResultBlock(c[2].ID, "a.go", false), anthropic.NewToolResultBlock(c[3].ID, "no such file", true)))
		u, was := send(p, "end_turn", 1).Usage, first.Usage
		testapi.ExpectIn(t, s.Prompt(), before+testapi.Thoughtful+"<|im_end|>", "\na.go\n", "\nError: no such file\n")
		count, err := client.Messages.CountTokens(t.Context(), anthropic.MessageCountTokensParams{Model: p.Model, Messages: p.Messages},
			option.WithJSONSet("system", "Be brief."), option.WithJSONSet("tools", p.Tools))
		if err != nil || count.InputTokens != u.InputTokens+u.CacheReadInputTokens+u.CacheCreationInputTokens ||
			u.CacheReadInputTokens < was.InputTokens+was.CacheReadInputTokens+was.OutputTokens-16 {
			t.Errorf("counted %+v, %v, and used %+v after %+v", count, err, u, was)
		}

		p.ToolChoice = anthropic.ToolChoiceParamOfTool("cat")
		expectOslo(t, string(send(p, "tool_use", 1).Content[0].Input))
		p = base
		p.OutputConfig.Format.Schema = citySchema
		expectOslo(t, send(p, "end_turn", 1).Content[0].Text)

		refused := func(p anthropic.MessageNewParams, status int, words string, o ...option.RequestOption) {
			t.Helper()
			_, err := try(p, o...)
			if e, ok := errors.AsType[*anthropic.Error](err); !ok || e.StatusCode != status || !strings.Contains(e.RawJSON(), words) {
				t.Errorf("got %v", err)
			}
		}
		refused(base, http.StatusUnauthorized, "authentication_error", option.WithAPIKey("other"))
		refused(base, http.StatusBadRequest, "container", option.WithJSONSet("container", "c"))
		if models, err := client.Models.List(t.Context(), anthropic.ModelListParams{}); err != nil || models.Data[0].DisplayName != "org/tiny" {
			t.Errorf("got %+v, %v", models, err)
		}
	})
}
