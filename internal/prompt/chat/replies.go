package chat

import (
	"hash/maphash"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/terrace-kv/terrace/internal/prompt/fair"
)

// A client gets a reply as reasoning, text and calls, and those do not say how the model spelled
// them: its white space, its choice of tag, or the order of a call's keys. Clients also parse
// arguments and serialise them anew. So a template's version of a reply may differ from the
// model's, and miss the cache. Recent replies are therefore kept as they were generated.

const (
	replyBytes = 64 << 20
	// replyOverhead is what the cache and its own fields take for a reply.
	replyOverhead = 256
	// repliesPerPlace is how many answers to one request are kept, as from n choices or from retries.
	repliesPerPlace = 16
)

// spelling is one reply as it was generated.
type spelling struct {
	// meaning is the hash of the reply as a message.
	meaning uint64
	// text is marked, and starts with the lead that its prompt ended with.
	text string
}

// replies has one template's recent replies by their place. It is safe for concurrent use.
type replies struct{ *replyCache }

// replyCache may hold the replies of several templates.
type replyCache struct {
	mu      sync.Mutex
	byPlace *fair.Cache[replyKey, []spelling]
}

type replyKey struct {
	owner *replies
	place uint64
}

func newReplies() *replies {
	return &replies{&replyCache{byPlace: fair.New[replyKey, []spelling](replyBytes, nil)}}
}

// add keeps a reply. An earlier one that means the same stays instead, because a conversation may
// have gone on from it, and would miss from there on.
func (s *replies) add(tenant string, place uint64, reply spelling) {
	if len(reply.text) > replyBytes/(4*repliesPerPlace) {
		return // it would push out too many others
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	known, _ := s.byPlace.Get(tenant, replyKey{s, place})
	if slices.ContainsFunc(known, func(old spelling) bool { return old.meaning == reply.meaning }) {
		return
	}
	known = append([]spelling{reply}, known[:min(len(known), repliesPerPlace-1)]...)
	size := 0
	for _, each := range known {
		size += replyOverhead + len(each.text)
	}
	s.byPlace.Add(tenant, replyKey{s, place}, known, size)
}

func (s *replies) at(tenant string, place uint64) []spelling {
	s.mu.Lock()
	defer s.mu.Unlock()
	known, _ := s.byPlace.Get(tenant, replyKey{s, place})
	return known
}

// recall returns a request's messages, with the generated text of the replies that came back unchanged.
func (s *replies) recall(r Request, places []uint64) []Message {
	messages := r.Messages
	copied := false
	for i, m := range r.Messages {
		if m.Role != "assistant" {
			continue
		}
		known := s.at(r.Tenant, places[i])
		if len(known) == 0 {
			continue
		}
		sent := meaning(m)
		found := slices.IndexFunc(known, func(reply spelling) bool { return reply.meaning == sent })
		if found < 0 {
			continue
		}
		if !copied {
			messages = slices.Clone(messages)
			copied = true
		}
		messages[i].generated = known[found].text
	}
	return messages
}

// meaning hashes a reply so that trimming its texts, or serialising its arguments anew, makes no difference.
func meaning(m Message) uint64 {
	sum := maphash.Comparable(placeSeed, [2]string{strings.TrimSpace(m.Reasoning), strings.TrimSpace(m.Content)})
	for _, call := range m.ToolCalls {
		sum = maphash.Comparable(placeSeed, [3]uint64{sum, maphash.String(placeSeed, call.Name), maphash.Bytes(placeSeed, canonicalArguments(call))})
	}
	return sum
}

// canonicalArguments returns a call's arguments as in RFC 8785, or as they are if they are not JSON.
func canonicalArguments(call ToolCall) []byte {
	value := jsontext.Value(call.Arguments).Clone()
	if value.Kind() == '"' {
		value, _ = jsontext.AppendUnquote(nil, value) // which mends what it complains of
	}
	if len(value) == 0 || string(value) == "null" {
		return []byte("{}")
	}
	_ = value.Canonicalize(jsontext.CanonicalizeRawInts(false)) // a failure leaves it as it was
	return value
}
