package model

import "fmt"

// windowOptions are the fields of a family whose layers may have a sliding window.
type windowOptions struct {
	Window     *int     `json:"sliding_window"`
	LayerTypes []string `json:"layer_types"`

	// windows has each layer's window, or zero for full attention.
	windows []int
}

// resolveWindows follows layer_types, or the family's own rule if that is absent.
func (o *windowOptions) resolveWindows(layers int, slidesByDefault func(layer int) bool) error {
	if o.LayerTypes != nil && len(o.LayerTypes) != layers {
		return fmt.Errorf("layer_types has %d entries for %d layers", len(o.LayerTypes), layers)
	}
	o.windows = make([]int, layers)
	for i := range o.windows {
		switch {
		case o.LayerTypes == nil:
			if !slidesByDefault(i) {
				continue
			}
		case o.LayerTypes[i] == "full_attention":
			continue
		case o.LayerTypes[i] != "sliding_attention":
			return fmt.Errorf("layer type %q is not supported", o.LayerTypes[i])
		}
		if o.Window == nil || *o.Window < 1 {
			return fmt.Errorf("layer %d slides, but sliding_window is not a positive number", i)
		}
		o.windows[i] = min(*o.Window, maxPositions)
	}
	return nil
}
