package cause

import (
	"hash/maphash"
	"slices"
	"strings"

	"github.com/terrace-kv/terrace/internal/prompt/chat"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// summaryOpenings start the messages with which Claude Code, Codex and OpenCode replace a conversation.
// The last is OpenCode's request for a summary, which has the conversation as one message.
var summaryOpenings = []string{
	"This session is being continued from a previous conversation",
	"Another language model started to solve this problem",
	"What did we do so far?",
	"Here is the conversation so far:",
}

// history is the hashes of the messages after the system prompt.
type history struct {
	// messages has the first maxMessages, and count is the number of them all.
	messages []message
	count    int
	// end is the hash of the last two messages. It is zero if there are fewer.
	end uint64
	// answered is the end of the request that the last reply answered, which had answeredCount messages.
	answered      uint64
	answeredCount int
	// exchange is the hash of the last reply and the message before it. It is zero if there is no such pair.
	exchange uint64
	// summary is the hash of the last message that sums up earlier ones. It is zero if there is none.
	summary uint64
}

type message struct {
	// body covers all but the reasoning, and reasoning is zero if there is none.
	body, reasoning uint32
	// reply says that it is the assistant's.
	reply bool
}

func hashBody(m chat.Message) uint64 {
	sum := hash(m.Role, m.Content)
	for _, call := range m.ToolCalls {
		sum = maphash.Comparable(seed, [3]uint64{sum, hash(call.Name), maphash.Bytes(seed, call.Arguments)})
	}
	return sum
}

func hashEnd(messages []chat.Message) uint64 {
	n := len(messages)
	if n < 2 {
		return 0
	}
	return mix(hashBody(messages[n-2]), hashBody(messages[n-1]))
}

// hashExchange covers the last message and the last line of the one before. A client
// may have joined that one to its summary.
func hashExchange(messages []chat.Message) uint64 {
	n := len(messages)
	if n < 2 {
		return 0
	}
	asked := strings.TrimSpace(messages[n-2].Content)
	lastLine := asked[strings.LastIndexByte(asked, '\n')+1:]
	return mix(hash(lastLine), hashBody(messages[n-1]))
}

func newHistory(messages []chat.Message) history {
	h := history{count: len(messages), end: hashEnd(messages)}
	for _, m := range messages[:min(len(messages), maxMessages)] {
		hashed := message{body: uint32(hashBody(m)), reply: m.Role == "assistant"}
		if m.Reasoning != "" {
			hashed.reasoning = uint32(hash(m.Reasoning)) | 1
		}
		h.messages = append(h.messages, hashed)
		if isSummary(m) {
			h.summary = hashBody(m)
		}
	}
	for i, m := range slices.Backward(messages) {
		if m.Role == "assistant" {
			h.answered = hashEnd(messages[:i])
			h.answeredCount = i
			h.exchange = hashExchange(messages[:i+1])
			break
		}
	}
	return h
}

// isSummary looks at the start of each line, since a client may put its reminders first.
func isSummary(m chat.Message) bool {
	if m.Role != "user" {
		return false
	}
	for line := range strings.Lines(m.Content) {
		if slices.ContainsFunc(summaryOpenings, func(opening string) bool { return strings.HasPrefix(line, opening) }) {
			return true
		}
	}
	return false
}

// truncates reports whether the history goes on from the old one's end or its last exchange,
// with fewer messages before that.
func (h *history) truncates(old *history) bool {
	if h.answered != 0 && h.answered == old.end {
		return h.answeredCount < old.count
	}
	return h.exchange != 0 && h.exchange == old.exchange && h.answeredCount < old.answeredCount
}

// edit returns how the first message that differs from the old history's does, and its index.
// If none differs, the difference is zero.
func (h *history) edit(old *history) (pb.Difference, int) {
	for i := range min(len(h.messages), len(old.messages)) {
		now, then := h.messages[i], old.messages[i]
		switch {
		case now == then:
		case now.body == then.body && now.reasoning == 0:
			return pb.Difference_DIFFERENCE_REASONING_DROPPED, i
		default:
			return pb.Difference_DIFFERENCE_MESSAGE, i
		}
	}
	return 0, 0
}
