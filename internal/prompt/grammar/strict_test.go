package grammar

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
	"github.com/santhosh-tekuri/jsonschema/v6"
)

// strictCases are the schemaCases with what pydantic and Zod write, and other keywords in combination.
var strictCases = []schemaCase{
	// Patterns.
	{`{"type":"string","pattern":"^(?!0\\d)\\d{1,4}\\.\\d\\d$"}`, `"0.50"|"1234.00"`, `"01.50"|"1.5"`},
	{`{"type":"string","pattern":"^[\\u0041-\\u0046]{3}$"}`, `"AFA"`, `"AFG"`},
	{`{"type":"string","pattern":"^(?!^[-+.]*$)[+-]?0*\\d*\\.?\\d*$"}`, `"-1.5"|".5"|"7"`, `""|"-."|"1e"`},
	{`{"type":"string","pattern":"^(?!^[-+.]*$)[+-]?0*(?:\\d{0,3}|(?=[\\d.]{1,6}0*$)\\d{0,3}\\.\\d{0,2}0*$)"}`, `"123.45"`, `"+"`},
	{`{"type":"string","format":"email","pattern":"^(?!\\.)(?!.*\\.\\.)([A-Za-z0-9_'+\\-\\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\\-]*\\.)+[A-Za-z]{2,}$"}`,
		`"a.b@example.org"`, `".a@example.org"|"a..b@example.org"|"a@b"`},
	{`{"type":"string","pattern":"^(?=.*[a-z])(?=.*\\d)(?!.*(?=x)x).{4,6}$"}`, `"a1--"`, `"aaaa"|"a1x-"|"a1"`},
	{`{"type":"string","pattern":"^\\S[^\\s]\\W.[\\s\\S]$"}`, `"aé-b\n"`, `"\u00a0a-bc"|"a\u2003-bc"|"aaébc"|"aa-\rc"`},
	{`{"type":"string","format":"includes","allOf":[{"pattern":"^a.*"},{"pattern":".*b$"},{"pattern":"c"}],"maxLength":4}`, `"acb"`, `"ab"|"accc"|"acccb"`},
	{`{"type":"string","format":"ipv6"}`, `"::1"|"fe80::1:2"|"1:2:3:4:5:6:7:8"`, `"1::2::3"|"1:2"`},
	{`{"type":"string","format":"uuid4"}`, `"123e4567-e89b-42d3-a456-426614174000"`, `"123e4567-e89b-12d3-a456-426614174000"`},
	{`{"type":"string","format":"uri-reference"}`, `"/a?b"|"a/b#c"|"http://a/b"`, `"a b"`},
	{`{"type":"string","contentEncoding":"base64"}`, `"YQ=="`, `"Y"`},
	// Numbers.
	{`{"type":"integer","multipleOf":5,"minimum":1,"maximum":500}`, `5|55|500`, `0|1|51|505|-5`},
	{`{"type":"integer","multipleOf":86400,"minimum":-9007199254740991,"maximum":9007199254740991}`, `0|-172800`, `-0|86401|0864000`},
	{`{"type":"integer","allOf":[{"multipleOf":2.5},{"multipleOf":3}],"exclusiveMaximum":0}`, `-15`, `-5|-3|0`},
	{`{"type":"number","multipleOf":0.25,"exclusiveMinimum":0,"maximum":2}`, `0.25|0.5|1|1.50|2.0`, `0|0.2|1.|2.25`},
	{`{"type":"integer","format":"int8"}`, `-128|127`, `128`},
	// Sets.
	{`{"type":"array","items":{"enum":["a","b","c"]},"minItems":3,"uniqueItems":true}`, `["c", "a","b"]`, `["a","b"]|["a","b","a"]|["a","b","c","a"]`},
	{`{"type":"array","items":{"type":"string"},"uniqueItems":true}`, `[]|["a","ab","","\"","\\",",a"]`, `["a","\u0061"]|["\\\"","b", "\\\""]|["",""]`},
	{`{"type":"array","items":{"type":"string","pattern":"^[ab]+$","maxLength":2},"uniqueItems":true,"minItems":6}`, `["a","b","aa","ab","ba","bb"]`, `["a"]`},
	{`{"type":"array","items":{"type":["integer","null"],"minimum":-1,"maximum":11},"uniqueItems":true,"minItems":9}`, `[1,10,11,null,-1,0,2,3,4]`, `[1,10,11,null,-1,0,2,3,1]`},
	{`{"type":"array","items":{"type":"array","items":{"enum":[1,1.0,2]},"uniqueItems":true}}`, `[[1,2],[2,1]]`, `[[1,1.0]]`},
	// Listed values.
	{`{"enum":[[1],["x"]],"items":{"type":"integer"}}`, `[1]`, `["x"]`},
	{`{"enum":[{"a":1},{"a":2,"b":1},{"a":4},3,4],"properties":{"a":{"multipleOf":2}},"maxProperties":1,"multipleOf":2}`, `{"a":4}|4`, `{"a":1}|{"a":2,"b":1}|3`},
	// Objects.
	{`{"type":"object","propertyNames":{"enum":["a","b"]},"additionalProperties":{"type":"null"}}`, `{}|{"b":null}`, `{"c":null}|{"a":1}`},
	{`{"type":"object","patternProperties":{"^a":{"type":"integer"},"b$":{"minimum":5}},"propertyNames":{"maxLength":2},"required":["ab"]}`,
		`{"ab":5,"a":1,"b":"x"}`, `{"ab":4}|{"ab":5,"abc":1}|{"ab":5,"a":"x"}`},
	{`{"type":"object","additionalProperties":{"const":1},"minProperties":1,"maxProperties":2}`, `{"a":1}|{"a":1,"b":1}`, `{}|{"a":1,"b":1,"c":1}`},
	{`{"properties":{"a":{"const":1},"b":false,"c":{"const":1},"d":{"const":1}},"required":["d"],"minProperties":2,"maxProperties":2}`,
		`{"a":1,"d":1}|{"c":1,"d":1}`, `{"d":1}|{"a":1,"c":1,"d":1}`},
	{`{"properties":{"a":{"const":1},"b":{"const":2}},"dependentRequired":{"a":["b"]}}`, `{}|{"b":2}|{"a":1,"b":2}`, `{"a":1}`},
	// Ruling values out.
	{`{"oneOf":[{"$ref":"#/$defs/a"},{"$ref":"#/$defs/b"}],"$defs":{"a":{"type":"object","properties":{"kind":{"const":"a"},"in":{"$ref":"#"}}},` +
		`"b":{"type":"object","properties":{"kind":{"const":"b"}}}}}`, `{"kind":"a","in":{"kind":"b"}}`, `{}`},
	{`{"oneOf":[{"type":"integer","maximum":5},{"type":"integer","minimum":3}]}`, `2|6`, `3|5`},
	{`{"properties":{"a":{"const":1},"b":{"const":1}},"oneOf":[{"required":["a"]},{"required":["b"]}]}`, `{"a":1}|{"b":1}`, `{}|{"a":1,"b":1}`},
	{`{"type":["string","integer","boolean"],"not":{"enum":["a",1,true]}}`, `"ab"|""|10|false`, `"a"|1|true`},
	{`{"type":"string","not":{"pattern":"\\d"}}`, `"a"`, `"a1"|"٣"`},
	{`{"properties":{"k":{"enum":["a","b"]},"n":{"type":"integer"}},"required":["k"],"if":{"properties":{"k":{"const":"a"}}},"then":{"required":["n"]},` +
		`"else":{"properties":{"n":{"maximum":0}}}}`, `{"k":"a","n":1}|{"k":"b"}`, `{"k":"a"}|{"k":"b","n":1}`},
}

type ecmaPattern struct{ *regexp2.Regexp }

func (p ecmaPattern) MatchString(text string) bool {
	matched, _ := p.Regexp.MatchString(text)
	return matched
}

// independent returns a validator that shares no code with this package.
func independent(t *testing.T, schema string) func(text string) error {
	t.Helper()
	document, _ := jsonschema.UnmarshalJSON(strings.NewReader(schema))
	validators := jsonschema.NewCompiler()
	validators.AssertFormat()
	validators.UseRegexpEngine(func(source string) (jsonschema.Regexp, error) {
		if strings.Contains(source, "(?i)") { // which JavaScript lacks
			return regexp.Compile(source)
		}
		re, err := regexp2.Compile(source, regexp2.ECMAScript)
		return ecmaPattern{re}, err
	})
	if err := validators.AddResource("schema.json", document); err != nil {
		t.Fatal(err)
	}
	validator := validators.MustCompile("schema.json")
	return func(text string) error {
		value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
		if err != nil {
			return err
		}
		return validator.Validate(value)
	}
}

func TestCommonSchemasAreEnforcedInFull(t *testing.T) {
	for _, c := range strictCases {
		if err := new(Budget).Take(JSON(c.schema), true); err != nil {
			t.Errorf("%s: %v", c.schema, err)
		}
	}
}

func TestAStrictSchemaIsRefusedByKeywordAndPlace(t *testing.T) {
	for schema, want := range map[string]string{
		`{"properties":{"a/b":{"pattern":"(a)\\1"}}}`:                                           `"pattern" at #/properties/a~1b:`,
		`{"items":{"$ref":"#/$defs/w"},"$defs":{"w":{"pattern":"\\bx"}}}`:                       `"pattern" at #/$defs/w:`,
		`{"pattern":"(?<=a)b"}`:                                                                 `"pattern" at #:`,
		`{"pattern":"^(?![ab]*a[ab]{30}$)"}`:                                                    `"pattern" at #:`,
		`{"anyOf":[{"type":"null"},{"format":"colour"}]}`:                                       `"format" at #/anyOf/1:`,
		`{"format":"date","pattern":"^x"}`:                                                      `"format" at #:`,
		`{"format":"date","enum":["soon"]}`:                                                     `"format" at #:`,
		`{"items":{"type":"object"},"uniqueItems":true}`:                                        `"uniqueItems" at #:`,
		`{"prefixItems":[{},{}],"uniqueItems":true}`:                                            `"uniqueItems" at #:`,
		`{"allOf":[{"contains":{"const":1}}]}`:                                                  `"contains" at #/allOf/0:`,
		`{"enum":[[1]],"contains":{"const":2}}`:                                                 `"contains" at #:`,
		`{"unevaluatedProperties":false}`:                                                       `"unevaluatedProperties" at #:`,
		`{"minProperties":2}`:                                                                   `"minProperties" at #:`,
		`{"multipleOf":1e-20}`:                                                                  `"multipleOf" at #:`,
		`{"minimum":1e999}`:                                                                     `"minimum" at #:`,
		`{"oneOf":[{"type":"string"},{"type":"string"}]}`:                                       `"oneOf" at #:`,
		`{"oneOf":[{"properties":{"a":{"type":"null"}}},{"properties":{"b":{"type":"null"}}}]}`: `"oneOf" at #:`,
		`{"multipleOf":0}`:                                                                      `"multipleOf" at #:`,
		`{"minLength":"3"}`:                                                                     `"minLength" at #:`,
		`{"required":[1]}`:                                                                      `"required" at #:`,
		`{"properties":{"a":"string"}}`:                                                         `#/properties/a is not a schema`,
		`{"patternProperties":{"\\b":{}}}`:                                                      `"patternProperties" at #:`,
		`{"propertyNames":{"format":"colour"}}`:                                                 `"format" at #/propertyNames:`,
		`{"oneOf":[{"type":"integer"},{"type":"number"}]}`:                                      `"type" at #/oneOf/0:`,
		`{"oneOf":[{"items":{"type":"null"}},{"items":{"type":"string"}}]}`:                     `"items" at #/oneOf/1:`,
		`{"type":"integer","not":{"multipleOf":2}}`:                                             `"multipleOf" at #/not:`,
	} {
		if err := new(Budget).Take(JSON(schema), true); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", schema, err, want)
		}
		if err := new(Budget).Take(JSON(schema), false); err != nil {
			t.Errorf("%s is refused even when not strict: %v", schema, err)
		}
	}
}

func TestWhatCannotMatterIsNotRefused(t *testing.T) {
	for _, schema := range []string{
		`{"type":"string","contains":{},"title":"a","x-order":1,"default":3,"maxLength":null,"$defs":{"unused":{"pattern":"\\b"}}}`,
		`{"items":{"type":"object"},"uniqueItems":true,"maxItems":1}`,
		`{"type":"number","format":"double"}`,
		`{"type":"string","format":"nanoid","pattern":"^[\\w-]{21}$"}`,
	} {
		if err := new(Budget).Take(JSON(schema), true); err != nil {
			t.Errorf("%s: %v", schema, err)
		}
	}
}

func TestReferencesStayWithinASchemaThatHasAnID(t *testing.T) {
	expect(t, JSON(`{"$defs":{"n":{"const":1}},"items":{"$id":"inner","$defs":{"n":{"const":2}},"$ref":"#/$defs/n"}}`), `[2]`, `[1]`)
}

// randomSchema combines a few keywords, drawn so that they often bear on the same values.
func randomSchema(random *rand.Rand, depth int) string {
	pick := func(options ...string) string { return options[random.IntN(len(options))] }
	if random.IntN(25) == 0 {
		return pick("true", "false")
	}
	sub := func() string { return randomSchema(random, depth+1) }
	count := func() string { return pick("0", "1", "2", "3") }
	pattern := func() string {
		return pick(`"^a"`, `"b$"`, `"^[ab]{1,2}$"`, `"^(?!ab)"`, `"^(?=.*b)\\w+$"`, `"\\S\\d"`)
	}
	values := func() string {
		return pick(`"a"`, `"ab"`, `1`, `2.0`, `2.5`, `null`, `true`, `[1,1]`, `["a"]`, `{"a":1}`, `{}`)
	}
	groups := [][]func() string{
		{
			func() string { return `"type":` + pick(`"integer"`, `"number"`, `["integer","null"]`) },
			func() string { return pick(`"minimum":`, `"exclusiveMinimum":`) + pick("-3", "0", "1.5", "2") },
			func() string { return pick(`"maximum":`, `"exclusiveMaximum":`) + pick("-1", "2", "2.5", "30") },
			func() string { return `"multipleOf":` + pick("2", "3", "0.5") },
		},
		{
			func() string { return `"type":` + pick(`"string"`, `["string","boolean"]`) },
			func() string { return pick(`"minLength":`, `"maxLength":`) + count() },
			func() string { return `"pattern":` + pattern() },
		},
		{
			func() string { return `"type":"array"` },
			func() string { return pick(`"minItems":`, `"maxItems":`) + count() },
			func() string { return `"uniqueItems":true` },
			func() string { return `"items":` + sub() },
			func() string { return pick(`"items":`+sub(), `"prefixItems":[`+sub()+`]`) },
		},
		{
			func() string { return `"type":"object"` },
			func() string { return pick(`"minProperties":`, `"maxProperties":`) + count() },
			func() string { return `"required":` + pick(`["a"]`, `["b"]`, `["a","ab"]`) },
			func() string { return `"properties":{"a":` + sub() + pick(`,"b":`, `,"ab":`) + sub() + `}` },
			func() string { return pick(`"additionalProperties":`, `"propertyNames":`) + pick(sub(), "false") },
			func() string { return `"patternProperties":{` + pattern() + `:` + sub() + `}` },
			func() string { return pick(`"dependentRequired":{"a":["b"]}`, `"dependentSchemas":{"b":`+sub()+`}`) },
		},
	}
	common := []func() string{
		func() string { return pick(`"const":`+values(), `"enum":[`+values()+`,`+values()+`,`+values()+`]`) },
		func() string {
			return pick(`"allOf"`, `"anyOf"`, `"oneOf"`, `"oneOf"`) + `:[` + sub() + `,` + sub() + `]`
		},
		func() string { return `"not":` + sub() },
		func() string { return `"if":` + sub() + `,"then":` + sub() + `,"else":` + sub() },
	}
	if depth >= 2 {
		groups[2], groups[3], common = groups[2][:3], groups[3][:3], common[:1]
	}
	var members []string
	for _, member := range groups[random.IntN(len(groups))] {
		if random.IntN(2) == 0 {
			members = append(members, member())
		}
	}
	if random.IntN(2) == 0 {
		members = append(members, common[random.IntN(len(common))]())
	}
	return "{" + strings.Join(members, ",") + "}"
}

// checkRandomSchema reports whether the schema was accepted as strict.
func checkRandomSchema(t *testing.T, vocabulary *Vocabulary, seed uint64) bool {
	random := rand.New(rand.NewPCG(seed, 7))
	schema := randomSchema(random, 0)
	validate := independent(t, schema)
	for _, text := range []string{`"a"`, `"ab"`, `"b1"`, `2`, `-1.5`, `null`, `[1,1.0]`, `["a",2]`, `{"b":"ab","a":2}`, `{"a":[]}`, `{}`} {
		if got, err := Satisfies(schema, text), validate(text); got != (err == nil) {
			t.Fatalf("%s satisfies %s: got %t, but %v", text, schema, got, err)
		}
	}
	if new(Budget).Take(JSON(schema), false) != nil {
		return false
	}
	strict, g := new(Budget).Take(JSON(schema), true) == nil, mustCompile(t, JSON(schema))
	for range 3 {
		text, ended := wander(t, g.Start(vocabulary, []int32{stop}), random, 60, func([]int32) {})
		if err := validate(text); ended && strict && (err != nil || !utf8.ValidString(text)) {
			t.Fatalf("%s gave %q: %v", schema, text, err)
		}
	}
	return strict
}

func TestRandomStrictSchemasGiveOnlyValidJSON(t *testing.T) {
	const schemas = 250
	vocabulary, accepted := smallVocabulary(), 0
	for seed := range uint64(schemas) {
		if checkRandomSchema(t, vocabulary, seed) {
			accepted++
		}
	}
	if accepted < schemas/2 {
		t.Errorf("only %d of %d schemas were accepted", accepted, schemas)
	}
}

func FuzzRandomStrictSchemas(f *testing.F) {
	vocabulary := smallVocabulary()
	f.Fuzz(func(t *testing.T, seed uint64) { checkRandomSchema(t, vocabulary, seed) })
}

func repeated(n int, format string) string {
	items := make([]string, n)
	for i := range items {
		items[i] = strings.ReplaceAll(format, "@", fmt.Sprint(i))
	}
	return strings.Join(items, ",")
}

func TestLargeUnionsAreToldApart(t *testing.T) {
	for _, schema := range []string{
		`{"oneOf":[` + repeated(2000, `{"const":@}`) + `]}`,
		`{"oneOf":[` + repeated(500, `{"type":"object","properties":{"k":{"const":"@"}},"required":["k"]}`) + `]}`,
		`{"oneOf":[` + repeated(50, `{"type":"object","properties":{"k":{"const":"@"},"n":{"type":"null"}}}`) + `]}`,
	} {
		if err := new(Budget).Take(JSON(schema), true); err != nil {
			t.Errorf("%.80s: %v", schema, err)
		}
	}
}

// BenchmarkHostileSchemas times schemas that use up the work that compiling may take.
func BenchmarkHostileSchemas(b *testing.B) {
	for name, schema := range map[string]string{
		"look-aheads": `{"allOf":[` + repeated(500, `{"pattern":"^(?![ab]*a[ab]{30}@$)"}`) + `]}`,
		"classes":     `{"allOf":[` + repeated(5000, `{"pattern":"\\W[^\\w]\\D@"}`) + `]}`,
		"optional":    `{"allOf":[` + repeated(500, `{"pattern":"^(a?){900}@"}`) + `]}`,
		"oneOf":       `{"oneOf":[` + repeated(4000, `{"required":["@"],"minimum":@.5}`) + `]}`,
		"negations":   `{"not":{"properties":{` + repeated(400, `"@":{"not":{"$ref":"#"}}`) + `}}}`,
		"enum":        `{"enum":[` + repeated(20000, `[@.5]`) + `],"items":{"allOf":[` + repeated(2000, `{"multipleOf":0.5}`) + `]}}`,
		"keys":        `{"patternProperties":{` + repeated(4, `"@.{9}":{"$ref":"#"}`) + `},"required":[` + repeated(4000, `"name@"`) + `]}`,
		"sets":        `{"prefixItems":[` + repeated(5000, `{"uniqueItems":true,"items":{"type":"string","minLength":9999@}}`) + `]}`,
		"multiples":   `{"allOf":[` + repeated(20000, `{"multipleOf":1.0000000000000000@1}`) + `]}`,
		"values":      `{"default":[` + repeated(600000, `{}`) + `]}`,
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				_ = new(Budget).Take(JSON(schema), true)
			}
		})
	}
}
