package responses

import (
	"cmp"
	"slices"

	"github.com/terrace-kv/terrace/internal/gateway/api/jsonin"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
)

// topLogprobs returns infer.Params.TopLogprobs. Either of two fields turns logprobs on.
func (r *request) topLogprobs() (*int, error) {
	number, err := jsonin.Integer("top_logprobs", r.TopLogprobs, 0)
	if err != nil {
		return nil, err
	}
	top := *cmp.Or(number, new(0))
	if top > infer.MaxTopLogprobs {
		return nil, infer.Invalid("top_logprobs", "must be at most %d, got %d", infer.MaxTopLogprobs, top)
	}
	if top == 0 && !slices.Contains(r.Include, "message.output_text.logprobs") {
		return nil, nil
	}
	return &top, nil
}

type candidate struct {
	Token   string  `json:"token"`
	Logprob float32 `json:"logprob"`
	Bytes   []int16 `json:"bytes"` // a []byte would be written as base64
}

type tokenLogprobs struct {
	candidate
	Top []candidate `json:"top_logprobs"`
}

// wireLogprobs returns a list even if there are no tokens, as clients expect.
func wireLogprobs(tokens []*infer.Logprobs) []tokenLogprobs {
	list := make([]tokenLogprobs, len(tokens))
	for i, token := range tokens {
		top := make([]candidate, len(token.Top))
		for j, other := range token.Top {
			top[j] = wireCandidate(other)
		}
		list[i] = tokenLogprobs{wireCandidate(token.Candidate), top}
	}
	return list
}

func wireCandidate(c infer.Candidate) candidate {
	numbers := make([]int16, len(c.Bytes))
	for i, b := range c.Bytes {
		numbers[i] = int16(b)
	}
	return candidate{string(c.Bytes), c.Logprob, numbers}
}
