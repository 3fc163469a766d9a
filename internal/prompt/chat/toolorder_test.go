package chat

import "testing"

func TestOrderingASchemaKeepsItsMeaning(t *testing.T) {
	for _, c := range []struct{ what, schema, want string }{
		{
			"large integers",
			`{"maximum":18446744073709551615,"const":9007199254740993}`,
			`{"const":9007199254740993,"maximum":18446744073709551615}`,
		},
		{
			"properties that are named as keywords",
			`{"required":["type"],"properties":{"required":{"enum":[2,1]},"enum":{},"type":{}}}`,
			`{"properties":{"type":{},"enum":{},"required":{"enum":[1,2]}},"required":["type"]}`,
		},
		{
			"lists inside values",
			`{"enum":[[2,1]],"default":{"type":[2,1]},"examples":[{"enum":[2,1]}]}`,
			`{"enum":[[2,1]],"default":{"type":[2,1]},"examples":[{"enum":[2,1]}]}`,
		},
		{"OpenAPI's example", `{"example":{"type":[2,1]}}`, `{"example":{"type":[2,1]}}`},
		{"a tuple", `{"prefixItems":[{"type":"string"},{"type":"null"}]}`, `{"prefixItems":[{"type":"string"},{"type":"null"}]}`},
		{"a repeated key", `{"type":"null","type":"string"}`, `{"type":"string"}`},
	} {
		if got := string(OrderSchema([]byte(c.schema), true)); got != c.want {
			t.Errorf("%s: got %s, want %s", c.what, got, c.want)
		}
	}
}
