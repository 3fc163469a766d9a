package e2e_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"

	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
	"github.com/terrace-kv/terrace/internal/testutil/testproc"
)

// windowed returns a model with a window of 40 tokens, for --load-format=dummy. Its tokens are bytes.
func windowed(t testing.TB) string {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "config.json"), must(os.ReadFile(filepath.Join(testmodel.Dir("gemma3"), "config.json"))), 0o600); err != nil {
		t.Fatal(err)
	}
	return dir
}

// session is a user at a terminal. Its directives are:
//
//	serve          starts a stack with the input's flags, where HERE is the folder of the files
//	stop           stops it
//	file NAME      writes the input, where <N:text> is so many copies of the text, and RLO turns text round
//	send FILE [ROUTE [KEY]]
//	terrace        runs each line of the input
//
// Ids and keys are shown as REQ1 and KEY1, which later commands can use.
type session struct {
	t                *testing.T
	dir, data, model string
	stack            *process
	aliases          map[string]string
	counts           map[string]int
}

var (
	repeats = regexp.MustCompile(`<(\d+):([^>]*)>`)
	ids     = regexp.MustCompile(`\b(?:req_|chatcmpl-|cmpl-|msg_|resp_)([0-9a-f]{32})\w*|\b([0-9a-f]{12})(?:[0-9a-f]{52})?\b`)
	aliased = regexp.MustCompile(`\b(REQ|KEY)\d+\b`)
	times   = regexp.MustCompile(`\d{4}-\d\d-\d\d[ T]\d\d:\d\d:[\d.Z:+-]+\w|\b\d+ (second|minute)s? ago\b|\bnow\b|\b\d+\.\d{3}\b`)
	// A chain of responses is a conversation, whose hash follows from a request's id.
	chains  = regexp.MustCompile(`\b[0-9a-f]{16}\b`)
	columns = regexp.MustCompile(`(\S)  +`)
)

func (s *session) steady(out string) string {
	out = ids.ReplaceAllStringFunc(out, func(text string) string {
		match := ids.FindStringSubmatch(text)
		kind := "KEY"
		text = match[2]
		if match[1] != "" {
			text, kind = "req_"+match[1], "REQ"
		}
		if s.aliases[text] == "" {
			s.counts[kind]++
			s.aliases[text] = fmt.Sprint(kind, s.counts[kind])
			s.aliases[s.aliases[text]] = text
		}
		return s.aliases[text]
	})
	out = strings.NewReplacer(s.data, "DATA", s.stack.url, "URL", strings.TrimPrefix(s.stack.url, "http://"), "ADDRESS").Replace(out)
	out = chains.ReplaceAllString(out, "HASH")
	return columns.ReplaceAllString(times.ReplaceAllString(out, "TIME"), "$1  ")
}

func (s *session) send(file, route, key string) string {
	request := must(http.NewRequest(http.MethodPost, s.stack.url+route, must(os.Open(filepath.Join(s.dir, file)))))
	request.Header.Set("X-Api-Key", key)
	raw, err := http.DefaultClient.Do(request)
	r := read(s.t, raw, err)
	var reply struct {
		ID      string
		Terrace path
	}
	if json.Unmarshal([]byte(r.body), &reply) != nil || !strings.Contains(reply.ID, strings.TrimPrefix(raw.Header.Get("X-Request-Id"), "req_")) {
		s.t.Fatalf("got %d %v %s", r.status, raw.Header, r.body)
	}
	s.stack.awaitWritten("decode-0")
	return s.steady(reply.ID + " " + reply.Terrace.String())
}

func (s *session) terrace(line string) string {
	line = aliased.ReplaceAllStringFunc(line, func(alias string) string { return s.aliases[alias] })
	cmd := testproc.Command(s.t, testproc.Binary, append(strings.Fields(strings.ReplaceAll(line, "DATA", s.data)), "TERRACE_ADDR="+s.stack.url)...)
	cmd.Dir = s.dir
	out, code := testproc.Start(s.t, cmd).Wait()
	if code != 0 {
		out += fmt.Sprintf("[exit code %d]\n", code)
	}
	return s.steady(out)
}

func (s *session) run(_ *testing.T, d *datadriven.TestData) string {
	args := append(strings.Fields(strings.Trim(fmt.Sprint(d.CmdArgs), "[]")), "", "", "")
	switch d.Cmd {
	case "serve":
		flags := append([]string{"--load-format=dummy", "--served-model-name=org/tiny", "--page-size=32", "--prefill=0", "--cpu-kernels=portable"}, strings.Fields(d.Input)...)
		for i := range flags {
			flags[i] = strings.ReplaceAll(flags[i], "HERE", s.dir)
		}
		s.stack = serve(s.t, s.model, s.data, flags...)
	case "stop":
		s.stack.Stop()
	case "file":
		write(s.t, filepath.Join(s.dir, args[0]), repeats.ReplaceAllStringFunc(strings.ReplaceAll(d.Input, "RLO", "\u202e"), func(text string) string {
			match := repeats.FindStringSubmatch(text)
			return strings.Repeat(match[2], must(strconv.Atoi(match[1])))
		}))
	case "send":
		return s.send(args[0], "/v1/"+cmp.Or(args[1], "chat/completions"), args[2])
	case "terrace":
		var out string
		for line := range strings.Lines(d.Input) {
			// A blank line would end the directive's output.
			out += "$ terrace " + strings.TrimSpace(line) + "\n" + strings.ReplaceAll(s.terrace(line), "\n\n", "\n.\n")
		}
		return out
	default:
		d.Fatalf(s.t, "unknown directive")
	}
	return ""
}

// Run this with -rewrite to take the output as it is.
func TestTranscripts(t *testing.T) {
	datadriven.Walk(t, "testdata/transcripts", func(t *testing.T, file string) {
		t.Parallel()
		s := &session{t: t, dir: t.TempDir(), data: t.TempDir(), model: windowed(t), aliases: map[string]string{}, counts: map[string]int{}}
		datadriven.RunTest(t, file, s.run)
	})
}
