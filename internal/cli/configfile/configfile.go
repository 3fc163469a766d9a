// Package configfile reads --config, a YAML file whose keys are flags' names.
//
// Open reads the file into a tree (document.go), picks the keys that count for the command
// (keys.go), and turns each value into what its flag's own parser takes (values.go).
// A scalar reaches that parser as the text that was written, so YAML's types spring no traps.
package configfile

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/terrace-kv/terrace/internal/cluster/setting"
)

const maxProblemsShown = 20

// File is what a config file says to one command. Without --config it says nothing.
type File struct {
	// path is as it was given, and folder is where relative paths start.
	path, folder string
	// args is the command line up to "--".
	args []string
	// values has the flags that neither the command line nor a variable has set, by name.
	values     map[string]resolved
	engineArgs []string

	// empty says that the file has no key. skipped has those at the top that a role has no flag for.
	empty    bool
	skipped  []string
	problems []problem
}

type resolved struct {
	value any
	line  int
}

// problem is a mistake in the file. It never quotes a secret.
type problem struct {
	// line is 0 if it is not known.
	line    int
	message string
}

func (p *problem) Error() string { return p.message }

func problemAt(line int, format string, args ...any) *problem {
	return &problem{line, fmt.Sprintf(format, args...)}
}

// Open reads the file that a command line or TERRACE_CONFIG names, once. The roles are the commands
// that may have sections, and newParser must return an unused parser with those and the line's command.
// The error lists every mistake. The File is never nil.
func Open(args, roles []string, newParser func() *kong.Kong) (*File, error) {
	f := &File{args: args, values: map[string]resolved{}}
	if end := slices.Index(args, "--"); end >= 0 {
		f.args = args[:end]
	}
	paths := f.onCommandLine("config")
	f.path = f.Peek("config")
	switch {
	case len(f.onCommandLine("help", "version")) > 0 || slices.Contains(f.args, "-h"):
		return f, nil
	case len(paths) > 1:
		return f, fmt.Errorf("--config is given %d times, and only one file is read", len(paths))
	case len(paths) == 1 && f.path == "":
		return f, errors.New("--config needs the name of a file")
	case f.path == "":
		return f, nil
	}
	// The parser reports a wrong command line later.
	parser := newParser()
	trace, err := kong.Trace(parser, args)
	if err != nil || trace.Selected() == nil {
		return f, err
	}
	text, err := f.read()
	if err != nil {
		return f, fmt.Errorf("--config: %w", err)
	}
	document, bad := parseDocument(text)
	if bad != nil {
		f.problems = append(f.problems, *bad)
	} else {
		f.empty = len(document.pairs) == 0
		f.resolve(document, newSchema(parser, trace.Selected(), roles))
	}
	return f, f.err(text)
}

// err lists the problems in the order of their lines.
func (f *File) err(text string) error {
	if len(f.problems) == 0 {
		return nil
	}
	slices.SortStableFunc(f.problems, func(a, b problem) int { return a.line - b.line })
	problems := slices.Compact(f.problems)
	lines := strings.Split(text, "\n")
	var messages []string
	for _, p := range problems[:min(len(problems), maxProblemsShown)] {
		if p.line == 0 {
			messages = append(messages, f.path+": "+p.message)
			continue
		}
		if p.line <= len(lines) && strings.Contains(lines[p.line-1], "\u00a0") {
			p.message += "; this line has a no-break space, where YAML needs a plain one"
		}
		messages = append(messages, f.place(p.line)+": "+p.message)
	}
	if more := len(problems) - maxProblemsShown; more > 0 {
		messages = append(messages, fmt.Sprintf("and %d more", more))
	}
	return errors.New(strings.Join(messages, "\n"))
}

func (f *File) place(line int) string { return fmt.Sprintf("%s, line %d", f.path, line) }

// onCommandLine returns what follows each use of a flag that has these names.
func (f *File) onCommandLine(names ...string) []string {
	var values []string
	for i, arg := range f.args {
		name, value, joined := strings.Cut(arg, "=")
		if !strings.HasPrefix(name, "--") || !slices.Contains(names, name[2:]) {
			continue
		}
		if !joined && i+1 < len(f.args) && !strings.HasPrefix(f.args[i+1], "-") {
			value = f.args[i+1]
		}
		values = append(values, value)
	}
	return values
}

// overridden reports whether the command line or a variable sets a flag. An empty variable counts as unset.
func (f *File) overridden(flag *kong.Flag) bool {
	hasValue := func(variable string) bool { return os.Getenv(variable) != "" }
	return len(f.onCommandLine(append([]string{flag.Name}, flag.Aliases...)...)) > 0 || slices.ContainsFunc(flag.Envs, hasValue)
}

// Peek returns the text that a flag will get, or "", for the few that matter before the parser has run.
func (f *File) Peek(flag string) string {
	if given := f.onCommandLine(flag); len(given) > 0 {
		return given[len(given)-1]
	}
	text, _ := f.values[flag].value.(string)
	return cmp.Or(os.Getenv(setting.Variable(flag)), text)
}

// Resolver gives a parser the file's values.
func (f *File) Resolver() kong.Resolver {
	return kong.ResolverFunc(func(_ *kong.Context, _ *kong.Path, flag *kong.Flag) (any, error) {
		return f.values[flag.Name].value, nil
	})
}

// WithEngineArgs adds the file's engine-args to a command line that has no "--" of its own.
func (f *File) WithEngineArgs(args []string) []string {
	if len(f.engineArgs) == 0 || slices.Contains(args, "--") {
		return args
	}
	return slices.Concat(args, []string{"--"}, f.engineArgs)
}

var flagName = regexp.MustCompile(`--[a-z][a-z0-9-]*`)

// Locate adds to an error where the file sets the flags that it names. It returns nil for nil.
func (f *File) Locate(err error) error {
	if err == nil {
		return nil
	}
	lines := strings.Split(err.Error(), "\n")
	for i, line := range lines {
		var places []string
		for _, name := range flagName.FindAllString(line, -1) {
			v, ok := f.values[name[2:]]
			place := name[2:] + " is set in " + f.place(v.line)
			if ok && !slices.Contains(places, place) {
				places = append(places, place)
			}
		}
		if len(places) > 0 && !strings.HasPrefix(line, f.path+", line ") {
			lines[i] += " (" + strings.Join(places, "; ") + ")"
		}
	}
	return locatedError{strings.Join(lines, "\n"), err}
}

type locatedError struct {
	message string
	cause   error
}

func (e locatedError) Error() string { return e.message }
func (e locatedError) Unwrap() error { return e.cause }

// LogUnused says what of the file has no effect on a role, or that it is empty.
func (f *File) LogUnused() {
	if f.empty {
		slog.Warn("the config file has no settings", "file", f.path)
	}
	if len(f.skipped) > 0 {
		slog.Info("skipping the keys of other roles", "file", f.path, "keys", strings.Join(f.skipped, ","))
	}
}
