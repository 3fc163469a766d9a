package batch

import (
	"slices"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/kvstore"
)

// prefiller drives a scheduler as a prefill node's requests do, with nothing in the store.
type prefiller struct {
	scheduler
	t *testing.T
}

func newPrefiller(t *testing.T, blocks int) *prefiller {
	return &prefiller{newScheduler(new(shape(0)), Limits{Chunk: 32, SharedChunk: 32, Running: 1000, Queued: 1000}, blocks), t}
}

func (p *prefiller) add(tokens int, theme int32) *seq {
	s := newSeq(p.layout, kvstore.Namespace{}, Job{Prompt: text(tokens+1, theme)})
	if err := p.submit(s); err != nil {
		p.t.Fatal(err)
	}
	p.found(s, 0)
	return s
}

func (p *prefiller) step() {
	p.admitWaiting()
	for _, s := range p.active {
		if s.state == loading {
			s.kv.computed = s.kv.held * pageSize
			p.start(s)
		}
	}
	p.commit(p.plan(), nil, nil, false)
	if err := p.checkInvariants(); err != nil {
		p.t.Fatal(err)
	}
	for _, w := range p.takeWrites(1 << 30) {
		p.written(w, true)
	}
	for _, s := range slices.Clone(p.active) {
		if s.state == ended {
			p.leave(s)
		}
	}
}

// Short prompts keep coming, as fast as the engine can take them.
func TestShortPromptsPassALongOneThatStillFinishes(t *testing.T) {
	const chunk, longTokens = 32, 3200
	for name, blocks := range map[string]int{"with room": 1000, "when it fills the device": longTokens/pageSize + 1} {
		p := newPrefiller(t, blocks)
		long, shorts := p.add(longTokens, 0), []*seq{}
		p.step()
		for ; long.state != left; p.step() {
			if len(shorts) > 2*longTokens/chunk {
				t.Fatalf("%s: the long prompt has %d tokens left after twice its own time", name, long.pending())
			}
			shorts = append(shorts, p.add(chunk, int32(1+len(shorts))))
		}
		// Taking its pages needs a clearer lead than passing it.
		if passed := slices.IndexFunc(shorts, func(s *seq) bool { return s.state != left }); passed < longTokens/chunk-2-min(p.preemptions, 1) {
			t.Errorf("%s: only %d short prompts of %d passed", name, passed, len(shorts))
		}
	}
}

func TestAShortPromptThatSharesAPageWithALongOneStillPasses(t *testing.T) {
	p := newPrefiller(t, 1000)
	first, _ := p.add(1600, 1), p.add(3200, 2)
	p.step()
	short := p.add(pageSize+4, 2)
	for range 3 {
		p.step()
	}
	if short.state != left || first.state == left {
		t.Errorf("the short prompt is in state %v, and the first long one in %v", short.state, first.state)
	}

	// A decode node cannot hurry the leader's prefill node.
	p = newPrefiller(t, 1000)
	leader := p.add(3200, 2)
	p.admitWaiting()
	leader.beginHandOff()
	short, twin := p.add(pageSize+4, 2), p.add(3200, 2)
	p.admitWaiting()
	if short.state != loading || !twin.place.following {
		t.Errorf("the short prompt is in state %v, and the twin in %v", short.state, twin.state)
	}
}

func TestALongPromptThatWaitsForRoomGetsItsTurn(t *testing.T) {
	p := newPrefiller(t, 101)
	p.add(48, 1)
	p.step()
	long, passed := p.add(1600, 0), 0
	// A short prompt always holds a few pages, so the long one never fits by luck.
	for ; long.state == waiting && passed < 1000; passed++ {
		p.add(48, int32(2+passed))
		p.step()
	}
	if passed < 10 || passed > 1600/32 {
		t.Errorf("it was passed for %d steps", passed)
	}
}

// script is a Prefiller that runs one function for each report of progress.
type script []func() Progress

func (*script) Begin(Need) error { return nil }

func (s *script) Next() (Progress, string, error) {
	next := (*s)[0]
	*s = (*s)[1:]
	return next(), "", nil
}

func TestARequestThatAwaitsAPrefillYieldsItsRoom(t *testing.T) {
	eachShape(t, func(t *testing.T, window int) {
		store, prompt := newStore(t), text(190, 1)
		prefill, decode := newLoop(t, store, window, 1, roomy), newLoop(t, store, window, 1, roomy)
		r, err := decode.submit(Job{Prompt: prompt, Sampling: &sample.Params{}, MaxTokens: 1})
		if err != nil {
			t.Fatal(err)
		}
		defer r.close()
		expectHeld := func(tokens int, when string) {
			if held := r.heldTokens(); held != tokens {
				t.Errorf("it holds %d tokens %s", held, when)
			}
		}
		var out result
		caller := out.caller()
		caller.RemotePrefillMin = 1
		caller.Prefiller = &script{
			func() Progress {
				if err := prefill.Prefill(t.Context(), Job{Prompt: prompt}, func(Progress) error { return nil }); err != nil {
					t.Fatal(err)
				}
				return Progress{StoredTokens: 64}
			},
			func() Progress {
				expectHeld(64, "while there is room")
				decode.mustGenerate(t, text(150, 2), 5)
				return Progress{StoredTokens: 128}
			},
			func() Progress {
				expectHeld(0, "after yielding")
				return Progress{Done: true}
			},
		}
		if err := r.generate(t.Context(), caller); err != nil || out.loaded != 189 {
			t.Fatalf("the hand-off was lost: %v", err)
		}
		if !slices.Equal(out.reply, wantReply(prompt, 1)) {
			t.Errorf("got %v", out.reply)
		}
	})
}

func TestLoadTellsARouterOnlyWhatIsNew(t *testing.T) {
	l := newLoop(t, newStore(t), 0, 1, roomy)
	run := func(theme int32) {
		if _, err := l.run(t.Context(), Job{Prompt: text(190, theme), MaxTokens: 3, Marks: []uint64{uint64(theme)}}); err != nil {
			t.Fatal(err)
		}
		l.awaitWrites()
	}
	run(1)
	first := l.Load(0)
	run(2)
	if len(first.Served) == 0 || first.RoomTokens < 200 || first.Costs.Compute == 0 || first.Costs.Stream == 0 {
		t.Fatalf("got %v", first)
	}
	second := l.Load(first.ServedCount)
	older, newer := first.Served[len(first.Served)-1], second.Served[len(second.Served)-1]
	if second.Served[0].Marks[0] != 2 || older.Clock > second.EvictedBefore+2 || newer.Clock < second.EvictedBefore {
		t.Errorf("got %v, and then %v", first, second)
	}
}
