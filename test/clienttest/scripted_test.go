package clienttest_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/terrace-kv/terrace/internal/prompt/chat"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

const summary = "The user asked for the password in note.txt, which is swordfish, and pasted a picture."

// conversation is one client's, with a scripted model.
type conversation struct {
	t        *testing.T
	client   client
	format   format
	user     *user
	stack    *teststack.Stack
	recorder *recorder
	// last is the request that the next one should extend.
	last exchange
	// logged has the log's conversation for each request since the client last began one, but for titles.
	logged []string

	mu sync.Mutex
	// replies are the model's next ones. Titles and summaries are not among them.
	replies []reply
}

func startConversation(t *testing.T, cl client, f format) *conversation {
	c := &conversation{t: t, client: cl, format: f}
	c.stack = teststack.Start(t, teststack.Options{Context: contextLength, PageSize: pageSize, Chat: chat.Options{Path: f.template}})
	c.stack.Script(func(prompt string) string { return f.write(c.nextReply(prompt), prompt) })
	c.recorder = record(t, c.stack.URL)
	c.user = newUser(t, c.recorder.url, "swordfish")
	return c
}

func (c *conversation) asksForTitle(text string) bool {
	return c.client.asksForTitle != "" && strings.Contains(text, c.client.asksForTitle)
}

func (c *conversation) nextReply(prompt string) reply {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.asksForTitle(prompt):
		return reply{reasoning: "It needs a name.", text: "A password"}
	case strings.Contains(prompt, c.client.asksForSummary):
		// Claude Code asks again unless the summary has these tags.
		return reply{reasoning: "I will be brief.", text: "<summary>" + summary + "</summary>"}
	case len(c.replies) == 0:
		c.t.Errorf("the script has no reply left for a prompt that ends in %q", prompt[max(len(prompt)-500, 0):])
		return reply{reasoning: "I am lost.", text: "Sorry."}
	}
	next := c.replies[0]
	c.replies = c.replies[1:]
	return next
}

// ask runs the client, which must show the last reply. It returns what the client printed, and its requests but for titles.
func (c *conversation) ask(m message, replies ...reply) (string, []exchange) {
	c.t.Helper()
	c.mu.Lock()
	c.replies = replies
	c.mu.Unlock()
	printed := c.client.ask(c.user, m)
	exchanges := slices.DeleteFunc(c.recorder.take(), func(x exchange) bool { return c.asksForTitle(x.body) })
	c.t.Logf("%q: %q", m.text, exchanges)
	for _, x := range exchanges {
		c.logged = append(c.logged, x.Request.Conversation)
	}
	answer := replies[len(replies)-1].text
	if !strings.Contains(printed, answer) || len(exchanges) < len(replies) {
		c.t.Fatalf("after %d requests the client printed %q, want %q after %d", len(exchanges), printed, answer, len(replies))
	}
	return printed, exchanges
}

// extend checks that each request found the whole prompt and reply before it on the device.
func (c *conversation) extend(exchanges ...exchange) {
	c.t.Helper()
	for _, x := range exchanges {
		if x.Cached.Device != c.last.end() {
			c.t.Errorf("%d tokens were on the device, want %d. %s\nThe prompts part at %+v",
				x.Cached.Device, c.last.end(), x.Why, c.recorder.parting(c.last, x))
		}
		c.last = x
	}
}

// missed checks that explain, given only the request's id, names the difference that the client made.
func (c *conversation) missed(x exchange, difference string) {
	c.t.Helper()
	c.t.Logf("a miss of the client's making: %s", x.Why)
	if x.Cause == nil || x.Cause.Difference != difference {
		c.t.Errorf("explain gave the cause %+v, want %s. The prompts part at %+v", x.Cause, difference, c.recorder.parting(c.last, x))
	}
}

// promptHas checks that the model's last prompt has each of these texts.
func (c *conversation) promptHas(texts ...string) {
	c.t.Helper()
	for _, text := range texts {
		if !strings.Contains(c.stack.Prompt(), text) {
			c.t.Errorf("the prompt lacks %q", text)
		}
	}
}

// showed checks that a client that prints reasoning has printed this.
func (c *conversation) showed(printed, reasoning string) {
	c.t.Helper()
	if c.client.printsReasoning && !strings.Contains(printed, reasoning) {
		c.t.Errorf("the client printed %q, without the reasoning %q", printed, reasoning)
	}
}

// foundTheHead checks that a request found the tools and the system prompt cached.
func (c *conversation) foundTheHead(x exchange) {
	c.t.Helper()
	head, _, _ := strings.Cut(c.stack.Prompt(), "<|im_end|>\n<|im_start|>user")
	// Each byte and each control token is one token.
	tokens := len(strings.NewReplacer("<|im_start|>", ".", "<|im_end|>", ".").Replace(head))
	if x.Cached.Device < int64(tokens) {
		c.t.Errorf("%d of the head's %d tokens were cached. %s", x.Cached.Device, tokens, x.Why)
	}
}

// logTokens is the size of a tool's result that makes the conversation worth compacting.
const logTokens = 9000

// toolLoop has a call after text, and then two calls at once.
func (c *conversation) toolLoop() {
	const line = "Nothing happened in this hour, and nobody came to the door.\n"
	c.user.write(c.user.path("log.txt"), strings.Repeat(line, logTokens/len(line)))
	c.user.write(c.user.path("hint.txt"), "Try the other two files.\n")
	read := func(name string) call { return c.client.read(c.user.path(name)) }
	printed, exchanges := c.ask(message{text: "Find the password."},
		reply{reasoning: "I must look.", text: "I will read the hint.", calls: []call{read("hint.txt")}},
		reply{reasoning: "Two files are left.\n\nI can read both.", calls: []call{read("log.txt"), read("note.txt")}},
		reply{reasoning: "The note has it.", text: "It is swordfish."},
	)
	c.last = exchanges[0]
	c.extend(exchanges[1:]...)
	c.promptHas("I must look.", "Try the other two files.", "I can read both.", line, "The password is swordfish.")
	c.showed(printed, "The note has it.")
}

func (c *conversation) pasteImage() {
	_, exchanges := c.ask(message{text: "What is in this picture?", image: c.user.drawImage(), resume: true},
		reply{reasoning: "No picture reached me.", text: "I cannot tell."})
	c.extend(exchanges...)
	if !strings.Contains(c.last.body, pngStart) {
		c.t.Error("the client did not send the image")
	}

	_, exchanges = c.ask(message{text: "Never mind.", resume: true}, reply{reasoning: "That is easy.", text: "As you wish."})
	c.extend(exchanges...)
	c.promptHas("cannot see", "The note has it.", "No picture reached me.")
	if strings.Contains(c.stack.Prompt(), pngStart) {
		c.t.Error("the image's bytes are in the prompt")
	}
}

// compact tells the client a context length that the conversation has outgrown, so that it compacts by itself.
func (c *conversation) compact() {
	c.user.window = c.client.windowFor(int(c.last.end()) - logTokens/4)
	_, exchanges := c.ask(message{text: "What was the password?", resume: true}, reply{reasoning: "The summary has it.", text: "Still swordfish."})
	if len(exchanges) != 2 || !strings.Contains(exchanges[0].body, c.client.asksForSummary) {
		c.t.Fatalf("got %d requests, want one for a summary and one for the answer", len(exchanges))
	}
	summarising, compacted := exchanges[0], exchanges[1]
	if c.client.summaryMiss == "" {
		c.extend(summarising)
	} else {
		c.missed(summarising, c.client.summaryMiss)
	}
	c.promptHas(summary)
	c.missed(compacted, "history_shortened")
	c.foundTheHead(compacted)
	c.last = compacted

	printed, exchanges := c.ask(message{text: "Check it.", resume: true, unstreamed: true},
		reply{reasoning: "I will look again.", calls: []call{c.client.read(c.user.path("note.txt"))}},
		reply{reasoning: "Nothing has changed.", text: "It is the same."},
	)
	c.extend(exchanges...)
	c.promptHas("The summary has it.", "I will look again.")
	c.showed(printed, "Nothing has changed.")
}

// takeLogged returns the one conversation that the log has for the requests since it was last called.
func (c *conversation) takeLogged() string {
	c.t.Helper()
	logged := c.logged
	c.logged = nil
	if slices.ContainsFunc(logged, func(hash string) bool { return hash == "" || hash != logged[0] }) {
		c.t.Errorf("the log has the conversations %q for the requests of one", logged)
	}
	return logged[0]
}

func (c *conversation) startAnother() {
	var earlier string
	if c.client.namesConversations {
		earlier = c.takeLogged()
	}
	_, exchanges := c.ask(message{text: "Say hello."}, reply{reasoning: "A greeting.", text: "Hello."})
	c.foundTheHead(exchanges[0])
	if c.client.namesConversations && c.takeLogged() == earlier {
		c.t.Errorf("the log has %q for both conversations", earlier)
	}
}

func TestEveryTurnHitsThroughCallsAnImageAndACompaction(t *testing.T) {
	programs(t)
	for _, name := range slices.Sorted(maps.Keys(clients)) {
		for _, formatName := range slices.Sorted(maps.Keys(formats)) {
			t.Run(fmt.Sprint(name, "/", formatName), func(t *testing.T) {
				t.Parallel()
				c := startConversation(t, clients[name], formats[formatName])
				c.toolLoop()
				c.pasteImage()
				c.compact()
				c.startAnother()
			})
		}
	}
}

// The AI SDK parses a call's arguments, and sends them back in the order of their schema.
func TestACallThatTheAISDKReorderedStillHits(t *testing.T) {
	programs(t)
	c := startConversation(t, clients["ai-sdk-compatible"], formats["hermes"])
	read := c.client.read(c.user.path("note.txt"))
	slices.Reverse(read.arguments)
	_, exchanges := c.ask(message{text: "Find the password."},
		reply{reasoning: "I must look.", calls: []call{read}},
		reply{reasoning: "The note has it.", text: "It is swordfish."},
	)
	c.last = exchanges[0]
	c.extend(exchanges[1])
}
