package infer

import (
	"slices"

	"github.com/terrace-kv/terrace/internal/prompt/chat"
	"github.com/terrace-kv/terrace/internal/prompt/tokenizer"
)

// Model is what the gateway knows about a model that it serves.
type Model struct {
	Name string
	// Aliases are other names by which requests choose the model. In one, a * stands for any text.
	Aliases []string
	// External says that the nodes have SGLang or vLLM. Tokenizer and Template are then nil.
	// NewService chooses the Engine by it.
	External  bool
	Tokenizer *tokenizer.Tokenizer
	// Template is nil if the model has none.
	Template *chat.Template
	Vocab    int
	EOS      []int32
	// Defaults may set Temperature, TopP, TopK, MinP, RepetitionPenalty and MaxTokens.
	Defaults Params
	// SortTools is the flag --sort-tools.
	SortTools bool
}

// orderTools puts a request's tools in the order that the prompt has, for an external engine.
func (m *Model) orderTools(req *Request) {
	if conversation := req.Prompt.Chat; conversation != nil {
		conversation.SortTools = m.SortTools
		conversation.Tools = chat.OrderTools(conversation.Tools, m.SortTools)
	}
	m.orderSchemas(req)
}

// orderSchemas applies inPromptOrder to a request whose calls may be held to their schemas from the start.
func (m *Model) orderSchemas(req *Request) {
	tools := req.Tools
	if tools.Required || len(tools.Only) > 0 || req.Format != nil || slices.ContainsFunc(tools.All, func(tool Tool) bool { return tool.Strict }) {
		req.Tools = m.inPromptOrder(tools)
	}
}

// inPromptOrder returns the tools with their arguments in the prompt's order. The model tries to
// write them in that order, so a grammar with another would make it skip optional ones.
func (m *Model) inPromptOrder(tools Tools) Tools {
	tools.All = slices.Clone(tools.All)
	for i, tool := range tools.All {
		tools.All[i].Schema = chat.OrderSchema(tool.Schema, m.SortTools)
	}
	return tools
}

// ProtocolStops returns the tokens that end a reply in the template's protocol, which not every
// checkpoint's configuration lists.
func (m *Model) ProtocolStops() []int32 {
	if m.Template == nil || m.Template.Protocol == nil {
		return nil
	}
	return m.tokenIDs(m.Template.Protocol.Stops)
}

// tokenIDs returns the token of each tag. It is empty unless each tag is one token.
func (m *Model) tokenIDs(tags []string) (ids []int32) {
	for _, tag := range tags {
		tokens := m.Tokenizer.Encode(tag)
		i := slices.IndexFunc(tokens, func(id int32) bool { return string(m.Tokenizer.TokenBytes(id)) == tag })
		if i < 0 {
			return nil
		}
		ids = append(ids, tokens[i])
	}
	return ids
}
