package responses

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/terrace-kv/terrace/internal/gateway/api/jsonin"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
)

// To compact a conversation, the model is asked for a summary in one more user message. All
// before that message is the same as in the last turn, and so hits the cache.

const (
	summaryRequest = "This conversation is about to be replaced by a summary, and you will carry on from that summary alone. " +
		"Write it now. Give the user's goals and constraints, what has been done and learned, the exact names, paths and " +
		"values that still matter, and what remains to do. Call no tool, and write nothing but the summary."
	summaryHeading = "The conversation so far has been replaced by this summary. Carry on from it."
)

// errNoSummary keeps a client from replacing its history with nothing.
var errNoSummary = &infer.Error{
	Status: http.StatusBadRequest, Param: "input", Code: "compaction_failed",
	Message: "input could not be compacted, since the model wrote no summary; leave it more of the context, or turn reasoning off",
}

// limitToSummary undoes the settings that are meant for a reply. The tools stay in the prompt.
func limitToSummary(req *infer.Request) {
	req.Tools = infer.Tools{All: req.Tools.All, Barred: true}
	req.Format = nil
	req.Params.TopLogprobs = nil
	req.Params.Stop = nil
	req.Params.NoReply = false
}

// summaryItem returns a compaction item of the text that the model wrote, or nil if it wrote none.
func summaryItem(id, kind string, blocks infer.Blocks) *item {
	var texts []string
	for _, block := range blocks {
		if block.Kind == parse.Text {
			texts = append(texts, strings.TrimSpace(block.Text()))
		}
	}
	summary := chat.Paragraphs(texts...)
	if summary == "" {
		return nil
	}
	return &item{Type: "compaction", ID: id, Encrypted: pack(kind, summary), generated: true}
}

func newCompactionID() string { return "cmp_" + rand.Text() }

func (c *conversation) addCompaction(it *item, path string) error {
	summary, ok := unpack(packedSummary, it.Encrypted)
	if !ok {
		summary, ok = unpack(packedWholeSummary, it.Encrypted)
	}
	if !ok {
		return infer.Invalid(path+".encrypted_content", "cannot be read, since this compaction was not made by Terrace")
	}
	c.copiedBytes += len(summary)
	c.addWhole(chat.Message{Role: "user", Content: chat.Paragraphs(summaryHeading, summary)})
	return nil
}

// replaced is the part of a conversation that its last compaction item stands for.
type replaced struct {
	// end is that item's index, or zero if there is none.
	end int
	// firstUser is the index from which the user's messages stay.
	firstUser int
}

func findReplaced(items []*item) (r replaced) {
	lastUser := 0
	for i, it := range items {
		if it.isUsers() {
			lastUser = i
		}
		if it.Type == "compaction" {
			r.end = i
			if strings.HasPrefix(it.Encrypted, packedWholeSummary) {
				r.firstUser = lastUser
			}
		}
	}
	return r
}

// covers reports whether the summary stands for the item at an index.
func (r replaced) covers(i int, it *item) bool {
	if i >= r.end || it.isSetting() {
		return false
	}
	return !it.isUsers() || i < r.firstUser
}

func (it *item) isUsers() bool { return it.Role == "user" || it.Type == "agent_message" }

// isSetting reports whether an item sets the terms of a conversation, which no summary replaces.
func (it *item) isSetting() bool {
	return it.Role == "system" || it.Role == "developer" || it.Type == "additional_tools" || it.Type == "configuration_update"
}

func (t *turn) endsInTrigger() bool {
	return len(t.input) > 0 && t.input[len(t.input)-1].Type == "compaction_trigger"
}

// Compaction makes the answer of POST /v1/responses/compact.
type Compaction struct {
	id string
	// kept has the items that the summary does not replace.
	kept []*item
}

// ParseCompact reads the body of POST /v1/responses/compact.
func (m *Memory) ParseCompact(body []byte, caller infer.Caller) (*infer.Request, *Compaction, error) {
	t, err := m.readTurn(body, caller)
	if err != nil {
		return nil, nil, err
	}
	req, _, err := t.convert(true)
	if err != nil {
		return nil, nil, err
	}
	req.Prompt.Kept = req.Prompt.TextBytes() // the answer may repeat nearly all
	items := slices.Concat(t.past.items(), t.input)
	earlier := findReplaced(items)
	c := &Compaction{id: "resp_" + caller.ID + rand.Text()}
	for i, it := range items {
		if (it.isUsers() || it.isSetting()) && !earlier.covers(i, it) {
			c.kept = append(c.kept, it)
		}
	}
	return req, c, nil
}

// Whole returns the body for all the events of the summary.
func (c *Compaction) Whole(events []infer.Event) (any, error) {
	summary := summaryItem(newCompactionID(), packedSummary, infer.Collect(events))
	if summary == nil {
		return nil, errNoSummary
	}
	var output []object
	for _, it := range append(c.kept, summary) {
		output = append(output, it.listed(rand.Text()))
	}
	last := events[len(events)-1]
	status := "completed"
	if last.Finish == infer.Length {
		status = "incomplete"
	}
	return object{
		"id":         c.id,
		"object":     "response.compaction",
		"created_at": time.Now().Unix(),
		"status":     status,
		"output":     output,
		"usage":      wireUsage(last.Usage),
		"terrace":    last.Report,
	}, nil
}

type contextManagement struct {
	Type      string   `json:"type"`
	Threshold *float64 `json:"compact_threshold"`
}

// compactionThreshold returns the length of prompt at which the request asks for a compaction, or zero.
func (t *turn) compactionThreshold() (threshold int, err error) {
	for i, entry := range t.Management {
		path := fmt.Sprintf("context_management[%d]", i)
		if entry.Type != "compaction" {
			return 0, infer.Invalid(path+".type", "must be compaction, not %.40q", entry.Type)
		}
		given, err := jsonin.Integer(path+".compact_threshold", entry.Threshold, 1)
		if err != nil {
			return 0, err
		}
		// The last quarter of the context is left for the summary.
		threshold = *cmp.Or(given, new(t.caller.ContextLength()*3/4))
	}
	return threshold, nil
}

// Compactor compacts a request's conversation before its reply, as context_management asks.
type Compactor struct {
	// Threshold is the length of prompt, in tokens, from which to do so.
	Threshold int
	turn      *turn
	encoder   *Encoder
}

// SummaryRequest returns the generation of the summary.
func (c *Compactor) SummaryRequest() (*infer.Request, error) {
	req, _, err := c.turn.convert(true)
	if err != nil {
		return nil, err
	}
	req.Params.MaxTokens = 0 // the client's limit is for the reply
	return req, nil
}

// Compacted takes the summary's events, and returns the generation of the reply. The
// response's output will start with the compaction item.
func (c *Compactor) Compacted(events []infer.Event) (*infer.Request, error) {
	summary := summaryItem(newCompactionID(), packedWholeSummary, infer.Collect(events))
	if summary == nil {
		return nil, errNoSummary
	}
	c.turn.input = append(slices.Clip(c.turn.input), summary)
	req, conversation, err := c.turn.convert(false)
	if err != nil {
		return nil, err
	}
	req.Prompt.Kept = req.Prompt.TextBytes() // the turn still holds all of its input
	c.encoder.tools = conversation.offered
	c.encoder.compacted = summary
	return req, nil
}
