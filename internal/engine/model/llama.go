package model

var llamaArchitecture = architecture{
	name: "LlamaForCausalLM", modelType: "llama",
	defaults: func() family { return new(llamaDefaults()) },
}

// llama is the plain decoder: attention and a dense feed-forward in every layer.
type llama struct {
	Config
	ropeOptions
	AttentionBias bool `json:"attention_bias"`
	MLPBias       bool `json:"mlp_bias"`
}

func llamaDefaults() llama {
	return llama{Config: defaultConfig(2048), ropeOptions: ropeOptions{Theta: 1e4}}
}

func (f *llama) resolve() error {
	if err := f.resolveShape(); err != nil {
		return err
	}
	return f.resolveRope(&f.Config)
}

func (f *llama) network(r reader) *network { return r.network(f.layer) }

func (f *llama) layer(r reader, _ int) layer {
	mixer := r.attention(attentionOptions{qkvBias: f.AttentionBias, outBias: f.AttentionBias, rope: f.rope})
	return r.layer(mixer, r.mlp(f.MLPBias))
}
