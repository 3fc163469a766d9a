package grammar

import (
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

func TestSchemasThatAreTooMuchTogetherStillMakeAGrammar(t *testing.T) {
	var budget Budget
	var all []*pb.Grammar
	for _, name := range strings.Split("abcdefgh", "") {
		long := strings.Repeat(name, 40_000) // as a key that others must differ from, it is much work
		all = append(all, budget.TakeNearestArguments(parse.SpacedJSON, `{"type":"object","properties":{"`+long+`":{}},"additionalProperties":true}`))
	}
	const small = `{"type":"object","properties":{"n":{"const":1}},"required":["n"]}`
	if got := budget.TakeNearestArguments(parse.SpacedJSON, small); got.GetArguments().GetJsonSchema() != small {
		t.Errorf("a small schema after the large ones became %s", got)
	}
	mustCompile(t, Choice(append(all, Arguments(parse.SpacedJSON, small))...))
}
