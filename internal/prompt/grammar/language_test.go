package grammar

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"strings"
	"testing"

	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// rounds multiplies the cases of the seeded tests of languages and arguments.
func rounds() int {
	if os.Getenv("TERRACE_TEST_LONG") != "" {
		return 20
	}
	return 1
}

func regexOf(source string) *pb.GrammarLanguage { return Regex(source).GetLanguage() }

func ebnfOf(source string) *pb.GrammarLanguage {
	return &pb.GrammarLanguage{Source: &pb.GrammarLanguage_Ebnf{Ebnf: source}}
}

func larkOf(source string) *pb.GrammarLanguage {
	return &pb.GrammarLanguage{Source: &pb.GrammarLanguage_Lark{Lark: source}}
}

func oneOf(texts ...string) *pb.GrammarLanguage {
	return &pb.GrammarLanguage{Source: &pb.GrammarLanguage_OneOf{OneOf: &pb.GrammarTexts{Texts: texts}}}
}

// patches describes the patches of Codex's apply_patch, with the constructs that its own grammar uses.
const patches = `start: opening file+ closing
opening: "*** Begin Patch" LF
closing: "*** End Patch" LF?

file: added | deleted | updated
added: "*** Add File: " path LF new_line+
deleted: "*** Delete File: " path LF
updated: "*** Update File: " path LF move? edits?

path: /(.+)/
new_line: "+" /(.*)/ LF -> line
move: "*** Move to: " path LF
edits: (place | edit)+ last?
place: ("@@" | "@@ " /(.+)/) LF
edit: ("+" | "-" | " ") /(.*)/ LF
last: "*** End of File" LF

%import common.LF
`

const patch = "*** Begin Patch\n*** Update File: a b.go\n@@ func é()\n-\"x\"\r\n+\t\\y\n+\n*** Delete File: c\n*** End Patch"

// languageCases has texts that a language has and lacks, split at "¦".
var languageCases = []struct {
	language   *pb.GrammarLanguage
	has, lacks string
}{
	{regexOf(`\d{3}-\w+|é.`), "123-a_1¦é\r¦é😀", "¦x123-a¦123-a ¦é\n¦é\xff"},
	{regexOf(`^(?i)(yes|no)$`), "Yes¦NO", "yesno¦yes\n"},
	{regexOf(` ?(?!no)[a-z"\\]*`), `¦ n¦a"\`, "no¦ not¦  "},
	{oneOf("a", "ab", "", "\"\n"), "a¦ab¦¦\"\n", "b¦abc"},
	{
		ebnfOf("# SQL\nroot ::= \"SELECT \" column-list\n  (\" LIMIT \" [1-9] [0-9]{0,2})?\ncolumn-list ::= name (\", \" name)* | \"*\" # any\nname ::= [a-z_]+"),
		"SELECT *¦SELECT a, b_c LIMIT 100", "SELECT ¦SELECT a LIMIT 1000¦SELECT *, a",
	},
	{ebnfOf(`root ::= [^\x00-\x1f"\]a-] "\u00e9\n\"" .{2,} 'x'{2} |`), "bé\n\"\n\nxx¦", "-é\n\"..xx¦]é\n\"..xx¦bé\n\".xx"},
	{ebnfOf(`root ::= "a" tail (=("b")) tail ::= ("c")`), "ac", "acb"},
	{ebnfOf(`root ::= root "+" root | "(" root ")" | "1"`), "1¦1+(1+1)+1", "1+¦(1¦1)"},
	{ebnfOf("root ::= sum\nsum ::= add | \"1\"\nadd ::= blank sum \"+1\"\nblank ::= \" \"?"), "1¦  1+1+1", " 1¦  1+1"},
	{ebnfOf("root ::= \"a\" | \"b\" loop | \"c\" []\nloop ::= \"x\" loop"), "a", "b¦bx¦c"},
	{ebnfOf("query: 'a' WORD\nWORD: /[a-z]/"), "ab", "a"},
	{larkOf(patches), patch + "¦" + patch + "\n", "*** Begin Patch\n*** End Patch¦*** Begin Patch\n*** Add File: a\nb\n*** End Patch"},
	{larkOf("start: /.+/s"), "a\nb", ""},
	{larkOf("\nstart: NOTE? CODE\nNOTE: /[ \\t]*\\/\\/ @a:[^\\r\\n]*/ /\\r?\\n/\nCODE: /[\\s\\S]+/\n"), "// @a: 1\nx¦\u00a0", ""},
	{
		larkOf(`// arithmetic
?start: sum
?sum.2: sum "+" atom -> add
    | atom   # or a number
atom: NUM | "pi"i | "(" sum ")" | [
    "-"] ("a".."c")~2..3 | ESCAPED_STRING "!"{2}
%import common.NUMBER -> NUM
%import common (WS, ESCAPED_STRING)
%ignore WS`),
		` 1.5e3 +( PI+- a b) ¦"\""! !`, "1 2¦p i¦a¦abca",
	},
}

func TestALanguageHasItsTextsAndNoOthers(t *testing.T) {
	for _, c := range languageCases {
		g := mustCompile(t, Language(c.language))
		for text := range strings.SplitSeq(c.has, "¦") {
			if !g.Matches(text) {
				t.Errorf("%v lacks %q", c.language, text)
			}
		}
		for text := range strings.SplitSeq(c.lacks, "¦") {
			if g.Matches(text) {
				t.Errorf("%v has %q", c.language, text)
			}
		}
	}
}

func TestAWalkThroughALanguageMeetsNoDeadEnd(t *testing.T) {
	vocabulary, random := smallVocabulary(), rand.New(rand.NewPCG(7, 8))
	for _, c := range languageCases {
		g := mustCompile(t, Language(c.language))
		for range rounds() {
			text, ended := wander(t, g.Start(vocabulary, []int32{stop}), random, 60, func([]int32) {})
			source := c.language.GetRegex()
			if ended && source != "" && !strings.Contains(source, "(?!") && !regexp.MustCompile("^(?:"+source+")$").MatchString(text) {
				t.Errorf("%s gave %q", source, text)
			}
		}
	}
}

// randomGrammar returns productions over the letters a and b, whose rules are the digits from 0 on.
func randomGrammar(random *rand.Rand) (rules [3][]string, source string) {
	source = "root ::= r0"
	for i := range rules {
		var options []string
		for range 1 + random.IntN(3) {
			var production, spelled string
			for range random.IntN(4) {
				symbol := string("ab012"[random.IntN(5)])
				production += symbol
				if symbol >= "a" {
					spelled += ` "` + symbol + `"`
				} else {
					spelled += " r" + symbol
				}
			}
			rules[i] = append(rules[i], production)
			options = append(options, spelled)
		}
		source += fmt.Sprintf("\nr%d ::= %s", i, strings.Join(options, " | "))
	}
	return rules, source
}

// derive returns the texts of rule 0 up to a length, by applying productions until they add nothing.
func derive(rules [3][]string, longest int) map[string]bool {
	texts := [3]map[string]bool{{}, {}, {}}
	for grown := true; grown; {
		grown = false
		for i, productions := range rules {
			for _, production := range productions {
				starts := map[string]bool{"": true}
				for _, symbol := range production {
					ends := map[string]bool{string(symbol): true}
					if symbol < 'a' {
						ends = texts[symbol-'0']
					}
					longer := map[string]bool{}
					for start := range starts {
						for end := range ends {
							if len(start+end) <= longest {
								longer[start+end] = true
							}
						}
					}
					starts = longer
				}
				for text := range starts {
					grown = grown || !texts[i][text]
					texts[i][text] = true
				}
			}
		}
	}
	return texts[0]
}

func TestRandomGrammarsHaveExactlyTheTextsThatTheyDerive(t *testing.T) {
	const longest = 5
	random := rand.New(rand.NewPCG(9, 10))
	for i := range 100 * rounds() {
		rules, source := randomGrammar(random)
		want := derive(rules, longest)
		// Every other grammar is kept from spelling a text, as it is inside a raw string.
		style := plainText
		if i%2 == 1 {
			style = rawStrings("", "abb")
		}
		has := func(text string) bool { return want[text] && (style.end == "" || !strings.Contains(text, style.end)) }
		c := newCompiler(compileWork)
		root := c.texts(ebnfOf(source), style)
		if c.err != nil && !errors.Is(c.err, errNoText) {
			t.Fatalf("%s: %v", source, c.err)
		}
		if root == nil {
			root = noValue
		}
		m := newMachine(root)
		var visit func(text string, at int32)
		visit = func(text string, at int32) {
			if m.states[at].final != has(text) {
				t.Fatalf("%s\nis wrong about %q, in a string that ends with %q", source, text, style.end)
			}
			if len(text) == longest {
				return
			}
			a, b := m.addTransition(at, 'a'), m.addTransition(at, 'b')
			if at != dead && a == dead && b == dead && !has(text) {
				t.Fatalf("%s\nhas a dead end after %q", source, text)
			}
			visit(text+"a", a)
			visit(text+"b", b)
		}
		visit("", m.now)
	}
}

func TestALanguageThatCannotBeEnforcedIsRefusedWithItsCause(t *testing.T) {
	for want, language := range map[string]*pb.GrammarLanguage{
		"back-reference":                  regexOf(`(a)\1`),
		"look-behind":                     regexOf(`(?<=a)b`),
		"missing closing )":               regexOf(`(a`),
		"unexpected )":                    regexOf(`a)|(b`),
		"the limit is 32768":              regexOf(strings.Repeat("a", 40_000)),
		"no text fits it":                 oneOf(),
		"no text fits":                    ebnfOf(`root ::= root "a"`),
		`no rule named "root"`:            ebnfOf(`main ::= "a"`),
		`line 2: "b" is not defined`:      ebnfOf("root ::= a\na ::= b"),
		`line 1: "root" is defined twice`: ebnfOf(`root ::= "a" root ::= "b"`),
		"a string is not closed":          ebnfOf(`root ::= "a`),
		"a class is not closed":           ebnfOf(`root ::= [a`),
		`expected ")"`:                    ebnfOf(`root ::= ("a"`),
		`the escape \d`:                   ebnfOf(`root ::= [\d]`),
		"minimum is over":                 ebnfOf(`root ::= "a"{3,2}`),
		"TagDispatch is not":              ebnfOf(`root ::= TagDispatch(("a", root))`),
		"nested over 128":                 ebnfOf(`root ::= ` + strings.Repeat("(", 100_000)),
		"are nested":                      larkOf(`start: "a"` + strings.Repeat("*", 100_000)),
		"too large":                       ebnfOf(`root ::= ((""{99999}){99999}){99999999999999}`),
		"the limit is 1048576":            larkOf(strings.Repeat(" ", 1<<20)),
		`no rule named "start"`:           larkOf(`A: "a"`),
		`"X" is not defined`:              larkOf(`start: X`),
		"%json is not supported":          larkOf(`start: %json {}`),
		"%declare is not supported":       larkOf("start: A\n%declare A"),
		"only terminals of common":        larkOf(`%import python.NAME`),
		"look-aheads are not":             larkOf(`start: /a(?!b)/ /./`),
		"square brackets":                 larkOf(`start[lazy]: /.*/`),
		"angle brackets":                  larkOf(`start: <|end|>`),
		"the operator &":                  larkOf("start: /a/ & /b/"),
		"would be read as reasoning":      {Source: regexOf("<think>.*").Source, BarredStarts: []string{"<think>"}},
	} {
		if _, err := Compile(Language(language)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80v gave %v, want %q", language, err, want)
		}
	}
}

func TestLoopsAndRightRecursionComeBackToTheSameStates(t *testing.T) {
	for _, c := range []struct {
		language     *pb.GrammarLanguage
		start, again string
	}{
		{larkOf(patches), "*** Begin Patch\n", "*** Update File: a\n@@\n-a\n+b\n"},
		{ebnfOf("root ::= letter root | \"\"\nletter ::= [a-z]"), "", "ab"},
		{ebnfOf("root ::= word+ \".\"\nword ::= [a-z]+"), "", "ab"},
		{ebnfOf("root ::= root item | item\nitem ::= \"(\" root? \")\""), "", "(())"},
	} {
		m := newMachine(mustCompile(t, Language(c.language)).root)
		err := m.feedAll(c.start + strings.Repeat(c.again, 3))
		states := len(m.states)
		if err := errors.Join(err, m.feedAll(strings.Repeat(c.again, 100))); err != nil || len(m.states) != states {
			t.Errorf("%v went from %d states to %d: %v", c.language, states, len(m.states), err)
		}
	}
}

func TestDeepNestingOutlivesTheMachinesCache(t *testing.T) {
	g := mustCompile(t, Language(ebnfOf(`root ::= "(" root ")" | ""`)))
	open := strings.Repeat("(", 2*keptStates)
	closed := strings.Repeat(")", len(open))
	if !g.Matches(open + closed) {
		t.Error("balanced brackets were refused")
	}
}

func TestAGrammarThatHoldsTooMuchFailsItsReply(t *testing.T) {
	m := newMachine(mustCompile(t, Language(ebnfOf(`root ::= root root | "a"`))).root)
	if err := m.feedAll(strings.Repeat("a", 40)); err != nil {
		t.Fatal(err)
	}
	m.keptAlive = maxItems // as after a long reply, which would take seconds
	m.charts.items = maxItems
	if err := m.feedAll("aa"); !errors.Is(err, errAmbiguous) {
		t.Errorf("got %v", err)
	}
}

func TestABegunTextIsPartOfTheWhole(t *testing.T) {
	g := JSON(`{"properties":{"a":{"const":1}},"required":["a"]}`)
	g.Begun = `{"a`
	m := mustCompile(t, g).Start(smallVocabulary(), nil)
	if m.Accept('{') == nil || m.machine.feed(`":1}`) != nil || !m.Done() {
		t.Error("the matcher did not start after the begun text")
	}
	g.Begun = `{"b`
	if _, err := Compile(g); !errors.Is(err, errBadStart) {
		t.Errorf("got %v", err)
	}
}

func FuzzLanguage(f *testing.F) {
	for i, c := range languageCases {
		f.Add(c.language.GetRegex()+c.language.GetEbnf()+c.language.GetLark(), uint64(i))
	}
	vocabulary := smallVocabulary()
	f.Fuzz(func(t *testing.T, source string, seed uint64) {
		for _, language := range []*pb.GrammarLanguage{regexOf(source), ebnfOf(source), larkOf(source)} {
			g, err := Compile(Language(language))
			if err != nil {
				continue
			}
			text, ended := wander(t, g.Start(vocabulary, []int32{stop}), rand.New(rand.NewPCG(seed, 0)), 10, func([]int32) {})
			if ended && !g.Matches(text) {
				t.Errorf("generated %q", text)
			}
		}
	})
}

// BenchmarkPatch times the masks of a reply that writes a patch, a byte at a time.
func BenchmarkPatch(b *testing.B) {
	vocabulary := largeVocabulary()
	text := strings.Replace(patch, "+\n", strings.Repeat("+\treturn nil, err\n", 50), 1)
	b.Run("compile", func(b *testing.B) {
		for b.Loop() {
			mustCompile(b, Language(larkOf(patches)))
		}
	})
	b.Run("masks", func(b *testing.B) {
		g := mustCompile(b, Language(larkOf(patches)))
		for b.Loop() {
			m := g.Start(vocabulary, []int32{stop})
			for _, letter := range []byte(text) {
				if _, err := m.Mask(); err != nil || m.Accept(int32(letter)) != nil {
					b.Fatal("the text was refused: ", err)
				}
			}
		}
		b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*len(text)), "µs/mask")
	})
}
