package configfile

import (
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
	"go.yaml.in/yaml/v4"

	"github.com/terrace-kv/terrace/internal/cli/modellist"
)

// This file reads extra-model, whose entries are each a mapping of a model's settings, or the flag's own text.

// takesEntries reports whether a flag decodes itself, as one does whose every use has several fields.
func takesEntries(flag *kong.Flag) bool {
	return reflect.PointerTo(flag.Target.Type()).Implements(reflect.TypeFor[kong.MapperValue]())
}

// entries returns what such a flag is given: one entry, or a []any of them. An entry is a
// string or a map[string]any, whose keys are spelt as flags are, and whose values are
// strings or a []any of strings.
func (f *File) entries(flag *kong.Flag, n *node, all keys) (any, *problem) {
	values := []any{}
	for i, item := range n.asList() {
		if err := modellist.CheckCount(i + 1); err != nil {
			return nil, problemAt(item.line, "%s: %v", flag.Name, err)
		}
		value, bad := f.entry(flag, item, all)
		if bad != nil {
			return nil, bad
		}
		if bad := check(flag, value, item.line); bad != nil {
			bad.line = lineOfCulprit(item, strings.TrimPrefix(bad.message, flag.Name))
			return nil, bad
		}
		values = append(values, value)
	}
	if n.kind != yaml.SequenceNode {
		return values[0], nil
	}
	return values, nil
}

func (f *File) entry(flag *kong.Flag, n *node, all keys) (any, *problem) {
	if n.kind != yaml.MappingNode {
		text, bad := f.single(flag, n)
		return f.placedEntry(text, all), bad
	}
	pairs, bad := n.distinct(func(p pair) string { return kebab(p.key) })
	if bad != nil {
		return nil, bad
	}
	fields := map[string]any{}
	writtenName := ""
	for _, p := range pairs {
		if shown(p.key) != p.key {
			return nil, problemAt(p.line, "%s needs a colon and a space before its value", shown(p.key))
		}
		if p.value.isEmpty() {
			continue
		}
		like := all[fold(p.key)]
		if like.name == "" && p.value.kind == yaml.MappingNode {
			return nil, problemAt(p.line, "%q is no setting of a model; each model is an item of a list, as in - model: org/name", p.key)
		}
		fields[kebab(p.key)], bad = f.field(p, like, flag)
		if bad != nil {
			return nil, bad
		}
		if like.name == model {
			writtenName = f.keptName(p.value.text)
		}
	}
	if writtenName != "" && fields[servedName] == nil {
		fields[servedName] = writtenName
	}
	return fields, nil
}

// placedEntry does for an entry's text what entry does for a mapping's paths. It leaves a mistake for check to find.
func (f *File) placedEntry(text string, all keys) string {
	models, err := modellist.Read(text)
	if err != nil {
		return text
	}
	var texts []string
	for _, settings := range models {
		writtenName := ""
		for i, s := range settings {
			like := all[fold(s.Key)]
			if like.name == model {
				writtenName = f.keptName(s.Value)
			}
			if like.flag != nil {
				settings[i].Value = f.placed(like.flag, s.Value)
			}
		}
		named := slices.ContainsFunc(settings, func(s modellist.Setting) bool { return s.Key == servedName })
		if writtenName != "" && !named {
			settings = append(settings, modellist.Setting{Key: servedName, Value: writtenName})
		}
		texts = append(texts, settings.String())
	}
	return strings.Join(texts, ";")
}

// field reads a value as that of the key like, which has the same name, or else as plain text.
func (f *File) field(p pair, like key, owner *kong.Flag) (any, *problem) {
	flag := like.flag
	if flag == nil {
		flag = &kong.Flag{Value: &kong.Value{Name: kebab(p.key), Target: reflect.ValueOf("")}, Envs: owner.Envs}
	}
	var texts []string
	var bad *problem
	switch {
	case like.name == engineArgs:
		texts, bad = words(p.value)
	case p.value.kind != yaml.SequenceNode:
		return f.single(flag, p.value)
	default:
		texts = make([]string, len(p.value.items))
		for i := 0; bad == nil && i < len(texts); i++ {
			texts[i], bad = f.single(flag, p.value.items[i])
		}
	}
	return anyList(texts), bad
}

func anyList(texts []string) []any {
	list := make([]any, len(texts))
	for i, text := range texts {
		list[i] = text
	}
	return list
}

var messageWord = regexp.MustCompile(`"[^"\s]+"|--[\w-]+|[\w-]+`)

// lineOfCulprit returns the line of the field that a message names first, or else the entry's own.
// A name in quotes or with dashes counts before a bare word, which may be part of the sentence.
func lineOfCulprit(entry *node, message string) int {
	words := messageWord.FindAllString(message, -1)
	marked := slices.DeleteFunc(slices.Clone(words), func(word string) bool { return strings.IndexAny(word, `"-`) != 0 })
	for _, word := range slices.Concat(marked, words) {
		for _, p := range entry.pairs {
			if kebab(p.key) == strings.Trim(word, `"-`) {
				return p.line
			}
		}
	}
	return entry.line
}
