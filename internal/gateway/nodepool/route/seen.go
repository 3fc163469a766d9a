package route

// Seen returns how many leading tokens of a prompt, in whole blocks, some node is known to have been sent.
func (r *Router) Seen(p Prompt) int {
	for block := len(p.hashes); block > 0; block-- {
		if len(r.index.find(p.hashes[block-1])) > 0 {
			return block * blockTokens
		}
	}
	return 0
}
