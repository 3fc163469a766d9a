package model

import "github.com/terrace-kv/terrace/internal/engine"

// hyperConnection joins a mixer or a feed-forward to a residual of several streams. It takes
// the place of the norm before that part, and of the sum after it.
type hyperConnection struct {
	norm []float32
	// down and up make a gate for each element of the streams, through a narrow layer.
	down, up *engine.Matrix
	// inject makes each stream's share of the part's result. It is nil after the last layer.
	inject *engine.Matrix
}

// finalConnection reads this module as a connection that only mixes the streams.
func (r reader) finalConnection(streams, rank int) *hyperConnection {
	width := streams * r.Hidden
	h := &hyperConnection{}
	h.norm = gemmaNorm(r, "hc_norm", width)
	h.down = r.table("input_mix_weight_down.weight", rank, width)
	h.up = r.table("input_mix_weight_up.weight", width, rank)
	return h
}

// hyperConnection reads this module.
func (r reader) hyperConnection(streams, rank int) *hyperConnection {
	h := r.finalConnection(streams, rank)
	h.inject = r.wide("block_inject_weight.weight", streams, streams*r.Hidden)
	return h
}

// mix sets the normed rows from the streams. It returns the operation that then adds the part's result to them.
func (h *hyperConnection) mix(b *builder) engine.Spread {
	perStream := 1 / float32(b.streamCount())
	normed := b.value("normed streams", *b.streams)
	operand := b.value("stream operand", engine.Value{Width: normed.Width, Operand: true})
	b.normStreams(normed, b.streams, h.norm)
	b.emit(engine.Cast{Out: operand, In: normed})

	matrices := []*engine.Matrix{h.down}
	if h.inject != nil {
		matrices = append(matrices, h.inject)
	}
	spans := b.project("stream weights", operand, matrices...)
	narrow := b.value("narrow", engine.Value{Width: h.down.Rows, Operand: true})
	gates := b.value("stream gates", *b.streams)
	b.emit(engine.Activate{Out: narrow, In: spans[0].value, Scale: perStream, Act: engine.SiLU})
	b.emit(engine.Linear{Out: gates, In: narrow, W: h.up})
	b.emit(engine.MixStreams{Out: b.normed, In: normed, Gates: gates})

	shares := spans[len(spans)-1]
	return engine.Spread{Out: b.streams, In: b.residual, Gates: shares.value, First: shares.first, Scale: perStream, Factor: 2}
}

func (b *builder) streamCount() int { return b.streams.Width / b.Hidden }

// normStreams normalises each stream by itself.
func (b *builder) normStreams(out, in *engine.Value, weight []float32) {
	b.emit(engine.Norm{Out: out, In: in, Weight: weight, Eps: b.Eps, Streams: b.streamCount()})
}

// enter sets the normed rows for a mixer or a feed-forward, which has a norm or else a connection.
// It returns the values that leave needs.
func (b *builder) enter(norm []float32, connection *hyperConnection) []*engine.Value {
	if connection == nil {
		b.norm(b.normed, norm)
		return nil
	}
	b.spread = connection.mix(b)
	return []*engine.Value{b.spread.Gates}
}

// leave ends the part that was entered last.
func (b *builder) leave() {
	if b.streams != nil {
		b.emit(b.spread)
	}
}
