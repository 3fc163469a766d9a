package teststack

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/terrace-kv/terrace/internal/prompt/tokenizer/bpe"
)

// modelDir returns a model's folder. Without special tokens it is empty, which gives the
// tokenizer of random weights. Otherwise its tokenizer has the bytes, those tokens and an end token.
func modelDir(t testing.TB, special []string) string {
	dir := t.TempDir()
	if len(special) == 0 {
		return dir
	}
	bytes := map[string]int{}
	for b := range 256 {
		bytes[bpe.Spell(byte(b))] = b
	}
	byteLevel := map[string]any{"type": "ByteLevel", "add_prefix_space": false}
	for name, content := range map[string]map[string]any{
		"tokenizer.json":        {"model": map[string]any{"type": "BPE", "vocab": bytes}, "pre_tokenizer": byteLevel, "decoder": byteLevel},
		"tokenizer_config.json": {"eos_token": "<|eos|>", "extra_special_tokens": slices.Compact(slices.Sorted(slices.Values(special)))},
	} {
		data, err := json.Marshal(content)
		check(t, err)
		check(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	return dir
}
