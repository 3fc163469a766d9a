package model

import (
	"fmt"
	"slices"
	"strings"

	"github.com/terrace-kv/terrace/internal/engine"
)

// network is a whole model's parts, in the order in which they run.
type network struct {
	embedding      *engine.Matrix
	embeddingScale float32
	layers         []layer
	finalNorm      []float32
	head           *engine.Matrix
	// layerInputs is nil unless the layers have inputs of their own.
	layerInputs *layerInputs
	// logitCap, unless it is zero, bounds the logits softly.
	logitCap float32
	// partBytes is as in engine.Group, if any layer keeps a state.
	partBytes int
	index     engine.IndexShape
	// finalConnection takes finalNorm's place if the residual has several streams.
	finalConnection *hyperConnection

	// residualUnit is what the residual would have to be multiplied by to give the
	// hidden states of transformers.
	residualUnit float32
	// folded names any setting that went into weights, where no operation's digest shows it.
	folded string
}

// network reads the usual embedding, final norm and head, around the family's layers.
func (r reader) network(readLayer func(r reader, index int) layer) *network {
	return r.networkWithNorm(reader.norm, readLayer)
}

// networkWithNorm is network for a family that stores its norms in a way of its own.
func (r reader) networkWithNorm(readNorm func(r reader, name string, n int) []float32, readLayer func(r reader, index int) layer) *network {
	return r.networkWithEnd(readLayer, func(body reader, n *network) { n.finalNorm = readNorm(body, "norm", r.Hidden) })
}

// networkWithEnd is network for a family that itself reads what lies between its last layer and its head.
func (r reader) networkWithEnd(readLayer func(r reader, index int) layer, readEnd func(body reader, n *network)) *network {
	n := &network{embeddingScale: 1, residualUnit: 1}
	names := findText(r.Config, r.weights)
	body := r.in(names.body)
	n.embedding = r.table(names.embedding(), r.Vocab, r.Hidden)
	for i := range r.Layers {
		n.layers = append(n.layers, readLayer(body.in(fmt.Sprint("layers.", i)), i))
	}
	readEnd(body, n)
	n.head = n.embedding
	// transformers does not tie a head that the checkpoint stores with values of its own.
	packedHead := r.has(names.head+"_packed") || r.has(strings.TrimSuffix(names.head, "weight")+"qweight")
	if !r.Tied || packedHead || r.weights.differ(names.embedding(), names.head) {
		n.head = r.table(names.head, r.Vocab, r.Hidden)
	}
	return n
}

// program writes the forward pass, for a draft too unless that is nil.
func (n *network) program(c *Config, draft *drafter) *engine.Program {
	groups, slots := n.pageGroups(c)
	p := &engine.Program{
		Logits: &engine.Value{Width: c.Vocab},
		KV:     engine.KVShape{Heads: c.KVHeads, HeadDim: c.HeadDim, Groups: groups, Index: n.index},
	}
	if draft != nil {
		p.Draft = draft.attach(n, &groups[0])
	}

	b := newBuilder(c)
	b.state = engine.Group{Window: engine.StateWindow, PartBytes: n.partBytes}
	b.emit(engine.Embed{Out: b.residual, Table: n.embedding, Scale: n.embeddingScale})
	// carried are the values that go from layer to layer.
	carried := []*engine.Value{b.residual}
	if n.finalConnection != nil {
		b.streams = &engine.Value{Width: len(n.finalConnection.norm)}
		b.emit(engine.Spread{Out: b.streams, In: b.residual, Replace: true})
		carried = []*engine.Value{b.streams}
	}
	if n.layerInputs != nil {
		carried = append(carried, n.layerInputs.start(b)...)
	}
	selectAt := n.selectingLayer(draft)
	draft.tap(b, -1)
	for i, l := range n.layers {
		kept := l.start(b, slots[i])
		if i == selectAt {
			b.emit(engine.Select{Values: slices.Concat(carried, kept)})
		}
		l.finish(b, slots[i])
		draft.tap(b, i)
	}
	if selectAt == len(n.layers) {
		b.emit(engine.Select{Values: []*engine.Value{b.residual}})
	}
	b.enter(n.finalNorm, n.finalConnection)
	b.emit(engine.Linear{Out: p.Logits, In: b.normed, W: n.head})
	if n.logitCap != 0 {
		b.emit(engine.Scale{Value: p.Logits, Factor: 1, Cap: n.logitCap})
	}
	p.Ops = b.ops
	if b.state.Layers > 0 {
		p.KV.Groups = append(p.KV.Groups, b.state)
	}
	return p
}

// selectingLayer returns the layer in which rows that are not sampled stop: the last that writes
// to pages, or the first after that whose output the draft does not need. It may be one past the end.
func (n *network) selectingLayer(draft *drafter) int {
	layer := len(n.layers) - 1
	for n.layers[layer].attention() != nil && n.layers[layer].attention().source != nil {
		layer--
	}
	for draft.waits(layer) {
		layer++
	}
	return layer
}

// pageGroups gives each attention layer its place in a page group. Prefixes are matched along
// the full group, so a model in which every layer slides keeps them all there.
func (n *network) pageGroups(c *Config) ([]engine.Group, []engine.Slot) {
	hasFull := slices.ContainsFunc(n.layers, func(l layer) bool { return l.attention() != nil && l.attention().window == 0 })
	groups := []engine.Group{{}}
	var slots []engine.Slot
	for _, l := range n.layers {
		a := l.attention()
		if a == nil {
			slots = append(slots, engine.Slot{})
			continue
		}
		if a.source != nil {
			source := slices.IndexFunc(n.layers, func(earlier layer) bool { return earlier.attention() == a.source })
			slots = append(slots, slots[source])
			continue
		}
		group := 0
		if a.window > 0 && hasFull {
			group = 1
		}
		if group == len(groups) {
			groups = append(groups, engine.Group{Window: a.window})
		}
		if heads := a.heads; heads != (kvHeads{c.KVHeads, c.HeadDim}) {
			groups[group].Heads = heads.Count
			groups[group].HeadDim = heads.Dim
		}
		slots = append(slots, engine.Slot{Group: group, Layer: groups[group].Layers})
		groups[group].Layers++
	}
	return groups, slots
}
