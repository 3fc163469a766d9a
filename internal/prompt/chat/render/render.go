// Package render runs chat templates as transformers' Jinja environment does,
// and lets its caller mark the text that a template itself writes.
//
// The engine is ardanlabs/jinja. A template is rewritten before the engine sees
// it: its text and string literals move to a table, where they can be marked,
// and whatever the engine does unlike Python goes through this package.
package render

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/ardanlabs/jinja"
)

// Value is a value that a template can read.
type Value = jinja.Value

// Template is a compiled template. It is safe for concurrent use.
type Template struct {
	engine   *jinja.Template
	literals []string
	globals  map[string]Value
}

// Compile parses a template.
func Compile(source string) (*Template, error) {
	if !utf8.ValidString(source) {
		return nil, errors.New("the text is not UTF-8")
	}
	tags, err := lex(source)
	if err != nil {
		return nil, err
	}
	source, literals, err := rewrite(tags)
	if err != nil {
		return nil, err
	}
	engine, err := jinja.Compile(source)
	if err != nil {
		return nil, err
	}
	t := &Template{engine: engine, literals: literals}
	return t.Marked(func(s string) string { return s }), nil
}

// Literals returns the template's text and the values of its string literals.
func (t *Template) Literals() []string { return slices.Clone(t.literals) }

// Marked returns the template with mark applied to each of its Literals. Marks
// may be bytes that are not valid UTF-8.
func (t *Template) Marked(mark func(string) string) *Template {
	table := make([]Value, len(t.literals))
	for i, s := range t.literals {
		table[i] = jinja.NewString(mark(s))
	}
	globals := functions()
	globals["_literals"] = jinja.NewList(table)
	return &Template{engine: t.engine, literals: t.literals, globals: globals}
}

// Render runs the template until ctx ends. Names that start with "_" are reserved.
func (t *Template) Render(ctx context.Context, vars map[string]Value) (text string, err error) {
	all := maps.Clone(t.globals)
	for name, v := range vars {
		if strings.HasPrefix(name, "_") {
			return "", fmt.Errorf("variable name %q is reserved", name)
		}
		all[name] = v
	}
	var pieces []string
	nothing := jinja.NewString("")
	all["_write"] = jinja.NewCallable("_write", func(args []Value, _ map[string]Value) (Value, error) {
		pieces = append(pieces, str(args[0]))
		return nothing, ctx.Err()
	})
	// The engine panics on some values that Python raises an error for.
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("%v", p)
		}
	}()
	if _, err := t.engine.RenderValues(all); err != nil {
		return "", err
	}
	return strings.Join(pieces, ""), nil
}

// hiddenName is the name under which the engine finds a filter or method.
func hiddenName(isMethod bool, name string) string {
	if isMethod {
		return "_method_" + name
	}
	return "_" + name
}

// call holds the arguments of a function. For a filter or method, the first is
// the value that it applies to.
type call struct {
	args   []Value
	kwargs map[string]Value
}

// arg returns an argument given by position or by name, and None without one.
func (c call) arg(i int, name string) Value {
	if i < len(c.args) {
		return c.args[i]
	}
	if v, ok := c.kwargs[name]; ok {
		return v
	}
	return jinja.None()
}

type function func(c call) (Value, error)

func functions() map[string]Value {
	all := map[string]Value{}
	add := func(name string, f function) {
		all[name] = jinja.NewCallable(name, func(args []Value, kwargs map[string]Value) (Value, error) {
			return f(call{args, kwargs})
		})
	}
	for name, f := range filters {
		add(hiddenName(false, name), f)
	}
	for name, f := range methods {
		add(hiddenName(true, name), f)
	}
	add("_role", joinRole)
	add("_slice", slice)
	add("_iterable", iterable)
	add("_operand", operand)
	add("_keyed", keyed)
	add("_map_filter", mapFilter)
	all[ClockName] = clock(func(layout string) string { return strftime(time.Now(), layout) })
	add("raise_exception", func(c call) (Value, error) {
		return Value{}, errors.New(str(c.arg(0, "message")))
	})
	return all
}
