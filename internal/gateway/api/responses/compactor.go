package responses

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/terrace-kv/terrace/internal/gateway/api/jsonin"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
)

type contextManagement struct {
	Type      string   `json:"type"`
	Threshold *float64 `json:"compact_threshold"`
}

// compactionThreshold returns the request's compact_threshold, or zero if it gives none.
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
		threshold = *cmp.Or(given, new(0))
	}
	return threshold, nil
}

// Compactor compacts a request's conversation before its reply, as context_management asks. The caller
// runs SummaryRequest, passes its events to Encoder.Stream, and then runs the request that Resume returns.
type Compactor struct {
	// threshold is zero for the default.
	threshold int
	turn      *turn
	encoder   *Encoder
	summary   summarySoFar
}

// Threshold returns the length of prompt, in tokens, from which to compact.
func (c *Compactor) Threshold(contextLength int) int {
	return cmp.Or(c.threshold, contextLength*3/4) // the last quarter is left for the summary
}

// SummaryRequest returns the generation of the summary.
func (c *Compactor) SummaryRequest() (*infer.Request, error) {
	req, _, err := c.turn.convert(true)
	if err != nil {
		return nil, err
	}
	req.Params.MaxTokens = 0 // the client's limit is for the reply
	c.encoder.summary = &c.summary
	return req, nil
}

// Resume returns the generation of the reply, and starts the response's output with the compaction item.
// A summary that was cut short replaces nothing, since it would lose the rest for good.
func (c *Compactor) Resume() (*infer.Request, error) {
	c.encoder.summary = nil
	var summary *item
	if c.summary.last.Finish != infer.Length {
		summary = summaryItem(newCompactionID(), packedWholeSummary, c.summary.blocks)
		if summary == nil {
			return nil, errNoSummary
		}
		c.turn.input = append(slices.Clip(c.turn.input), summary)
	}
	req, conversation, err := c.turn.convert(false)
	if err != nil {
		return nil, err
	}
	req.Prompt.Kept = req.Prompt.TextBytes() // the turn still holds all of its input
	c.encoder.tools = conversation.offered
	if summary != nil {
		c.encoder.announceCompaction(summary.ID)
		c.encoder.addItem(summary, summary.wire())
	}
	return req, nil
}
