package serve

import "slices"

// onCPU stands for the CPU among the cards' indexes.
const onCPU = -1

// demand is what one model with the built-in engine asks of the host's cards.
type demand struct {
	// cards has the indexes of those that the model may use. It is empty for the CPU.
	cards  []int
	decode int
	// prefill is nil to be chosen.
	prefill *int
}

// deal returns the device of each model's nodes, the decode nodes first. Each node gets
// the first of its model's cards that has the fewest nodes so far.
func deal(models []demand) [][]int {
	devices := make([][]int, len(models))
	load := map[int]int{}
	addNode := func(model int) {
		device := onCPU
		if cards := models[model].cards; len(cards) > 0 {
			device = slices.MinFunc(cards, func(a, b int) int { return load[a] - load[b] })
		}
		load[device]++
		devices[model] = append(devices[model], device)
	}

	// The models with the least choice go first, so that the others can keep off their cards.
	order := make([]int, len(models))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return len(models[a].cards) - len(models[b].cards) })
	for _, i := range order {
		nodes := models[i].decode
		if models[i].prefill != nil {
			nodes += *models[i].prefill
		}
		for range nodes {
			addNode(i)
		}
	}

	// A prefill node that nobody asked for is worth its memory only if its model has two cards to itself.
	for i, m := range models {
		others := slices.Concat(slices.Concat(devices[:i]...), slices.Concat(devices[i+1:]...))
		own := slices.DeleteFunc(slices.Clone(m.cards), func(card int) bool { return slices.Contains(others, card) })
		if m.prefill == nil && (len(m.cards) == 0 || len(own) > 1) {
			addNode(i)
		}
	}
	return devices
}
