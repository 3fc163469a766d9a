package configfile

import (
	"cmp"
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/alecthomas/kong"
	"go.yaml.in/yaml/v4"
	"golang.org/x/text/unicode/norm"

	"github.com/terrace-kv/terrace/internal/cli/environment"
)

// The names of the flags that give a model its source and its name.
const (
	model      = "model"
	servedName = "served-model-name"
)

// set notes the value of one of the command's keys, unless that is overridden.
// The fields of an entry are read like the keys of the same names in all.
func (f *File) set(k key, p pair, all keys) (bad *problem) {
	var value any
	switch {
	case k.flag == nil:
		f.engineArgs, bad = words(p.value)
		return bad
	case f.overridden(k.flag):
		return nil
	case p.value.isEmpty() && environment.IsCredential(k.name):
		value = "" // which a server refuses, if it would leave it open
	case p.value.isEmpty(), p.value.isEmptyList() && k.flag.IsSlice():
		return nil
	case takesEntries(k.flag):
		value, bad = f.entries(k.flag, p.value, all)
	case k.flag.IsSlice():
		value, bad = f.list(k.flag, p.value)
	default:
		value, bad = f.single(k.flag, p.value)
		if bad == nil {
			bad = check(k.flag, value, p.value.line)
		}
	}
	if bad != nil {
		return bad
	}
	f.values[k.name] = resolved{value, p.line}
	if k.name == model {
		f.keepName(p, all[fold(servedName)].flag)
	}
	return nil
}

// keepName gives the default model its keptName, unless something sets the flag of its served name.
func (f *File) keepName(source pair, flag *kong.Flag) {
	name := f.keptName(source.value.text)
	_, named := f.values[servedName]
	if name != "" && !named && !f.overridden(flag) {
		f.values[servedName] = resolved{name, source.line}
	}
}

// check runs a flag's own parser on a value, while its line is still known.
func check(flag *kong.Flag, value any, line int) *problem {
	scan := kong.ScanFromTokens(kong.Token{Type: kong.FlagValueToken, Value: value})
	target := reflect.New(flag.Target.Type()).Elem()
	if target.Kind() == reflect.Pointer {
		target.Set(reflect.New(target.Type().Elem()))
	}
	if err := flag.Mapper.Decode(&kong.DecodeContext{Value: flag.Value, Scan: scan}, target); err != nil {
		return problemAt(line, "%s: %v", flag.Name, err)
	}
	if flag.Enum != "" && target.Kind() == reflect.String && !flag.EnumMap()[target.String()] {
		return problemAt(line, "%s must be one of %s, not %.40q", flag.Name, strings.Join(flag.EnumSlice(), ", "), value)
	}
	return nil
}

// variable matches a reference that a shell or Compose would expand.
var variable = regexp.MustCompile(`\$\{\w+[^}]*\}|^\$\(?[A-Z_][A-Z0-9_]*\)?(/|$)`)

// single returns the text of a flag's one value, or of one item of its list.
func (f *File) single(flag *kong.Flag, n *node) (string, *problem) {
	switch {
	case flag.PlaceHolder == "JSON" && n.kind == yaml.MappingNode:
		return asJSON(n)
	case flag.Name == model && n.kind == yaml.SequenceNode:
		return "", problemAt(n.line, "model takes one model; list the others under extra-model")
	case n.kind != yaml.ScalarNode:
		return "", problemAt(n.line, "%s takes a plain value here; put quotes round one that has brackets, braces or a colon and a space", flag.Name)
	case variable.MatchString(n.text):
		// As a key, such a reference would be easy to guess.
		return "", problemAt(n.line, "%s refers to a variable, and none is expanded here; leave the key out, and set %s", flag.Name, flag.Envs[0])
	case strings.IndexAny(n.text, "“”‘’„") == 0:
		return "", problemAt(n.line, "%s is in curly quotes, and YAML takes only straight ones", flag.Name)
	}
	element := flag.Target.Type()
	for element.Kind() == reflect.Pointer || element.Kind() == reflect.Slice {
		element = element.Elem()
	}
	zero := reflect.Zero(element)
	switch {
	case flag.IsBool():
		return cmp.Or(switchWords[strings.ToLower(n.text)], n.text), nil
	case zero.CanInt() || zero.CanUint():
		return wholeNumber(n.text), nil
	case flag.Enum != "" && flag.EnumMap()[strings.ToLower(n.text)]:
		return strings.ToLower(n.text), nil
	case flag.Name == servedName:
		return norm.NFC.String(n.text), nil // as clients type it, however an editor stored its accents
	}
	return f.placed(flag, n.text), nil
}

// placed makes a flag's value absolute, if it is a path.
func (f *File) placed(flag *kong.Flag, text string) string {
	switch {
	case flag.PlaceHolder == "FILE" || flag.PlaceHolder == "DIR":
		return f.pathOf(text)
	case flag.Name == model || strings.HasSuffix(flag.Name, "-model-path"):
		return f.modelOf(text)
	}
	return text
}

// switchWords are those of YAML's booleans that a flag does not take.
var switchWords = map[string]string{"on": "true", "y": "true", "off": "false", "n": "false"}

var decimal = regexp.MustCompile(`^[-+]?\d+(\.\d*)?([eE][-+]?\d+)?$`)

// wholeNumber reads 0123 as decimal, where a flag would take it for octal. It also
// takes 1e+06 and 256.0, as templates and scripts write whole numbers.
func wholeNumber(text string) string {
	x, err := strconv.ParseFloat(text, 64)
	if !decimal.MatchString(text) || err != nil || x != math.Trunc(x) || math.Abs(x) >= 1<<53 {
		return text
	}
	return strconv.FormatInt(int64(x), 10)
}

// pathOf starts a relative path at the file's folder, so that the working folder does not matter.
func (f *File) pathOf(path string) string {
	switch {
	case path == "~" || strings.HasPrefix(path, "~/"):
		return kong.ExpandPath("~/" + path[1:])
	case path == "" || path == "-" || filepath.IsAbs(path):
		return path
	}
	return filepath.Join(f.folder, path)
}

// modelOf is pathOf for what may also be a Hugging Face id.
func (f *File) modelOf(name string) string {
	info, err := os.Stat(f.pathOf(name))
	if strings.IndexAny(name, ".~") == 0 || err == nil && info.IsDir() {
		return f.pathOf(name)
	}
	return name
}

// keptName returns the served name of a model whose folder gets another path, and "" for any other.
// It is the one that is written, as on a command line, since clients and other hosts know no other.
func (f *File) keptName(written string) string {
	if f.modelOf(written) == written {
		return ""
	}
	return norm.NFC.String(written)
}

// list returns what the parser of a repeatable flag takes for all its items.
func (f *File) list(flag *kong.Flag, n *node) (any, *problem) {
	items, bad := itemsOf(flag, n)
	if bad != nil {
		return nil, bad
	}
	var texts []string
	for _, item := range items {
		if item.isEmpty() {
			continue
		}
		text, bad := f.single(flag, item)
		if bad == nil {
			bad = check(flag, joined(flag, text), item.line)
		}
		if bad != nil {
			return nil, bad
		}
		texts = append(texts, text)
	}
	return joined(flag, texts...), nil
}

func joined(flag *kong.Flag, items ...string) any {
	if flag.Tag.Sep != -1 {
		return kong.JoinEscaped(items, flag.Tag.Sep)
	}
	return anyList(items)
}

// itemsOf takes a list, or the items in one line as the flag has them.
// For items such as TENANT=SIZE it also takes a mapping.
func itemsOf(flag *kong.Flag, n *node) ([]*node, *problem) {
	scalar := func(text string, line int) *node {
		return &node{kind: yaml.ScalarNode, line: line, text: strings.TrimSpace(text)}
	}
	var items []*node
	if n.kind == yaml.ScalarNode {
		for _, text := range kong.SplitEscaped(n.text, flag.Tag.Sep) {
			items = append(items, scalar(text, n.line))
		}
		return items, nil
	}
	for _, item := range n.asList() {
		if item.kind != yaml.MappingNode || !strings.Contains(flag.PlaceHolder, "=") {
			items = append(items, item)
			continue
		}
		pairs, bad := item.distinct(exactKey)
		if bad != nil {
			return nil, bad
		}
		for _, p := range pairs {
			items = append(items, scalar(p.key+"="+p.value.text, p.line))
		}
	}
	return items, nil
}

func (n *node) asList() []*node {
	if n.kind == yaml.SequenceNode {
		return n.items
	}
	return []*node{n}
}

// flagAndValue matches an item that holds two arguments.
var flagAndValue = regexp.MustCompile(`^--?[\w.-]+\s`)

// words returns an engine's arguments, from a list or from one line. Its problems quote none, since one may be a key.
func words(n *node) ([]string, *problem) {
	var args []string
	for _, item := range n.asList() {
		switch {
		case item.kind != yaml.ScalarNode:
			return nil, problemAt(item.line, "%s must be a list of arguments, as in [--tp-size, 4], with quotes round JSON", engineArgs)
		case n.isEmpty():
		case n.kind == yaml.SequenceNode && !flagAndValue.MatchString(item.text):
			args = append(args, strings.TrimRight(item.scalar.Value, "\n"))
		case strings.ContainsAny(item.text, `"'`):
			return nil, problemAt(item.line, "%s has quotes inside a line of several arguments; make each argument an item of a list", engineArgs)
		default:
			// A pasted line has a backslash wherever it went on to the next.
			args = append(args, slices.DeleteFunc(strings.Fields(item.text), func(word string) bool { return word == `\` })...)
		}
	}
	return args, nil
}

// asJSON is the one place where YAML's types count, as they do in JSON.
func asJSON(n *node) (string, *problem) {
	value, bad := typed(n)
	if bad != nil {
		return "", bad
	}
	text, err := json.Marshal(value)
	if err != nil {
		return "", problemAt(n.line, "%v", err)
	}
	return string(text), nil
}

func typed(n *node) (value any, bad *problem) {
	switch n.kind {
	case yaml.MappingNode:
		pairs, bad := n.distinct(exactKey)
		object := map[string]any{}
		for i := 0; bad == nil && i < len(pairs); i++ {
			object[pairs[i].key], bad = typed(pairs[i].value)
		}
		return object, bad
	case yaml.SequenceNode:
		array := make([]any, len(n.items))
		for i := 0; bad == nil && i < len(array); i++ {
			array[i], bad = typed(n.items[i])
		}
		return array, bad
	}
	if whole := wholeNumber(n.text); n.scalar.Style == 0 && whole != n.text {
		return json.Number(whole), nil
	}
	if err := n.scalar.Load(&value); err != nil {
		return nil, problemAt(n.line, "JSON has no such value")
	}
	return value, nil
}
