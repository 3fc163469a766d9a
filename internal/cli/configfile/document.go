package configfile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
	"go.yaml.in/yaml/v4"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxFileBytes   = 1 << 20
	maxScalarBytes = 16 << 10
	maxDepth       = 16
	// maxTreeBytes bounds what aliases may repeat. Each node counts for nodeBytes beside its text.
	maxTreeBytes = 4 << 20
	nodeBytes    = 64
)

// node is a YAML value whose aliases and merge keys have been spelled out.
type node struct {
	kind yaml.Kind
	line int
	// text is a scalar as it was written, without the space round it. It is empty for null.
	text string
	// scalar is the library's node of a scalar, which knows its type.
	scalar *yaml.Node
	items  []*node
	// pairs has a mapping's own keys first, and then those that it merges.
	pairs []pair
}

type pair struct {
	key   string
	line  int
	value *node
	// merged says that the pair comes from a "<<", and so gives way to an earlier one.
	merged bool
}

func (n *node) isEmpty() bool { return n.kind == yaml.ScalarNode && n.text == "" }

func (n *node) isEmptyList() bool { return n.kind == yaml.SequenceNode && len(n.items) == 0 }

// read returns the file's text in UTF-8, with plain line ends, and notes its folder.
func (f *File) read() (string, error) {
	path := kong.ExpandPath(f.path)
	f.folder = filepath.Dir(path)
	if strings.HasPrefix(path, "/dev/fd/") || strings.HasPrefix(path, "/proc/") || path == "/dev/stdin" {
		f.folder = kong.ExpandPath(".")
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(unicode.UTF8.NewDecoder())), maxFileBytes+1))
	if len(text) > maxFileBytes {
		return "", fmt.Errorf("%s is larger than %d MiB", f.path, maxFileBytes>>20)
	}
	// Files that were joined have a byte order mark each.
	return strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "").Replace(string(text)), err
}

// parseDocument returns the file's one mapping. A file without content gives an empty one.
func parseDocument(text string) (*node, *problem) {
	loader, err := yaml.NewLoader(strings.NewReader(text))
	if err != nil {
		return nil, syntaxProblem(err, text)
	}
	found := &node{kind: yaml.MappingNode}
	builder := treeBuilder{room: maxTreeBytes}
	for {
		var document yaml.Node
		err := loader.Load(&document)
		if errors.Is(err, io.EOF) {
			return found, nil
		}
		if err != nil {
			return nil, syntaxProblem(err, text)
		}
		n, bad := builder.build(&document, 0)
		switch {
		case bad != nil:
			return nil, bad
		case n.isEmpty():
		case n.kind != yaml.MappingNode:
			return nil, problemAt(n.line, "each setting must be a flag's name, a colon, a space and a value, as in port: 8000")
		case len(found.pairs) > 0:
			return nil, problemAt(n.line, "a second document starts here; take out the --- before it")
		default:
			found = n
		}
	}
}

var controlCharacter = regexp.MustCompile(`[^\t\x{85}\P{Cc}]`)

// syntaxProblem words the library's error, and names the usual causes.
func syntaxProblem(err error, text string) *problem {
	cause, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return problemAt(0, "this is not valid YAML")
	}
	p := problemAt(cause.Mark.Line, "this is not valid YAML: %s", cause.Message)
	lines := strings.Split(text, "\n")
	// These mistakes show only at a later line.
	unfinished := strings.Contains(cause.ContextMsg, "simple key") || strings.Contains(cause.ContextMsg, "quoted scalar") || strings.Contains(cause.ContextMsg, "flow")
	if unfinished && cause.ContextMark.Line > 0 {
		p.line = cause.ContextMark.Line
	}
	// A first line without its colon and space runs on into the second.
	if before := p.line - 2; 0 <= before && before < len(lines) && strings.Contains(lines[before], ":\u00a0") {
		p.line--
	}
	line := ""
	if 0 < p.line && p.line <= len(lines) {
		line = lines[p.line-1]
	}
	fence := slices.IndexFunc(lines, func(line string) bool { return strings.HasPrefix(line, "```") })
	control := slices.IndexFunc(lines, controlCharacter.MatchString)
	switch {
	case strings.Contains(text, "\x00"):
		return problemAt(0, "this is not text in UTF-8, or in UTF-16 with a byte order mark")
	case control >= 0:
		return problemAt(control+1, "this line has a control character")
	case fence >= 0:
		return problemAt(fence+1, "this is Markdown's code fence; take it out")
	case strings.HasPrefix(strings.TrimLeft(line, " "), "\t"):
		p.message = "this line is indented with a tab, and YAML takes only spaces"
	case strings.HasPrefix(cause.Message, "mapping values are not allowed"):
		p.message += "; check the indentation and the line before, and put quotes round a value that has a colon and a space"
	case strings.Contains(cause.Message, "anchor") || strings.Contains(cause.ContextMsg, "alias"):
		// The library would quote what follows the star, which may be a secret.
		p.message = "no anchor has this name; put quotes round a value that starts with *"
	}
	return p
}

// treeBuilder turns the library's nodes into ours, within the limits.
type treeBuilder struct{ room int }

func (b *treeBuilder) build(from *yaml.Node, depth int) (*node, *problem) {
	b.room -= nodeBytes + len(from.Value)
	switch {
	case b.room < 0:
		return nil, problemAt(from.Line, "there are too many values, counting those that aliases repeat")
	case depth > maxDepth:
		return nil, problemAt(from.Line, "values are nested more than %d deep, or an alias is inside its own anchor", maxDepth)
	case len(from.Value) > maxScalarBytes:
		return nil, problemAt(from.Line, "a value is longer than %d KiB", maxScalarBytes>>10)
	case strings.Contains(from.Value, "\ufffd"):
		return nil, problemAt(from.Line, "this line is not in UTF-8; save the file as UTF-8")
	case from.Style&yaml.TaggedStyle != 0 && from.ShortTag() != "!!str":
		return nil, problemAt(from.Line, "YAML's tags are not read; put quotes round a value that starts with !")
	}
	n := &node{kind: from.Kind, line: from.Line}
	switch from.Kind {
	case yaml.DocumentNode:
		return b.build(from.Content[0], depth)
	case yaml.AliasNode:
		return b.build(from.Alias, depth)
	case yaml.MappingNode:
		return n, b.addPairs(n, from, depth+1)
	case yaml.SequenceNode:
		for _, child := range from.Content {
			item, bad := b.build(child, depth+1)
			if bad != nil {
				return nil, bad
			}
			n.items = append(n.items, item)
		}
	default:
		n.scalar = from
		if from.ShortTag() != "!!null" {
			n.text = strings.TrimSpace(from.Value)
		}
	}
	return n, nil
}

func (b *treeBuilder) addPairs(n *node, from *yaml.Node, depth int) *problem {
	var merged []*node
	for both := range slices.Chunk(from.Content, 2) {
		key, bad := b.build(both[0], depth)
		if bad != nil {
			return bad
		}
		value, bad := b.build(both[1], depth)
		switch {
		case bad != nil:
			return bad
		case key.kind != yaml.ScalarNode:
			return problemAt(key.line, "a key must be a name; if this is a template's {{ }}, it has not been filled in")
		case key.text != "<<":
			n.pairs = append(n.pairs, pair{key: key.scalar.Value, line: both[0].Line, value: value})
		case value.kind == yaml.SequenceNode:
			merged = append(merged, value.items...)
		default:
			merged = append(merged, value)
		}
	}
	for _, source := range merged {
		if source.kind != yaml.MappingNode {
			return problemAt(source.line, "<< merges only mappings")
		}
		for _, p := range source.pairs {
			p.merged = true
			n.pairs = append(n.pairs, p)
		}
	}
	return nil
}

// distinct returns a mapping's pairs without the merged ones that are overridden.
// Keys with the same identity are the same, and one that is written twice is a problem.
func (n *node) distinct(identity func(pair) string) ([]pair, *problem) {
	var pairs []pair
	lines := map[string]int{}
	for _, p := range n.pairs {
		first, seen := lines[identity(p)]
		switch {
		case !seen:
			lines[identity(p)] = p.line
			pairs = append(pairs, p)
		case !p.merged:
			return nil, problemAt(p.line, "%s is set twice, here and on line %d", shown(p.key), first)
		}
	}
	return pairs, nil
}

func exactKey(p pair) string { return p.key }
