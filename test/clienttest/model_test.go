package clienttest_test

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
	"github.com/terrace-kv/terrace/internal/testutil/testproc"
)

// This downloads the model, which the other tests cannot.
func TestTheModelIsHere(t *testing.T) {
	_, err := os.Stat(filepath.Join(testmodel.Real(t), "config.json"))
	if err != nil {
		t.Error(err)
	}
}

// randomWord returns one of millions of words that a model cannot guess.
func randomWord() string {
	const consonants, vowels = "bdfgklmnprstvz", "aeiou"
	var word []byte
	for range 4 {
		word = append(word, consonants[rand.IntN(len(consonants))], vowels[rand.IntN(len(vowels))])
	}
	return string(word)
}

// session is one client's conversation with a real model.
type session struct {
	name, password string
	user           *user
	// turns has its requests so far.
	turns []exchange
}

// ask runs the client against a gateway, and returns its answer and its requests.
func (s *session) ask(t *testing.T, gateway, prompt string, resume bool) (string, []exchange) {
	t.Helper()
	r := record(t, gateway)
	s.user.url = r.url
	answer := clients[s.name].ask(s.user, message{text: prompt, resume: resume})
	turns := r.take()
	t.Logf("%s, %q: %q %.300q", s.name, prompt, turns, answer)
	if len(turns) == 0 {
		t.Fatalf("%s sent no request", s.name)
	}
	return answer, turns
}

// extend adds requests to the conversation. Each must find all whole pages of the one before cached.
func (s *session) extend(t *testing.T, turns []exchange) {
	t.Helper()
	for _, next := range turns {
		if len(s.turns) > 0 {
			last := s.turns[len(s.turns)-1]
			if next.Cached.Total() < last.PromptTokens/pageSize*pageSize {
				t.Errorf("%s: %q came after %q", s.name, next, last)
			}
		}
		s.turns = append(s.turns, next)
	}
}

func (s *session) doTask(t *testing.T, gateway string) {
	answer, turns := s.ask(t, gateway, "Read the file note.txt and tell me the password in it.", false)
	if !strings.Contains(answer, s.password) || !turns[len(turns)-1].hasToolResult() {
		t.Errorf("%s did not report the password %s from a tool's result", s.name, s.password)
	}
	if turns[0].PrefillNode == "" {
		t.Errorf("%s's first prompt was not handed off", s.name)
	}
	s.extend(t, turns)

	_, turns = s.ask(t, gateway, "Thank you.", true)
	s.extend(t, turns)
}

func (s *session) resumeAfterRestart(t *testing.T, gateway string) {
	last := s.turns[len(s.turns)-1]
	answer, turns := s.ask(t, gateway, "What was the password again?", true)
	if !strings.Contains(answer, s.password) {
		t.Errorf("%s did not recall the password %s", s.name, s.password)
	}
	if turns[0].Cached.Disk < last.PromptTokens/pageSize*pageSize {
		t.Errorf("%s found %d tokens on disk, after a prompt of %d", s.name, turns[0].Cached.Disk, last.PromptTokens)
	}
	s.extend(t, turns)

	_, turns = s.ask(t, gateway, "Say hello.", false)
	if turns[0].Cached.Total() < s.turns[0].PromptTokens/4 {
		t.Errorf("%s's new conversation found %d tokens cached", s.name, turns[0].Cached.Total())
	}
}

func TestRealModelDoesATask(t *testing.T) {
	programs(t)
	args := []string{
		"--model", testmodel.Real(t), "--prefill=1", "--decode=1", "--data-dir", t.TempDir(), "--context-length=8192",
		"--device-cache=640MiB", "--ram-cache=512MiB", "--disk-cache=2GiB", `--override-generation-config={"temperature": 0}`,
	}
	var sessions []*session
	for _, name := range []string{"claude", "codex"} {
		s := &session{name: name, password: randomWord()}
		s.user = newUser(t, "", s.password)
		s.user.small = true
		sessions = append(sessions, s)
	}

	url, server := testproc.Serve(t, args...)
	for line := range strings.Lines(server.Log()) {
		if strings.Contains(line, "kernels=") || strings.Contains(line, "chat formats") {
			t.Log(strings.TrimSpace(line))
		}
	}
	for _, s := range sessions {
		s.doTask(t, url)
	}
	server.Stop()

	url, server = testproc.Serve(t, args...)
	for _, s := range sessions {
		s.resumeAfterRestart(t, url)
	}
	server.Stop()
}
