package gateway

import (
	"cmp"
	"net/http"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
	"github.com/terrace-kv/terrace/internal/gateway/jsonshape"
)

// This file finds the names that a client gives a request and its conversation. They serve only the log.

// The first header that a request has counts.
var (
	requestHeaders = []string{
		"X-Client-Request-Id", // OpenAI's name for it
		"X-Request-Id",        // from proxies, and clients of vLLM
		"X-Correlation-Id",
	}
	conversationHeaders = []string{
		"X-Claude-Code-Session-Id",
		"Session-Id", "Session_id", "Thread-Id", "Conversation_id", // from Codex, by version
		"X-Session-Id", "X-Session-Affinity", "X-Opencode-Session-Id", "X-Opencode-Session", // from OpenCode
		"X-Conversation-Id",
	}
)

const (
	// maxIDBytes bounds a field that is read as an id.
	maxIDBytes = 4 << 10
	// maxChains is how many responses' conversations a gateway remembers.
	maxChains = 1 << 16
)

// identity is what a client calls a request. Either part may be missing.
type identity struct {
	clientID     string
	conversation reqlog.Conversation
}

func firstHeader(header http.Header, names []string) string {
	for _, name := range names {
		if value := strings.TrimSpace(header.Get(name)); value != "" {
			return value
		}
	}
	return ""
}

// identifyByHeaders needs no body, so a request that is refused at once has its names too.
func (x *exchange) identifyByHeaders() {
	x.name(firstHeader(x.req.Header, requestHeaders), firstHeader(x.req.Header, conversationHeaders))
}

// name fills in the parts of the identity that are still missing.
func (x *exchange) name(request, conversation string) {
	x.conversation = cmp.Or(x.conversation, reqlog.NewConversation(x.tenant, conversation))
	x.clientID = cmp.Or(x.clientID, reqlog.ClientID(request))
	// Codex sends its conversation's id as each request's, and the log must have only a hash of that.
	namesConversation := reqlog.NewConversation(x.tenant, x.clientID) == x.conversation
	if namesConversation || x.clientID == strings.TrimSpace(conversation) || x.clientID == x.req.Header.Get("Thread-Id") {
		x.clientID = ""
	}
}

// chainLink is a tenant's response, which a later request may continue.
type chainLink struct {
	tenant string
	id     reqlog.ID
}

// chains has the conversation of each recent response of the Responses API.
type chains = lru.Cache[chainLink, reqlog.Conversation]

func newChains() *chains {
	c, _ := lru.New[chainLink, reqlog.Conversation](maxChains) // which fails only for a size below 1
	return c
}

// identifyByBody adds what the headers left out. The body may be malformed.
func (s *server) identifyByBody(x *exchange, path string, body []byte) {
	fields := jsonshape.Fields(body, "request_id", "rid", "metadata", "session_id", "prompt_cache_key", "previous_response_id", "store")
	metadata := jsonshape.Fields(fields["metadata"], "user_id", "session_id", "conversation_id")
	x.name(
		cmp.Or(shortString(fields["request_id"]), shortString(fields["rid"])),
		cmp.Or(sessionOfUser(shortString(metadata["user_id"])), shortString(metadata["session_id"]), shortString(metadata["conversation_id"]),
			shortString(fields["session_id"]), shortString(fields["prompt_cache_key"])))
	if path != "/v1/responses" {
		return
	}
	if previous, ok := reqlog.ParseID(shortString(fields["previous_response_id"])); ok {
		inherited, _ := s.chains.Get(chainLink{x.tenant, previous})
		x.conversation = cmp.Or(x.conversation, inherited, reqlog.NewConversation(x.tenant, previous.String()))
	}
	if string(fields["store"]) != "false" {
		x.conversation = cmp.Or(x.conversation, reqlog.NewConversation(x.tenant, x.id.String()))
		s.chains.Add(chainLink{x.tenant, x.id}, x.conversation)
	}
}

func shortString(value []byte) string {
	if len(value) > maxIDBytes {
		return ""
	}
	return jsonshape.String(value)
}

// sessionOfUser reads Claude Code's metadata.user_id, which is a JSON object, or in older versions
// ends with _session_ and the id. Other clients name a person there, which is no conversation.
func sessionOfUser(user string) string {
	if strings.HasPrefix(user, "{") {
		return jsonshape.StringField([]byte(user), "session_id")
	}
	_, session, _ := strings.Cut(user, "_session_")
	return session
}
