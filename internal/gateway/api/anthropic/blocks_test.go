package anthropic_test

import (
	"testing"

	"github.com/terrace-kv/terrace/internal/gateway/api/anthropic"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
)

// An image's text holds a mark that must never reach the model, which could repeat it to the client.
func TestTheStartOfAReplyHoldsNoImage(t *testing.T) {
	const image = `{"type":"image","source":{"type":"base64","media_type":"image/png","data":"AAAA"}}`
	for _, block := range []string{image, `{"type":"document","source":{"type":"content","content":[` + image + `]}}`} {
		body := "{" + messages(user(`"hi"`), assistant(list(block))) + "}"
		req, _, err := anthropic.Parse([]byte(body), infer.Caller{Model: &infer.Model{External: true}})
		if err != nil {
			t.Fatal(err)
		}
		if req.Prompt.ReplyStart != infer.Omitted("image") {
			t.Errorf("the reply starts with %q", req.Prompt.ReplyStart)
		}
	}
}

func TestAResultThatIsAJSONObjectIsRefused(t *testing.T) {
	body := "{" + messages(user(`[{"type":"tool_result","tool_use_id":"1","content":{"degrees":20}}]`)) + "}"
	_, _, err := anthropic.Parse([]byte(body), infer.Caller{Model: new(infer.Model)})
	if err == nil || infer.AsError(err).Param != "messages[0].content[0].content[0].type" {
		t.Errorf("got %v", err)
	}
}
