// Package launchline lets terrace serve take the flags of a pasted SGLang launch line.
// The parser stops at the first flag that it refuses, and such a line may have a dozen.
package launchline

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

const command = "serve"

// Adapt returns a command line without those of SGLang's flags that ask for what the built-in
// engine does anyway. If the line has flags that serve cannot take, the error lists them all.
// Other commands' lines come back unchanged. The engine is the value that --engine will have.
// Each call of newParser must return an unused parser.
func Adapt(args []string, engine string, newParser func() *kong.Kong) ([]string, error) {
	if len(args) == 0 || args[0] != command {
		return args, nil
	}
	line := split(args[1:], flagsOfServe(newParser()))
	if line.has("--help") || line.has("-h") || line.has("--version") {
		return args, nil
	}
	external := IsExternal(engine)
	var problems []string
	for _, o := range line.options {
		switch {
		case o.known:
		case o.name == "--enable-trace" && !external && line.has("--otlp-traces-endpoint"):
		case external:
			problems = append(problems, o.name+suggestion(o, newParser()))
		default:
			if problem := builtinProblem(o, newParser()); problem != "" {
				problems = append(problems, problem)
			}
		}
	}
	line.options = slices.DeleteFunc(line.options, func(o option) bool { return !o.known })
	if external {
		return line.args(), list("serve has no such flags, and the engine's own go after --:", problems)
	}
	refusals := line.refusals(newParser)
	if len(problems) == 0 && len(refusals) <= 1 {
		return line.args(), nil // the parser's own message is enough
	}
	const heading = "serve cannot take these flags with the built-in engine; change them, or run SGLang with --engine sglang and give it its flags after --:"
	return nil, list(heading, append(problems, refusals...))
}

func list(heading string, problems []string) error {
	if len(problems) == 0 {
		return nil
	}
	return errors.New(heading + "\n  " + strings.Join(problems, "\n  "))
}

// builtinProblem describes a flag that serve lacks, or returns "" if it can be left out.
func builtinProblem(o option, parser *kong.Kong) string {
	meaning, ok := sglangFlags[o.name]
	switch {
	case !ok:
		// The value is left out, since it may be a secret.
		return o.name + ": unknown flag" + suggestion(o, parser)
	case slices.Contains(meaning.harmless, strings.ToLower(o.value)):
		return ""
	}
	return fmt.Sprintf("%s: %s", strings.Join(o.words, " "), meaning.otherwise)
}

// suggestion returns the parser's guess at a mistyped flag, with its leading comma, or "".
func suggestion(o option, parser *kong.Kong) string {
	if _, meant := sglangFlags[o.name]; meant {
		return ""
	}
	trace, err := kong.Trace(parser, []string{command, o.name})
	if err != nil || trace.Error == nil {
		return ""
	}
	return regexp.MustCompile(`, did you mean .*`).FindString(trace.Error.Error())
}

var flagName = regexp.MustCompile(`--[a-z][a-z0-9-]*`)

// refusals returns all that the parser has against the line. After each error it
// takes out the flag that the error names first, and parses the rest again.
func (l line) refusals(newParser func() *kong.Kong) []string {
	l.options = slices.Clone(l.options)
	var refusals, removed []string
	wasRemoved := func(name string) bool { return slices.Contains(removed, name) }
	for {
		_, err := newParser().Parse(l.args())
		if err == nil {
			return refusals
		}
		message, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), command+": "), "\n")
		names := flagName.FindAllString(message, -1)
		// An error that names a removed flag is only the result of removing it.
		if !slices.ContainsFunc(names, wasRemoved) {
			refusals = append(refusals, message)
		}
		culprit := slices.IndexFunc(names, l.has)
		if culprit < 0 {
			return refusals
		}
		removed = append(removed, names[culprit])
		l.options = slices.DeleteFunc(l.options, func(o option) bool { return wasRemoved(o.name) })
	}
}

// IsExternal reports whether a value of --engine names SGLang or vLLM.
func IsExternal(engine string) bool {
	return slices.Contains([]string{"sglang", "vllm"}, strings.ToLower(strings.TrimSpace(engine)))
}
