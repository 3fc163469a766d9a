package model

import (
	"fmt"

	"github.com/terrace-kv/terrace/internal/engine"
)

// ngramLayer adds to each stream what a table holds for the last few tokens, as far as that matches the stream.
type ngramLayer struct {
	hash  ngramHash
	table hostTable
	// key and value both read the heads' rows side by side.
	key, value                   *engine.Matrix
	keyNorm, queryNorm, convNorm []float32
	taps                         [][]float32
}

// ngramLayer reads the ple of the nth layer that has one.
func (r reader) ngramLayer(o ngramOptions, nth, streams int, boundary int32) *ngramLayer {
	r = r.in("ple")
	width := streams * r.Hidden
	hash, rows := o.ngramHash(nth, r.Vocab)
	hash.boundary = boundary
	// As in transformers, the numbers that a checkpoint stores win over those that follow from config.json.
	embedding := r.prefix + "ple_embedding."
	r.weights.integers(embedding+"layer_multipliers", hash.multipliers)
	r.weights.integers(embedding+"ngram_heads_vocab_sizes", hash.sizes)
	r.weights.integers(embedding+"ngram_heads_offsets", hash.offsets)
	if !hash.fits(rows) {
		r.weights.fail(fmt.Errorf("%sngram_heads_vocab_sizes and ngram_heads_offsets reach outside the table's %d rows", embedding, rows))
	}

	n := &ngramLayer{hash: hash}
	n.table = r.weights.hostTable(embedding+"ngram_embedding", rows, o.NgramWidth/o.ngramHeads())
	n.key = r.matrix("key_proj.weight", width, o.NgramWidth)
	n.value = r.matrix("value_proj.weight", r.Hidden, o.NgramWidth)
	n.keyNorm = gemmaNorm(r, "norm_key", width)
	n.queryNorm = gemmaNorm(r, "norm_query", width)
	n.convNorm = gemmaNorm(r, "norm_conv", width)
	n.taps = r.taps("conv1d.weight", width, o.NgramTaps)
	return n
}

func (n *ngramLayer) fill(before, tokens []int32, dst []uint16) {
	n.table.lookUp(n.hash.rows(before, tokens), dst)
}

func (n *ngramLayer) forward(b *builder) {
	embedded := b.value("n-grams", engine.Value{Width: n.key.Cols, Operand: true})
	b.emit(engine.HostEmbed{Out: embedded, Fill: n.fill, Settings: fmt.Sprint(n.hash)})

	// These are as wide as the streams, and free until the layer's connection runs.
	first := b.value("normed streams", *b.streams)
	second := b.value("stream gates", *b.streams)
	matches := b.value("matches", engine.Value{Width: b.streamCount()})
	b.emit(engine.Linear{Out: second, In: embedded, W: n.key})
	b.normStreams(first, second, n.keyNorm)
	b.normStreams(second, b.streams, n.queryNorm)
	b.emit(engine.Match{Out: matches, Keys: first, Queries: second})

	b.emit(engine.Linear{Out: b.branch, In: embedded, W: n.value})
	b.emit(engine.Spread{Out: first, In: b.branch, Gates: matches, Scale: 1, Factor: 1, Replace: true})
	b.emit(engine.Add{Out: b.streams, In: first})

	b.normStreams(second, first, n.convNorm)
	b.convolve(engine.Conv{Out: first, In: second, Taps: n.taps, Dilation: len(n.hash.multipliers), SiLU: true})
	b.emit(engine.Add{Out: b.streams, In: first})
}
