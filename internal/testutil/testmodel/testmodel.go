// Package testmodel finds the checkpoints that tests run on.
package testmodel

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine/model/hub"
)

// Names lists the small checkpoints, one for each architecture.
var Names = []string{"llama", "qwen2", "qwen3", "gemma3", "nanbeige", "smollm3", "granitemoe", "qwen3moe"}

// Data returns the path of a file in the repository's testdata folder.
func Data(name string) string {
	if dir := os.Getenv("TERRACE_TEST_DATA"); dir != "" { // for a test binary away from its source
		return filepath.Join(dir, name)
	}
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "..", "testdata", name)
}

// Dir returns the folder of a small checkpoint.
func Dir(name string) string { return Data(filepath.Join("models", name)) }

// Real returns the folder of a real model, usually SmolLM2-135M-Instruct, or skips the test.
// TERRACE_TEST_MODEL is that folder, or the model's hub id.
func Real(t testing.TB) string {
	t.Helper()
	model := os.Getenv("TERRACE_TEST_MODEL")
	if model == "" {
		t.Skip("needs the real model: run make test-real")
	}
	dir, err := hub.Resolve(t.Context(), model, hub.Options{Weights: true})
	if err != nil {
		t.Fatal(err)
	}
	return dir
}
