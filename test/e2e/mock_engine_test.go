package e2e_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

// mockEngineVariable makes this test binary run as an engine.
const mockEngineVariable = "RUN_AS_MOCK_ENGINE"

// mockEngineEnv returns the variables with which a node starts the mock in place of SGLang or vLLM.
func mockEngineEnv(t *testing.T) []string {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	bin := t.TempDir()
	for _, name := range []string{"python3", "vllm"} {
		if err := os.Symlink(self, filepath.Join(bin, name)); err != nil {
			t.Fatal(err)
		}
	}
	return []string{"PATH=" + bin, mockEngineVariable + "=1"}
}

// runMockEngine prints how it was started, and answers every chat with "mocked". It answers
// a completion with a stream that lasts while the file of --stream-while exists.
func runMockEngine(args []string) {
	if slices.Contains(args, "--fail") {
		fmt.Fprintln(os.Stderr, "out of memory")
		os.Exit(3)
	}
	fmt.Printf("cards=%s tenant=%s args=%q\n", os.Getenv("CUDA_VISIBLE_DEVICES"), os.Getenv("TERRACE_TENANT"), args)
	flag := func(name string) string { return args[slices.Index(args, name)+1] }
	mux := http.NewServeMux()
	mux.HandleFunc("GET /ready", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /health", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /v1/models", func(w http.ResponseWriter, _ *http.Request) {
		model := map[string]any{"id": flag("--served-model-name"), "max_model_len": 4096}
		_ = json.NewEncoder(w).Encode(map[string]any{"data": []any{model}})
	})
	mux.HandleFunc("POST /v1/chat/completions", func(w http.ResponseWriter, r *http.Request) {
		if parent := r.Header.Get("Traceparent"); parent != "" {
			fmt.Printf("traceparent=%s baggage=%q\n", parent, r.Header.Get("Baggage"))
		}
		const usage = `"usage": {"prompt_tokens": 9, "completion_tokens": 1}`
		_, _ = io.WriteString(w, `data: {"choices": [{"delta": {"content": "mocked"}, "finish_reason": "stop"}], `+usage+"}\n\n")
		_, _ = io.WriteString(w, `data: {"choices": [], `+usage+"}\n\ndata: [DONE]\n\n")
	})
	mux.HandleFunc("POST /v1/completions", func(w http.ResponseWriter, _ *http.Request) {
		for tokens, finish := 1, "null"; finish == "null"; tokens++ {
			if _, err := os.Stat(flag("--stream-while")); err != nil {
				finish = `"stop"`
			}
			const chunk = `data: {"choices": [{"text": "%d ", "finish_reason": %s}], "usage": {"prompt_tokens": 9, "completion_tokens": %[1]d}}`
			_, _ = fmt.Fprintf(w, chunk+"\n\n", tokens, finish)
			_ = http.NewResponseController(w).Flush()
			time.Sleep(50 * time.Millisecond)
		}
		_, _ = io.WriteString(w, "data: [DONE]\n\n")
	})
	fmt.Fprintln(os.Stderr, http.ListenAndServe("127.0.0.1:"+flag("--port"), mux))
	os.Exit(1)
}
