package infer

import (
	"cmp"
	"context"
	"sort"

	"github.com/terrace-kv/terrace/internal/gateway/admission"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
)

// replyShare is the most of the context that dropping turns leaves free for the reply: one part in so many.
const replyShare = 8

// encodeNewest is encode for a conversation whose oldest turns may be dropped. It drops the
// fewest that leave room for a reply, and puts what remains into the request.
func (m *Model) encodeNewest(ctx context.Context, req *Request, contextLength int) (chat.Prompt, error) {
	whole := *req.Prompt.Chat
	claim, work := admission.From(ctx), m.workBytes(req.Prompt)
	if err := claim.Grow(ctx, work); err != nil {
		return chat.Prompt{}, err
	}
	cuts, err := m.Template.Cuts(ctx, whole, contextLength)
	claim.Shrink(work)
	if err != nil {
		return chat.Prompt{}, err
	}
	encodeCut := func(cut chat.Cut, limit int) (chat.Prompt, error) {
		req.Prompt.Chat = new(cut.Apply(whole))
		return m.encodeWithin(ctx, req, limit)
	}

	room := max(contextLength/replyShare, 1)
	limit := contextLength - min(cmp.Or(req.Params.MaxTokens, room), room) + 1
	// The estimates leave out most of the template's text, so the first cut that may fit is usually the one.
	for len(cuts) > 1 && cuts[0].Tokens > limit+limit/replyShare {
		cuts = cuts[1:]
	}
	tooLong := func(err error) bool { return err != nil && AsError(err).Overflow != nil }
	if prompt, err := encodeCut(cuts[0], limit); !tooLong(err) {
		return prompt, err
	}
	fits := sort.Search(len(cuts)-1, func(i int) bool {
		if i == 0 {
			return false
		}
		_, err := encodeCut(cuts[i], limit)
		return !tooLong(err)
	})
	return encodeCut(cuts[fits], contextLength)
}
