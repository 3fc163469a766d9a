package grammar

import (
	"encoding/json"
	"fmt"
	"net/url"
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
}

func (c *compiler) parse(text string) *value {
	if err := json.Unmarshal([]byte(text), new(json.RawMessage)); err != nil {
		c.fail(fmt.Errorf("the schema is not JSON: %w", err))
		return nil
	}
	d := json.NewDecoder(strings.NewReader(text))
	d.UseNumber()
	return c.read(d, 0)
}

// read takes one value of valid JSON. Of two equal keys the last counts.
func (c *compiler) read(d *json.Decoder, depth int) *value {
	if depth > maxSchemaDepth {
		c.fail(fmt.Errorf("the schema is nested over %d deep", maxSchemaDepth))
	}
	c.spend(objectWork)
	v := &value{id: c.work}
	v.token, _ = d.Token()
	if n, _ := v.token.(json.Number); len(n) > maxNumberBytes {
		c.fail(fmt.Errorf("a number in the schema is over %d characters long", maxNumberBytes))
	}
	switch v.token {
	case json.Delim('['):
		for c.err == nil && d.More() {
			v.items = append(v.items, c.read(d, depth+1))
		}
	case json.Delim('{'):
		v.fields = map[string]*value{}
		for c.err == nil && d.More() {
			token, _ := d.Token()
			name, _ := token.(string)
			if v.fields[name] == nil {
				v.names = append(v.names, name)
			}
			v.fields[name] = c.read(d, depth+1)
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

// spell writes the value on one line, with gap after each comma and colon.
func (v *value) spell(b *strings.Builder, gap string) {
	switch v.token {
	case json.Delim('['), json.Delim('{'):
		open := byte(v.token.(json.Delim))
		b.WriteByte(open)
		for i := range len(v.items) + len(v.names) {
			if i > 0 {
				b.WriteString("," + gap)
			}
			if open == '[' {
				v.items[i].spell(b, gap)
			} else {
				b.WriteString(spellScalar(v.names[i]) + ":" + gap)
				v.fields[v.names[i]].spell(b, gap)
			}
		}
		b.WriteByte(open + ']' - '[')
	default:
		b.WriteString(spellScalar(v.token))
	}
}

func spellScalar(token json.Token) string {
	var b strings.Builder
	e := json.NewEncoder(&b)
	e.SetEscapeHTML(false)
	_ = e.Encode(token) // it came from a decoder
	return strings.TrimSuffix(b.String(), "\n")
}
