package chat

import (
	"slices"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/prompt/tokenizer"
	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
)

func TestTemplatesShareTheRoomOfTheCachesButNoEntry(t *testing.T) {
	var caches Caches
	var templates []*Template
	text := strings.Repeat("the same text for both ", 4)
	for i, name := range []string{"llama", "gemma3"} {
		tok, err := tokenizer.Load(testmodel.Dir(name))
		if err != nil {
			t.Fatal(err)
		}
		template := ChatML(tok, Options{})
		template.replies = newReplies()
		caches.Add(template)
		templates = append(templates, template)

		before := caches.Bytes()
		ids, err := template.guard.EncodeReusing(t.Context(), "", "", text)
		if err != nil || !slices.Equal(ids, tok.Encode(text)) || caches.Bytes() <= before {
			t.Errorf("%s: got %v and %v, and the caches went from %d to %d bytes", name, ids, err, before, caches.Bytes())
		}
		before = caches.Bytes()
		template.replies.add("", 1, spelling{uint64(i), name})
		if caches.Bytes() <= before {
			t.Errorf("%s: its reply is not counted", name)
		}
	}
	if known := templates[0].replies.at("", 1); len(known) != 1 || known[0].text != "llama" {
		t.Errorf("the first template has the replies %v", known)
	}
}
