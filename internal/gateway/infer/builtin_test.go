package infer_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/terrace-kv/terrace/internal/gateway"
	"github.com/terrace-kv/terrace/internal/gateway/admission"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

// builtin is a Service over real nodes, whose model has a token for each byte.
type builtin struct {
	*teststack.Stack
	service *infer.Service
}

func startBuiltin(t *testing.T, options teststack.Options) builtin {
	stack := teststack.Start(t, options)
	model, err := gateway.LoadModel(gateway.ModelConfig{Dir: t.TempDir(), Name: "org/tiny", Vocab: 300, Dummy: true, Override: `{"temperature": 0}`})
	if err != nil {
		t.Fatal(err)
	}
	return builtin{stack, infer.NewService(model, stack.Pool, prometheus.NewRegistry())}
}

func barePrompt(text string) infer.Prompt {
	return infer.Prompt{Text: text, Bare: true, Field: "prompt"}
}

// run returns a request's events, and each choice's text.
func (b builtin) run(t *testing.T, req infer.Request) (events []infer.Event, texts map[int]string) {
	t.Helper()
	req.Received = time.Now()
	job, err := b.service.Prepare(t.Context(), &req)
	if err != nil {
		t.Fatal(err)
	}
	texts = map[int]string{}
	for event := range job.Start(t.Context()) {
		if event.Err != nil {
			t.Fatal(event.Err)
		}
		events = append(events, event)
		for _, part := range event.Parts {
			texts[event.Choice] += part.Text
		}
	}
	if last := slices.IndexFunc(events, func(e infer.Event) bool { return e.Last }); last != len(events)-1 {
		t.Fatalf("event %d of %d is the last", last+1, len(events))
	}
	return events, texts
}

func TestARequestWithNoReplyCachesItsWholePrompt(t *testing.T) {
	b := startBuiltin(t, teststack.Options{})
	for _, length := range []int{37, 700} { // the longer is handed off
		text := strings.Repeat(fmt.Sprint(length), length)[:length]
		events, texts := b.run(t, infer.Request{Prompt: barePrompt(text), Choices: 2, Params: infer.Params{NoReply: true}})
		if len(events) != 2 || len(texts) != 0 || events[0].Finish != infer.Length || events[1].Usage != (infer.Usage{Prompt: length}) {
			t.Errorf("got %+v", events)
		}
		events, _ = b.run(t, infer.Request{Prompt: barePrompt(text + " and more")})
		if cached := events[0].Usage.Cached; cached != length {
			t.Errorf("%d of %d tokens were cached", cached, length)
		}
	}
}

func TestEachChoiceOpensWithThePromptsLogprobs(t *testing.T) {
	b := startBuiltin(t, teststack.Options{})
	text := "é]" + strings.Repeat("x", 1500)
	for _, noReply := range []bool{false, true} {
		events, _ := b.run(t, infer.Request{Prompt: barePrompt(text), Choices: 2, Params: infer.Params{PromptLogprobs: new(2), NoReply: noReply}})
		opened := map[int]bool{}
		for _, event := range events {
			if opened[event.Choice] == (len(event.PromptLogprobs) == len(text)) {
				t.Fatalf("an event of choice %d has %d prompt logprobs", event.Choice, len(event.PromptLogprobs))
			}
			opened[event.Choice] = true
		}
		// The scripted model likes to stop best, and then to write one of "]}.
		first, bracket := events[0].PromptLogprobs[0], events[0].PromptLogprobs[2]
		if first.ID != 0xc3 || first.Rank != 0 || first.Top != nil {
			t.Errorf("the first token is %+v", first)
		}
		if string(bracket.Bytes) != "]" || bracket.Logprob != -30 || bracket.Rank != 3 || bracket.Offset != 1 || bracket.Top[1].ID != '"' || bracket.Top[1].Rank != 2 {
			t.Errorf("the third token is %+v", bracket)
		}
		if report := events[0].Report; report.Computed != len(text) || report.MissReason != "prompt_logprobs" || report.PrefillNode != "" {
			t.Errorf("the report is %+v", report)
		}
	}
}

func TestMinTokensAndAllowedTokensShapeTheReply(t *testing.T) {
	b := startBuiltin(t, teststack.Options{})
	for want, params := range map[string]infer.Params{
		`ok"""`: {MinTokens: 5},
		`ok""`:  {MinTokens: 4, FallbackMaxTokens: 3},
		"ok":    {MinTokens: 2},
		"}k}":   {AllowedTokenIDs: []int32{'k', '}'}, MaxTokens: 3},
	} {
		if _, texts := b.run(t, infer.Request{Prompt: barePrompt("hi"), Params: params}); texts[0] != want {
			t.Errorf("got %q, want %q", texts[0], want)
		}
	}
}

func TestSeveralPromptsAreNumberedOnAndSummed(t *testing.T) {
	const prompts, choices = 100, 2
	b := startBuiltin(t, teststack.Options{})
	b.Script(func(prompt string) string { return prompt[len(prompt)-2:] })
	system := strings.Repeat("s", 32)
	req := infer.Request{Prompt: barePrompt(system + "00"), Choices: choices}
	for i := 1; i < prompts; i++ {
		req.MorePrompts = append(req.MorePrompts, barePrompt(fmt.Sprintf("%s%02d", system, i)))
	}
	events, texts := b.run(t, req)
	for choice := range prompts * choices {
		if want := fmt.Sprintf("%02d", choice/choices); texts[choice] != want {
			t.Errorf("choice %d is %q, want %q", choice, texts[choice], want)
		}
	}
	last := events[len(events)-1]
	usage, report := last.Usage, last.Report
	if usage.Prompt != 34*prompts || usage.Completion != 3*prompts*choices || usage.Cached < 32*(prompts-1) {
		t.Errorf("the usage is %+v", usage)
	}
	if report.Cached.Device != usage.Cached || report.Computed != usage.Prompt-usage.Cached || report.MissReason == "none" {
		t.Errorf("the report is %+v", report)
	}
}

func TestBadParamsAreRefusedByName(t *testing.T) {
	b := startBuiltin(t, teststack.Options{Context: 64})
	for want, req := range map[string]infer.Request{
		"min_tokens must not be negative":          {Params: infer.Params{MinTokens: -1}},
		"min_tokens is 5, which is over":           {Params: infer.Params{MinTokens: 5, MaxTokens: 4}},
		"min_tokens is 1, which is over":           {Params: infer.Params{MinTokens: 1, NoReply: true}},
		"min_tokens is 63, but the prompt":         {Params: infer.Params{MinTokens: 63}},
		"min_tokens cannot be met":                 {Params: infer.Params{MinTokens: 1, AllowedTokenIDs: []int32{5}, StopTokenIDs: []int32{5}}},
		"allowed_token_ids has token id 300":       {Params: infer.Params{AllowedTokenIDs: []int32{300}}},
		"prompt_logprobs must be between 0 and 20": {Params: infer.Params{PromptLogprobs: new(21)}},
		"budget must not be negative":              {Params: infer.Params{ThinkingBudget: new(-1)}},
		"prompt has 2049 entries":                  {MorePrompts: make([]infer.Prompt, infer.MaxPrompts)},
		"maximum context length is 64":             {MorePrompts: []infer.Prompt{barePrompt(strings.Repeat("x", 64))}},
	} {
		req.Prompt = barePrompt("hi")
		_, err := b.service.Prepare(t.Context(), &req)
		if err == nil || infer.AsError(err).Status != http.StatusBadRequest || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if replied := b.Prompts(); len(replied) > 0 {
		t.Errorf("a node got %q", replied)
	}
}

func TestPromptLogprobsAreClaimedFromTheMemoryBudget(t *testing.T) {
	b := startBuiltin(t, teststack.Options{})
	ctx, claim := admission.New(16<<20, time.Second, func() int64 { return 0 }).Open(t.Context())
	defer claim.Close()
	req := &infer.Request{Prompt: barePrompt(strings.Repeat("x", 4000)), Params: infer.Params{PromptLogprobs: new(20)}}
	_, err := b.service.Prepare(ctx, req)
	if err == nil || infer.AsError(err).Status != http.StatusRequestEntityTooLarge {
		t.Errorf("got %v", err)
	}
}
