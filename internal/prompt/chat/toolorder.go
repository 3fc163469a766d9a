package chat

import (
	"cmp"
	"encoding/json"
	"math"
	"slices"

	"github.com/ardanlabs/jinja"

	"github.com/terrace-kv/terrace/internal/prompt/chat/render"
)

// Many clients keep a tool in a hash map, and serialise its keys in a new order each time. So
// the prompt has each object's keys in an order that depends only on what the tool says.
//
// A model writes arguments in the order in which they are listed, so that order matters. It is
// taken from the list `required`, which survives a hash map and which schema generators write
// in the author's order. The other properties follow by name.

// The keys that come first, in the order that is usual in the tools that models are trained on.
var (
	toolKeys   = ranks("type", "function", "name", "description", "parameters")
	schemaKeys = ranks("type", "title", "description", "enum", "const", "default", "items", "properties", "required", "additionalProperties")
)

// ranks gives the listed names ascending ranks, all below the zero that a map gives any other name.
func ranks(names ...string) map[string]int {
	rank := make(map[string]int, len(names))
	for i, name := range slices.Backward(names) {
		rank[name] = i - len(names)
	}
	return rank
}

// IsSet reports whether a schema's keyword has a list whose order does not affect what is valid.
// Request.SortTools sorts those lists.
func IsSet(keyword string) bool {
	return keyword == "required" || keyword == "enum" || keyword == "type"
}

// toolOrder puts the values of tools in order, in place.
type toolOrder struct {
	// lists says that the list of tools and the sets in their schemas are sorted too.
	lists bool
}

func (o toolOrder) tools(tools []jinja.Value) {
	for _, tool := range tools {
		o.tool(tool)
	}
	if o.lists {
		slices.SortStableFunc(tools, func(a, b jinja.Value) int { return cmp.Compare(toolName(a), toolName(b)) })
	}
}

func toolName(tool jinja.Value) string {
	if name := member(member(tool, "function"), "name"); name.IsString() {
		return name.AsString()
	}
	return ""
}

func member(object jinja.Value, key string) jinja.Value {
	if object.IsDict() {
		if value, ok := object.AsDict().Data[key]; ok {
			return value
		}
	}
	return jinja.None()
}

func (o toolOrder) tool(v jinja.Value) jinja.Value {
	return orderKeys(v, toolKeys, func(key string, value jinja.Value) jinja.Value {
		if key == "function" {
			return o.tool(value)
		}
		return o.schema(value)
	})
}

func (o toolOrder) schema(v jinja.Value) jinja.Value {
	if v.IsList() {
		return eachItem(v, o.schema)
	}
	if o.lists && v.IsDict() {
		sortSets(v.AsDict())
	}
	named := func(_ string, value jinja.Value) jinja.Value { return o.schema(value) }
	return orderKeys(v, schemaKeys, func(key string, value jinja.Value) jinja.Value {
		switch key {
		case "properties":
			return orderKeys(value, ranks(texts(member(v, "required"))...), named)
		case "$defs", "definitions", "patternProperties", "dependentSchemas":
			return orderKeys(value, nil, named)
		case "enum", "const", "default", "examples", "example":
			return orderData(value)
		}
		return o.schema(value)
	})
}

func sortSets(schema *jinja.Dict) {
	for key, value := range schema.Data {
		if !IsSet(key) || !value.IsList() {
			continue
		}
		type spelled struct {
			text  string
			value jinja.Value
		}
		items := value.AsList().Items
		sorted := make([]spelled, len(items))
		for i, item := range items {
			item = orderData(item)
			sorted[i] = spelled{render.ToCompactJSON(item), item}
		}
		slices.SortFunc(sorted, func(a, b spelled) int { return cmp.Compare(a.text, b.text) })
		for i := range items {
			items[i] = sorted[i].value
		}
	}
}

// orderData orders a value that is not a schema.
func orderData(v jinja.Value) jinja.Value {
	if v.IsList() {
		return eachItem(v, orderData)
	}
	return orderKeys(v, nil, func(_ string, value jinja.Value) jinja.Value { return orderData(value) })
}

func eachItem(list jinja.Value, order func(jinja.Value) jinja.Value) jinja.Value {
	items := list.AsList().Items
	for i, item := range items {
		items[i] = order(item)
	}
	return list
}

// orderKeys sorts an object's keys by rank and then by name, and replaces each value with what
// order makes of it. A whole number loses its ".0", which only some languages write.
func orderKeys(v jinja.Value, rank map[string]int, order func(key string, value jinja.Value) jinja.Value) jinja.Value {
	const exactIntegers = 1 << 53
	if v.IsFloat() && v.AsFloat() == math.Trunc(v.AsFloat()) && math.Abs(v.AsFloat()) <= exactIntegers {
		return jinja.NewInt(int64(v.AsFloat()))
	}
	if !v.IsDict() {
		return v
	}
	object := v.AsDict()
	slices.SortFunc(object.Keys, func(a, b string) int { return cmp.Or(rank[a]-rank[b], cmp.Compare(a, b)) })
	for _, key := range object.Keys {
		object.Data[key] = order(key, object.Data[key])
	}
	return v
}

func texts(list jinja.Value) (all []string) {
	if !list.IsList() {
		return nil
	}
	for _, item := range list.AsList().Items {
		if item.IsString() {
			all = append(all, item.AsString())
		}
	}
	return all
}

// OrderTools returns tools as the prompt lists them, for an engine that has the template.
// If one cannot be read, it returns them as they are, for the engine to refuse.
func OrderTools(tools []json.RawMessage, sortLists bool) []json.RawMessage {
	values, err := list("tools", tools, tool)
	if err != nil || len(tools) == 0 {
		return tools
	}
	items := values.AsList().Items
	toolOrder{lists: sortLists}.tools(items)
	ordered := make([]json.RawMessage, len(items))
	for i, item := range items {
		ordered[i] = []byte(render.ToCompactJSON(item))
	}
	return ordered
}

// OrderSchema returns the schema of a tool's arguments as the prompt has it.
func OrderSchema(schema json.RawMessage, sortLists bool) json.RawMessage {
	v, err := render.FromJSON(schema)
	if err != nil {
		return schema
	}
	return []byte(render.ToCompactJSON(toolOrder{lists: sortLists}.schema(v)))
}
