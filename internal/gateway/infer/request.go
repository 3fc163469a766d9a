// Package infer is the part of the gateway that every API shares. An API turns
// its request body into a Request, and the Events that Service.Start returns
// into its response.
package infer

import (
	"encoding/json"
	"time"

	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// MaxChoices is the most replies to one request.
const MaxChoices = 16

// Caller is what an API knows of a request beside its body.
type Caller struct {
	Model  *Model
	Engine Engine
	Tenant string
	// ID follows the API's own prefix in the id of the response.
	ID string
	// Reserve, unless it is nil, takes memory for what parsing adds to the body from elsewhere.
	Reserve func(bytes int64) error
	// Count, unless it is nil, returns the number of tokens in a request's prompt.
	Count func(*Request) (int, error)
}

// Request is a generation in no API's own terms.
type Request struct {
	Prompt Prompt
	// MorePrompts are further prompts of a completion. Each has Choices choices, which are
	// numbered on from those of the prompt before. Usage counts them all.
	MorePrompts []Prompt
	Params      Params
	Tools       Tools
	// Format is nil for free text.
	Format *Format
	// StructuralTag says that the response_format in Extra is of that type, which only an external engine knows.
	StructuralTag bool
	// Choices is how many replies to make, up to MaxChoices. Zero means one.
	Choices           int
	Tenant, CacheSalt string
	ID                reqlog.ID
	// Weight is the tenant's share of the nodes, beside other tenants' weights. Zero means 1.
	Weight float64
	// Priority orders a tenant's own requests. The lowest goes first.
	Priority int64
	// Keep asks that prefixes of the prompt stay cached ahead of others.
	Keep []Keep
	// Extra has the fields that only an external engine takes. It is nil for the built-in one.
	Extra map[string]json.RawMessage
	// Model is the name that the client gave, which may be that of an external engine's LoRA adapter.
	Model string
	// Received is when the request arrived, for the first-token time.
	Received time.Time
}

// Keep is a client's hint that it will use a prefix again.
type Keep struct {
	// Messages counts the leading messages of Prompt.Chat that the prefix covers, beside
	// the tools. If it is negative, the prefix is the whole prompt.
	Messages int
	For      time.Duration
}

// Prompt is a conversation if Chat is set, else token ids if Tokens is, else raw text.
type Prompt struct {
	Chat *chat.Request
	// ReplyStart is text that the reply to Chat goes on from.
	ReplyStart string
	Tokens     []int32
	Text       string
	// Bare leaves the tokenizer's BOS and the like off Text.
	Bare bool
	// DropOldest drops the oldest turns of Chat where it would not fit the context otherwise.
	DropOldest bool
	// LastTokens, if positive, cuts the prompt to so many of its last tokens.
	LastTokens int
	// Echoed says that each choice of the reply repeats the prompt.
	Echoed bool
	// Kept is how much of the text came from a stored response, or is repeated by the response's head.
	Kept int
	// Field is the API's name for the prompt, for errors.
	Field string
}

// Event is one generated token, one piece from an external engine, or the request's failure.
// A stream's last event has Last or Err set, unless its context ended first.
type Event struct {
	Choice int
	// Parts is what the choice grows by. They are valid UTF-8, and lag behind the
	// tokens while those end in part of a character, a tag or a stop string.
	Parts []parse.Part
	// Logprobs is nil unless Params.TopLogprobs asked for them. It has one entry for each token.
	Logprobs []*Logprobs
	// PromptLogprobs is in the first event of each choice, if Params.PromptLogprobs asked for it. It has
	// an entry for each prompt token. The first token has no prediction, so its entry holds only the token.
	// A prompt's choices share it, so it must not be changed.
	PromptLogprobs []*Logprobs
	// Usage counts every choice, up to and including this token.
	Usage Usage
	// Report is the same in every event, unless an external engine corrects it in the last.
	// With several prompts, it sums those that have begun.
	Report *Report
	// Preemptions counts the times so far that a choice lost its pages to other requests.
	Preemptions int
	// Finish ends the choice, and Stop is the stop string that did.
	Finish Finish
	Stop   string
	// ContextFull says that it was the context, and not the request's limit, that gave the finish Length.
	ContextFull bool
	// Sequences returns what the request has put in the cache so far, for the request log.
	// It must not be called while the request waits to send an event.
	Sequences func() []reqlog.Sequence
	// Last says that all choices have ended.
	Last bool
	Err  *Error
}

// Finish says why a reply ended.
type Finish int

// The ways in which a reply ends.
const (
	NotFinished Finish = iota
	StopToken
	StopString
	Length
	// ToolCalls is StopToken for a reply that holds a call.
	ToolCalls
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
	// ID is zero for an external engine's token.
	ID      int32
	Bytes   []byte
	Logprob float32
	// Rank is 1 for the likeliest token in its place. Only a prompt's tokens have one.
	Rank int
}

// Usage counts tokens. Cached ones are part of the prompt, and Reasoning of the completion.
type Usage struct {
	Prompt, Cached, Completion, Reasoning int
	// Retained counts the leading prompt tokens for which Request.Keep was granted.
	Retained int
	Drafts   Drafts
}

// Drafts counts the steps that verified draft tokens, the tokens drafted, and those accepted.
type Drafts struct{ Steps, Drafted, Accepted int }

func (d *Drafts) add(more Drafts) {
	*d = Drafts{d.Steps + more.Steps, d.Drafted + more.Drafted, d.Accepted + more.Accepted}
}

// Report is the `terrace` object of a response.
type Report struct {
	Cached      Cached `json:"cached"`
	Computed    int    `json:"computed"`
	PrefillNode string `json:"prefill_node"`
	DecodeNode  string `json:"decode_node"`
	MissReason  string `json:"miss_reason"`
	// The rest is for the request log.
	Started    *pb.Started   `json:"-"`
	Cause      *pb.Cause     `json:"-"`
	FirstToken time.Duration `json:"-"`
	Queued     time.Duration `json:"-"`
}

// Cached counts the prompt tokens whose pages existed before the request, by tier.
type Cached struct {
	Device int `json:"device"`
	RAM    int `json:"ram"`
	Disk   int `json:"disk"`
	Peer   int `json:"peer"`
}
