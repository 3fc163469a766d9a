package grammar

import (
	"encoding/json"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/prompt/chat"
	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
	"github.com/terrace-kv/terrace/internal/prompt/chat/render"
	"github.com/terrace-kv/terrace/internal/prompt/tokenizer"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

var callFormats = append([]*parse.Format{parse.Gemma4.Calls, parse.Harmony.Calls}, parse.Formats...)

// argumentSchemas are those whose values a notation without quotes could confuse.
var argumentSchemas = []string{
	`{"type":"object"}`,
	`{"properties":{"a":{"type":"string"},"b c":{"type":"string","maxLength":2},"d:{>":{"const":"x"},"e":{"enum":["1","None","\n","<|\"|>","\n</parameter>"]}}}`,
	`{"properties":{"a":{"anyOf":[{"type":"string"},{"type":"integer","minimum":500},{"const":true},{"type":"array","items":false,"minItems":0}]}},"required":["a"]}`,
	`{"properties":{"a":{"anyOf":[{"enum":["12","None","true"]},{"type":["null","boolean"]},{"type":"integer","minimum":13}]}},"required":["a"]}`,
	`{"properties":{"n":{"type":"integer"}},"additionalProperties":{"type":"string"},"minProperties":2}`,
	`{"oneOf":[{"properties":{"k":{"const":"s"},"v":{"type":"string"}},"required":["k","v"]},` +
		`{"properties":{"k":{"const":"n"},"v":{"type":["integer","null"]}},"required":["k","v"]}]}`,
	`{"properties":{"in":{"$ref":"#"},"set":{"items":{"type":"string","maxLength":1},"uniqueItems":true,"minItems":2}}}`,
	`{"enum":[{"a":"1","b":[1,{"c":"d"}]},{}]}`,
	`{"properties":{"m":{"type":"object","propertyNames":{"pattern":"^:"},"additionalProperties":{"type":"boolean"},"minProperties":1}},"required":["m"]}`,
}

// callVocabulary has few tokens, so that a walk often spells a tag or something that looks like another type.
func callVocabulary() *Vocabulary {
	texts := make([]string, stop)
	for b := byte(' '); b <= '~'; b++ {
		texts[b] = string(b)
	}
	return vocabularyOf(append(texts, "stop", "\n", "é", "α", "12", "null", "None", "true", "[]", "{}", `",`, `", "`, `"}`, ">\n",
		parse.GemmaQuote, parse.GemmaQuote+",", parse.ValueEnd, "</parameter>", parse.ParameterOpen, parse.QuotedCallStart, "</function>", "</tool_call>", "<tool_call|>"))
}

// walkCall prefers long tokens and those that close something, and is false if it does not reach the end.
func walkCall(t *testing.T, m *Matcher, random *rand.Rand) (text string, ended bool) {
	for range 400 {
		mask, err := m.Mask()
		if err != nil {
			t.Fatalf("after %q: %v", text, err)
		}
		ids := allowed(mask)
		marks := slices.DeleteFunc(slices.Clone(ids), func(id int32) bool { return id < stop && !strings.ContainsRune(`"]}`, id) })
		if len(marks) > 0 && random.IntN(4) > 0 {
			ids = marks
		}
		id := ids[random.IntN(len(ids))]
		if id == stop {
			return text, true
		}
		text += m.vocab.texts[id]
		if m.Accept(id) != nil {
			t.Fatalf("%q was allowed and then refused", text)
		}
	}
	return text, false
}

// callOf puts arguments into a whole call of the tool f.
func callOf(format *parse.Format, arguments string) string {
	layout := format.Layout
	beforeName, afterName, afterArguments := layout.Frame()
	call := layout.Start + beforeName + "f" + afterName + arguments + afterArguments + layout.End
	if layout.Tagged {
		return format.Tags[0] + call
	}
	return call
}

// readBack returns the arguments that a client gets for a reply that must be one whole call.
func readBack(t *testing.T, format *parse.Format, schema, call string) (arguments string) {
	p := parse.New(parse.Options{
		Format: format, Protocol: parse.ProtocolOf(format), Constrained: true, Tools: map[string]json.RawMessage{"f": []byte(schema)},
	})
	parts := append(p.Write(call), p.Close(true)...)
	if len(parts) != 3 || parts[0].Text != "f" || parts[1].Kind != parse.Arguments || parts[2].Kind != parse.CallEnd {
		t.Fatalf("%s: %q is read as %v", format.Name, call, parts)
	}
	return parts[1].Text
}

// walkCalls yields some calls that a schema's grammar lets through, and their arguments as they are read back.
func walkCalls(t *testing.T, format *parse.Format, schema string, walks int, each func(call, arguments string)) {
	schema = strings.TrimSuffix(schema, "}") + `,"type":"object"}`
	g := mustCompile(t, Arguments(format.Layout.Notation, schema))
	vocabulary, random := callVocabulary(), rand.New(rand.NewPCG(uint64(len(schema)), 11))
	m := g.Start(vocabulary, []int32{stop})
	start := m.machine.now
	for range walks * rounds() {
		if m.machine.epoch > 1 {
			m = g.Start(vocabulary, []int32{stop})
		}
		m.machine.now, m.machine.text = start, nil // which keeps its masks
		if text, ended := walkCall(t, m, random); ended {
			call := callOf(format, text)
			each(call, readBack(t, format, schema, call))
		}
	}
}

func TestCallsInEachFormatAreReadBackAsArgumentsThatSatisfyTheirSchema(t *testing.T) {
	check := func(schema string, formats []*parse.Format, walks int) (calls int) {
		validate := independent(t, schema)
		for _, format := range formats {
			walkCalls(t, format, schema, walks, func(call, arguments string) {
				calls++
				if err := validate(arguments); err != nil {
					t.Fatalf("%s: %q is read as %s, which breaks %s: %v", format.Name, call, arguments, schema, err)
				}
			})
		}
		return calls
	}
	for _, schema := range argumentSchemas {
		if check(schema, callFormats, 6) < 12 {
			t.Errorf("few walks through %s ended", schema)
		}
	}
	for i, c := range schemaCases {
		if c.schema == "true" || rounds() == 1 && i%6 != 0 {
			continue
		}
		// With an $id of its own, the schema's references keep their meaning.
		schema := `{"properties":{"v":{"$id":"https://example.com/v",` + c.schema[1:] + `},"required":["v"]}`
		check(schema, []*parse.Format{parse.Gemma4.Calls, parse.Qwen3Coder, parse.Hermes}, 1)
	}
}

// freeSpelling matches what models may spell in more ways than a template does: escapes and Python's words.
var freeSpelling = regexp.MustCompile(`\\|True|False|None`)

func TestAForcedCallIsSpelledAsTheNextPromptSpellsIt(t *testing.T) {
	const schema = `{"properties":{"a b":{"type":"string"},"n":{"type":"integer"},"k":{"const":{"x":[1,"y"]}},` +
		`"list":{"items":{"properties":{"on":{"type":"boolean"},"s":{"enum":["é",null]}}},"maxItems":2},` +
		`"set":{"items":{"enum":["p","q"]},"uniqueItems":true}}}`
	tokens, err := tokenizer.Bytes(258)
	if err != nil {
		t.Fatal(err)
	}
	for _, format := range callFormats {
		written := func(arguments string) string {
			value, _ := render.FromJSON([]byte(arguments))
			return format.Write([]parse.WrittenCall{{Name: `"f"`, Arguments: render.ToJSON(value)}}, func(text string) string { return text })
		}
		if file := map[*parse.Format]string{parse.Gemma4.Calls: "channels", parse.Harmony.Calls: "harmony"}[format]; file != "" {
			template, err := chat.Load(t.TempDir(), tokens, chat.Options{Path: "../chat/testdata/" + file + ".jinja"})
			if err != nil {
				t.Fatal(err)
			}
			written = func(arguments string) string {
				prompt, err := template.Prompt(t.Context(), chat.Request{Messages: []chat.Message{
					{Role: "user"}, {Role: "assistant", ToolCalls: []chat.ToolCall{{Name: "f", Arguments: []byte(arguments)}}}, {Role: "tool"},
				}}, "")
				if err != nil {
					t.Fatal(err)
				}
				return tokens.Spell(prompt.IDs)
			}
		}
		compared := 0
		walkCalls(t, format, schema, 15, func(call, arguments string) {
			if freeSpelling.MatchString(call) {
				return
			}
			compared++
			if again := written(arguments); !strings.Contains(again, call) {
				t.Fatalf("%s: %q comes back as %q", format.Name, call, again)
			}
		})
		if compared < 3 {
			t.Errorf("%s: only %d calls were compared", format.Name, compared)
		}
	}
}

func TestEachNotationTakesWhatItsModelsWrite(t *testing.T) {
	const schema = `{"type":"object","properties":{"s":{"type":"string"},"on":{"type":"boolean"},"l":{"type":"array"}}}`
	for format, texts := range map[*parse.Format][2]string{
		parse.Hermes:        {`{"s": "\u00e9\n", "on": true, "l": [1.50, {}]}`, `{"s":"a"}`},
		parse.Harmony.Calls: {`{"s":"a","l":[1,2]}`, `{"s": "a"}`},
		parse.Gemma4.Calls:  {"{s:<|\"|>\"a\"\n\\<|\"|>,on:true,l:[{b:<|\"|><|\"|>}]}", `{"s":"a"}`},
		parse.Qwen3Coder: {
			"<parameter=s>\n12 \"</parameter>\n\n</parameter>\n<parameter=on>\nTrue\n</parameter>\n<parameter=l>\n[\"a\", true]\n</parameter>\n",
			"<parameter=on>\nyes\n</parameter>\n",
		},
	} {
		if g := mustCompile(t, Arguments(format.Layout.Notation, schema)); !g.Matches(texts[0]) || g.Matches(texts[1]) {
			t.Errorf("%s lacks %q or has %q", format.Name, texts[0], texts[1])
		}
	}
}

func TestAForcedQwen3CoderCallMayQuoteWholeCalls(t *testing.T) {
	const schema = `{"type":"object","properties":{"input":{"type":"string"}}}`
	sample := callOf(parse.Qwen3Coder, "<parameter=cmd>\nécho\n</parameter>\n")
	text := "Two samples:\n" + sample + "\nand\n" + sample + "\n<function=ls></function>"
	arguments := func(value string) string { return "<parameter=input>\n" + value + "\n</parameter>\n" }
	for _, source := range []*pb.Grammar{Arguments(parse.ParameterTags, schema), Input(parse.ParameterTags, larkOf("start: /.+/s"))} {
		g := mustCompile(t, source)
		if !g.Matches(arguments(text)) {
			t.Errorf("%v lacks a value that quotes calls", source)
		}
		if g.Matches(arguments("a\n<function=f>")) || g.Matches(arguments(text+"\n</parameter>")) {
			t.Errorf("%v has a value that the parser would end elsewhere", source)
		}
	}
	var got map[string]string
	err := json.Unmarshal([]byte(readBack(t, parse.Qwen3Coder, schema, callOf(parse.Qwen3Coder, arguments(text)))), &got)
	if err != nil || got[InputArgument] != text {
		t.Errorf("the value is read as %q: %v", got, err)
	}
}

func TestACustomToolsInputIsReadBackInItsLanguage(t *testing.T) {
	const schema = `{"properties":{"input":{"type":"string"}}}`
	vocabulary, random := callVocabulary(), rand.New(rand.NewPCG(12, 13))
	for _, language := range []*pb.GrammarLanguage{
		larkOf("start: /.+/s"),
		oneOf("a\n\"", "12", "<|\"|>", "\n</parameter>"),
		// The only way on after some of these texts would be the end of a raw string.
		ebnfOf(`root ::= ("\n" | "<" | "a") ("</parameter>" | "|\"|>" | "b" root)`),
	} {
		plain := mustCompile(t, Language(language))
		for _, format := range callFormats {
			g := mustCompile(t, Input(format.Layout.Notation, language))
			for range 2 * rounds() {
				text, ended := walkCall(t, g.Start(vocabulary, []int32{stop}), random)
				if !ended {
					t.Fatalf("%s: %q did not end", format.Name, text)
				}
				var arguments map[string]string
				err := json.Unmarshal([]byte(readBack(t, format, schema, callOf(format, text))), &arguments)
				if err != nil || !plain.Matches(arguments[InputArgument]) {
					t.Fatalf("%s: %q is read as %q: %v", format.Name, text, arguments, err)
				}
			}
		}
	}
	if _, err := Compile(Input(parse.GemmaValues, regexOf(`a<\|"\|>.`))); err == nil || !strings.Contains(err.Error(), "ends a string") {
		t.Errorf("a language that Gemma cannot write gave %v", err)
	}
}
