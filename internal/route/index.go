package route

import (
	"slices"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// indexMarks is room for about the last 25,000 requests.
const indexMarks = 1 << 18

// holder is a node that has served a prefix, at a time of its own clock.
type holder struct {
	node  *Node
	clock uint64
}

// index has the last few nodes that served each marked prefix, newest first.
type index struct {
	holders *simplelru.LRU[uint64, [4]holder]
	// deepest is scratch space for locate.
	deepest map[place]int
}

// place is the pages of one fingerprint in one store, or in any.
type place struct {
	fingerprint, store string
	anyStore           bool
}

func newIndex() index {
	holders, _ := simplelru.NewLRU[uint64, [4]holder](indexMarks, nil) // fails only for a size below 1
	return index{holders, map[place]int{}}
}

func (x index) add(n *Node, marks []uint64, clock uint64) {
	for _, mark := range marks {
		holders, _ := x.holders.Peek(mark)
		at := slices.IndexFunc(holders[:len(holders)-1], func(h holder) bool { return h.node == n })
		if at < 0 {
			at = len(holders) - 1
		}
		copy(holders[1:], holders[:at])
		holders[0] = holder{n, clock}
		x.holders.Add(mark, holders)
	}
}

// locate notes in each node how much of a prompt it has. Pages are taken to be on a
// device until it reports evicting newer ones, and in its store from then on.
func (x index) locate(p Prompt, groups ...[]*Node) {
	clear(x.deepest)
	for _, nodes := range groups {
		for _, n := range nodes {
			n.onDevice = 0
		}
	}
	for i, hash := range p.hashes {
		holders, _ := x.holders.Peek(hash)
		for _, h := range holders {
			if h.node == nil {
				break
			}
			tokens := (i + 1) * blockTokens
			if h.clock >= h.node.load.GetEvictedBefore() {
				h.node.onDevice = tokens
			}
			x.deepest[place{h.node.Fingerprint, h.node.Store, false}], x.deepest[place{h.node.Fingerprint, "", true}] = tokens, tokens
		}
	}
	for _, nodes := range groups {
		for _, n := range nodes {
			if n.onHost, n.anywhere = 0, x.deepest[place{n.Fingerprint, "", true}]; !n.StoreDown {
				n.onHost = x.deepest[place{n.Fingerprint, n.Store, false}]
			}
		}
	}
}
