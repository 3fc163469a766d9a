package quant

import (
	"path"
	"regexp"
	"slices"
	"strings"
)

const (
	headModule = "lm_head"
	// linearClass is the pattern of every module but the embeddings.
	linearClass = "Linear"
)

var everyLinear = newPatterns(linearClass)

// patterns are a list of modules, in any of the notations that the tools use.
type patterns struct {
	linear bool
	// A name matches a run of whole parts of a module's name.
	names map[string]bool
	// Globs and expressions match from its start.
	globs       []string
	expressions []*regexp.Regexp
}

func newPatterns(list ...string) patterns {
	p := patterns{names: map[string]bool{}}
	for _, pattern := range list {
		expression, isExpression := strings.CutPrefix(pattern, "re:")
		switch {
		case pattern == linearClass:
			p.linear = true
		case isExpression:
			// Python's look-arounds do not compile. Such a pattern matches nothing, which a
			// checkpoint can afford, since its tensors show what is quantised.
			if compiled, err := regexp.Compile("^(?:" + expression + ")"); err == nil {
				p.expressions = append(p.expressions, compiled)
			}
		case strings.Contains(pattern, "*"):
			p.globs = append(p.globs, pattern, pattern+".*")
		default:
			p.names[pattern] = true
		}
	}
	return p
}

func (p patterns) match(module string) bool {
	if p.linear && !strings.Contains(module, "embed_tokens") {
		return true
	}
	matchesGlob := func(glob string) bool {
		matched, _ := path.Match(glob, module) // a malformed glob matches nothing
		return matched
	}
	matchesExpression := func(e *regexp.Regexp) bool { return e.MatchString(module) }
	return p.matchName(module) || slices.ContainsFunc(p.globs, matchesGlob) || slices.ContainsFunc(p.expressions, matchesExpression)
}

func (p patterns) matchName(module string) bool {
	for more := len(p.names) > 0; more; _, module, more = strings.Cut(module, ".") {
		for end := len(module); end > 0; end = strings.LastIndex(module[:end], ".") {
			if p.names[module[:end]] {
				return true
			}
		}
	}
	return false
}
