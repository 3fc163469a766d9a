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

// wireLogprobs returns a list even if there are no tokens, as clients expect.
func wireLogprobs(tokens []*infer.Logprobs) []object {
	list := make([]object, len(tokens))
	for i, token := range tokens {
		top := make([]object, len(token.Top))
		for j, other := range token.Top {
			top[j] = wireCandidate(other)
		}
		list[i] = wireCandidate(token.Candidate)
		list[i]["top_logprobs"] = top
	}
	return list
}

func wireCandidate(c infer.Candidate) object {
	numbers := make([]int, len(c.Bytes)) // a []byte would be written as base64
	for i, b := range c.Bytes {
		numbers[i] = int(b)
	}
	return object{"token": string(c.Bytes), "logprob": c.Logprob, "bytes": numbers}
}
