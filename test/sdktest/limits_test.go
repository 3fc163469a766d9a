package sdktest_test

import (
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/terrace-kv/terrace/internal/gateway"
	"github.com/terrace-kv/terrace/internal/testutil/testapi"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

// limitedURL returns a gateway whose one tenant has these limits.
func limitedURL(t *testing.T, limits string) string {
	keys := gateway.NewKeys("", "", nil)
	if err := keys.TenantFile("").Apply([][]byte{[]byte("alice sk-1234 " + limits)}); err != nil {
		t.Fatal(err)
	}
	return testapi.Start(t, teststack.Options{Gateway: gateway.Config{Keys: keys}}).URL
}

// askers send a prompt through each SDK. They return the response to the last try, and whether the SDK calls it a rate limit's.
var askers = map[string]func(t *testing.T, url, prompt string, retries int) (last *http.Response, limited bool){
	"openai": func(t *testing.T, url, prompt string, retries int) (last *http.Response, limited bool) {
		client := openai.NewClient(option.WithBaseURL(url+"/v1"), option.WithAPIKey("sk-1234"), option.WithMaxRetries(retries))
		_, err := client.Chat.Completions.New(t.Context(), openai.ChatCompletionNewParams{
			Model: "any", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(prompt)},
		}, option.WithResponseInto(&last))
		refusal, ok := errors.AsType[*openai.Error](err)
		return last, ok && refusal.Code == "rate_limit_exceeded"
	},
	"anthropic": func(t *testing.T, url, prompt string, retries int) (last *http.Response, limited bool) {
		client := anthropic.NewClient(anthropicoption.WithBaseURL(url), anthropicoption.WithAPIKey("sk-1234"), anthropicoption.WithMaxRetries(retries))
		_, err := client.Messages.New(t.Context(), anthropic.MessageNewParams{
			Model: "any", MaxTokens: 100, Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock(prompt))},
		}, anthropicoption.WithResponseInto(&last))
		refusal, ok := errors.AsType[*anthropic.Error](err)
		return last, ok && refusal.Type() == "rate_limit_error"
	},
}

func TestTheSDKsRecogniseARateLimit(t *testing.T) {
	for name, ask := range askers {
		t.Run(name, func(t *testing.T) {
			url := limitedURL(t, "requests-per-minute=1")
			ask(t, url, "hi", 0)
			last, limited := ask(t, url, "hi", 0)
			if !limited {
				t.Fatalf("got %+v", last)
			}
			_, badDuration := time.ParseDuration(last.Header.Get("X-Ratelimit-Reset-Requests"))
			_, badTime := time.Parse(time.RFC3339, last.Header.Get("Anthropic-Ratelimit-Requests-Reset"))
			if err := errors.Join(badDuration, badTime); err != nil {
				t.Error(err)
			}
		})
	}
}

// The first prompt leaves a debt of about two seconds. An SDK's own first pause is at most half a second.
func TestOneRetryIsEnoughSinceTheSDKsWaitAsTheyAreTold(t *testing.T) {
	for name, ask := range askers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := limitedURL(t, "tokens-per-minute=6000")
			ask(t, url, strings.Repeat("x", 6150), 0)
			last, _ := ask(t, url, "hi", 1)
			if last == nil || last.StatusCode != http.StatusOK {
				t.Fatalf("got %+v", last)
			}
			t.Logf("retries: %s", last.Request.Header.Get("X-Stainless-Retry-Count"))
		})
	}
}
