package gateway

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/terrace-kv/terrace/internal/gateway/jsonshape"
	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
)

// This file chooses a request's model by its name.

const (
	// MaxModels is the most models behind one gateway. Each with the built-in engine keeps a tokenizer in memory.
	MaxModels = 32
	// maxAliases is the most of one model.
	maxAliases = 64
	// maxNameBytes has room for the longest path.
	maxNameBytes = 4096
)

// CheckNames refuses models that a request or a node could not tell apart. It reads only their names and aliases.
func CheckNames(models []*Model) error {
	if len(models) > MaxModels {
		return fmt.Errorf("a gateway serves at most %d models, not %d", MaxModels, len(models))
	}
	for i, m := range models {
		if len(m.Aliases) > maxAliases {
			return fmt.Errorf("%s has %d aliases, and the limit is %d", m.Name, len(m.Aliases), maxAliases)
		}
		for _, alias := range m.Aliases {
			if alias == "" || len(alias) > maxNameBytes {
				return fmt.Errorf("an alias of %s must have 1 to %d bytes, not %d", m.Name, maxNameBytes, len(alias))
			}
		}
		for _, earlier := range models[:i] {
			if nodepool.SameName(m.Name, earlier.Name) || strings.EqualFold(m.Name, earlier.Name) {
				return fmt.Errorf("two models are named %q; give one of them another served-model-name", m.Name)
			}
			names := append([]string{m.Name}, m.Aliases...)
			if at := slices.IndexFunc(names, earlier.IsNamed); at >= 0 {
				return fmt.Errorf("the name %q would choose both %s and %s; give each its own model-alias", names[at], earlier.Name, m.Name)
			}
		}
	}
	return nil
}

// modelFor returns the model that a tenant's request names in its body. A request that
// names none, and continues a stored response, stays with that response's model.
func (s *server) modelFor(body []byte, tenant string) *servedModel {
	if !s.models.several() {
		return s.models.all[0]
	}
	name := jsonshape.StringField(body, "model")
	if name == "" {
		name = s.responses.ModelOf(tenant, jsonshape.StringField(body, "previous_response_id"))
	}
	return s.models.named(name)
}

// forID returns the model that the end of a URL names. A name that is a path gets there
// without its first slash, unless the client escaped it.
func (c *catalog) forID(id string) *servedModel {
	byPath := c.first(func(m *servedModel) bool { return path.Clean("/"+m.model.Name) == path.Clean("/"+id) })
	if byPath == nil || c.first(func(m *servedModel) bool { return m.model.IsNamed(id) }) != nil {
		return c.named(id)
	}
	return byPath
}

// servedName turns an alias in a management route's filter into its model's name. It keeps any other text, which may be a
// fingerprint or the name of a model that is no longer served. So it tries no pattern: "*" would turn evict on the wrong model.
func (c *catalog) servedName(name string) string {
	if m := c.first(func(m *servedModel) bool { return m.model.IsNamed(name) }); m != nil {
		return m.model.Name
	}
	return name
}

// named returns the model that a name chooses, by the first rule that finds one. It is never nil.
func (c *catalog) named(name string) *servedModel {
	if name == "" || len(name) > 2*maxNameBytes {
		return c.all[0]
	}
	rules := []func(*servedModel) bool{
		func(m *servedModel) bool { return m.model.IsNamed(name) },
		func(m *servedModel) bool { return nodepool.SameName(m.model.Name, name) },
		func(m *servedModel) bool { return m.model.External && slices.Contains(m.pool.Adapters(), name) },
	}
	for _, rule := range rules {
		if m := c.first(rule); m != nil {
			return m
		}
	}
	if m := c.beforeColon(name); m != nil {
		return m
	}
	if m := c.first(func(m *servedModel) bool { return m.model.MatchesPattern(name) }); m != nil {
		return m
	}
	return c.all[0]
}

// beforeColon returns the model of MODEL:ADAPTER, or nil. Models' own names may have colons, so the longest wins.
func (c *catalog) beforeColon(name string) (best *servedModel) {
	shortest := len(name)
	for _, m := range c.all {
		if adapter, found := m.model.CutAdapter(name); found && len(adapter) < shortest {
			best = m
			shortest = len(adapter)
		}
	}
	return best
}

// first returns the first model that fits, or nil.
func (c *catalog) first(fits func(*servedModel) bool) *servedModel {
	if at := slices.IndexFunc(c.all, fits); at >= 0 {
		return c.all[at]
	}
	return nil
}
