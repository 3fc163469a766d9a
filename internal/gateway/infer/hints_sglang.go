package infer

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/terrace-kv/terrace/internal/gateway/admin/inspect"
	"github.com/terrace-kv/terrace/internal/gateway/admission"
	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
	"github.com/terrace-kv/terrace/internal/prompt/enginekey"
	"github.com/terrace-kv/terrace/kvstore"
)

// SGLang tells its backend nothing of requests, but the gateway can derive its keys from a
// prompt's tokens. SGLang writes those pages in the background, so the gateway repeats the hint
// until all are there. vLLM's keys are known only to its connector, so its hints are not granted.

const (
	// The hint is repeated after firstHintPause. The pause doubles while no page arrives, up to lastHintPause.
	firstHintPause = 20 * time.Millisecond
	lastHintPause  = 3 * time.Second
	// endHintPause takes the place of lastHintPause once the reply's end is waiting.
	endHintPause = 200 * time.Millisecond
	// hintGrace is the longest that the reply's end waits.
	hintGrace = 2 * time.Second
	// maxHintedEnds bounds the prefixes that the engine tokenises for one request.
	maxHintedEnds = 4
)

func (g *externalRequest) sendHints(ctx context.Context, replied <-chan struct{}) (tokens int) {
	if g.pool.Engine() != "sglang" || g.fields["lora_path"] != nil { // an adapter's id is in the keys, and is not known here
		return 0
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-replied:
			time.AfterFunc(hintGrace, cancel)
		case <-ctx.Done():
		}
	}()
	q, ok := g.keepRequest(ctx)
	if !ok {
		return 0
	}

	granted := 0
	for pause := firstHintPause; ; pause *= 2 {
		if pages := g.stores().Keep(ctx, q); pages > granted {
			granted = pages
			pause = firstHintPause
		}
		if granted == q.Pages || !rest(ctx, pause, replied) {
			return granted * q.PageTokens
		}
	}
}

// rest waits before the next try, and reports whether to make it.
func rest(ctx context.Context, pause time.Duration, replied <-chan struct{}) bool {
	longest := lastHintPause
	select {
	case <-replied:
		longest = endHintPause
		replied = nil
	default:
	}
	if pause > longest {
		return false
	}
	select {
	case <-time.After(pause):
	case <-replied:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func (g *externalRequest) stores() (stores inspect.Pool) {
	for _, s := range g.pool.Statuses() {
		if s.Role == nodepool.Store && s.State != nodepool.Down {
			stores = append(stores, &inspect.Process{Name: s.Name, Conn: s.Conn()})
		}
	}
	return stores
}

// keepRequest has the engine tokenise the prompt and its hinted prefixes. It fails if none has a whole page.
func (g *externalRequest) keepRequest(ctx context.Context) (q inspect.KeepRequest, ok bool) {
	claim := admission.From(ctx)
	bytes := engineBytes(g.req)
	claim.Add(bytes) // a reply that is under way must not fail or wait for this
	defer claim.Shrink(bytes)

	q.Tenant = g.req.Tenant
	for _, s := range g.pool.Nodes() {
		q.PageTokens = max(q.PageTokens, int(s.About().GetModel().GetPageTokens()))
	}
	prompt := g.prefixTokens(ctx, -1)
	if len(prompt) == 0 || q.PageTokens == 0 {
		return q, false
	}
	for _, hint := range g.distinctHints() {
		tokens := len(prompt)
		if hint.Messages >= 0 {
			tokens = commonLength(prompt, g.prefixTokens(ctx, hint.Messages))
		}
		pages := min(tokens, len(prompt)-1) / q.PageTokens // the last token is always computed
		q.Prefixes = append(q.Prefixes, kvstore.HintedPrefix{Pages: pages, For: hint.For})
		q.Pages = max(q.Pages, pages)
	}

	salt := enginekey.Salt(g.req.Tenant, g.req.CacheSalt)
	var hashes [][]enginekey.Hash
	for _, pairs := range []bool{false, true} { // without and with an EAGLE draft
		hashes = append(hashes, enginekey.SGLangHashes(prompt, salt, q.PageTokens, pairs)[:q.Pages])
	}
	q.Keys = func(model kvstore.Model) [][]kvstore.Key {
		chains := make([][]kvstore.Key, len(hashes))
		for i := range hashes {
			for _, hash := range hashes[i] {
				chains[i] = append(chains[i], hash.Key(model.Fingerprint, model.Pool))
			}
		}
		return chains
	}
	return q, q.Pages > 0
}

// distinctHints returns the hints that no longer one outlasts, longest first. One of the whole prompt has -1 messages.
func (g *externalRequest) distinctHints() (distinct []Keep) {
	all := 0
	if conversation := g.req.Prompt.Chat; conversation != nil {
		all = len(conversation.Messages)
	}
	hints := slices.Clone(g.req.Keep)
	for i, hint := range hints {
		if hint.Messages < 0 || hint.Messages > all {
			hints[i].Messages = all
		}
	}
	slices.SortFunc(hints, func(a, b Keep) int { return cmp.Or(cmp.Compare(b.Messages, a.Messages), cmp.Compare(b.For, a.For)) })
	var lasts time.Duration
	for _, hint := range hints {
		if hint.For <= lasts || len(distinct) == maxHintedEnds {
			continue
		}
		lasts = hint.For
		if hint.Messages == all {
			hint.Messages = -1
		}
		distinct = append(distinct, hint)
	}
	return distinct
}

// prefixRequest returns a request for a prompt that starts with so many of the original's messages, or
// for its own if that is negative. It shares nothing that promptFields changes, since the reply is under way.
func prefixRequest(original *Request, messages int) *Request {
	req := *original
	req.Tools.All = slices.Clone(req.Tools.All)
	if req.Prompt.Chat != nil {
		conversation := *req.Prompt.Chat
		conversation.Kwargs = maps.Clone(conversation.Kwargs)
		req.Prompt.Chat = &conversation
	}
	if messages >= 0 {
		// Many templates refuse a conversation that does not end with a user's message.
		req.Prompt.Chat.Messages = append(slices.Clip(req.Prompt.Chat.Messages[:messages]), chat.Message{Role: "user", Content: "."})
		req.Prompt.ReplyStart = ""
	}
	return &req
}

// prefixTokens returns the engine's tokens for a prefixRequest, or nil if the engine fails.
func (g *externalRequest) prefixTokens(ctx context.Context, messages int) []int32 {
	if tokens := g.req.Prompt.Tokens; len(tokens) > 0 {
		return tokens
	}
	req := prefixRequest(g.req, messages)
	fields, err := externalEngine{g.model, g.pool}.promptFields(req)
	if err != nil {
		return nil
	}
	prompt, err := enginePrompt(req, fields, 0)
	if err != nil {
		return nil
	}
	tokens, _ := g.pool.Tokenize(ctx, prompt.GetEngine()) // a hint fails no request
	return tokens
}

func commonLength(a, b []int32) (n int) {
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}
