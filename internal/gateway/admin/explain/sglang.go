package explain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/terrace-kv/terrace/internal/gateway/admin/inspect"
	"github.com/terrace-kv/terrace/internal/prompt/enginekey"
	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/miss"
)

// SGLang never says which pages a request has. But its backend's keys follow from a prompt's
// tokens, which the engine gives, and from a fingerprint, which the stores list.

var errNotStored = fmt.Errorf("%w: no store has the first page of that prompt, for that tenant", inspect.ErrNotFound)

// sglangPageTokens returns the size of the nodes' pages, or zero if they do not run SGLang.
func sglangPageTokens(pool inspect.Pool) int {
	for _, process := range pool {
		if process.Node.GetEngine() == "sglang" {
			return int(process.Node.GetModel().GetPageTokens())
		}
	}
	return 0
}

// stored is a body as one API reads it, and what the stores have of its prompt.
type stored struct {
	api    string
	tokens int
	// chains has the keys of its pages for each rank and pool that has stored any. The main chain is first.
	chains [][]kvstore.Key
	// main describes that chain, if there is one.
	main inspect.Prefix
}

// findStored reads a body. If it fits several APIs, it takes the one whose prompt has the most pages stored.
func (e Explainer) findStored(ctx context.Context, pool inspect.Pool, body, api, tenant string) (best stored, err error) {
	data := []byte(body)
	apis, err := e.apisFor(ctx, data, api)
	if err != nil {
		return best, err
	}
	pageTokens := sglangPageTokens(pool)
	kinds, err := fullKinds(ctx, pool, pageTokens)
	if err != nil {
		return best, err
	}
	var failure error
	for _, api := range apis {
		tokens, salt, err := e.enginePrompt(ctx, data, api, tenant)
		if err != nil {
			failure = cmp.Or(failure, err)
			continue
		}
		found := stored{api: api, tokens: len(tokens)}
		found.chains = pool.Held(ctx, candidateChains(tokens, salt, pageTokens, kinds))
		if len(found.chains) > 0 {
			found.main, err = pool.Show(ctx, inspect.ShowRequest{Target: inspect.Target{Keys: found.chains[0]}})
			if err != nil {
				return best, err
			}
		}
		if best.api == "" || found.main.Matched > best.main.Matched {
			best = found
		}
	}
	if best.api == "" {
		return best, failure
	}
	return best, nil
}

// enginePrompt returns the tokens and the salt that the engine would have for a body.
func (e Explainer) enginePrompt(ctx context.Context, body []byte, api, tenant string) (tokens []int32, salt string, err error) {
	req, err := e.parse(ctx, body, api, tenant)
	if err != nil {
		return nil, "", err
	}
	// Checking a request also adds its adapter and extra_key to its salt.
	if _, err := e.Service.Sketch(ctx, req); err != nil {
		return nil, "", err
	}
	tokens, err = e.Service.Tokens(ctx, req)
	return tokens, enginekey.Salt(tenant, req.CacheSalt), err
}

// fullKinds returns each fingerprint and pool under which full pages of this size are stored.
func fullKinds(ctx context.Context, pool inspect.Pool, pageTokens int) ([]inspect.Kind, error) {
	stats, err := pool.Stats(ctx, struct{}{})
	var kinds []inspect.Kind
	for _, usage := range stats.Usage {
		kind := inspect.Kind{Fingerprint: usage.Fingerprint, Pool: usage.Pool}
		if usage.Pages > 0 && usage.Group == "full" && usage.PageTokens == pageTokens && !slices.Contains(kinds, kind) {
			kinds = append(kinds, kind)
		}
	}
	return kinds, err
}

// candidateChains returns the keys that a prompt would have under each kind, with and without an EAGLE draft.
func candidateChains(tokens []int32, salt string, pageTokens int, kinds []inspect.Kind) (chains [][]kvstore.Key) {
	for _, pairs := range []bool{false, true} {
		hashes := enginekey.SGLangHashes(tokens, salt, pageTokens, pairs)
		for _, kind := range kinds {
			keys := make([]kvstore.Key, len(hashes))
			for i, hash := range hashes {
				keys[i] = hash.Key(kind.Fingerprint, kind.Pool)
			}
			chains = append(chains, keys)
		}
	}
	return chains
}

func (e Explainer) resolveStored(ctx context.Context, pool inspect.Pool, t inspect.Target, tenant string) ([]inspect.Target, error) {
	found, err := e.findStored(ctx, pool, t.Body, t.API, tenant)
	if err != nil {
		return nil, err
	}
	if len(found.chains) == 0 {
		return nil, errNotStored
	}
	targets := make([]inspect.Target, len(found.chains))
	for i, keys := range found.chains {
		targets[i].Keys = keys
	}
	return targets, nil
}

// explainStored says what the stores would supply for a body, and what it hit when it was last sent.
func (e Explainer) explainStored(ctx context.Context, pool inspect.Pool, q Request) (Response, error) {
	found, err := e.findStored(ctx, pool, q.Bodies[0], q.API, q.Tenant)
	if err != nil {
		return Response{}, err
	}
	size := sglangPageTokens(pool)
	prefix := found.main
	// The last token is always computed.
	reusable := max(found.tokens-1, 0) / size
	usable := min(prefix.Usable, reusable)
	matched := min(prefix.Matched, reusable)
	x := Explanation{
		API:           found.api,
		Tenant:        q.Tenant,
		PromptTokens:  int64(found.tokens),
		PageTokens:    size,
		Computed:      int64(found.tokens - usable*size),
		MatchedTokens: int64(matched * size),
		MissReason:    miss.Name(storedReason(prefix, matched, usable, reusable)),
		Key:           prefix.Key,
	}
	for _, run := range prefix.Runs {
		tokens := int64(min(run.Pages, max(usable-run.Depth, 0)) * size)
		if slices.ContainsFunc(run.Places, inRAM) {
			x.Cached.RAM += tokens
		} else {
			x.Cached.Disk += tokens
		}
	}
	x.Why = x.words() + " SGLang may have more of it on its GPUs or in its host pool."
	if id, err := e.recall(ctx, pool, q.Bodies[0], q.API, q.Tenant); err == nil {
		if last, err := past(ctx, pool, id, false); err == nil {
			x.Last = &last
		}
	}
	return Response{Prompts: []Explanation{x}, Partial: pool.Partial()}, nil
}

// inRAM reads a place of an inspect.Run.
func inRAM(place string) bool {
	return strings.HasSuffix(place, " ram") || strings.HasSuffix(place, " ram+disk")
}

// storedReason takes lengths in pages.
func storedReason(prefix inspect.Prefix, matched, usable, reusable int) miss.Reason {
	switch {
	case matched == 0:
		return miss.Cold
	case usable == reusable:
		return miss.None
	case usable < matched:
		return miss.WindowEvicted
	case slices.Contains(prefix.Forks, matched):
		return miss.Diverged
	}
	return miss.NewSuffix
}
