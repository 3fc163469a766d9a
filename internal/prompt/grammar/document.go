package grammar

import (
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// maxSchemaDepth limits the nesting of a schema's text, and its chains of references.
const maxSchemaDepth = 256

// maxNumberBytes holds any float64 written in full.
const maxNumberBytes = 400

// value is JSON whose objects keep their order. Its methods take nil as absent.
type value struct {
	id int
	// token is a scalar, or the opening json.Delim.
	token  json.Token
	names  []string
	fields map[string]*value
	items  []*value
	parent *value

	// A schema that the compiler derives from another has that as its origin. It may bar
	// kinds of value, and ask that a keyword be broken.
	origin   *value
	barred   kinds
	violates *violation
}

// nothing is the schema that allows no value.
var nothing = &value{id: -2, token: false}

func (c *compiler) parse(text string) *value {
	if err := json.Unmarshal([]byte(text), new(json.RawMessage)); err != nil {
		c.fail(fmt.Errorf("the schema is not JSON: %w", err))
		return nil
	}
	d := json.NewDecoder(strings.NewReader(text))
	d.UseNumber()
	return c.read(d, nil, 0)
}

// read takes one value of valid JSON. Of two equal keys the last counts.
func (c *compiler) read(d *json.Decoder, parent *value, depth int) *value {
	if depth > maxSchemaDepth {
		c.fail(fmt.Errorf("the schema is nested over %d deep", maxSchemaDepth))
	}
	c.spend(objectWork)
	v := &value{id: c.work, parent: parent}
	v.token, _ = d.Token()
	if n, _ := v.token.(json.Number); len(n) > maxNumberBytes {
		c.fail(fmt.Errorf("a number in the schema is over %d characters long", maxNumberBytes))
	}
	switch v.token {
	case json.Delim('['):
		for c.err == nil && d.More() {
			v.items = append(v.items, c.read(d, v, depth+1))
		}
	case json.Delim('{'):
		v.fields = map[string]*value{}
		for c.err == nil && d.More() {
			token, _ := d.Token()
			name, _ := token.(string)
			if v.fields[name] == nil {
				v.names = append(v.names, name)
			}
			v.fields[name] = c.read(d, v, depth+1)
		}
	default:
		return v
	}
	_, _ = d.Token()
	return v
}

func (v *value) get(name string) *value {
	if v == nil {
		return nil
	}
	return v.fields[name]
}

func (v *value) is(token json.Token) bool { return v != nil && v.token == token }

func (v *value) list() []*value {
	if v == nil {
		return nil
	}
	return v.items
}

// keys returns an object's keys, in order.
func (v *value) keys() []string {
	if v == nil {
		return nil
	}
	return v.names
}

func stringsAmong(values []*value) (texts []string) {
	for _, v := range values {
		if text, ok := scalar[string](v); ok {
			texts = append(texts, text)
		}
	}
	return texts
}

// location returns the value's JSON pointer, as a $ref would write it.
func (v *value) location() string {
	switch {
	case v != nil && v.origin != nil:
		return v.origin.location()
	case v == nil || v.parent == nil:
		return "#"
	}
	step := strconv.Itoa(slices.Index(v.parent.items, v))
	for _, name := range v.parent.names {
		if v.parent.get(name) == v {
			step = strings.NewReplacer("~", "~0", "/", "~1").Replace(name)
		}
	}
	return fmt.Sprintf("%s/%.80s", v.parent.location(), step)
}

func scalar[T any](v *value) (t T, ok bool) {
	if v != nil {
		t, ok = v.token.(T)
	}
	return t, ok
}

// resolve follows a reference within the document.
func (v *value) resolve(ref string) (*value, error) {
	pointer, local := strings.CutPrefix(ref, "#")
	if !local {
		return nil, fmt.Errorf("$ref %.200q is outside the schema; only references that start with # are followed", ref)
	}
	pointer, err := url.PathUnescape(pointer)
	steps := strings.Split(pointer, "/")
	for _, step := range steps[1:] {
		if i, err := strconv.Atoi(step); err == nil && i >= 0 && i < len(v.list()) {
			v = v.items[i]
		} else {
			v = v.get(strings.ReplaceAll(strings.ReplaceAll(step, "~1", "/"), "~0", "~"))
		}
	}
	if err != nil || steps[0] != "" || v == nil {
		return nil, fmt.Errorf("$ref %.200q points to nothing in the schema", ref)
	}
	return v, nil
}

func spellScalar(token json.Token) string {
	var b strings.Builder
	e := json.NewEncoder(&b)
	e.SetEscapeHTML(false)
	_ = e.Encode(token) // it came from a decoder
	return strings.TrimSuffix(b.String(), "\n")
}
