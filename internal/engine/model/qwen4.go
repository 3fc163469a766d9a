package model

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/terrace-kv/terrace/internal/engine"
)

var qwen4Architecture = architecture{
	name: "Qwen4ForCausalLM", modelType: "qwen4_text", partialRope: true,
	defaults: func() family { return qwen4Defaults() }, unsupported: []string{"ple_layer_ids"},
}

var qwen4MoeArchitecture = architecture{
	name: "Qwen4MoeForCausalLM", modelType: "qwen4_moe_text", partialRope: true,
	defaults: func() family { return qwen4MoeDefaults() }, unsupported: []string{"mlp_only_layers"},
}

// qwen4ExpArchitecture is the preview of Qwen4-MoE. It differs only in having no defaults for the indexer.
var qwen4ExpArchitecture = architecture{
	name: "Qwen4ExpForCausalLM", modelType: "qwen4_exp_text", partialRope: true,
	defaults: qwen4ExpDefaults, unsupported: []string{"mlp_only_layers"},
}

// qwen4 has Qwen3.5's layers around a residual of several streams. Its attention is sparse,
// and some layers may start by looking up n-grams.
type qwen4 struct {
	qwen35
	indexOptions
	ngramOptions
	Streams   int  `json:"hc_count"`
	Rank      int  `json:"hc_lowrank"`
	Normalize bool `json:"norm_topk_prob"`

	deltaGate engine.Activation
	// indexRope is shared by the layers, so that its angles are computed once.
	indexRope *engine.Rope
	// boundary is the text model's own end of text, which an outer config.json does not replace.
	boundary int32
}

func qwen4Defaults() *qwen4 {
	f := &qwen4{qwen35: qwen35Defaults(), Streams: 4, Rank: 320}
	f.KVHeads = 2
	f.RotaryShare = new(1.0)
	f.indexOptions = indexOptions{IndexHeads: 16, IndexKeyHeads: 1, IndexDim: 256, Budget: 2048, Ratio: 4}
	return f
}

func qwen4MoeDefaults() *qwen4 {
	f := qwen4Defaults()
	f.IndexHeads = 4
	f.hasExperts = true
	f.Normalize = true
	f.sharedExpertOptions = sharedExpertOptions{Experts: 512, Active: 10, ExpertWidth: 512, SharedWidth: 512}
	f.ngramOptions = ngramOptions{NgramTaps: 4, Longest: 3, HeadsPerLength: 8, LeastRows: 20_000_000, RowQuantum: 128, Seed: 1234}
	return f
}

func qwen4ExpDefaults() family {
	f := qwen4MoeDefaults()
	f.indexOptions = indexOptions{}
	return f
}

func (f *qwen4) resolve() error {
	if err := f.resolveHybrid("full_attention", "indexed_attention"); err != nil {
		return err
	}
	switch gate := cmp.Or(f.DeltaGate, f.Act); {
	case gate == "sigmoid":
		f.deltaGate = engine.Sigmoid
	case isSiLU(gate):
		f.deltaGate = engine.SiLU
	default:
		return fmt.Errorf("output_gate_type %q is not supported; sigmoid and silu are", gate)
	}
	if f.Streams < 2 || f.Streams > maxStreams {
		return fmt.Errorf("hc_count must be from 2 to %d; it is %d", maxStreams, f.Streams)
	}
	if err := cmp.Or(checkSize("hc_lowrank", f.Rank, maxIntermediate), f.checkIndex(f.rotary.dims())); err != nil {
		return err
	}
	f.indexRope = f.rotary.rope(f.IndexDim)
	return f.resolveNgrams()
}

const maxStreams = 16

func (f *qwen4) resolveNgrams() error {
	if len(f.NgramLayers) == 0 {
		return nil
	}
	slices.Sort(f.NgramLayers)
	f.NgramLayers = slices.Compact(f.NgramLayers)
	for _, number := range f.NgramLayers {
		if number < 1 || number > f.Layers || f.attends[number-1] {
			return fmt.Errorf("ple_layer_ids has %d, which is no linear_attention layer when they are counted from 1", number)
		}
	}
	if len(f.EOS) == 0 {
		return errors.New("ple_layer_ids needs an eos_token_id")
	}
	f.boundary = f.EOS[0]
	f.NgramWidth = cmp.Or(f.NgramWidth, f.Hidden)
	return f.checkNgrams()
}

func (f *qwen4) network(r reader) *network {
	n := r.networkWithEnd(f.layer, func(body reader, n *network) {
		n.finalConnection = body.in("hyper_connection_mixer").finalConnection(f.Streams, f.Rank)
	})
	n.partBytes = f.deltaShape().StateBytes()
	n.index = engine.IndexShape{Dim: f.IndexDim, Ratio: f.Ratio}
	n.folded = f.rotary.folded()
	return n
}

func (f *qwen4) layer(r reader, index int) layer {
	var l layer
	if nth := slices.Index(f.NgramLayers, index+1); nth >= 0 {
		l.ngrams = r.ngramLayer(f.ngramOptions, nth, f.Streams, f.boundary)
	}
	if f.attends[index] {
		a := f.attention(r)
		a.indexer = r.indexer(f.indexOptions, f.rotary, f.indexRope)
		l.mixer = a
	} else {
		l.mixer = r.deltaNet(f.deltaOptions, f.deltaGate)
	}
	l.feedForward = f.feedForward(r, f.Normalize)
	l.mixerConnection = r.in("attn_hyper_connection").hyperConnection(f.Streams, f.Rank)
	l.feedForwardConnection = r.in("mlp_hyper_connection").hyperConnection(f.Streams, f.Rank)
	return l
}
