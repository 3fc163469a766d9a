// Package report adds the request log up into a traffic report.
package report

import (
	"encoding/hex"
	"slices"
	"strings"
	"time"

	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
	"github.com/terrace-kv/terrace/kvstore/miss"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// Report describes the requests that arrived in a period. A pointer is nil where there is nothing to measure.
type Report struct {
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
	// Setup is the pool as it last was.
	Setup string `json:"setup"`
	// The span is from the first generation's arrival to the last one's end. It is active while any is under way.
	SpanSeconds   float64 `json:"span_seconds"`
	ActiveSeconds float64 `json:"active_seconds"`
	// Requests is by API, and Statuses by HTTP status. Neither has the health checks.
	Requests     map[string]int64 `json:"requests"`
	Statuses     map[string]int64 `json:"statuses"`
	HealthChecks int64            `json:"health_checks"`
	// Failures has the requests with a status of 400 or more, by cause.
	Failures []Failure `json:"failures"`

	// Generations are the requests that got a token. All that follows is of them.
	Generations  int64    `json:"generations"`
	PromptTokens *Spread  `json:"prompt_tokens"`
	Tokens       Tokens   `json:"tokens"`
	HitRate      *float64 `json:"hit_rate"`
	ZeroHitRate  *float64 `json:"zero_hit_rate"`
	Cached       Cached   `json:"cached"`
	// Misses is by reason. Causes has those whose difference from an earlier request is known.
	Misses map[string]*Misses `json:"misses"`
	Causes map[string]*Misses `json:"causes"`

	Seconds struct {
		Queue      *Spread `json:"queue"`
		FirstToken *Spread `json:"first_token"`
		Prefill    *Spread `json:"prefill"`
		Decode     *Spread `json:"decode"`
		EndToEnd   *Spread `json:"end_to_end"`
	} `json:"seconds"`
	TokensPerSecond struct {
		Prefill *Spread `json:"prefill"`
		Decode  *Spread `json:"decode"`
		// Batch is of all the streams of a decode node, over the time in which it has any.
		Batch *Spread `json:"batch"`
	} `json:"tokens_per_second"`
	DraftAcceptLength *float64 `json:"draft_accept_length"`
	DraftAcceptRate   *float64 `json:"draft_accept_rate"`

	// Launches counts nodes that started, and OutOfMemory the times that a request was preempted.
	Launches    int64 `json:"launches"`
	OutOfMemory int64 `json:"out_of_memory"`

	// Series is the period in equal steps, if any were asked for.
	Series []Point `json:"series,omitempty"`
}

// Tokens are totals. Cached and Uncached add up to Input, and Reasoning is part of Output.
type Tokens struct {
	Input     int64 `json:"input"`
	Cached    int64 `json:"cached"`
	Uncached  int64 `json:"uncached"`
	Output    int64 `json:"output"`
	Reasoning int64 `json:"reasoning"`
}

// Cached counts prompt tokens by the tier they came from.
type Cached struct {
	Device int64 `json:"device"`
	RAM    int64 `json:"ram"`
	Disk   int64 `json:"disk"`
	Peer   int64 `json:"peer"`
}

// Total is that of all tiers.
func (c Cached) Total() int64 { return c.Device + c.RAM + c.Disk + c.Peer }

func cachedOf(r *pb.LogRecord) Cached {
	return Cached{int64(r.DeviceTokens), int64(r.RamTokens), int64(r.DiskTokens), int64(r.PeerTokens)}
}

// Misses counts requests, and the tokens that were computed for them.
type Misses struct {
	Requests int64 `json:"requests"`
	Tokens   int64 `json:"tokens"`
	// Latest is the id of the last one.
	Latest string `json:"latest"`
	latest reqlog.ID
}

// Point is one step of a period.
type Point struct {
	Time        time.Time `json:"time"`
	Generations int64     `json:"generations"`
	HitRate     *float64  `json:"hit_rate"`
	FirstToken  *Spread   `json:"first_token_seconds"`
	// Fill is the share of each tier that holds pages. It is nil while the pool was down.
	Fill map[string]float64 `json:"fill"`
}

// Request is one request of the log.
type Request struct {
	ID     string    `json:"id"`
	Time   time.Time `json:"time"`
	API    string    `json:"api"`
	Status int       `json:"status"`
	Tenant string    `json:"tenant"`
	// Each of these five is empty if the request has none. Conversation is a hash.
	Model           string `json:"model"`
	Failure         string `json:"failure"`
	ClientRequestID string `json:"client_request_id"`
	Conversation    string `json:"conversation"`
	TraceID         string `json:"trace_id"`
	// These are zero or empty for a request that got no token, but for the last.
	PromptTokens int64  `json:"prompt_tokens"`
	Cached       Cached `json:"cached"`
	// MatchedTokens were cached in the full group, but a missing window may have made them useless.
	MatchedTokens     int64   `json:"matched_tokens"`
	OutputTokens      int64   `json:"output_tokens"`
	MissReason        string  `json:"miss_reason"`
	Cause             *Cause  `json:"cause"`
	PrefillNode       string  `json:"prefill_node"`
	DecodeNode        string  `json:"decode_node"`
	QueueSeconds      float64 `json:"queue_seconds"`
	FirstTokenSeconds float64 `json:"first_token_seconds"`
	TotalSeconds      float64 `json:"total_seconds"`
}

// Cause says how a prompt differs from that of an earlier request like it.
type Cause struct {
	// Difference is a name from the table in docs/monitoring.md, such as system_prompt.
	Difference string    `json:"difference"`
	Request    string    `json:"request"`
	Time       time.Time `json:"time"`
	// Message numbers the first that differs, from 1 and after the system prompt.
	Message int `json:"message,omitempty"`
}

func differenceName(d pb.Difference) string {
	return strings.ToLower(strings.TrimPrefix(d.String(), "DIFFERENCE_"))
}

// NewCause returns nil if there is no cause.
func NewCause(c *pb.Cause) *Cause {
	if len(c.GetOther()) != len(reqlog.ID{}) {
		return nil
	}
	other := reqlog.ID(c.GetOther())
	cause := &Cause{Difference: differenceName(c.GetDifference()), Request: other.String(), Time: other.Time()}
	switch c.GetDifference() {
	case pb.Difference_DIFFERENCE_MESSAGE, pb.Difference_DIFFERENCE_REASONING_DROPPED, pb.Difference_DIFFERENCE_HISTORY_SHORTENED, pb.Difference_DIFFERENCE_REPLY:
		cause.Message = int(c.GetEqualMessages()) + 1
	}
	return cause
}

// NewRequest describes an entry of one request.
func NewRequest(e reqlog.Entry) Request {
	r := Request{
		ID:                e.ID.String(),
		Time:              e.ID.Time(),
		API:               API(e.Route),
		Status:            int(e.Status),
		Tenant:            e.Tenant,
		Model:             e.Model,
		Failure:           e.Failure,
		ClientRequestID:   e.ClientRequestId,
		Conversation:      reqlog.Conversation(e.Conversation).String(),
		TraceID:           hex.EncodeToString(e.TraceId),
		PromptTokens:      int64(e.PromptTokens),
		Cached:            cachedOf(e.LogRecord),
		OutputTokens:      int64(e.OutputTokens),
		Cause:             NewCause(e.Cause),
		MatchedTokens:     int64(e.MatchedTokens),
		PrefillNode:       e.PrefillNode,
		DecodeNode:        e.DecodeNode,
		QueueSeconds:      seconds(e.QueueMicros),
		FirstTokenSeconds: seconds(e.FirstTokenMicros),
		TotalSeconds:      seconds(e.TotalMicros),
	}
	if e.MissReason != 0 {
		r.MissReason = miss.Name(e.MissReason)
	}
	return r
}

func seconds(micros uint64) float64 { return float64(micros) / 1e6 }

// APIs are the keys of Report.Requests, in the order in which they are shown.
var APIs = []string{"messages", "chat", "responses", "completions", "count_tokens", "other"}

const health = "health"

// Generates reports whether a route is for generations.
func Generates(route string) bool { return slices.Contains(APIs[:4], API(route)) }

// API names a route.
func API(route string) string {
	switch route {
	case "/v1/messages":
		return "messages"
	case "/v1/chat/completions":
		return "chat"
	case "/v1/responses":
		return "responses"
	case "/v1/completions":
		return "completions"
	case "/v1/messages/count_tokens":
		return "count_tokens"
	case "/health", "/ready", "/live":
		return health
	}
	return "other"
}
