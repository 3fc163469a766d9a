package service

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/terrace-kv/terrace/internal/prompt/chat"
	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
)

func (m Model) chat() (chat.Options, error) {
	reasoning, errReasoning := parserNamed("reasoning-parser", m.ReasoningParser, reasoningParsers())
	calls, errCalls := parserNamed("tool-call-parser", m.ToolCallParser, toolCallParsers())
	if err := errors.Join(errReasoning, errCalls); err != nil {
		return chat.Options{}, err
	}
	if protocol := reasoning.protocol; protocol != nil && calls != nil && calls != parse.NoCalls && calls != protocol.Calls {
		return chat.Options{}, fmt.Errorf("--tool-call-parser must be auto, none or %s with --reasoning-parser %s, not %q",
			protocol.Calls.Name, m.ReasoningParser, m.ToolCallParser)
	}
	return chat.Options{
		Path: m.ChatTemplate, Thinks: reasoning.thinks, Protocol: reasoning.protocol, Calls: calls,
	}, nil
}

// reasoningParser is a value of --reasoning-parser. A nil field leaves the choice to the template.
type reasoningParser struct {
	thinks   *bool
	protocol *parse.Protocol
}

// reasoningParsers has each parser under its own name, and under SGLang's and vLLM's.
func reasoningParsers() map[string]reasoningParser {
	think := reasoningParser{thinks: new(true)}
	parsers := map[string]reasoningParser{
		"auto": {}, "none": {thinks: new(false)}, "think": think, "qwen3": think, "deepseek_r1": think, "nanbeige": think,
	}
	for _, protocol := range parse.Protocols {
		for _, name := range protocol.Calls.Names() {
			parsers[name] = reasoningParser{thinks: new(true), protocol: protocol}
		}
	}
	return parsers
}

// toolCallParsers has each format under all its names. A nil format leaves the choice to the template.
func toolCallParsers() map[string]*parse.Format {
	formats := append([]*parse.Format{parse.NoCalls}, parse.Formats...)
	for _, protocol := range parse.Protocols {
		formats = append(formats, protocol.Calls)
	}
	parsers := map[string]*parse.Format{"auto": nil}
	for _, format := range formats {
		for _, name := range format.Names() {
			parsers[name] = format
		}
	}
	return parsers
}

// parserNamed finds a parser whatever the case of its name, and takes hyphens for underscores.
func parserNamed[T any](flag, name string, all map[string]T) (parser T, err error) {
	plain := func(name string) string { return strings.ReplaceAll(strings.ToLower(name), "-", "_") }
	names := slices.Sorted(maps.Keys(all))
	for _, known := range names {
		if plain(known) == plain(cmp.Or(name, "auto")) {
			return all[known], nil
		}
	}
	return parser, fmt.Errorf("--%s must be one of %s, not %q", flag, strings.Join(names, ", "), name)
}
