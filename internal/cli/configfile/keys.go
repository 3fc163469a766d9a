package configfile

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/alecthomas/kong"
	"go.yaml.in/yaml/v4"

	"github.com/terrace-kv/terrace/internal/cli/launchline"
)

const (
	// engineArgs is the key of the arguments after "--".
	engineArgs = "engine-args"
	// addr is the flag by which a client command finds the gateway.
	addr = "addr"
)

// keys are the keys that one command takes, by each of their folded names.
type keys map[string]key

type key struct {
	name string
	// flag is nil for engineArgs.
	flag *kong.Flag
}

var separators = strings.NewReplacer("-", "", "_", "")

// fold makes ram-cache, ram_cache, RamCache and --ram-cache one name.
func fold(name string) string { return strings.ToLower(separators.Replace(name)) }

// keysOf leaves out the flags that have no variable, since those choose what one run does.
func keysOf(command *kong.Node) keys {
	k := keys{}
	for _, flag := range slices.Concat(command.AllFlags(true)...) {
		if len(flag.Envs) == 0 || flag.Name == "config" {
			continue
		}
		for _, name := range append([]string{flag.Name}, flag.Aliases...) {
			k[fold(name)] = key{flag.Name, flag}
		}
	}
	for _, argument := range command.Positional {
		if argument.Name == engineArgs {
			k[fold(engineArgs)] = key{name: engineArgs}
		}
	}
	return k
}

// schema says which keys may stand where.
type schema struct {
	// role is empty if the command is none, and own has the command's keys.
	role string
	own  keys
	// sections has each role's keys, and top has all that the top level may have.
	sections map[string]keys
	top      keys
}

func newSchema(parser *kong.Kong, command *kong.Node, roles []string) schema {
	s := schema{own: keysOf(command), sections: map[string]keys{}, top: keys{addr: {name: addr}}}
	for _, child := range parser.Model.Children {
		if !slices.Contains(roles, child.Name) {
			continue
		}
		s.sections[child.Name] = keysOf(child)
		maps.Copy(s.top, s.sections[child.Name])
		if child == command {
			s.role = child.Name
		}
	}
	maps.Copy(s.top, s.own)
	return s
}

// isSection tells a section from the flag of the same name, which takes no mapping.
func (s schema) isSection(p pair) bool {
	return s.sections[fold(p.key)] != nil && (p.value.kind == yaml.MappingNode || p.value.isEmpty())
}

// settings are a part of the file, by the main names of their keys.
type settings map[string]pair

// resolve checks the keys of the whole file, and the values that the command uses.
func (f *File) resolve(document *node, s schema) {
	top := &node{kind: yaml.MappingNode}
	headings := &node{kind: yaml.MappingNode}
	for _, p := range document.pairs {
		switch {
		case strings.HasPrefix(p.key, "x-"): // as in Compose, a place for anchors
		case s.isSection(p):
			headings.pairs = append(headings.pairs, p)
		default:
			top.pairs = append(top.pairs, p)
		}
	}
	var unknown []unknownKey
	read := func(n *node, section string, known keys) settings {
		found, others := f.settingsOf(n, known)
		for _, p := range others {
			unknown = append(unknown, unknownKey{p, section, known})
		}
		return found
	}
	chosen := read(top, "", s.top)
	sections := map[string]settings{}
	distinct, bad := headings.distinct(func(p pair) string { return fold(p.key) })
	f.note(bad)
	for _, p := range distinct {
		sections[fold(p.key)] = read(p.value, fold(p.key), s.sections[fold(p.key)])
	}

	f.noteSkipped(chosen, distinct, s)
	if _, isClient := s.own[addr]; isClient {
		addGateway(chosen, sections)
	}
	maps.Copy(chosen, sections[s.role])
	for name, p := range chosen {
		if k, ok := s.own[fold(name)]; ok {
			f.note(f.set(k, p, s.top))
		}
	}
	// This comes last, since the engine decides what becomes of SGLang's keys.
	for _, u := range unknown {
		f.note(f.explain(u, s))
	}
}

func (f *File) note(p *problem) {
	if p != nil {
		f.problems = append(f.problems, *p)
	}
}

// settingsOf divides a mapping's pairs into those with known keys and the others.
func (f *File) settingsOf(n *node, known keys) (found settings, others []pair) {
	pairs, bad := n.distinct(func(p pair) string { return cmp.Or(known[fold(p.key)].name, p.key) })
	f.note(bad)
	found = settings{}
	for _, p := range pairs {
		if k, ok := known[fold(p.key)]; ok {
			found[k.name] = p
		} else {
			others = append(others, p)
		}
	}
	return found, others
}

// noteSkipped finds what the file says only to other roles. Since serve stands for them all, its
// user would take that to count, unless a section for serve shows that the file is for both uses.
func (f *File) noteSkipped(top settings, headings []pair, s schema) {
	if s.role == "" {
		return
	}
	strict := s.role == "serve" && !slices.ContainsFunc(headings, func(p pair) bool { return fold(p.key) == "serve" })
	for _, name := range slices.Sorted(maps.Keys(top)) {
		switch _, own := s.own[fold(name)]; {
		case own || name == addr:
		case strict:
			f.note(problemAt(top[name].line, "serve has no %s, which is for %s; take it out, or add a section for serve", name, s.rolesWith(name)))
		default:
			f.skipped = append(f.skipped, name)
		}
	}
	for _, p := range headings {
		if strict && len(p.value.pairs) > 0 {
			f.note(problemAt(p.line, "serve does not read the section %s; move its keys to the top, or add a section for serve", p.key))
		}
	}
}

func (s schema) rolesWith(name string) string {
	var roles []string
	for _, role := range slices.Sorted(maps.Keys(s.sections)) {
		if _, ok := s.sections[role][fold(name)]; ok {
			roles = append(roles, role)
		}
	}
	return strings.Join(roles, ", ")
}

// addGateway lets a client command use the keys and the address of the file's own gateway.
func addGateway(top settings, sections map[string]settings) {
	server := maps.Clone(top)
	if gateway, ok := sections["gateway"]; ok {
		maps.Copy(server, gateway)
	} else {
		maps.Copy(server, sections["serve"])
	}
	for _, name := range []string{"api-key", "admin-api-key", "admin-api-key-file"} {
		if p, ok := server[name]; ok {
			top[name] = p
		}
	}
	text := func(name string) string {
		if p, ok := server[name]; ok {
			return p.value.text
		}
		return ""
	}
	if text(addr) != "" || text("host")+text("port")+text("ssl-certfile") == "" {
		return
	}
	scheme := "http"
	if text("ssl-certfile") != "" {
		scheme = "https"
	}
	host := text("host")
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	url := scheme + "://" + net.JoinHostPort(host, wholeNumber(cmp.Or(text("port"), "8000")))
	line := cmp.Or(server["port"].line, server["host"].line, server["ssl-certfile"].line)
	top[addr] = pair{key: addr, line: line, value: &node{kind: yaml.ScalarNode, line: line, text: url}}
}

// unknownKey is a pair whose key is none of those known in its section, which is "" at the top.
type unknownKey struct {
	pair
	section string
	known   keys
}

// explain returns the problem of an unknown key. A key from SGLang's own config
// file has none if it asks for what the built-in engine does anyway.
func (f *File) explain(u unknownKey, s schema) *problem {
	name := shown(u.key)
	refusal, isSGLangs := launchline.SGLangKey(kebab(u.key), u.value.text)
	switch {
	case isSGLangs && launchline.IsExternal(f.Peek("engine")):
		return problemAt(u.line, "%s is the engine's own flag; list it under %s, or give the engine's own file there with --config", name, engineArgs)
	case isSGLangs && refusal == "":
		return nil
	case isSGLangs:
		return problemAt(u.line, "%s: %s", name, refusal)
	case name != u.key && strings.ContainsAny(u.key, ":="):
		return problemAt(u.line, "%s needs a colon and a space before its value", name)
	case s.rolesWith(u.key) != "":
		return problemAt(u.line, "unknown key %q in the section %s; it is for %s", name, u.section, s.rolesWith(u.key))
	case s.sections[fold(u.key)] != nil:
		return problemAt(u.line, "the section %s must be at the top, with its keys indented below it", name)
	}
	candidates := maps.Clone(u.known)
	for role := range s.sections {
		if u.section == "" {
			candidates[role] = key{name: role}
		}
	}
	return problemAt(u.line, "unknown key %q%s", name, suggestion(name, candidates))
}

// suggestion returns a guess at what a key was meant to be, with its leading comma, or "".
func suggestion(name string, known keys) string {
	folded := strings.TrimPrefix(fold(name), "terrace")
	best, least := "", min(3, len(folded)/3+1)+1
	for _, candidate := range slices.Sorted(maps.Keys(known)) {
		distance := levenshtein.ComputeDistance(folded, candidate)
		if len(folded) >= 3 && strings.HasPrefix(candidate, folded) {
			distance = min(distance, 2)
		}
		if distance < least {
			best = known[candidate].name
			least = distance
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf(", did you mean %q?", best)
}

var (
	wordBreak = regexp.MustCompile(`([a-z0-9])([A-Z])`)
	keyStart  = regexp.MustCompile(`^[\s\pZ]*[^\s\pZ:=]{0,64}`)
)

// kebab spells a key as flags are spelt.
func kebab(key string) string {
	key = wordBreak.ReplaceAllString(strings.TrimLeft(key, "-"), "$1-$2")
	return strings.ToLower(strings.ReplaceAll(key, "_", "-"))
}

// shown returns the part of a key that may be quoted. Without a space after
// its colon, a key runs on into its value, which may be a secret.
func shown(key string) string { return keyStart.FindString(key) }
