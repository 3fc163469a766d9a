package reqlog

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// This file says what the log keeps of the names that a client gives its requests and conversations.

// plainID has no spaces, quotes or control characters, and starts with nothing that a spreadsheet or a shell's flag parser would act on.
var plainID = regexp.MustCompile(`^[0-9A-Za-z][0-9A-Za-z._:/=+@-]{0,127}$`)

// ClientID returns a client's id for a request as the log keeps it. One that does not look like
// an id could be text, so it becomes a hash. The result is its own ClientID.
func ClientID(id string) string {
	id = strings.TrimSpace(id)
	if id == "" || plainID.MatchString(id) {
		return id
	}
	sum := sha256.Sum256([]byte(id))
	return fmt.Sprintf("sha256:%x", sum[:8])
}

// Conversation is the hash of a tenant's id for a conversation. Zero is none.
type Conversation uint64

// NewConversation hashes an id, which may be empty. A response's id stands for the chain that it began.
func NewConversation(tenant, id string) Conversation {
	id = strings.TrimSpace(id)
	if id == "" {
		return 0
	}
	if first, ok := ParseID(id); ok {
		id = first.String()
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "terrace conversation %d:%s%s", len(tenant), tenant, id))
	return Conversation(max(binary.BigEndian.Uint64(sum[:]), 1))
}

// String has 16 hex digits, or is empty for none.
func (c Conversation) String() string {
	if c == 0 {
		return ""
	}
	return fmt.Sprintf("%016x", uint64(c))
}

// ParseConversation reads what String wrote. It returns zero for all else.
func ParseConversation(text string) Conversation {
	hash, err := strconv.ParseUint(text, 16, 64)
	if err != nil || len(text) != 16 {
		return 0
	}
	return Conversation(hash)
}
