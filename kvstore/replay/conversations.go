package replay

// Turn is one request of a conversation.
type Turn struct {
	Prompt, Output int
	// Pages are equal where two prompts are, up to the page's end. All are above zero.
	Pages []int32
}

// Conversations groups the requests by session, in order of first appearance. A request
// without one continues the conversation whose last prompt it extends furthest.
func (t *Trace) Conversations() (all [][]Turn) {
	sessions := map[string]int{}
	ends := map[int32]int{}
	var chain []page
	for n, r := range t.requests {
		chain = t.chain(n, 1, chain)
		pages := make([]int32, r.Tokens/t.Models[r.Model].PageSize)
		for i := range pages {
			pages[i] = int32(chain[i].number)
		}
		id, found := sessions[r.Session]
		// One page in common is more likely a system prompt than a conversation.
		for i := len(pages) - 1; r.Session == "" && !found && i > 0; i-- {
			id, found = ends[pages[i]]
			delete(ends, pages[i])
		}
		if !found {
			id, all = len(all), append(all, nil)
		}
		if r.Session != "" {
			sessions[r.Session] = id
		} else if len(pages) > 0 {
			ends[pages[len(pages)-1]] = id
		}
		all[id] = append(all[id], Turn{r.Tokens, r.Output, pages})
	}
	return all
}
