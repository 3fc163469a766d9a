package responses

import (
	"crypto/rand"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
)

// errNoSummary keeps a client from replacing its history with nothing.
var errNoSummary = infer.Errorf(http.StatusBadRequest, "compaction_failed",
	"input could not be compacted, since the model wrote no summary; leave it more of the context, or turn reasoning off").At("input")

// summaryItem returns a compaction item of the text that the model wrote, or nil if it wrote none.
func summaryItem(id, kind string, blocks infer.Blocks) *item {
	summary := blocks.Summary()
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
	c.addWhole(chat.Message{Role: "user", Content: chat.Paragraphs(infer.SummaryIntro, summary)})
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

// summarySoFar gathers the events of a summary.
type summarySoFar struct {
	blocks infer.Blocks
	last   infer.Event
}

// Take adds the summary's next event.
func (s *summarySoFar) Take(event infer.Event) {
	for _, part := range event.Parts {
		s.blocks.Add(part)
	}
	s.last = event
}

// Compaction makes the answer of POST /v1/responses/compact.
type Compaction struct {
	id string
	// kept has the items that the summary does not replace.
	kept []*item
	summarySoFar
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

// Answer returns the body, once the summary has ended.
func (c *Compaction) Answer() (any, error) {
	summary := summaryItem(newCompactionID(), packedSummary, c.blocks)
	if summary == nil {
		return nil, errNoSummary
	}
	var output []object
	for _, it := range append(c.kept, summary) {
		output = append(output, it.listed(rand.Text()))
	}
	status := "completed"
	if c.last.Finish == infer.Length {
		status = "incomplete"
	}
	return object{
		"id":         c.id,
		"object":     "response.compaction",
		"created_at": time.Now().Unix(),
		"status":     status,
		"output":     output,
		"usage":      wireUsage(c.last.Usage),
		"terrace":    c.last.Report,
	}, nil
}
