package grammar

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
)

// valuePlace is what a reader knows of a qwen3_coder value so far.
type valuePlace struct {
	inQuotedCall bool
	// tail is the start of a tag that the value ends with.
	tail string
}

// after is false if the character ends the value.
func (p valuePlace) after(r rune) (valuePlace, bool) {
	tags := []string{parse.ValueEnd, parse.QuotedCallStart}
	if p.inQuotedCall {
		tags = []string{parse.QuotedCallEnd}
	}
	p.tail += string(r)
	if slices.Contains(tags, p.tail) {
		return valuePlace{inQuotedCall: !p.inQuotedCall}, p.tail != parse.ValueEnd
	}
	for !slices.ContainsFunc(tags, func(tag string) bool { return strings.HasPrefix(tag, p.tail) }) {
		p.tail = p.tail[1:]
	}
	return p, true
}

// parameterFence accepts the strings that the parser reads back whole from between parameter tags.
// They may quote calls, since a model that saves a sample of one would otherwise lose the rest.
func parameterFence() *automaton {
	var fence automaton
	places := []valuePlace{{}}
	for i := 0; i < len(places); i++ {
		// Tags are ASCII, so the first character past that stands for all the rest.
		ranges := map[int][]rune{}
		for r := range rune(utf8.RuneSelf + 1) {
			next, ok := places[i].after(r)
			if !ok {
				continue
			}
			if !slices.Contains(places, next) {
				places = append(places, next)
			}
			last := r
			if r == utf8.RuneSelf {
				last = unicode.MaxRune
			}
			to := slices.Index(places, next)
			if n := len(ranges[to]); n > 0 && ranges[to][n-1] == r-1 {
				ranges[to][n-1] = last
			} else {
				ranges[to] = append(ranges[to], r, last)
			}
		}
		fence = append(fence, automaton{{final: !places[i].inQuotedCall}}...)
		for to := range places {
			if ranges[to] != nil {
				fence[i].edges = append(fence[i].edges, edge{newChar(ranges[to]), int32(to)})
			}
		}
	}
	return &fence
}
