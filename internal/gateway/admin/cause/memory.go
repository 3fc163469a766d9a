package cause

import (
	"slices"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
	"github.com/terrace-kv/terrace/internal/prompt/fair"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// Memory has the recent prompts. It is safe for concurrent use.
type Memory struct {
	mu sync.Mutex
	// own has each tenant's variants of an opening, newest first, which no other tenant can push out.
	own *fair.Cache[uint64, []*Sketch]
	// all has the same for all tenants together, to tell when only the tenant differs.
	all *simplelru.LRU[uint64, []*Sketch]
	// sent has the last prompts by their tokens, and ends by their last messages.
	sent *fair.Cache[uint64, *Sketch]
	ends *fair.Cache[uint64, *Sketch]
	// exchanges has them by their last reply, which a client may keep beside a summary of the rest.
	exchanges *fair.Cache[uint64, *Sketch]
	// latest has the last prompt in each namespace, and summaries the summaries that prompts have had.
	latest    *fair.Cache[[3]uint64, *Sketch]
	summaries *fair.Cache[uint64, struct{}]
}

// NewMemory returns an empty memory.
func NewMemory() *Memory {
	all, _ := simplelru.NewLRU[uint64, []*Sketch](openings, nil)
	return &Memory{
		own:       fair.New[uint64, []*Sketch](openings, nil),
		all:       all,
		sent:      fair.New[uint64, *Sketch](sentPrompts, nil),
		ends:      fair.New[uint64, *Sketch](sentPrompts, nil),
		exchanges: fair.New[uint64, *Sketch](sentPrompts, nil),
		latest:    fair.New[[3]uint64, *Sketch](openings, nil),
		summaries: fair.New[uint64, struct{}](openings, nil),
	}
}

// Add remembers a request's prompt.
func (m *Memory) Add(id reqlog.ID, s Sketch) {
	m.mu.Lock()
	defer m.mu.Unlock()
	s.id = id
	m.sent.Add(s.owner, s.exact(), &s, 1)
	m.latest.Add(s.owner, s.namespace(), &s, 1)
	if s.history.summary != 0 {
		m.summaries.Add(s.owner, s.history.summary, struct{}{}, 1)
	}
	if s.history.end != 0 {
		m.ends.Add(s.owner, s.history.end, &s, 1)
	}
	if s.history.exchange != 0 {
		m.exchanges.Add(s.owner, s.history.exchange, &s, 1)
	}
	for _, key := range s.lookupKeys {
		if key != 0 {
			own, _ := m.own.Peek(s.owner, key)
			m.own.Add(s.owner, key, s.prependTo(own), 1)
			all, _ := m.all.Peek(key)
			m.all.Add(key, s.prependTo(all))
		}
	}
}

// Reasoned notes that the reply to a prompt had reasoning.
func (m *Memory) Reasoned(s Sketch) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if sent, ok := m.sent.Peek(s.owner, s.exact()); ok {
		sent.reasoned = true
	}
}

// prependTo returns the variants of an opening with s as the newest.
func (s *Sketch) prependTo(known []*Sketch) []*Sketch {
	known = slices.DeleteFunc(known, func(old *Sketch) bool { return old.namespace() == s.namespace() && old.head() == s.head() })
	return append([]*Sketch{s}, known[:min(len(known), variants-1)]...)
}

// Sent returns the id of the last request that had this very prompt.
func (m *Memory) Sent(s Sketch) (reqlog.ID, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	sent, ok := m.sent.Peek(s.owner, s.exact())
	if !ok {
		return reqlog.ID{}, false
	}
	return sent.id, true
}

// Find returns how a prompt differs from the closest one, or nil if that explains no miss.
func (m *Memory) Find(s Sketch) *pb.Cause {
	m.mu.Lock()
	defer m.mu.Unlock()
	if shortening := m.findShortening(&s); shortening != nil {
		return shortening
	}
	for i, key := range s.lookupKeys {
		var closest *pb.Cause
		own, _ := m.own.Peek(s.owner, key)
		all, _ := m.all.Peek(key)
		for _, old := range slices.Concat(own, all) {
			namespace := s.namespaceDifference(old)
			head := s.headDifference(old)
			if i > 0 && head == pb.Difference_DIFFERENCE_TEMPLATE_OPTIONS { // which another conversation is free to choose
				head = 0
			}
			// A short first message, such as a greeting, does not make two system prompts versions of one.
			unrelated := i == 0 && old.system != s.system && !s.longOpening && old.edges[0] != s.edges[0] && old.edges[1] != s.edges[1]
			switch {
			case namespace == 0 && head == 0 && i == 0:
				return s.editOf(old)
			case namespace == 0 && head == 0: // it is a new conversation
				return nil
			case namespace != 0 && head != 0, unrelated: // no single difference explains the miss
			case closest == nil || closest.Difference == pb.Difference_DIFFERENCE_TENANT && namespace != pb.Difference_DIFFERENCE_TENANT:
				closest = &pb.Cause{Difference: namespace + head, Other: old.id[:]}
			}
		}
		if closest != nil {
			return closest
		}
	}
	return nil
}

// findShortening returns the cause if a client has just compacted or truncated the conversation.
// Such a prompt may share neither its first message nor its system prompt with the one before.
func (m *Memory) findShortening(s *Sketch) *pb.Cause {
	old, found := m.ends.Peek(s.owner, s.history.answered)
	if !found {
		old, found = m.exchanges.Peek(s.owner, s.history.exchange)
	}
	found = found && old.namespace() == s.namespace() && old.head() == s.head() && s.history.truncates(&old.history)
	if _, seen := m.summaries.Peek(s.owner, s.history.summary); !found && !seen && s.history.summary != 0 {
		old, found = m.latest.Peek(s.owner, s.namespace())
	}
	if !found {
		return nil
	}
	_, equal := s.history.edit(&old.history)
	return &pb.Cause{Difference: pb.Difference_DIFFERENCE_HISTORY_SHORTENED, Other: old.id[:], EqualMessages: uint32(equal)}
}

// editOf returns how a prompt differs from an earlier one that has the same head, or nil.
func (s *Sketch) editOf(old *Sketch) *pb.Cause {
	difference, equal := s.history.edit(&old.history)
	if difference == 0 {
		difference = s.breakFrom(old)
		equal = old.history.count
	}
	if difference == 0 {
		return nil
	}
	return &pb.Cause{Difference: difference, Other: old.id[:], EqualMessages: uint32(equal)}
}

// breakFrom says why a prompt parts from the pages of an earlier one, although none of its messages differs.
func (s *Sketch) breakFrom(old *Sketch) pb.Difference {
	if s.match.Tokens == 0 || old.match.Tokens == 0 {
		return 0
	}
	if s.match.Matched+s.match.PageTokens < min(old.match.Tokens, s.match.Tokens) {
		// The template wrote something else. An external engine's does not tell what date it printed.
		if s.day != old.day && s.date == hash("") {
			return pb.Difference_DIFFERENCE_DATE
		}
		return 0
	}
	reply := old.history.count
	if reply >= len(s.history.messages) || !s.history.messages[reply].reply {
		return 0
	}
	if old.reasoned && s.history.messages[reply].reasoning == 0 {
		return pb.Difference_DIFFERENCE_REASONING_DROPPED
	}
	return pb.Difference_DIFFERENCE_REPLY
}
