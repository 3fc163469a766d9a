package nodepool

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"strings"

	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// Model is what a node must have to answer for a model. Its fields are like Config's Model, Vocab and Engine.
type Model struct {
	Name   string
	Vocab  int
	Engine string
}

// models has the default one first.
func (c Config) models() []Model {
	return append([]Model{{Name: c.Model, Vocab: c.Vocab, Engine: c.Engine}}, c.Extra...)
}

func servedName(about *pb.DescribeResponse) string {
	return cmp.Or(about.GetServedModelName(), about.GetModel().GetName())
}

// SameName reports whether two served names spell one model, so that a node would pair with either.
func SameName(a, b string) bool { return a == b || canonicalName(a) == canonicalName(b) }

func (p *Pool) hasName(name string) bool {
	return p.config.Model == "" || SameName(name, p.config.Model)
}

// Fits reports whether a node's description has this model's name and engine.
func (p *Pool) Fits(about *pb.DescribeResponse) bool {
	return p.checkModel(about.GetEngine(), servedName(about)) == nil
}

// checkModel says why a node with this engine and served name may not answer for the model.
func (p *Pool) checkModel(engine, name string) error {
	switch named := p.hasName(name); {
	case !named && len(p.config.Extra) > 0:
		return fmt.Errorf("it serves %q, which is none of the gateway's models; if it is one of them, give both the same --served-model-name", name)
	case engine != p.config.Engine:
		return fmt.Errorf("its --engine is %s, and the gateway's is %s", cmp.Or(engine, "builtin"), cmp.Or(p.config.Engine, "builtin"))
	case !named:
		return fmt.Errorf("it serves %q, and the gateway serves %q; if they are one model, give both the same --served-model-name", name, p.config.Model)
	}
	return nil
}

var hubSnapshot = regexp.MustCompile(`(?:^|/)models--([^/]+)/snapshots/[^/]+$`)

// canonicalName undoes the ways in which --model, the default name, can spell one model:
// a folder with or without its last slash, and a hub id or its folder in the hub's cache.
func canonicalName(name string) string {
	name = path.Clean(strings.ToValidUTF8(name, ""))
	if match := hubSnapshot.FindStringSubmatch(name); match != nil {
		return strings.ReplaceAll(match[1], "--", "/")
	}
	return name
}
