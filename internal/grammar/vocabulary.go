package grammar

import (
	"slices"
	"strings"

	"github.com/terrace-kv/terrace/internal/tokenizer"
)

// maxTokenBytes is the longest token that a grammar allows.
const maxTokenBytes = 1024

// tags are the special tokens that a reply's text may hold.
var tags = []string{"<think>", "</think>", "<tool_call>", "</tool_call>"}

// Vocabulary is a model's tokens as a trie. It is safe for concurrent use.
type Vocabulary struct {
	texts   []string // empty for a token that is not text
	longest int
	// trie is in depth-first order, so a mask reads it from front to back.
	trie []trieNode
	// twins pairs a token in the trie with another of the same text.
	twins [][2]int32
}

type trieNode struct {
	token int32 // or the vocabulary's size, if none ends here
	after int32 // the first node that is not below this one
	depth uint16
	last  byte
}

// NewVocabulary indexes a tokenizer, for a model with size logits.
func NewVocabulary(t *tokenizer.Tokenizer, size int) *Vocabulary {
	texts := make([]string, size)
	for id := range texts {
		texts[id] = string(t.TokenBytes(int32(id)))
	}
	for _, id := range t.SpecialTokens() {
		if int(id) < size && !slices.Contains(tags, texts[id]) {
			texts[id] = ""
		}
	}
	return vocabularyOf(texts)
}

func vocabularyOf(texts []string) *Vocabulary {
	v := &Vocabulary{texts: texts}
	var ids []int32
	for id, text := range texts {
		if text == "" || len(text) > maxTokenBytes {
			texts[id] = ""
			continue
		}
		ids, v.longest = append(ids, int32(id)), max(v.longest, len(text))
	}
	slices.SortFunc(ids, func(a, b int32) int { return strings.Compare(texts[a], texts[b]) })
	var path []int // the nodes of the last token
	leave := func(depth int) {
		for _, n := range path[depth:] {
			v.trie[n].after = int32(len(v.trie))
		}
		path = path[:depth]
	}
	for _, id := range ids {
		text, shared := texts[id], 0
		for shared < min(len(path), len(text)) && v.trie[path[shared]].last == text[shared] {
			shared++
		}
		if shared == len(text) {
			v.twins = append(v.twins, [2]int32{v.trie[len(v.trie)-1].token, id})
			continue
		}
		for leave(shared); len(path) < len(text); path = append(path, len(v.trie)-1) {
			v.trie = append(v.trie, trieNode{token: int32(len(texts)), depth: uint16(len(path)), last: text[len(path)]})
		}
		v.trie[len(v.trie)-1].token = id
	}
	leave(0)
	return v
}
