// Package grammar says which tokens keep a reply within a set of texts, such as
// the JSON that a schema allows. docs/structured-output.md lists what it enforces.
//
// A grammar compiles to rules, which run as a set of threads, each with its own
// stack. Lengths and counts are numbers in a stack's frames, so no bound is ever
// unrolled. A thread exists only if some text can complete it, so a reply cannot
// walk into a dead end, and dropping a thread can only narrow what is allowed.
//
// A regular expression, or a grammar in EBNF or Lark, becomes a network. That is one
// rule, which has a parser of its own in chart.go.
package grammar

import (
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// MaxBytes limits a grammar's encoded size.
const MaxBytes = 8 << 20

const (
	// maxDepth limits the nesting of a grammar, and of the JSON that it allows.
	maxDepth = 64
	// maxThreads limits the readings of a text that are followed at once.
	maxThreads    = 4096
	maxUntilBytes = 1024
	// compileWork limits Compile's time and memory. A unit is about one pass of an
	// inner loop, and an allocation counts as objectWork.
	compileWork = 1 << 23
	objectWork  = 16
)

var (
	errTooComplex    = errors.New("the schema is too large or too complex")
	errBadStart      = errors.New("the start of the reply does not fit it")
	errTooWide       = fmt.Errorf("there are over %d alternatives or properties in one place", maxThreads)
	errLongChain     = fmt.Errorf("a chain of references and combinators is over %d long", maxSchemaDepth)
	errUnsatisfiable = fmt.Errorf("no JSON value of at most %d levels satisfies the schema", maxDepth)
)

// Grammar is a compiled set of texts. It is safe for concurrent use.
type Grammar struct {
	root rule
	// begun is the start of the text, which comes before a matcher's first token.
	begun string
}

// Compile checks a grammar. Its errors are meant for the user of an API.
func Compile(g *pb.Grammar) (*Grammar, error) {
	if size := proto.Size(g); size > MaxBytes {
		return nil, fmt.Errorf("the grammar has %d bytes, over the limit of %d", size, MaxBytes)
	}
	c := newCompiler(compileWork)
	root := c.grammar(g, 0)
	if c.err != nil {
		return nil, c.err
	}
	if g.GetBegun() != "" {
		err := newMachine(root).feedAll(g.GetBegun())
		if errors.Is(err, errMismatch) {
			return nil, errBadStart
		} else if err != nil {
			return nil, err
		}
	}
	return &Grammar{root, g.GetBegun()}, nil
}

// Matches reports whether the grammar has this whole text, after its begun one. It is also
// false if the text is too ambiguous to follow.
func (g *Grammar) Matches(text string) bool {
	m := newMachine(g.root)
	return m.feedAll(g.begun+text) == nil && m.states[m.now].final
}

// compiler keeps its first error, after which its results mean nothing.
type compiler struct {
	err error
	// ignored names the first keyword that the rules do not enforce.
	ignored error
	// work may grow to limit, and by automatonWork for one automaton.
	work, limit, automatonWork int

	schemas   map[schemaKey]rule
	languages map[languageKey]rule
	patterns  map[patternKey]*automaton
	scalars   map[any]rule // strings and numbers, by their constraints
	// intersections has the intersections of patterns and formats, which many strings share.
	intersections map[[2]*automaton]*automaton
	// parameterStyles caches stringsUnlike.
	parameterStyles map[kinds]*stringStyle
}

func newCompiler(limit int) *compiler {
	return &compiler{
		limit:           limit,
		automatonWork:   maxAutomatonWork,
		schemas:         map[schemaKey]rule{},
		languages:       map[languageKey]rule{},
		patterns:        map[patternKey]*automaton{},
		scalars:         map[any]rule{},
		intersections:   map[[2]*automaton]*automaton{},
		parameterStyles: map[kinds]*stringStyle{},
	}
}

func (c *compiler) fail(err error) {
	if c.err == nil {
		c.err = err
	}
}

// spend reports whether compiling may go on.
func (c *compiler) spend(work int) bool {
	c.work += work
	if c.work > c.limit {
		c.fail(errTooComplex)
	}
	return c.err == nil
}

func (c *compiler) grammar(g *pb.Grammar, depth int) rule {
	if depth > maxDepth {
		c.fail(fmt.Errorf("the grammar is nested over %d deep", maxDepth))
	}
	if !c.spend(objectWork) {
		return nil
	}
	each := func(list *pb.GrammarList) (rules []rule) {
		for _, item := range list.GetItems() {
			rules = append(rules, c.grammar(item, depth+1))
		}
		return slices.Clip(rules)
	}
	switch r := g.GetRule().(type) {
	case *pb.Grammar_Text:
		return literal(r.Text)
	case *pb.Grammar_JsonSchema:
		return c.schema(schemaKey{text: r.JsonSchema, notation: looseJSON})
	case *pb.Grammar_Arguments:
		return c.arguments(r.Arguments)
	case *pb.Grammar_Language:
		return c.texts(r.Language, plainText)
	case *pb.Grammar_Until:
		if len(r.Until) > maxUntilBytes {
			c.fail(fmt.Errorf("a closing text is over %d bytes long", maxUntilBytes))
			return nil
		}
		return newUntil(r.Until)
	case *pb.Grammar_Sequence:
		return &sequence{items: each(r.Sequence)}
	case *pb.Grammar_Choice:
		if n := len(r.Choice.GetItems()); n == 0 {
			c.fail(errors.New("a choice has no alternatives"))
		} else if n > maxThreads {
			c.fail(errTooWide)
		}
		return &choice{items: each(r.Choice)}
	case *pb.Grammar_Repeat:
		return &repeat{item: c.grammar(r.Repeat.GetItem(), depth+1), separator: literal(r.Repeat.GetSeparator())}
	}
	c.fail(errors.New("a part of the grammar has no rule"))
	return nil
}
