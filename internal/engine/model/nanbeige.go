package model

import (
	"cmp"
	"slices"
)

var nanbeigeArchitecture = architecture{
	name: "NanbeigeForCausalLM", modelType: "nanbeige",
	defaults: func() family { return &nanbeige{llama: llamaDefaults(), Loops: 1} },
	unsupported: []string{
		"enable_double_loop_split", "loop_share_kv", "enable_hyper_connection", "enable_mhc", "enable_depth_attention",
		"ngram_insert_all_layers", "insert_ngram_layer_idx", "emb_neighbor_num", "emb_split_num", "ngram_vocab_size_ratio",
	},
}

// nanbeige runs Llama's layers several times over, with new KV each time.
type nanbeige struct {
	llama
	Loops int `json:"num_loops"`
	// LoopWeights has an entry for each pass but the last, and overrides Loops.
	LoopWeights  []float64 `json:"loop_loss_weights"`
	SkipLoopNorm bool      `json:"skip_loop_final_norm"`
	HeadNorms    bool      `json:"qk_layernorm"`
}

func (f *nanbeige) resolve() error {
	if len(f.LoopWeights) > 0 {
		f.Loops = len(f.LoopWeights) + 1
	}
	err := cmp.Or(f.llama.resolve(), checkSize("num_loops", f.Loops, 64))
	f.depth = f.Layers * f.Loops
	return err
}

func (f *nanbeige) network(r reader) *network {
	n := r.network(f.layer)
	n.layers = slices.Repeat(n.layers, f.Loops)
	if !f.SkipLoopNorm {
		for pass := 1; pass < f.Loops; pass++ {
			n.layers[pass*f.Layers-1].residualNorm = n.finalNorm
		}
	}
	return n
}

func (f *nanbeige) layer(r reader, index int) layer {
	l := f.llama.layer(r, index)
	if f.HeadNorms {
		l.attention().readHeadNorms(r, "q_layernorm", "k_layernorm")
	}
	return l
}
