package batch

import (
	"slices"

	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/catalog"
	"github.com/terrace-kv/terrace/kvstore/miss"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// landmarks is how many of a prompt's pages the request log names.
const landmarks = 8

// Hit is what the cache gave a request.
type Hit struct {
	// LoadedTokens need no computing here. They include those that a prefill node made.
	LoadedTokens int
	// Tiers has an entry for each loaded page that existed before the request: the tier
	// where this node, or else the prefill node, found it.
	Tiers []kvstore.Tier
	// TailTokens follow those pages. They existed too, and were copied from a device.
	TailTokens int
	// Reason is why there were no more.
	Reason miss.Reason
	// MatchedTokens is the prefix that existed in the full group, usable or not.
	MatchedTokens int
	// HandedOff is set if some of the loaded tokens came through a prefill node.
	HandedOff bool
	// RetainedTokens is the prefix for which the stores have granted Job.Keep.
	RetainedTokens int
	// Landmarks names some of the pages that a cache could supply, evenly spread.
	Landmarks *pb.Landmarks
}

// origin records the facts about where a request's pages came from. Only its
// missReason draws a conclusion from them.
type origin struct {
	// prefix is the lookup that found the most.
	prefix miss.Prefix
	// tiers has the tier of each leading page that was usable then, and has not been lost since.
	tiers []kvstore.Tier
	// loss is why tiers was cut short after that lookup.
	loss loss
	// remote has the tier of each leading page that a prefill node found cached.
	remote []kvstore.Tier
	// remoteTail counts the tokens after those pages that it found cached.
	remoteTail int

	looked bool
	// frozen is set once pages that turn up may have been made for this very request.
	frozen bool
}

// loss is why a page that a lookup saw could not be loaded.
type loss int

const (
	noLoss loss = iota
	pageGone
	storeFailed
)

// found records a lookup, which saw the full pages in these tiers.
func (o *origin) found(prefix miss.Prefix, tiers []kvstore.Tier) {
	if o.looked && (o.frozen || prefix.Usable <= len(o.tiers)) {
		return
	}
	o.looked = true
	o.prefix = prefix
	o.tiers = append(o.tiers, tiers[len(o.tiers):prefix.Usable]...)
	o.loss = noLoss
}

func (o *origin) freeze() { o.frozen = true }

// lose records that the pages from a position on were not loaded.
func (o *origin) lose(from int, why loss) {
	if from < len(o.tiers) {
		o.tiers = o.tiers[:from]
		o.loss = why
	}
}

// missReason says why the cached prefix ends where it does, for a request that has
// loaded so many of its prompt's reusable pages.
func (o *origin) missReason(loaded, reusable int) miss.Reason {
	remote := min(len(o.remote), loaded)
	remoteHadMore := remote > len(o.tiers)
	switch {
	case remoteHadMore && remote >= reusable:
		return miss.None
	case o.loss == pageGone:
		return miss.Evicted
	case o.loss == storeFailed:
		return miss.StoreUnavailable
	}
	reason := o.prefix.Reason()
	if remoteHadMore && o.prefix.Matched == 0 && miss.Parted(reason) {
		return miss.NewSuffix
	}
	return reason
}

// hit sums up for a request that has loaded so many tokens, and then copied a tail.
func (r *request) hit(loaded int, copied miss.Tail, prefilled bool) Hit {
	o := &r.origin
	size := r.seq.layout.PageSize
	pages := loaded / size
	h := Hit{
		LoadedTokens:  loaded + copied.Tokens,
		Tiers:         slices.Clone(o.tiers),
		MatchedTokens: o.prefix.Matched * size,
		HandedOff:     prefilled && loaded > len(o.tiers)*size,
		Landmarks:     r.seq.landmarks(),
	}
	if o.loss != noLoss {
		h.MatchedTokens = len(o.tiers) * size
	}
	if remote := min(len(o.remote), pages); remote > len(o.tiers) {
		h.Tiers = append(h.Tiers, o.remote[len(o.tiers):remote]...)
	}
	o.prefix.Tail = o.cachedTail(len(h.Tiers), loaded-len(h.Tiers)*size, copied)
	h.TailTokens = o.prefix.Tail.Tokens
	h.MatchedTokens = max(h.MatchedTokens, len(h.Tiers)*size+h.TailTokens)
	h.Reason = o.missReason(pages, (r.promptTokens-1)/size)
	if r.seq.unscored() > 0 {
		h.Reason = pb.MissReason_MISS_REASON_PROMPT_LOGPROBS
	}
	return h
}

// cachedTail returns the tail that followed the pages that were cached. A prefill node
// has supplied so many tokens after those pages.
func (o *origin) cachedTail(pages, handedOff int, copied miss.Tail) miss.Tail {
	if handedOff == 0 {
		return copied
	}
	tail := o.prefix.Tail
	tail.Tokens = 0
	if len(o.remote) == pages {
		tail.Tokens = min(o.remoteTail, handedOff)
	}
	return tail
}

func (s *seq) landmarks() *pb.Landmarks {
	all := s.kv.chains[fullGroup].keys[:(len(s.tokens)-1)/s.layout.PageSize]
	n := min(len(all), landmarks)
	var keys []kvstore.Key
	for i := range n {
		keys = append(keys, all[(i+1)*len(all)/n-1])
	}
	return &pb.Landmarks{Keys: catalog.Join(keys), PageTokens: uint32(s.layout.PageSize)}
}
