package batch

import (
	"errors"
	"slices"
	"testing"

	"github.com/terrace-kv/terrace/internal/prompt/grammar"
)

// wantRestricted is the checker's reply to a job without a grammar.
func wantRestricted(job Job) (reply []int32) {
	var h int32
	for _, token := range job.Prompt {
		h = prefixHash(h, token)
	}
	mayPick := func(id int32) bool {
		tooSoon := len(reply) < job.MinTokens && slices.Contains(job.StopTokens, id)
		return !tooSoon && (job.AllowedTokens == nil || slices.Contains(job.AllowedTokens, id))
	}
	for len(reply) < job.MaxTokens {
		draw := h
		for !mayPick(draw % vocab) {
			draw = prefixHash(draw, 0)
		}
		reply = append(reply, draw%vocab)
		if slices.Contains(job.StopTokens, draw%vocab) {
			break
		}
		h = prefixHash(h, draw%vocab)
	}
	return reply
}

func TestStopTokensAreBarredForExactlyMinTokens(t *testing.T) {
	var mostTokens []int32
	for id := range int32(vocab - 100) {
		mostTokens = append(mostTokens, id)
	}
	eachOf(t, []int{0, recurrent}, func(t *testing.T, window int) {
		l := newLoop(t, newStore(t), window, 2, roomy)
		for minTokens := range 12 {
			job := Job{Prompt: text(10, int32(minTokens)), MaxTokens: 30, MinTokens: minTokens}
			// With few stop tokens, the drafts are right up to the first that may come. With many, the bar decides each token.
			few := wantReply(job.Prompt, minTokens+1)[minTokens:]
			for _, job.StopTokens = range [][]int32{few, mostTokens} {
				want := wantRestricted(job)
				for _, cut := range []int{0, minTokens / 2, minTokens} {
					job.Emitted = want[:cut]
					got, finish, err := l.reply(t.Context(), job)
					if err != nil || finish != Stop || !slices.Equal(got, want[cut:]) {
						t.Errorf("min_tokens %d, resumed at %d: got %v, want %v: %v", minTokens, cut, got, want[cut:], err)
					}
				}
			}
		}
	})
}

func TestMinTokensLeavesAStreamItsDraftsAndQueuedSteps(t *testing.T) {
	job := Job{Prompt: text(10, 1), MaxTokens: 60, MinTokens: 60, StopTokens: []int32{endToken}}
	t.Run("drafting", func(t *testing.T) {
		out, err := newLoop(t, newStore(t), 0, 2, roomy).run(t.Context(), job)
		if err != nil || out.accepted == 0 {
			t.Errorf("%d drafts were accepted: %v", out.accepted, err)
		}
	})
	t.Run("pipelined", func(t *testing.T) {
		l := newLoop(t, newStore(t), 0, 2, roomy)
		_, err := l.run(t.Context(), job)
		if err != nil || l.config.Runner.(*pipelined).repeats.Load() == 0 {
			t.Errorf("no step was queued ahead: %v", err)
		}
	})
}

func TestOnlyAllowedTokensArePicked(t *testing.T) {
	eachOf(t, []int{0}, func(t *testing.T, window int) {
		l := newLoop(t, newStore(t), window, 2, roomy)
		job := Job{Prompt: text(10, 1), MaxTokens: 40, MinTokens: 9, AllowedTokens: []int32{3, 999, endToken}, StopTokens: []int32{endToken}}
		got, _, err := l.reply(t.Context(), job)
		if want := wantRestricted(job); err != nil || !slices.Equal(got, want) {
			t.Errorf("got %v, want %v: %v", got, want, err)
		}
		job.AllowedTokens = []int32{vocab}
		if _, _, err := l.reply(t.Context(), job); !errors.Is(err, ErrInvalid) {
			t.Errorf("a token outside the vocabulary gave %v", err)
		}
	})
}

func TestMinTokensAndAllowedTokensUnderAGrammar(t *testing.T) {
	l := newLoop(t, newStore(t), 0, 2, roomy)
	digits := grammar.JSON(`{"type":"integer","minimum":1,"maximum":99999}`)
	for _, c := range []struct {
		name      string
		minTokens int
		allowed   []int32
		want      []int32
	}{
		{"the text goes on while it can", 4, []int32{'7', endToken}, []int32{'7', '7', '7', '7'}},
		{"the text ends where it must", 50, []int32{'7', endToken}, []int32{'7', '7', '7', '7', '7', endToken}},
		{"a stop token need not be listed", 0, []int32{'7'}, []int32{'7', '7', '7', '7', '7', endToken}},
	} {
		job := constrained(t, digits, 1, endToken)
		job.MinTokens = c.minTokens
		job.AllowedTokens = c.allowed
		got, finish, err := l.reply(t.Context(), job)
		if err != nil || finish != Stop || !slices.Equal(got[:min(len(got), len(c.want))], c.want) {
			t.Errorf("%s: got %v, finish %d: %v", c.name, got, finish, err)
		}
	}
	job := constrained(t, grammar.Text("ok"), 1, endToken)
	job.AllowedTokens = []int32{'o'}
	if _, _, err := l.reply(t.Context(), job); !errors.Is(err, ErrInvalid) || !errors.Is(err, errNoAllowedToken) {
		t.Errorf("a dead end gave %v", err)
	}
}
