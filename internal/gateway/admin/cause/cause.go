// Package cause finds how a prompt that missed differs from a recent one like it.
// It keeps only hashes of their parts, and only in memory, since a hash of a short
// message would give the message away.
package cause

import (
	"cmp"
	"hash/maphash"
	"maps"
	"slices"
	"time"

	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

const (
	// Prompts are remembered under so many openings, with the last few variants of each.
	openings, variants = 4096, 4
	// sentPrompts is how many prompts can be recognised by their exact tokens.
	sentPrompts = 4096
	maxMessages = 512
	// A system prompt is recognised by its last bytes, since what varies is mostly at its start.
	tailBytes = 256
	// Two system prompts are taken for versions of one if they have so many bytes in common at
	// either end, or if the same first message is four times as long.
	edgeBytes = 32
	// A prompt without messages is recognised by its first tokens.
	openingTokens = 64
)

var seed = maphash.MakeSeed()

// Sketch is the hashes of a prompt's parts.
type Sketch struct {
	// owner is the tenant's name, and id the request's.
	owner string
	id    reqlog.ID

	// The namespace: prompts that differ in one of these share no page.
	tenant, salt, model uint64
	// The head: what a template puts before the messages.
	system, tools, options, date uint64
	// sortedTools is the hash of the tools in any order. Like tools, it is zero if there are none.
	sortedTools uint64
	history     history
	// whole is the hash of all the tokens.
	whole uint64

	// match is how the prompt met the cache, and day the local date on which it came.
	match Match
	day   string
	// reasoned says that its reply had reasoning. Memory.mu guards it.
	reasoned bool

	// lookupKeys find similar prompts. They are the hashes of the first message and of the
	// system prompt's tail. Zero means that there is none.
	lookupKeys [2]uint64
	// edges are the hashes of the system prompt's first and last edgeBytes.
	edges [2]uint32
	// longOpening says that the first message is too long to be the same by chance.
	longOpening bool
}

// Match is how much of a prompt the cache had.
type Match struct {
	// Matched counts the leading tokens that it had, of the prompt's Tokens.
	Matched, Tokens, PageTokens int
}

func hash(parts ...string) (sum uint64) {
	for _, part := range parts {
		sum = maphash.Comparable(seed, [2]uint64{sum, maphash.String(seed, part)})
	}
	return sum
}

func hashTokens(tokens []int32) (sum uint64) {
	for part := range slices.Chunk(tokens, openingTokens) {
		var block [openingTokens + 2]int32
		// The first two words chain the hash so far, and tell a short block from one that ends in zeros.
		n := copy(block[2:], part)
		block[0] = int32(sum)
		block[1] = int32(sum>>32) + int32(n)
		sum = maphash.Comparable(seed, block)
	}
	return sum
}

// NewSketch describes a prompt. The conversation is nil for raw text or tokens.
func NewSketch(tenant, salt string, conversation *chat.Request, tokens []int32) Sketch {
	s := Sketch{owner: tenant, tenant: hash(tenant), salt: hash(salt), whole: hashTokens(tokens), day: time.Now().Format(time.DateOnly)}
	if conversation == nil {
		s.lookupKeys[0] = hashTokens(tokens[:min(len(tokens), openingTokens)])
		return s
	}
	messages := conversation.Messages
	for ; len(messages) > 0 && IsSystem(messages[0]); messages = messages[1:] {
		text := messages[0].Content
		edge := min(len(text), edgeBytes)
		s.edges = [2]uint32{cmp.Or(s.edges[0], uint32(hash(text[:edge]))), uint32(hash(text[len(text)-edge:]))}
		s.system = maphash.Comparable(seed, [2]uint64{s.system, hash(text)})
		if len(text) >= tailBytes {
			s.lookupKeys[1] = hash("tail", text[len(text)-tailBytes:])
		}
	}
	tools := hashTools(conversation.Tools)
	s.tools = tools.listed
	s.sortedTools = tools.sorted
	if conversation.SortTools {
		s.tools = tools.sorted
	}
	s.date = hash(conversation.PrintedDate)
	s.options = hash(conversation.Effort)
	for _, name := range slices.Sorted(maps.Keys(conversation.Kwargs)) {
		s.options ^= hash(name, string(conversation.Kwargs[name]))
	}
	s.history = newHistory(messages)
	if len(messages) > 0 {
		s.lookupKeys[0] = hashBody(messages[0])
		s.longOpening = len(messages[0].Content) >= 4*edgeBytes
	}
	return s
}

// IsSystem reports whether a message at the start of a conversation is part of its system prompt.
func IsSystem(m chat.Message) bool { return m.Role == "system" || m.Role == "developer" }

// On returns the sketch of the prompt on a model, named by its fingerprint.
func (s Sketch) On(fingerprint string) Sketch {
	s.model = hash(fingerprint)
	return s
}

// With returns the sketch of the prompt with what the cache had of it.
func (s Sketch) With(match Match) Sketch {
	s.match = match
	return s
}

func (s *Sketch) namespace() [3]uint64 { return [3]uint64{s.tenant, s.salt, s.model} }
func (s *Sketch) head() [4]uint64      { return [4]uint64{s.system, s.tools, s.options, s.date} }

func (s *Sketch) exact() uint64 {
	return maphash.Comparable(seed, [4]uint64{s.tenant, s.salt, s.model, s.whole})
}

// namespaceDifference is zero if the prompts can share pages.
func (s *Sketch) namespaceDifference(old *Sketch) pb.Difference {
	switch {
	case s.tenant != old.tenant:
		return pb.Difference_DIFFERENCE_TENANT
	case s.salt != old.salt:
		return pb.Difference_DIFFERENCE_SALT
	case s.model != old.model:
		return pb.Difference_DIFFERENCE_MODEL
	}
	return 0
}

// headDifference is zero if all that comes before the messages is the same.
func (s *Sketch) headDifference(old *Sketch) pb.Difference {
	switch {
	case s.system != old.system:
		return pb.Difference_DIFFERENCE_SYSTEM_PROMPT
	case s.tools != old.tools && s.sortedTools == old.sortedTools:
		return pb.Difference_DIFFERENCE_TOOL_ORDER
	case s.tools != old.tools && s.tools == 0:
		return pb.Difference_DIFFERENCE_TOOLS_REMOVED
	case s.tools != old.tools:
		return pb.Difference_DIFFERENCE_TOOLS
	case s.date != old.date:
		return pb.Difference_DIFFERENCE_DATE
	case s.options != old.options:
		return pb.Difference_DIFFERENCE_TEMPLATE_OPTIONS
	}
	return 0
}
