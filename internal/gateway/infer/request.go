// Package infer is the part of the gateway that every API shares. An API turns
// its request body into a Request, and the Events that Service.Start returns
// into its response.
package infer

import (
	"time"

	"github.com/terrace-kv/terrace/internal/chat"
)

// Request is a generation in no API's own terms.
type Request struct {
	Prompt    Prompt
	Params    Params
	CacheSalt string
	// Received is when the request arrived, for the first-token time.
	Received time.Time
}

// Prompt is a conversation if Chat is set, else token ids if Tokens is, else raw text.
type Prompt struct {
	Chat   *chat.Request
	Tokens []int32
	Text   string
	// Field is the API's name for the prompt, for errors.
	Field string
}

// Event is one generated token, or the failure of the reply. A stream's last
// event has Finish or Err set, unless its context ended first.
type Event struct {
	// Text is what the reply grows by. It is valid UTF-8, and lags behind the
	// tokens while they end in part of a character or of a stop string.
	Text string
	// Logprobs is nil unless Params.TopLogprobs asked for them.
	Logprobs *Logprobs
	// Usage counts up to and including this token.
	Usage Usage
	// Report is the same in every event.
	Report *Report
	Finish Finish
	Err    *Error
}

// Finish says why a reply ended.
type Finish int

// The ways in which a reply ends.
const (
	NotFinished Finish = iota
	StopToken
	StopString
	Length
)

// Logprobs describes a generated token and the likeliest ones in its place.
type Logprobs struct {
	Candidate
	Top []Candidate
	// Offset counts the characters that earlier tokens decoded to.
	Offset int
}

// Candidate is a token, which need not be whole characters, and its log probability.
type Candidate struct {
	Bytes   []byte
	Logprob float32
}

// Usage counts tokens. Cached ones are part of the prompt.
type Usage struct {
	Prompt, Cached, Completion int
}

// Report is the `terrace` object of a response.
type Report struct {
	Cached      Cached `json:"cached"`
	Computed    int    `json:"computed"`
	PrefillNode string `json:"prefill_node"`
	DecodeNode  string `json:"decode_node"`
	MissReason  string `json:"miss_reason"`
}

// Cached counts the prompt tokens whose pages existed before the request, by tier.
type Cached struct {
	Device int `json:"device"`
	RAM    int `json:"ram"`
	Disk   int `json:"disk"`
	Peer   int `json:"peer"`
}
