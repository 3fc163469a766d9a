package render

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/ardanlabs/jinja"
)

// maxDepth bounds the nesting of JSON, which templates follow by recursion.
const maxDepth = 128

// FromJSON reads JSON as Python does: keys keep their order, and 1.0 stays a
// float. Every string in the result is valid UTF-8.
func FromJSON(data []byte) (Value, error) {
	d := json.NewDecoder(bytes.NewReader(data))
	d.UseNumber()
	v, err := readValue(d, 0)
	if errors.Is(err, io.EOF) {
		err = errors.New("unexpected end of JSON")
	}
	if err != nil {
		return Value{}, err
	}
	if _, err := d.Token(); !errors.Is(err, io.EOF) {
		return Value{}, errors.New("unexpected text after JSON")
	}
	return v, nil
}

func readValue(d *json.Decoder, depth int) (Value, error) {
	token, err := d.Token()
	if err != nil {
		return Value{}, err
	}
	switch t := token.(type) {
	case json.Number:
		return number(t)
	case json.Delim:
		if depth == maxDepth {
			return Value{}, fmt.Errorf("JSON is nested more than %d deep", maxDepth)
		}
		if t == '[' {
			return readList(d, depth+1)
		}
		return readDict(d, depth+1)
	}
	return jinja.FromGoValue(token), nil
}

func readList(d *json.Decoder, depth int) (Value, error) {
	var items []Value
	for d.More() {
		item, err := readValue(d, depth)
		if err != nil {
			return Value{}, err
		}
		items = append(items, item)
	}
	_, err := d.Token()
	return jinja.NewList(items), err
}

func readDict(d *json.Decoder, depth int) (Value, error) {
	dict := jinja.NewDict()
	for d.More() {
		key, err := readValue(d, depth)
		if err != nil {
			return Value{}, err
		}
		value, err := readValue(d, depth)
		if err != nil {
			return Value{}, err
		}
		dict.AsDict().Set(str(key), value)
	}
	_, err := d.Token()
	return dict, err
}

func number(n json.Number) (Value, error) {
	if strings.ContainsAny(n.String(), ".eE") {
		f, err := n.Float64()
		if err != nil {
			return Value{}, fmt.Errorf("number %.40s is out of range", n)
		}
		return jinja.NewFloat(f), nil
	}
	if i, err := n.Int64(); err == nil {
		return jinja.NewInt(i), nil
	}
	return bigInt(n.String()), nil
}

// bigInt holds an integer beyond 64 bits, such as a schema's bound for uint64,
// well enough to print it. The engine has no such type, so it is a callable
// with the digits as its name.
func bigInt(digits string) Value {
	return jinja.NewCallable(digits, func([]Value, map[string]Value) (Value, error) {
		return Value{}, errors.New("an integer is not callable")
	})
}
