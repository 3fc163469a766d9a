package gateway

import (
	"net/http"

	"github.com/terrace-kv/terrace/internal/gateway/api/jsonin"
	"github.com/terrace-kv/terrace/internal/gateway/api/openai"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
)

func (s *server) tokenize(x *exchange, body []byte) error {
	req, err := openai.ParseTokenize(body, s.caller(x))
	if err != nil {
		return err
	}
	req.Tenant = x.tenant
	ids := []int32{}
	if req.Prompt.Chat != nil || req.Prompt.Text != "" {
		ids, err = x.served.service.Tokens(x.req.Context(), req)
		if err != nil {
			return err
		}
	}
	return x.respond(http.StatusOK, struct {
		Count       int     `json:"count"`
		MaxModelLen int     `json:"max_model_len,omitempty"`
		Tokens      []int32 `json:"tokens"`
	}{len(ids), x.served.pool.ContextLength(), ids})
}

func (s *server) detokenize(x *exchange, body []byte) error {
	var wire struct {
		Tokens []any `json:"tokens"`
	}
	if err := jsonin.Decode(body, &wire); err != nil {
		return err
	}
	tokenizer, err := x.served.service.Engine.Tokenizer("/detokenize")
	if err != nil {
		return err
	}
	if wire.Tokens == nil {
		return infer.Invalid("tokens", "must be an array of token ids")
	}
	ids, err := jsonin.TokenIDs("tokens", wire.Tokens)
	if err == nil {
		err = infer.InVocabulary("tokens", x.served.model.Vocab, ids...)
	}
	if err == nil {
		err = x.claim.Grow(x.req.Context(), infer.ReplyCopies*int64(tokenizer.SpelledBytes(ids)))
	}
	if err != nil {
		return err
	}
	return x.respond(http.StatusOK, map[string]string{"prompt": tokenizer.Spell(ids)})
}
