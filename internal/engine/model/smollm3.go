package model

import "fmt"

var smolLM3Architecture = architecture{name: "SmolLM3ForCausalLM", modelType: "smollm3", defaults: smolLM3Defaults}

// smolLM3 is Llama with no rotary embedding in some layers, which may slide instead.
type smolLM3 struct {
	llama
	windowOptions
	UseWindow bool `json:"use_sliding_window"`
	// RopeLayers has a 1 for each layer that does rotate, despite its name in config.json.
	RopeLayers     []int `json:"no_rope_layers"`
	NoRopeInterval int   `json:"no_rope_layer_interval"`
}

func smolLM3Defaults() family {
	f := &smolLM3{NoRopeInterval: 4}
	f.Config = defaultConfig(32768)
	f.KVHeads = 4
	f.Tied = true
	f.Theta = 2e6
	return f
}

func (f *smolLM3) resolve() error {
	err := f.llama.resolve()
	switch {
	case err != nil:
		return err
	case f.RopeLayers == nil && f.NoRopeInterval < 1:
		return fmt.Errorf("no_rope_layer_interval (%d) must be positive", f.NoRopeInterval)
	case f.RopeLayers != nil && len(f.RopeLayers) < f.Layers:
		return fmt.Errorf("no_rope_layers has %d entries for %d layers", len(f.RopeLayers), f.Layers)
	}
	return f.resolveWindows(f.Layers, f.slides)
}

func (f *smolLM3) rotates(layer int) bool {
	if f.RopeLayers != nil {
		return f.RopeLayers[layer] != 0
	}
	return (layer+1)%f.NoRopeInterval != 0
}

func (f *smolLM3) slides(layer int) bool { return f.UseWindow && f.Window != nil && !f.rotates(layer) }

func (f *smolLM3) network(r reader) *network {
	unrotated := identityRope(f.HeadDim)
	return r.network(func(r reader, index int) layer {
		l := f.layer(r, index)
		l.attention().window = f.windows[index]
		if !f.rotates(index) {
			l.attention().rope = unrotated
		}
		return l
	})
}
