package grammar

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

const (
	// reservedWork is kept for the rules around a grammar's schemas.
	reservedWork = compileWork / 16
	// maxSchemasBytes leaves room in a grammar for those rules, and for a schema of 1 MiB to appear twice.
	maxSchemasBytes = 6 << 20
)

// Budget picks the schemas for one grammar, so that together they stay within its limits.
// Its zero value is ready for use.
type Budget struct {
	// compiler has compiled the latest schemas, which may share patterns with the next.
	compiler *compiler
	// work and bytes are the totals for the schemas that were taken.
	work, bytes int
	// wasted is the work spent on schemas that were refused.
	wasted int
}

// limit returns the work that the next schema may take. A failure uses at most half of what
// is left for failures, so that huge schemas do not cost the small ones after them their turn.
func (b *Budget) limit() int { return min(compileWork-reservedWork-b.work, compileWork-b.wasted/2) }

// Take adds a schema, a language or a call's arguments, or returns why it cannot. If strict, a
// keyword that the grammar would ignore is such a reason.
func (b *Budget) Take(g *pb.Grammar, strict bool) error {
	size := proto.Size(g)
	if b.bytes+size > maxSchemasBytes {
		return fmt.Errorf("the request's schemas and grammars are over %d bytes long", maxSchemasBytes)
	}
	if b.compiler == nil {
		b.compiler = newCompiler(0)
	}
	c := b.compiler
	c.work = 0
	c.ignored = nil
	c.limit = b.limit()
	clear(c.schemas) // so that what a schema's rules ignore is found again
	if c.spend(size / objectWork) {
		c.grammar(g, 0)
	}
	err := c.err
	if strict {
		err = cmp.Or(err, c.ignored)
	}
	if err != nil {
		b.wasted += c.work
		b.compiler = nil // what it has kept may be unfinished
		return err
	}
	b.work += c.work
	b.bytes += size
	return nil
}

const anyObject = `{"type":"object"}`

// TakeNearestArguments adds and returns the arguments that an object's schema allows. If those cannot
// be taken, it falls back to the names and types of the properties, and then to any object.
func (b *Budget) TakeNearestArguments(notation parse.Notation, schema string) *pb.Grammar {
	if g := Arguments(notation, schema); b.Take(g, false) == nil {
		return g
	}
	c := newCompiler(b.limit())
	var root *value
	if c.spend(len(schema) / objectWork) {
		root = c.parse(schema)
	}
	g := Arguments(notation, outline(root))
	b.wasted += c.work
	if c.err == nil && b.Take(g, false) == nil {
		return g
	}
	return Arguments(notation, anyObject) // a grammar compiles it once, however often it is used
}

// outline reduces a schema to its properties' names and types, and which are required.
func outline(root *value) string {
	properties := objectOf()
	for _, name := range root.get("properties").keys() {
		property := objectOf()
		if kind, _ := scalar[string](root.get("properties").get(name).get("type")); kindsByName[kind] != 0 {
			property = objectOf("type", &value{token: kind})
		}
		properties.names = append(properties.names, name)
		properties.fields[name] = property
	}
	if len(properties.names) == 0 {
		return anyObject
	}
	required := &value{token: json.Delim('['), items: root.get("required").list()}
	var text strings.Builder
	compactJSON.spell(&text, objectOf("type", &value{token: "object"}, "properties", properties, "required", required), "")
	return text.String()
}
