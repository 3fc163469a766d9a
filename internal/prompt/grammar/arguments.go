package grammar

import (
	"errors"

	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// InputArgument names the one argument of a tool that takes free text.
const InputArgument = "input"

var notations = map[pb.GrammarNotation]*notation{
	pb.GrammarNotation_GRAMMAR_NOTATION_SPACED_JSON:  spacedJSON,
	pb.GrammarNotation_GRAMMAR_NOTATION_COMPACT_JSON: compactJSON,
	pb.GrammarNotation_GRAMMAR_NOTATION_GEMMA:        gemmaValues,
	// This is for the values inside the tags.
	pb.GrammarNotation_GRAMMAR_NOTATION_PARAMETER_TAGS: spacedJSON,
}

// arguments returns the rule for a call's arguments.
func (c *compiler) arguments(a *pb.GrammarArguments) rule {
	n := notations[a.GetNotation()]
	tags := a.GetNotation() == pb.GrammarNotation_GRAMMAR_NOTATION_PARAMETER_TAGS
	switch {
	case n == nil:
		c.fail(errors.New("the notation of a call's arguments is unknown"))
		return nil
	case a.GetInput() == nil:
		return c.schema(schemaKey{a.GetJsonSchema(), n, tags})
	case tags:
		return &sequence{items: []rule{
			literal(parse.ParameterOpen + InputArgument + parse.ValueStart), c.texts(a.GetInput(), parameterStrings), parameterEnd,
		}}
	}
	key, _ := n.spellKey(InputArgument)
	return &sequence{items: []rule{n.object.open, literal(key), n.colon, c.texts(a.GetInput(), n.strings), n.object.close}}
}
