package inspect

import (
	"context"
	"slices"

	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/catalog"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// KeepRequest is a hint for a prompt whose keys depend on what the stores list, as SGLang's do.
type KeepRequest struct {
	Tenant     string
	PageTokens int
	Prefixes   []kvstore.HintedPrefix
	// Keys returns the chains that the prompt may have among a model's full pages.
	Keys func(kvstore.Model) [][]kvstore.Key
	// Pages is the length of each chain, and of the longest prefix. It is not zero.
	Pages int
}

// Keep hints the pages that the stores have of a prompt, and returns the length in pages that they
// granted. The prompt may have a chain for each rank and pool, and is usable as far as all of them are.
func (pool Pool) Keep(ctx context.Context, q KeepRequest) (granted int) {
	pool = pool.stores()
	chains, windowPages := pool.storedChains(ctx, q)
	if len(chains) == 0 {
		return 0
	}
	// The chains go in one hint, a depth at a time. Hinted one by one, they could displace each other.
	width := len(chains)
	h := kvstore.Hint{HintTerms: kvstore.HintTerms{Tenant: q.Tenant, WindowPages: windowPages * width}}
	for depth := range q.Pages {
		for _, chain := range chains {
			h.Full = append(h.Full, chain[depth])
		}
	}
	for _, p := range q.Prefixes {
		h.Prefixes = append(h.Prefixes, kvstore.HintedPrefix{Pages: p.Pages * width, For: p.For})
	}
	request := h.Request()
	answers := make([][]bool, len(pool))
	pool.ask(ctx, func(ctx context.Context, i int, p *Process) error {
		r, err := pb.NewStoreServiceClient(p.Conn).Keep(ctx, request)
		answers[i] = r.GetKept()
		return err
	})
	return h.Granted(answers...) / width
}

// storedChains returns the prompt's chains whose first page is in a store, and the pages in their
// window. It returns none if their windows differ, since one hint has one size of window.
func (pool Pool) storedChains(ctx context.Context, q KeepRequest) (chains [][]kvstore.Key, windowPages int) {
	var candidates [][]kvstore.Key
	var windows []int
	var firsts []kvstore.Key
	for _, model := range pool.fullModels(ctx, q.PageTokens) {
		for _, chain := range q.Keys(model) {
			candidates = append(candidates, chain)
			windows = append(windows, int(model.WindowPages))
			firsts = append(firsts, chain[0])
		}
	}
	found := make([][]pb.Tier, len(pool))
	pool.ask(ctx, func(ctx context.Context, i int, p *Process) error {
		r, err := p.client().Peek(ctx, &pb.PeekRequest{Keys: catalog.Join(firsts)})
		found[i] = r.GetTiers()
		return err
	})
	for n, chain := range candidates {
		stored := slices.ContainsFunc(found, func(tiers []pb.Tier) bool { return n < len(tiers) && tiers[n] != pb.Tier_TIER_UNSPECIFIED })
		if !stored {
			continue
		}
		if len(chains) > 0 && windows[n] != windowPages {
			return nil, 0
		}
		chains = append(chains, chain)
		windowPages = windows[n]
	}
	return chains, windowPages
}

// fullModels returns each fingerprint and pool under which full pages of this size are stored.
func (pool Pool) fullModels(ctx context.Context, pageTokens int) (models []kvstore.Model) {
	kinds := make([][]*pb.KindUsage, len(pool))
	pool.ask(ctx, func(ctx context.Context, i int, p *Process) error {
		r, err := p.client().Usage(ctx, &pb.UsageRequest{Quick: true})
		kinds[i] = r.GetKinds()
		return err
	})
	for _, usage := range slices.Concat(kinds...) {
		model := catalog.Model(usage.GetKind().GetModel())
		if usage.GetPages() == 0 || usage.GetKind().GetWindow() || int(model.PageTokens) != pageTokens {
			continue
		}
		at := slices.IndexFunc(models, func(m kvstore.Model) bool { return m.Fingerprint == model.Fingerprint && m.Pool == model.Pool })
		if at < 0 {
			models = append(models, model)
		} else { // a backend learns the window's size only at its first lookup
			models[at].WindowPages = max(models[at].WindowPages, model.WindowPages)
		}
	}
	return models
}
