package apitest_test

import (
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/testutil/testapi"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

func TestAFunctionIsStrictByDefaultWhereItsSchemaAllows(t *testing.T) {
	s := testapi.Start(t, teststack.Options{})
	s.Say(callOf("pay", `{"n": "x"}`))
	arguments := func(property, more string) string {
		return s.Post(responsesPath, inputOf(userHi), `"max_output_tokens": 200, "tools": [{"type": "function", "name": "pay",
			"parameters": {"type": "object", "properties": {"n": `+property+`}, "required": ["n"]`+more+`}]`).At("output.0.arguments")
	}
	const closed = `, "additionalProperties": false}`
	if got := arguments(`{"const": 5}`, closed); strings.ReplaceAll(got, " ", "") != `{"n":5}` {
		t.Errorf("a closed schema got %q", got)
	}
	for name, got := range map[string]string{
		"a schema that is not strict":      arguments(`{"const": 5}`, closed+`, "strict": false`),
		"an open schema":                   arguments(`{"const": 5}`, `}`),
		"a schema that cannot be enforced": arguments(`{"type": "string", "pattern": "(y)\\1"}`, closed),
	} {
		if got != `{"n": "x"}` {
			t.Errorf("%s got %q", name, got)
		}
	}
}
