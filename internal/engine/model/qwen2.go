package model

import "cmp"

var qwen2Architecture = architecture{
	name: "Qwen2ForCausalLM", modelType: "qwen2",
	defaults: func() family { return new(qwen2Defaults()) },
}

// qwen2 has biases on its queries, keys and values, and may slide from some layer on.
type qwen2 struct {
	Config
	ropeOptions
	windowOptions
	UseWindow   bool `json:"use_sliding_window"`
	FirstWindow int  `json:"max_window_layers"`
}

func qwen2Defaults() qwen2 {
	return qwen2{
		Config:        defaultConfig(32768),
		ropeOptions:   ropeOptions{Theta: 1e4},
		windowOptions: windowOptions{Window: new(4096)},
		FirstWindow:   28,
	}
}

func (f *qwen2) resolve() error {
	if err := f.resolveShape(); err != nil {
		return err
	}
	return cmp.Or(f.resolveWindows(f.Layers, f.slides), f.resolveRope(&f.Config))
}

func (f *qwen2) slides(layer int) bool {
	return f.UseWindow && f.Window != nil && layer >= f.FirstWindow
}

func (f *qwen2) network(r reader) *network { return r.network(f.layer) }

func (f *qwen2) layer(r reader, index int) layer {
	mixer := r.attention(attentionOptions{qkvBias: true, rope: f.rope, window: f.windows[index]})
	return r.layer(mixer, r.mlp(false))
}
