package cpu_test

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/cpu"
	"github.com/terrace-kv/terrace/internal/engine/model"
	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/internal/engine/trial"
	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
)

func newRig(t *testing.T, class string, threads int, p *engine.Program, pageSize, seqs int) *trial.Rig {
	rig := must(trial.New(must(cpu.New(class, threads)), p, engine.Limits{PageSize: pageSize, Tokens: 1024, Seqs: seqs, Context: 1024, Drafts: 64}))
	t.Cleanup(rig.Close)
	return rig
}

// fill computes tokens for a sequence, and moves it past them.
func fill(rig *trial.Rig, s *engine.Seq, tokens []int32) {
	if len(tokens) > 0 {
		must(rig.Runner.Step(rig.KV, []engine.Seq{{Tokens: tokens, Pos: s.Pos, Blocks: s.Blocks}}))
		s.Pos += len(tokens)
	}
}

func TestDraftsChangeNoToken(t *testing.T) {
	params := sample.Params{Temperature: 0.8, TopP: 0.9, Seed: 5, Frequency: 0.3, Presence: -2, Repetition: 1.2, Bias: map[int32]float32{9: 6}, Logprobs: true, Alternatives: 2}
	for i, name := range []string{"llama", "gemma3", "nanbeige", "smollm3", "granitemoe", "qwen3moe"} {
		m, ref := testmodel.Open(t, name)
		m.Program.KV.FP8 = i == 2
		for _, class := range cpu.Classes() {
			// With a plain reply to go by, it draft tokens some tokens of that and then wrong ones.
			reply := func(plain []sample.Token) (out []sample.Token) {
				rig := newRig(t, class, 2, m.Program, 16, 1)
				s, next := rig.Seqs[0], ref.Tokens[230]
				fill(rig, &s, ref.Tokens[:230])
				for s.Sample = sample.NewRequest(params, ref.Tokens[:231]); len(out) < 60; {
					s.Tokens = []int32{next}
					for _, token := range plain[min(len(out), len(plain)):min(len(out)+len(out)%7, len(plain))] {
						s.Tokens = append(s.Tokens, token.ID)
					}
					if plain != nil {
						s.Tokens = append(s.Tokens, ref.Tokens[:len(out)%19+1]...)
					}
					s.Drafts = len(s.Tokens) - 1
					for k, token := range must(rig.Runner.Step(rig.KV, []engine.Seq{s})) {
						out, next, s.Pos = append(out, token), token.ID, s.Pos+1
						s.Sample.Accept(next)
						if k == s.Drafts || next != s.Tokens[k+1] {
							break
						}
					}
				}
				return out[:60]
			}
			if plain := reply(nil); !reflect.DeepEqual(reply(plain), plain) {
				t.Errorf("%s, %s: drafts change the reply", name, class)
			}
		}
	}
}

func TestSharingAPrefixChangesNoLogit(t *testing.T) {
	// Each sequence takes so many tokens' pages from the one before, and then has its own.
	seqs := []struct{ shared, own, tokens, drafts int }{
		{0, 590, 1, 0}, {576, 0, 1, 0}, {528, 30, 9, 8}, {528, 3, 40, -1}, {288, 260, 3, 2}, {240, 20, 1, 0}, {0, 300, 1, 0}, {288, 1, 2, 0},
	}
	for i, name := range []string{"llama", "gemma3", "nanbeige", "smollm3", "granitemoe", "qwen3moe"} {
		m, ref := testmodel.Open(t, name)
		m.Program.KV.FP8 = i == 2
		layout := m.Program.KV.Layout(48)
		for threads, class := range cpu.Classes() {
			rig := newRig(t, class, 3-threads, m.Program, 48, len(seqs))
			var tokens []int32
			for i, c := range seqs {
				s := &rig.Seqs[i]
				tokens = slices.Concat(tokens[:c.shared], ref.Tokens[i:][:c.own])
				fill(rig, s, tokens)
				if i > 0 {
					copy(s.Blocks[0], rig.Seqs[i-1].Blocks[0][:c.shared/48*layout.PageBlocks(0)])
				}
				s.Tokens = ref.Tokens[:c.tokens]
				if c.drafts >= 0 {
					s.Sample, s.Drafts = &sample.Request{}, c.drafts
				}
			}
			step := func() (logits [][]float32) {
				for i := range rig.Seqs {
					rig.Seqs[i].Logits = make([]float32, rig.Seqs[i].Picks()*m.Config.Vocab)
					logits = append(logits, rig.Seqs[i].Logits)
				}
				must(rig.Runner.Step(rig.KV, rig.Seqs))
				return logits
			}
			want := step()
			for i, c := range seqs {
				rig.Seqs[i].Shared = c.shared
			}
			if !slices.EqualFunc(step(), want, slices.Equal) {
				t.Errorf("%s, %s: sharing changes the logits", name, class)
			}
			rig.Seqs[5].Shared += 48
			if _, err := rig.Runner.Step(rig.KV, rig.Seqs); err == nil {
				t.Error("a page that is not shared was taken to be")
			}
		}
	}
}

func TestDSparkMatchesItsReference(t *testing.T) {
	var ref struct {
		Positions   []int
		Guesses     [][]int32
		Logits      [][]float32
		Confidences [][]float32
	}
	dir := testmodel.Dir("qwen3-dspark")
	if err := json.Unmarshal(must(os.ReadFile(filepath.Join(dir, "reference.json"))), &ref); err != nil || len(ref.Positions) == 0 {
		t.Fatal(err)
	}
	plain, text := testmodel.Open(t, "qwen3")
	m := must(model.Open(testmodel.Dir("qwen3"), model.Options{Draft: dir}))
	defer m.Close()
	if m.Digest() == plain.Digest() {
		t.Error("pages with and without the draft's layers have the same keys")
	}
	d := m.Program.Draft
	for _, class := range cpu.Classes() {
		s := setup{class, 2, 32, 100, 1}
		if !slices.EqualFunc(logitsAt(m, s, text.Tokens, text.Positions), logitsAt(plain, s, text.Tokens, text.Positions), slices.Equal) {
			t.Errorf("%s: the draft changes the model's logits", class)
		}
		rig := newRig(t, class, 2, m.Program, 16, len(ref.Positions))
		var logits [][]float32
		for i, pos := range ref.Positions {
			s := &rig.Seqs[i]
			fill(rig, s, text.Tokens[:pos])
			s.Tokens, s.Sample, s.Logits = slices.Repeat([]int32{d.Mask}, d.Block), &sample.Request{}, make([]float32, d.Block*m.Config.Vocab)
			s.Tokens[0], logits = text.Tokens[pos], append(logits, s.Logits)
		}
		draftTokens := must(rig.Runner.(engine.Drafter).Draft(rig.KV, rig.Seqs))
		ids, confidences := slices.Concat(ref.Guesses...), slices.Concat(ref.Confidences...)
		worst := testmodel.Reference{Logits: ref.Logits}.Worst(logits)
		for i, g := range draftTokens {
			worst = max(worst, math.Abs(float64(g.Confidence-confidences[i])))
			if g.ID != ids[i] {
				t.Errorf("%s: guess %d is %d, not %d", class, i, g.ID, ids[i])
			}
		}
		t.Logf("%s: largest difference %.4f", class, worst)
		if !(worst <= smallTolerance) || len(draftTokens) != len(ids) {
			t.Errorf("%s: over the tolerance", class)
		}
	}
}

// The draft sees the embedding, the end of a pass and the last layer, and borrows the
// model's embedding. Its settings are in a section, as SGLang allows.
func TestADraftCanFollowAnyLayerOfALoopedModel(t *testing.T) {
	dir := t.TempDir()
	config := `{"architectures": ["DSparkDraftModel"], "hidden_size": 48, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2,
		"num_key_value_heads": 1, "head_dim": 32, "vocab_size": 331, "block_size": 3, "dflash_config": {"target_layer_ids": [-1, 1, 3], "mask_token_id": 5}}`
	if err := os.WriteFile(filepath.Join(dir, "config.json"), []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	plain, text := must(model.Open(testmodel.Dir("nanbeige"), model.Options{Random: true})), []int32{9, 8, 7, 6, 5, 4, 3}
	m, s := must(model.Open(testmodel.Dir("nanbeige"), model.Options{Draft: dir, Random: true})), setup{"auto", 1, 16, 4, 1}
	if !slices.Equal(logitsAt(m, s, text, []int{6})[0], logitsAt(plain, s, text, []int{6})[0]) {
		t.Error("the draft changes the model's logits")
	}
	// The rig's pages start as NaNs, so a row whose draft KV was skipped would show.
	rig := newRig(t, "auto", 1, m.Program, 16, 1)
	fill(rig, &rig.Seqs[0], text)
	rig.Seqs[0].Tokens, rig.Seqs[0].Sample, rig.Seqs[0].Logits = []int32{1, 5, 5}, &sample.Request{}, make([]float32, 3*331)
	draftTokens := must(rig.Runner.(engine.Drafter).Draft(rig.KV, rig.Seqs))
	if top := slices.Max(rig.Seqs[0].Logits); len(draftTokens) != 3 || !(top > 0) {
		t.Errorf("guessed %v, with a top logit of %v", draftTokens, top)
	}
}
