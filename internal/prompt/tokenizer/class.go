package tokenizer

import (
	"slices"
	"strings"

	"github.com/terrace-kv/terrace/internal/prompt/tokenizer/split"
)

// For these model types, AutoTokenizer picks Qwen3_5Tokenizer whatever tokenizer_config.json says.
var forcedQwen35 = []string{"qwen3_5", "qwen3_5_moe", "qwen3_5_moe_text", "qwen4_exp"}

// For these, it does so if the file names no class.
var defaultQwen35 = []string{"qwen3_5_text", "qwen4", "qwen4_text", "qwen4_moe", "qwen4_moe_text"}

// qwenPatterns has the only difference between Qwen's classes.
var qwenPatterns = map[string]string{"Qwen2Tokenizer": split.Qwen2, "Qwen3_5Tokenizer": split.Qwen35}

// class returns the tokenizer class that AutoTokenizer picks.
func (c *config) class(f *file) string {
	class := strings.TrimSuffix(c.Class, "Fast")
	switch {
	case c.modelType == "qwen2", class == "" && c.modelType == "qwen3":
		return "Qwen2Tokenizer"
	case slices.Contains(forcedQwen35, c.modelType), class == "" && slices.Contains(defaultQwen35, c.modelType):
		return "Qwen3_5Tokenizer"
	case class == "" && strings.HasPrefix(c.modelType, "gemma"):
		return "GemmaTokenizer"
	case class == "LlamaTokenizer" && (f.PreTokenizer.has("ByteLevel") || f.Decoder.has("ByteLevel") || f.PostProcessor.has("ByteLevel")):
		return ""
	}
	return class
}

// applyClass does what transformers 5 does on load. Five classes keep only the
// vocabulary, merges and post-processor of tokenizer.json, and bring the rest
// themselves. Any other class uses the file as it is.
func (c *config) applyClass(f *file) {
	const (
		endOfText = "<|endoftext|>"
		metaspace = "▁"
	)
	var (
		prefixSpace  = new(c.AddPrefixSpace != nil && *c.AddPrefixSpace)
		pieceDecoder = []*component{
			{Type: "Replace", Pattern: pattern{String: metaspace}, Content: " "}, {Type: "ByteFallback"},
		}
	)
	switch class := c.class(f); class {
	case "GPT2Tokenizer":
		c.setDefaults(map[string]string{"unk_token": endOfText, "bos_token": endOfText, "eos_token": endOfText})
		f.Model.modelOptions = modelOptions{}
		f.Normalizer = nil
		f.PreTokenizer = &component{Type: "ByteLevel", AddPrefixSpace: prefixSpace}
		f.Decoder = &component{Type: "ByteLevel"}
	case "Qwen2Tokenizer", "Qwen3_5Tokenizer":
		c.setDefaults(map[string]string{"unk_token": endOfText, "eos_token": endOfText, "pad_token": endOfText})
		f.Model.modelOptions = modelOptions{}
		f.Normalizer = &component{Type: "NFC"}
		f.PreTokenizer = &component{Type: "Sequence", Pretokenizers: []*component{
			isolate(qwenPatterns[class]), {Type: "ByteLevel", AddPrefixSpace: prefixSpace, UseRegex: new(false)},
		}}
		f.Decoder = &component{Type: "ByteLevel"}
	case "LlamaTokenizer":
		c.setDefaults(map[string]string{"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"})
		scheme := "first"
		if c.Legacy {
			scheme = "always"
		}
		if orTrue(c.AddPrefixSpace) {
			pieceDecoder = append(pieceDecoder, &component{Type: "Strip", Content: " ", Start: 1})
		} else {
			scheme = "never"
		}
		f.Model.modelOptions = modelOptions{ByteFallback: true}
		f.Normalizer = nil
		f.PreTokenizer = &component{
			Type:          "Metaspace",
			Replacement:   metaspace,
			PrependScheme: scheme,
			Split:         new(false),
		}
		f.Decoder = &component{Type: "Sequence", Decoders: pieceDecoder}
	case "GemmaTokenizer":
		c.setDefaults(map[string]string{
			"unk_token": "<unk>", "bos_token": "<bos>", "eos_token": "<eos>", "pad_token": "<pad>", "mask_token": "<mask>",
		})
		f.Model.modelOptions = modelOptions{ByteFallback: true, FuseUnk: true, Unk: c.named["unk_token"].Content}
		f.Normalizer = &component{Type: "Replace", Pattern: pattern{String: " "}, Content: metaspace}
		f.PreTokenizer = nil // it splits on spaces, and none is left
		f.Decoder = &component{Type: "Sequence", Decoders: pieceDecoder}
	default:
		return
	}
	if c.Added != nil {
		f.AddedTokens = nil
	}
}

func (c *config) setDefaults(tokens map[string]string) {
	for name, content := range tokens {
		if _, ok := c.named[name]; !ok && !c.unset[name] {
			c.named[name] = addedToken{Content: content, Special: true}
		}
	}
}
