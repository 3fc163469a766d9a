package explain

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
)

func comma[N int | int64](n N) string { return humanize.Comma(int64(n)) }

// words says why the match ends.
func (x Explanation) words() string {
	matched := comma(x.MatchedTokens)
	page := comma(x.PageTokens)
	// A match may end inside a page.
	inPage := x.MatchedTokens % int64(max(x.PageTokens, 1))
	var text string
	switch x.MissReason {
	case "":
		if x.Request.Failure != "" {
			return fmt.Sprintf("It got no token, and ended with status %d: %s.", x.Request.Status, strings.TrimSuffix(x.Request.Failure, "."))
		}
		return fmt.Sprintf("It got no token, and ended with status %d.", x.Request.Status)
	case "none":
		if x.Computed <= 1 {
			return "Every token is a hit but the last, which is always computed."
		}
		return fmt.Sprintf("Every whole page is a hit. The last %s tokens fill no page, and the node's device does not have them.", comma(x.Computed))
	case "new_suffix":
		text = fmt.Sprintf("No cached prompt goes on from token %s, so the rest is new. That is usual for the next turn of a conversation.", matched)
	case "diverged":
		text = fmt.Sprintf("A cached prompt has the same first %s tokens, and differs within the next %s.", matched, comma(int64(x.PageTokens)-inPage))
	case "evicted":
		text = fmt.Sprintf("The page at token %s was cached, but has been evicted, to make room or by a command.", comma(x.MatchedTokens-inPage))
	case "window_evicted":
		text = fmt.Sprintf("Its full pages match up to token %s, but the sliding window or state snapshot there has been evicted, or was never kept.", matched)
	case "store_unavailable":
		text = "The decode node's store did not answer."
	case "prompt_logprobs":
		return "It asked for the logprobs of its prompt, which pages do not hold, so all of it was computed."
	default:
		text = fmt.Sprintf("No cached prompt starts with the same %s tokens, for this tenant, cache_salt and model.", page)
		if x.PromptTokens <= int64(x.PageTokens) {
			return fmt.Sprintf("It fills no page of %s tokens before its last token, so only a node's device could have it, and that has %s of its tokens.", page, matched)
		}
	}
	if c := x.Cause; c != nil {
		text += " " + fmt.Sprintf(differences[c.Difference], c.Request, c.Message)
	}
	if hit := x.Cached.Total(); hit < x.MatchedTokens {
		text += fmt.Sprintf(" The %s matching tokens from token %s on are of no use, since no whole window or state snapshot ends among them.", comma(x.MatchedTokens-hit), comma(hit))
	}
	return text
}

var differences = map[string]string{
	"tenant":            "Its tenant differs from that of %[1]s, which starts in the same way. Tenants share no pages.",
	"salt":              "Its cache_salt differs from that of %[1]s, which starts in the same way.",
	"model":             "%[1]s starts in the same way, but ran on another model, other weights or kernels, or with another page size or KV type.",
	"system_prompt":     "Its system prompt has changed since %[1]s.",
	"tools":             "Its tools have changed since %[1]s.",
	"tool_order":        "It has the tools of %[1]s, with their list or a list inside one in another order. --sort-tools makes that a hit.",
	"tools_removed":     "It has none of the tools of %[1]s. To bar calls and keep the hit, send the tools with tool_choice \"none\".",
	"date":              "The date has changed since %[1]s, and the chat template prints it near the prompt's start.",
	"reasoning_dropped": "Its message %[2]d has come back without the reasoning that it had in %[1]s or its reply.",
	"history_shortened": "The client has compacted or truncated the conversation. It parts from %[1]s at message %[2]d.",
	"reply":             "Its message %[2]d is not the reply to %[1]s as that was generated. The client has changed it, or it is spelled or split into tokens in another way.",
	"template_options":  "Its template options, such as thinking, have changed since %[1]s.",
	"message":           "Its message %[2]d has changed since %[1]s.",
}
