package model

var qwen3Architecture = architecture{name: "Qwen3ForCausalLM", modelType: "qwen3", defaults: qwen3Defaults}

// qwen3 has Qwen2's options, and normalises each query and key.
type qwen3 struct {
	qwen2
	AttentionBias bool `json:"attention_bias"`
}

func qwen3Defaults() family {
	f := &qwen3{qwen2: qwen2Defaults()}
	f.HeadDim = 128
	return f
}

func (f *qwen3) network(r reader) *network { return r.network(f.layer) }

func (f *qwen3) layer(r reader, index int) layer {
	mixer := r.attention(attentionOptions{qkvBias: f.AttentionBias, outBias: f.AttentionBias, rope: f.rope, window: f.windows[index]})
	l := r.layer(mixer, r.mlp(false))
	mixer.readHeadNorms(r, "q_norm", "k_norm")
	return l
}
