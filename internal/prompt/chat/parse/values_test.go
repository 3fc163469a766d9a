package parse

import (
	"encoding/json"
	"testing"
)

func TestValuesThatModelsReallyWriteFitTheirSchema(t *testing.T) {
	for _, c := range []struct{ schema, written, want string }{
		{`{"type":"array"}`, `['north', 'south']`, `["north", "south"]`},
		{`{"type":"object"}`, `{'deep': True}`, `{"deep": true}`},
		{`{"type":"object"}`, `{1: "it's", -2: (None, 10,), 'a': "\ud83d\ude00\/"}`, `{"1": "it's", "-2": [null, 10], "a": "😀/"}`},
		{`{"type":"array"}`, "[\"a\nb\"]", `["a\nb"]`},
		{`{"type":"array"}`, `"[1, 2]"`, `[1, 2]`},
		{`{"type":"array"}`, `[1,`, `"[1,"`},
		{`{"items":{}}`, `['a']`, `["a"]`},
		{`{"anyOf":[{"$ref":"#/$defs/a~1b"},{"type":"null"}]}`, `{'a': False}`, `{"a": false}`},
		{`{}`, `{'a': 1}`, `{"a": 1}`},
		{`{}`, `[see above]`, `"[see above]"`},
		{`{"type":"list"}`, `('a',)`, `["a"]`},
		{`{"type":"boolean"}`, `TRUE`, `true`},
		{`{"type":"boolean"}`, `"false"`, `false`},
		{`{"type":"integer"}`, `'3'`, `3`},
		{`{"type":"integer"}`, `+1_000`, `1000`},
		{`{"type":"integer"}`, `007`, `7`},
		{`{"type":"integer"}`, `-`, `"-"`},
		{`{"type":"number"}`, `-.5`, `-0.5`},
		{`{"type":"number"}`, `0.`, `0`},
		{`{"type":["integer","null"]}`, ``, `null`},
		{`{"type":"string","nullable":true}`, `None`, `null`},
		{`{"type":"string"}`, `"['a']" `, `"\"['a']\" "`},
		{`{"type":["string","integer"]}`, `007`, `"007"`},
		{`{"pattern":"^\\d+$"}`, `12`, `"12"`},
		{`{"enum":["low","high"]}`, ` "low"`, `"low"`},
		{`{"enum":["None","low",null]}`, `None`, `"None"`},
	} {
		for _, root := range []string{`"properties":{"v":` + c.schema + `}`, `"additionalProperties":` + c.schema} {
			schema := `{"$defs":{"a/b":{"type":"object"}},` + root + `}`
			p := New(Options{Format: Qwen3Coder, Tools: map[string]json.RawMessage{"f": []byte(schema)}})
			var got string
			for _, part := range append(p.Write(call("f", "v", c.written)), p.Close(true)...) {
				got += part.Text
			}
			if want := `f{"v": ` + c.want + `}`; got != want {
				t.Errorf("%s for %s gives %s, want %s", c.written, root, got, want)
			}
		}
	}
}

func TestALookAlikeOfAFormatIsNotTakenForIt(t *testing.T) {
	for example, want := range map[string]*Format{
		call(ProbeCall, "a", "b"): Qwen3Coder,
		`<tool_call>{"arguments": {"a": "b"}, "name": "ProbeCall"}</tool_call>`:                              Hermes,
		"<seed:tool_call>\n<function=ProbeCall>\n<parameter=a>b</parameter>\n</function>\n</seed:tool_call>": nil,
		`<function=ProbeCall>{"a": "b"}</function>`:                                                          nil,
		`<tool_call>{"tool": "ProbeCall", "input": {"a": "b"}}</tool_call>`:                                  nil,
		"<tool_call>ProbeCall\n<arg_key>a</arg_key>\n<arg_value>b</arg_value>\n</tool_call>":                 nil,
	} {
		if got := FormatOfExample(example); got != want {
			t.Errorf("%q is taken for %v", example, got)
		}
	}
}
