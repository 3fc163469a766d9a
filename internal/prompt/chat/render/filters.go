package render

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ardanlabs/jinja"
)

// filters replace the engine's filters of the same name.
var filters = map[string]function{
	"string": func(c call) (Value, error) {
		if c.args[0].IsString() {
			return c.args[0], nil
		}
		return jinja.NewString(str(c.args[0])), nil
	},
	"trim": func(c call) (Value, error) {
		return jinja.NewString(strings.TrimFunc(str(c.args[0]), stripSet(c.arg(1, "chars")))), nil
	},
	"tojson":   toJSON,
	"dictsort": dictSort,
}

// dictSort returns a dict's items in order. Unlike the engine's, it ignores case by default.
func dictSort(c call) (Value, error) {
	if !c.args[0].IsDict() {
		return jinja.NewList(nil), nil
	}
	if by := c.arg(2, "by"); !by.IsNone() && str(by) != "key" {
		return Value{}, errors.New("dictsort is supported only by key")
	}
	fold := strings.ToLower
	if c.arg(1, "case_sensitive").IsTruthy() {
		fold = func(key string) string { return key }
	}
	direction := 1
	if c.arg(3, "reverse").IsTruthy() {
		direction = -1
	}
	d := c.args[0].AsDict()
	keys := slices.Clone(d.Keys)
	slices.SortStableFunc(keys, func(a, b string) int { return direction * strings.Compare(fold(a), fold(b)) })
	items := make([]Value, len(keys))
	for i, key := range keys {
		items[i] = jinja.NewList([]Value{jinja.NewString(key), d.Data[key]})
	}
	return jinja.NewList(items), nil
}

// mappedFilters are some of the engine's filters, for mapFilter.
var mappedFilters = map[string]function{
	"safe":  func(c call) (Value, error) { return c.args[0], nil },
	"upper": func(c call) (Value, error) { return jinja.NewString(strings.ToUpper(str(c.args[0]))), nil },
	"lower": func(c call) (Value, error) { return jinja.NewString(strings.ToLower(str(c.args[0]))), nil },
}

// mapFilter is map with a filter's name. The engine's map would leave the items as they are.
func mapFilter(c call) (Value, error) {
	name := str(c.args[1])
	filter := filters[name]
	if filter == nil {
		filter = mappedFilters[name]
	}
	if filter == nil {
		return Value{}, fmt.Errorf("map is not supported with the filter %q", name)
	}
	if !c.args[0].IsList() {
		return jinja.NewList(nil), nil
	}
	var items []Value
	for _, item := range c.args[0].AsList().Items {
		mapped, err := filter(call{append([]Value{item}, c.args[2:]...), c.kwargs})
		if err != nil {
			return Value{}, err
		}
		items = append(items, mapped)
	}
	return jinja.NewList(items), nil
}

// keyed prepares x for x['key']. Strings and lists have no keys, but the engine would take the key for index 0.
func keyed(c call) (Value, error) {
	if v := c.args[0]; !v.IsString() && !v.IsList() {
		return v, nil
	}
	return jinja.NewDict(), nil
}

// joinRole puts a role between two literals. See hoistRole.
func joinRole(c call) (Value, error) {
	literals := c.args[0].AsList().Items[c.args[1].AsInt():]
	role := str(c.args[2])
	if i := slices.Index(standardRoles, role); i >= 0 {
		return literals[2+i], nil
	}
	return jinja.NewString(literals[0].AsString() + role + literals[1].AsString()), nil
}

// iterable is the tests "iterable" and "sequence".
func iterable(c call) (Value, error) {
	v := c.args[0]
	return jinja.NewBool(v.IsList() || v.IsDict() || v.IsString() || v.IsUndefined()), nil
}

// operand prepares a value for "~". Integers stay, as they may be part of a product.
func operand(c call) (Value, error) {
	if v := c.args[0]; v.IsInt() || v.IsString() {
		return v, nil
	}
	return jinja.NewString(str(c.args[0])), nil
}

// slice is x[start:stop:step]. The engine's would turn marks into U+FFFD.
func slice(c call) (Value, error) {
	v := c.args[0]
	for _, bound := range c.args[1:] {
		if !bound.IsInt() && !bound.IsNone() {
			return Value{}, errors.New("slice bounds must be integers")
		}
	}
	step := 1
	if s := c.arg(3, ""); s.IsInt() {
		step = int(s.AsInt())
	}
	switch {
	case step == 0:
		return Value{}, errors.New("slice step cannot be zero")
	case v.IsList():
		return jinja.NewList(pick(v.AsList().Items, c.args[1], c.args[2], step)), nil
	case v.IsString():
		chars := strings.Split(v.AsString(), "")
		return jinja.NewString(strings.Join(pick(chars, c.args[1], c.args[2], step), "")), nil
	}
	return jinja.Undefined(), nil
}

func pick[T any](items []T, start, stop Value, step int) []T {
	low, high := 0, len(items)
	from, to := low, high
	if step < 0 {
		low, high = -1, len(items)-1
		from, to = high, low
	}
	bound := func(v Value, otherwise int) int {
		if v.IsNone() {
			return otherwise
		}
		i := int(v.AsInt())
		if i < 0 {
			i += len(items)
		}
		return min(max(i, low), high)
	}
	var picked []T
	for i, end := bound(start, from), bound(stop, to); step > 0 && i < end || step < 0 && i > end; i += step {
		picked = append(picked, items[i])
	}
	return picked
}

// ClockName is the function with which templates print the date.
const ClockName = "strftime_now"

func clock(format func(layout string) string) Value {
	return jinja.NewCallable(ClockName, func(args []Value, kwargs map[string]Value) (Value, error) {
		layout := call{args, kwargs}.arg(0, "format")
		return jinja.NewString(format(str(layout))), nil
	})
}

// StoppedClock returns a value for the variable ClockName that always tells this time.
// It copies what it tells to told, unless that is nil.
func StoppedClock(at time.Time, told *strings.Builder) Value {
	return clock(func(layout string) string {
		text := strftime(at, layout)
		if told != nil {
			told.WriteString(text)
		}
		return text
	})
}

var timeLayouts = []string{
	"%Y", "2006", "%y", "06", "%m", "01", "%-m", "1", "%d", "02", "%-d", "2", "%e", "_2", "%j", "002",
	"%B", "January", "%b", "Jan", "%A", "Monday", "%a", "Mon", "%H", "15", "%I", "03", "%-I", "3",
	"%M", "04", "%S", "05", "%p", "PM", "%F", "2006-01-02", "%T", "15:04:05", "%%", "%",
	"%z", "", "%Z", "", // transformers' time has no zone
}

func strftime(now time.Time, format string) string {
	pairs := slices.Clone(timeLayouts)
	for i := 1; i < len(pairs); i += 2 {
		pairs[i] = now.Format(pairs[i])
	}
	return strings.NewReplacer(pairs...).Replace(format)
}
