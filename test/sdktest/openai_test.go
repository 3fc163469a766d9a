package sdktest_test

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"

	"github.com/terrace-kv/terrace/internal/gateway"
	"github.com/terrace-kv/terrace/internal/testutil/testapi"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

func openAI(t *testing.T) (testapi.Stack, openai.Client) {
	s := testapi.Start(t, teststack.Options{Context: 2000, Gateway: gateway.Config{APIKey: "key"}})
	return s, openai.NewClient(option.WithBaseURL(s.URL+"/v1"), option.WithAPIKey("key"), option.WithMaxRetries(0))
}

func expectRefusal(t *testing.T, err error, status int, code string) {
	t.Helper()
	if e, ok := errors.AsType[*openai.Error](err); !ok || e.StatusCode != status || e.Code != code {
		t.Errorf("got %v, want %d %s", err, status, code)
	}
}

func TestOpenAISDKChat(t *testing.T) {
	bothWays(t, func(t *testing.T, streamed bool) {
		s, client := openAI(t)
		var reasoning string
		try := func(p openai.ChatCompletionNewParams, o ...option.RequestOption) (*openai.ChatCompletion, error) {
			reasoning = ""
			if !streamed {
				whole, err := client.Chat.Completions.New(t.Context(), p, o...)
				if err == nil {
					reasoning = testapi.Parse(t, whole.RawJSON()).At("choices.0.message.reasoning_content")
				}
				return whole, err
			}
			p.StreamOptions.IncludeUsage = openai.Bool(true)
			stream := client.Chat.Completions.NewStreaming(t.Context(), p, o...)
			sum := new(openai.ChatCompletionAccumulator)
			for stream.Next() {
				if !sum.AddChunk(stream.Current()) {
					t.Fatalf("the SDK refused %s", stream.Current().RawJSON())
				}
				reasoning += testapi.Parse(t, stream.Current().RawJSON()).At("choices.0.delta.reasoning_content")
			}
			return &sum.ChatCompletion, stream.Err()
		}
		send := func(p openai.ChatCompletionNewParams, reason string) (openai.ChatCompletionMessage, *openai.ChatCompletion) {
			t.Helper()
			c, err := try(p)
			if err != nil || c.Choices[0].FinishReason != reason || c.Usage.PromptTokens != testapi.TokensOf(s.Prompt()) || c.Model != "org/tiny" {
				t.Fatalf("got %+v, %v", c, err)
			}
			return c.Choices[0].Message, c
		}
		base := openai.ChatCompletionNewParams{
			Model: "any", Messages: []openai.ChatCompletionMessageParamUnion{openai.DeveloperMessage("Be brief."), openai.UserMessage("hi")},
		}

		s.Say("Hé 🙂")
		p := base
		p.N = openai.Int(3)
		p.Logprobs = openai.Bool(true)
		p.TopLogprobs = openai.Int(2)
		_, c := send(p, "stop")
		for i, choice := range c.Choices {
			if tokens := choice.Logprobs.Content; choice.Index != int64(i) || choice.Message.Content != "Hé 🙂" || len(tokens) != 9 ||
				tokens[1].Bytes[0] != 0xc3 || len(tokens[0].TopLogprobs) != 2 {
				t.Errorf("got %+v", choice)
			}
		}
		if len(c.Choices) != 3 || c.Usage.CompletionTokens != 27 || c.Usage.TotalTokens != c.Usage.PromptTokens+27 {
			t.Errorf("got %+v", c)
		}
		p = base
		p.MaxCompletionTokens = openai.Int(1)
		send(p, "length")

		s.Say(testapi.Thoughtful)
		p = base
		p.Tools = []openai.ChatCompletionToolUnionParam{
			openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{Name: "ls"}),
			openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{Name: "cat", Parameters: citySchema}),
		}
		m, first := send(p, "tool_calls")
		if calls := m.ToolCalls; reasoning != "Hm é." || m.Content != "Looking." || len(calls) != 2 || calls[0].ID == calls[1].ID ||
			calls[0].Function.Arguments != testapi.FirstArguments || calls[1].Function.Name != "cat" || first.Usage.CompletionTokensDetails.ReasoningTokens == 0 {
			t.Fatalf("got %+v after %q", first, reasoning)
		}
		p.ParallelToolCalls = openai.Bool(false)
		if one, _ := send(p, "tool_calls"); len(one.ToolCalls) != 1 {
			t.Errorf("got %+v", one)
		}

		s.Say("Done.")
		p.Messages = append(p.Messages, m.ToParam(), openai.ToolMessage("a.go", m.ToolCalls[0].ID), openai.ToolMessage("", m.ToolCalls[1].ID))
		if _, c := send(p, "stop"); c.Usage.PromptTokensDetails.CachedTokens < first.Usage.PromptTokens-16 {
			t.Errorf("got %+v", c.Usage)
		}
		testapi.ExpectIn(t, s.Prompt(), testapi.Thoughtful[strings.Index(testapi.Thoughtful, "Looking"):], "\na.go\n")
		p.ToolChoice = openai.ToolChoiceOptionFunctionToolChoice(openai.ChatCompletionNamedToolChoiceFunctionParam{Name: "cat"})
		m, _ = send(p, "tool_calls")
		expectOslo(t, m.ToolCalls[0].Function.Arguments)
		p.ToolChoice = openai.ChatCompletionToolChoiceOptionUnionParam{OfAuto: openai.String("required")}
		send(p, "tool_calls")
		p = base
		p.ResponseFormat.OfJSONSchema = &openai.ResponseFormatJSONSchemaParam{
			JSONSchema: openai.ResponseFormatJSONSchemaJSONSchemaParam{Name: "city", Schema: citySchema},
		}
		m, _ = send(p, "stop")
		expectOslo(t, m.Content)

		_, err := try(base, option.WithAPIKey("other"))
		expectRefusal(t, err, http.StatusUnauthorized, "invalid_api_key")
		p.N = openai.Int(17)
		_, err = try(p)
		expectRefusal(t, err, http.StatusBadRequest, "")
	})
}

func TestOpenAISDKCompletionsAndModels(t *testing.T) {
	_, client := openAI(t)
	text, err := client.Completions.New(t.Context(), openai.CompletionNewParams{
		Model: "any", N: openai.Int(2), Prompt: openai.CompletionNewParamsPromptUnion{OfArrayOfTokens: []int64{1, 2}},
	})
	if err != nil || text.Choices[1].Text != "ok" || text.Choices[1].Index != 1 {
		t.Errorf("got %+v, %v", text, err)
	}
	if models, err := client.Models.List(t.Context()); err != nil || models.Data[0].ID != "org/tiny" {
		t.Errorf("got %+v, %v", models, err)
	}
	if model, err := client.Models.Get(t.Context(), "org/tiny"); err != nil || model.ID != "org/tiny" {
		t.Errorf("got %+v, %v", model, err)
	}
}

func TestOpenAISDKResponses(t *testing.T) {
	bothWays(t, func(t *testing.T, streamed bool) {
		s, client := openAI(t)
		try := func(p responses.ResponseNewParams) (*responses.Response, error) {
			if !streamed {
				return client.Responses.New(t.Context(), p)
			}
			stream := client.Responses.NewStreaming(t.Context(), p)
			deltas := map[string]string{}
			summaries := map[string]string{}
			var last responses.ResponseStreamEventUnion
			for n := int64(0); stream.Next(); n++ {
				last = stream.Current()
				event := testapi.Parse(t, last.RawJSON())
				if last.Type == "response.reasoning_summary_text.delta" {
					summaries[event.At("item_id")] += event.At("delta")
				} else {
					deltas[event.At("item_id")] += event.At("delta")
				}
				if last.SequenceNumber != n {
					t.Errorf("event %d is %s", n, event.Body)
				}
				if last.Type == "response.output_item.done" && deltas[last.Item.ID] != event.At("item.content.0.text")+event.At("item.arguments") {
					t.Errorf("the deltas %q led to %s", deltas[last.Item.ID], event.Body)
				}
				if last.Type == "response.output_item.done" && summaries[last.Item.ID] != event.At("item.summary.0.text") {
					t.Errorf("the summary's deltas %q led to %s", summaries[last.Item.ID], event.Body)
				}
			}
			return &last.Response, stream.Err()
		}
		send := func(p responses.ResponseNewParams, status responses.ResponseStatus, items int) *responses.Response {
			t.Helper()
			r, err := try(p)
			if err != nil || r.Status != status || len(r.Output) != items || r.Usage.InputTokens != testapi.TokensOf(s.Prompt()) {
				t.Fatalf("got %+v, %v", r, err)
			}
			return r
		}
		base := responses.ResponseNewParams{
			Model: "any", Instructions: openai.String("Be brief."), Input: responses.ResponseNewParamsInputUnion{OfString: openai.String("hi")},
		}

		s.Say("Hé 🙂")
		if r := send(base, "completed", 1); r.OutputText() != "Hé 🙂" || r.Usage.OutputTokens != 9 {
			t.Errorf("got %s", r.RawJSON())
		}
		p := base
		p.MaxOutputTokens = openai.Int(1)
		p.Store = openai.Bool(false)
		unstored := send(p, "incomplete", 1)
		if unstored.IncompleteDetails.Reason != "max_output_tokens" {
			t.Errorf("got %s", unstored.RawJSON())
		}

		s.Say(testapi.Thoughtful)
		p = base
		noArguments := map[string]any{"type": "object", "additionalProperties": false}
		p.Tools = []responses.ToolUnionParam{responses.ToolParamOfFunction("ls", nil, false), responses.ToolParamOfFunction("cat", noArguments, true)}
		first := send(p, "completed", 4)
		ls := first.Output[2].AsFunctionCall()
		cat := first.Output[3].AsFunctionCall()
		if first.Output[0].AsReasoning().Content[0].Text != "Hm é." || first.OutputText() != "Looking." ||
			ls.Arguments != testapi.FirstArguments || cat.Name != "cat" || ls.CallID == cat.CallID {
			t.Errorf("got %s", first.RawJSON())
		}

		s.Say("Done.")
		before := s.Prompt()
		p.PreviousResponseID = openai.String(first.ID)
		p.Input = responses.ResponseNewParamsInputUnion{OfInputItemList: responses.ResponseInputParam{{
			OfFunctionCallOutput: &responses.ResponseInputItemFunctionCallOutputParam{
				Output: responses.ResponseInputItemFunctionCallOutputOutputUnionParam{OfString: openai.String("a.go")},
			},
		}}}
		if r := send(p, "completed", 1); r.Usage.InputTokensDetails.CachedTokens < first.Usage.TotalTokens-16 || r.PreviousResponseID != first.ID {
			t.Errorf("got %s", r.RawJSON())
		}
		testapi.ExpectIn(t, s.Prompt(), before+testapi.Thoughtful+"<|im_end|>", "\na.go\n")
		p.Tools[1] = responses.ToolParamOfFunction("cat", citySchema, true)
		p.ToolChoice.OfFunctionTool = &responses.ToolChoiceFunctionParam{Name: "cat"}
		expectOslo(t, send(p, "completed", 1).Output[0].AsFunctionCall().Arguments)
		p = base
		p.Text.Format = responses.ResponseFormatTextConfigParamOfJSONSchema("city", citySchema)
		expectOslo(t, send(p, "completed", 1).OutputText())

		p.PreviousResponseID = openai.String(unstored.ID)
		_, err := try(p)
		expectRefusal(t, err, http.StatusBadRequest, "previous_response_not_found")
	})
}
