package infer

import (
	"slices"
	"strings"
)

// This file matches the name in a request with a model's names. Letter case and the
// spaces around a name do not count, or such a slip would reach the default model unnoticed.

// IsNamed reports whether a name is the model's own, or one of its aliases as that is written.
func (m *Model) IsNamed(name string) bool {
	name = strings.TrimSpace(name)
	equal := func(own string) bool { return strings.EqualFold(own, name) }
	return equal(m.Name) || slices.ContainsFunc(m.Aliases, equal)
}

// CutAdapter returns what follows the model's name and a colon. Where several of its names
// would fit, it takes the longest.
func (m *Model) CutAdapter(name string) (adapter string, found bool) {
	if m.IsNamed(name) {
		return "", false
	}
	name = strings.TrimSpace(name)
	longest := -1
	for _, own := range append([]string{m.Name}, m.Aliases...) {
		if len(name) > len(own) && name[len(own)] == ':' && strings.EqualFold(name[:len(own)], own) {
			longest = max(longest, len(own))
		}
	}
	if longest < 0 {
		return "", false
	}
	return name[longest+1:], true
}

// MatchesPattern reports whether a name fits one of the aliases that have a *.
func (m *Model) MatchesPattern(name string) bool {
	name = strings.ToLower(strings.TrimSpace(name))
	return slices.ContainsFunc(m.Aliases, func(alias string) bool { return fitsPattern(name, strings.ToLower(alias)) })
}

// fitsPattern is not path.Match, whose * stops at the slashes that models' names have.
func fitsPattern(name, pattern string) bool {
	pieces := strings.Split(pattern, "*")
	last := len(pieces) - 1
	rest, ok := strings.CutPrefix(name, pieces[0])
	if !ok || last == 0 {
		return false
	}
	for _, piece := range pieces[1:last] {
		_, rest, ok = strings.Cut(rest, piece)
		if !ok {
			return false
		}
	}
	return strings.HasSuffix(rest, pieces[last])
}
