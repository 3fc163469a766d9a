package infer

import (
	"cmp"
	"context"
	"iter"
	"net/http"
	"slices"
	"unicode/utf8"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
	"github.com/terrace-kv/terrace/internal/gateway/admission"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
)

// encode returns a prompt's tokens, if they leave room for a reply. The result's PrefixTokens
// has an entry for each of req.Keep.
func (m *Model) encode(ctx context.Context, req *Request, contextLength int) (chat.Prompt, error) {
	p := req.Prompt
	if p.Chat == nil {
		return m.encodeWithin(ctx, req, contextLength)
	}
	if m.Template == nil {
		return chat.Prompt{}, Invalid(p.Field, "cannot be used because %s has no chat template; give --chat-template, or send text to /v1/completions", m.Name)
	}
	p.Chat.Tenant = req.Tenant
	p.Chat.Salt = req.CacheSalt
	p.Chat.SortTools = m.SortTools
	p.Chat.Prefixes = nil
	for _, keep := range req.Keep {
		p.Chat.Prefixes = append(p.Chat.Prefixes, keep.Messages)
	}
	m.orderSchemas(req)
	if p.DropOldest {
		return m.encodeNewest(ctx, req, contextLength)
	}
	return m.encodeWithin(ctx, req, contextLength)
}

// encodeWithin is encode for the prompt as it stands.
func (m *Model) encodeWithin(ctx context.Context, req *Request, contextLength int) (out chat.Prompt, err error) {
	p := req.Prompt
	claim, work := admission.From(ctx), m.workBytes(p)
	if p.LastTokens <= 0 || p.LastTokens >= contextLength {
		if n, ok := m.estimateOverflow(ctx, p, contextLength, claim.Check(work) == nil); ok {
			return out, tooLong(p, "about ", n, contextLength)
		}
	}
	if err := claim.Grow(ctx, work); err != nil {
		return out, err
	}
	out, err = m.tokenize(ctx, req)
	claim.Shrink(work)
	if err := cmp.Or(ctx.Err(), err); err != nil {
		return out, err
	}
	if p.LastTokens > 0 {
		out = out.Last(p.LastTokens)
	}
	if len(out.IDs) == 0 {
		return out, Invalid(p.Field, "must not be empty")
	}
	if len(out.IDs) >= contextLength {
		return out, tooLong(p, "", len(out.IDs), contextLength)
	}
	// Text is checked too: a tokenizer can know more tokens than its model.
	return out, InVocabulary(p.Field, m.Vocab, out.IDs...)
}

func (m *Model) tokenize(ctx context.Context, req *Request) (out chat.Prompt, err error) {
	switch p := req.Prompt; {
	case p.Chat != nil:
		out, err = m.Template.Prompt(ctx, *p.Chat, p.ReplyStart)
		if err != nil {
			return out, Invalid(p.Field, "could not be rendered: %.1000s", err)
		}
		p.Chat.PrintedDate = out.Date
		return out, nil
	case p.Text != "":
		out.IDs, err = m.Tokenizer.EncodeContext(ctx, p.Text)
		if err == nil && p.Bare {
			out.IDs = m.Tokenizer.Bare(out.IDs)
		}
	default:
		out.IDs = p.Tokens
	}
	out.PrefixTokens = slices.Repeat([]int{len(out.IDs)}, len(req.Keep))
	return out, err
}

func tooLong(p Prompt, about redact.Safe, tokens, contextLength int) error {
	e := Errorf(http.StatusBadRequest, "context_length_exceeded",
		"This model's maximum context length is %d tokens, and the prompt has %s%d tokens, which leaves no room for a reply",
		contextLength, about, tokens)
	e.Overflow = &Overflow{tokens, contextLength}
	return e.At(p.Field)
}

// estimateOverflow reports whether a prompt is far too long, and about how many tokens it has.
// Its cost depends on the context's length and not on the prompt's: it tokenises a piece at
// a time, and stops well past the context, by a margin much larger than the error from cutting
// the text into pieces. A prompt that is not affordable within the gateway's memory is refused
// either way, so only a sample of it is read.
func (m *Model) estimateOverflow(ctx context.Context, p Prompt, contextLength int, affordable bool) (estimate int, ok bool) {
	const piece, sample = 64 << 10, 1 << 20
	tooMany := contextLength + min(contextLength, 1<<19)
	size := 0
	for text := range m.texts(p) {
		size += len(text)
	}
	if p.Chat != nil && len(p.Chat.Messages) > 2*contextLength {
		return len(p.Chat.Messages) + size/4, true
	}
	if size < sample || affordable && size < min(8*contextLength, 8*sample) {
		return 0, false
	}
	read, tokens := 0, 0
	for text := range m.texts(p) {
		for text != "" && ctx.Err() == nil {
			n := min(piece, len(text))
			for n < len(text) && !utf8.RuneStart(text[n]) {
				n++
			}
			tokens += len(m.Tokenizer.Encode(text[:n]))
			read, text = read+n, text[n:]
			if tokens > tooMany || !affordable && read >= sample {
				estimate = int(float64(tokens) / float64(read) * float64(size))
				return estimate, estimate >= contextLength
			}
		}
	}
	return 0, false
}

// texts yields the prompt's text.
func (m *Model) texts(p Prompt) iter.Seq[string] {
	return func(yield func(string) bool) {
		if p.Chat == nil {
			yield(p.Text)
			return
		}
		if !yield(p.ReplyStart) {
			return
		}
		for _, message := range p.Chat.Messages {
			if !yield(message.Content) || m.Template.KeepsReasoning(*p.Chat) && !yield(message.Reasoning) {
				return
			}
			for _, call := range message.ToolCalls {
				if !yield(call.Name) || !yield(string(call.Arguments)) {
					return
				}
			}
		}
		for _, tool := range p.Chat.Tools {
			if !yield(string(tool)) {
				return
			}
		}
	}
}
