package hub

import (
	"os"
	"path/filepath"
	"testing"
)

func TestTheTemplateForToolsIsDownloaded(t *testing.T) {
	const name = "additional_chat_templates/tool_use.jinja"
	h := newFakeHub(t)
	h.files[name] = "{{ tools }}"
	dir, err := Resolve(t.Context(), testID, Options{})
	if err != nil {
		t.Fatal(err)
	}
	if got, err := os.ReadFile(filepath.Join(dir, name)); string(got) != h.files[name] {
		t.Errorf("got %q, %v", got, err)
	}
}
