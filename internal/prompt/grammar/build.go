package grammar

import (
	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// Text is exactly s.
func Text(s string) *pb.Grammar { return &pb.Grammar{Rule: &pb.Grammar_Text{Text: s}} }

// JSON is a value that a JSON schema allows, with no white space around it.
func JSON(schema string) *pb.Grammar {
	return &pb.Grammar{Rule: &pb.Grammar_JsonSchema{JsonSchema: schema}}
}

// Language is the texts that a client's expression, grammar or list describes.
func Language(l *pb.GrammarLanguage) *pb.Grammar {
	return &pb.Grammar{Rule: &pb.Grammar_Language{Language: l}}
}

// Regex is the texts that a regular expression matches from start to end.
func Regex(source string) *pb.Grammar {
	return Language(&pb.GrammarLanguage{Source: &pb.GrammarLanguage_Regex{Regex: source}})
}

var notationsOnWire = map[parse.Notation]pb.GrammarNotation{
	parse.SpacedJSON:    pb.GrammarNotation_GRAMMAR_NOTATION_SPACED_JSON,
	parse.CompactJSON:   pb.GrammarNotation_GRAMMAR_NOTATION_COMPACT_JSON,
	parse.GemmaValues:   pb.GrammarNotation_GRAMMAR_NOTATION_GEMMA,
	parse.ParameterTags: pb.GrammarNotation_GRAMMAR_NOTATION_PARAMETER_TAGS,
}

// Arguments is a call's arguments that the schema of an object allows.
func Arguments(notation parse.Notation, schema string) *pb.Grammar {
	arguments := &pb.GrammarArguments{Notation: notationsOnWire[notation], Shape: &pb.GrammarArguments_JsonSchema{JsonSchema: schema}}
	return &pb.Grammar{Rule: &pb.Grammar_Arguments{Arguments: arguments}}
}

// Input is a call's only argument, InputArgument, whose string is in a language.
func Input(notation parse.Notation, l *pb.GrammarLanguage) *pb.Grammar {
	arguments := &pb.GrammarArguments{Notation: notationsOnWire[notation], Shape: &pb.GrammarArguments_Input{Input: l}}
	return &pb.Grammar{Rule: &pb.Grammar_Arguments{Arguments: arguments}}
}

// Until is any text, up to and including the first place where it holds end.
func Until(end string) *pb.Grammar { return &pb.Grammar{Rule: &pb.Grammar_Until{Until: end}} }

// Sequence is each item in turn.
func Sequence(items ...*pb.Grammar) *pb.Grammar {
	return &pb.Grammar{Rule: &pb.Grammar_Sequence{Sequence: &pb.GrammarList{Items: items}}}
}

// Choice is any one of the items.
func Choice(items ...*pb.Grammar) *pb.Grammar {
	return &pb.Grammar{Rule: &pb.Grammar_Choice{Choice: &pb.GrammarList{Items: items}}}
}

// Repeat is one item or more, with the separator between them.
func Repeat(item *pb.Grammar, separator string) *pb.Grammar {
	return &pb.Grammar{Rule: &pb.Grammar_Repeat{Repeat: &pb.GrammarRepeat{Item: item, Separator: separator}}}
}
