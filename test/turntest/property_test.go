package turntest

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/prompt/chat"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

var (
	seed      = flag.Uint64("seed", 1, "the seed of the conversations")
	rounds    = flag.Int("rounds", 1, "how many conversations each template has in each API")
	templates = flag.String("templates", "", "a `glob` of templates to try in place of the usual ones")
)

const (
	turns    = 4
	pageSize = 32
	schema   = `{"type": "object", "required": ["path"], "properties": {"path": {"type": "string", "description": "Where"},
		"depth": {"type": "integer", "default": 1}, "all": {"type": "boolean"}, "skip": {"type": "array", "items": {"type": "string"}}}}`
)

var callClosing = regexp.MustCompile(`(</tool_call>|<tool_call\|>|\])$`)

// eachTemplate holds conversations with each template. odd lets the model and the client stray
// from the usual spelling, and gives the gateway its memory of replies.
func eachTemplate(t *testing.T, odd bool) {
	paths := must(filepath.Glob("testdata/*.jinja"))
	for _, name := range []string{"dated", "list", "turns", "harmony", "channels"} {
		paths = append(paths, sharedTemplates+name+".jinja")
	}
	groups := [][]string{paths}
	if *templates != "" { // together, they may have more tags than the vocabulary has room for
		groups = slices.Collect(slices.Chunk(must(filepath.Glob(*templates)), 1))
	}
	for _, group := range groups {
		s := start(t, teststack.Options{PageSize: pageSize}, group...)
		for _, path := range group {
			t.Run(filepath.Base(path), func(t *testing.T) { converse(t, s, path, odd) })
		}
	}
}

// Without a memory of replies, a gateway is like another one in its pool, or like itself after a restart.
func TestEachTurnExtendsTheLastOnAnyGatewayIfRepliesAreSpelledAsUsual(t *testing.T) {
	eachTemplate(t, false)
}

func TestEachTurnExtendsTheLastHoweverModelAndClientSpellAReply(t *testing.T) {
	eachTemplate(t, true)
}

func converse(t *testing.T, s *teststack.Stack, path string, odd bool) {
	use(s, chat.Options{Path: path, ForgetReplies: !odd})
	source := must(os.ReadFile(path))
	random := rand.New(rand.NewPCG(*seed, uint64(len(source))))
	m := model{Rand: random, template: s.Model.Template, odd: odd, reversed: bytes.Contains(source, []byte("hallucinations"))}
	// Each template meets every API, and thinking both on and off.
	first := random.IntN(2)
	for i := range *rounds * len(apis) {
		c := settings{thinking: (first+i)%2 == 0, single: random.IntN(4) == 0}
		runConversation(t, s, m, apis[i%len(apis)], c, fmt.Sprint("Conversation ", i))
	}
}

func runConversation(t *testing.T, s *teststack.Stack, m model, client api, c settings, question string) {
	history := []any{message("user", question)}
	if m.IntN(2) == 0 {
		history = slices.Insert(history, 0, any(message("system", "Be brief.")))
	}
	mostCalls := min(m.IntN(6), 2)
	if c.single {
		mostCalls = min(mostCalls, 1)
	}
	var generated string // the last prompt and reply
	for turn := range turns {
		c.tools = nil
		for _, name := range []string{"find", "count"}[:min(2*mostCalls, 2)] {
			c.tools = append(c.tools, object{"type": "function", "name": name, "parameters": shuffled(m.Rand, decode[any](schema))})
		}
		written := make(chan string, 1)
		s.Script(func(prompt string) string {
			reply := m.reply(prompt, c.thinking, mostCalls)
			written <- prompt + reply
			return reply
		})
		body := client.request(c, history)
		if m.IntN(2) == 0 {
			body["stream"] = true
			if client.route == "/v1/chat/completions" {
				body["stream_options"] = object{"include_usage": true}
			}
		}
		response := post(t, s, client.route, body)

		if prompt := s.Prompt(); !strings.HasPrefix(prompt, generated) {
			same := 0
			for same < len(prompt) && prompt[same] == generated[same] {
				same++
			}
			t.Fatalf("%s, thinking %v, turn %d: after %q\nthe model wrote %.200q\nthe prompt has  %.200q",
				client.route, c.thinking, turn, prompt[max(same-100, 0):same], generated[same:], prompt[same:])
		}
		tokens := len(s.Model.Tokenizer.Encode(generated))
		if got := cachedTokens(response); got < (tokens-1)/pageSize*pageSize {
			t.Fatalf("%s, turn %d: %d of %d tokens hit in %q", client.route, turn, got, tokens, generated)
		}
		generated = <-written

		items, calls := client.echo(response, func(arguments string) string { return respelled(m, arguments) })
		history = append(history, items...)
		if c.single && calls > 0 { // the reply was ended before the model had closed its call
			generated = strings.TrimRight(callClosing.ReplaceAllString(generated, ""), "\n")
		}
		if calls == 0 || m.IntN(4) == 0 {
			history = append(history, message("user", m.sentence()))
		}
		if m.IntN(4) == 0 {
			history = append(history, message("system", "Remember."))
		}
	}
}

// respelled returns a call's arguments as a client may send them back.
func respelled(m model, arguments string) string {
	switch m.IntN(3) {
	case 0:
		return arguments
	case 1:
		if m.odd {
			return string(shuffled(m.Rand, decode[any](arguments)))
		}
	}
	var compact bytes.Buffer
	if err := json.Compact(&compact, []byte(arguments)); err != nil {
		panic(err.Error() + ": " + arguments)
	}
	return compact.String()
}

// shuffled serialises a value as a client with hash maps does.
func shuffled(random *rand.Rand, value any) json.RawMessage {
	fields, isObject := value.(object)
	if !isObject {
		return must(json.Marshal(value))
	}
	keys := slices.Sorted(maps.Keys(fields))
	members := make([]string, len(keys))
	for i, k := range random.Perm(len(keys)) {
		members[i] = fmt.Sprintf("%q:%s", keys[k], shuffled(random, fields[keys[k]]))
	}
	return []byte("{" + strings.Join(members, ",") + "}")
}
