// Package evaltest runs lm-evaluation-harness against a real model. make test-eval sets it up.
package evaltest

import (
	"encoding/json"
	"math"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
	"github.com/terrace-kv/terrace/internal/testutil/testproc"
)

const (
	// answers is the number in testdata/questions.jsonl: three for each question.
	answers = 60
	// These bound the difference from transformers in an answer's log-likelihood, in nats.
	// Terrace's KV and operands are BF16, and the reference is float32.
	worstTolerance, meanTolerance = 0.25, 0.06
)

// scores is one run of the harness.
type scores struct {
	Accuracy           float64   `json:"accuracy"`
	NormalizedAccuracy float64   `json:"normalized_accuracy"`
	LogLikelihoods     []float64 `json:"log_likelihoods"`
	// Greedy says of each answer whether greedy decoding would give it.
	Greedy []bool `json:"greedy"`
}

func TestLmEvalScoresAsItDoesWithTransformersColdAndCached(t *testing.T) {
	python := os.Getenv("TERRACE_TEST_EVAL_PYTHON")
	if python == "" {
		t.Skip("run make test-eval")
	}
	model := testmodel.Real(t)
	url, _ := testproc.Serve(t, "--model", model, "--served-model-name", model, "--data-dir", t.TempDir(), "--prefill=0", "--cpu-threads=1",
		"--page-size=16", "--context-length=2048", "--device-cache=256MiB", "--ram-cache=256MiB", "--disk-cache=1GiB")

	out := filepath.Join(t.TempDir(), "scores.json")
	harness := exec.CommandContext(t.Context(), python, "../../scripts/run_lm_eval.py",
		"--model", model, "--url", url, "--questions", "testdata/questions.jsonl", "--out", out)
	harness.Env = append(os.Environ(), "HF_HUB_OFFLINE=1", "HF_DATASETS_CACHE="+t.TempDir())
	if output, err := harness.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	data, err := os.ReadFile(out)
	if err != nil {
		t.Fatal(err)
	}
	var runs struct{ Transformers, Cold, Cached scores }
	if err := json.Unmarshal(data, &runs); err != nil {
		t.Fatal(err)
	}

	expectNear(t, runs.Cold, runs.Transformers)
	if !reflect.DeepEqual(runs.Cached, runs.Cold) {
		t.Errorf("the cached run gave\n%+v, and the cold one\n%+v", runs.Cached, runs.Cold)
	}
	if cachedTokens(t, url, "Question: What is the capital of France?\nAnswer: Paris") < 10 {
		t.Error("the harness's prompts were not cached")
	}
}

func expectNear(t *testing.T, got, want scores) {
	if len(got.LogLikelihoods) != answers || len(want.LogLikelihoods) != answers {
		t.Fatalf("there are %d and %d answers", len(got.LogLikelihoods), len(want.LogLikelihoods))
	}
	var worst, mean float64
	for i, right := range want.LogLikelihoods {
		difference := math.Abs(got.LogLikelihoods[i] - right)
		worst = max(worst, difference)
		mean += difference / answers
	}
	t.Logf("accuracy %.2f and normalised %.2f, where transformers has %.2f and %.2f", got.Accuracy, got.NormalizedAccuracy, want.Accuracy, want.NormalizedAccuracy)
	t.Logf("log-likelihoods differ by %.4f on average, and by at most %.4f", mean, worst)
	if got.Accuracy != want.Accuracy || got.NormalizedAccuracy != want.NormalizedAccuracy {
		t.Error("the accuracy differs")
	}
	if !(worst <= worstTolerance && mean <= meanTolerance) {
		t.Error("that is over the tolerance")
	}
	if !slices.Equal(got.Greedy, want.Greedy) {
		t.Errorf("the greedy answers are\n%v, want\n%v", got.Greedy, want.Greedy)
	}
}

func cachedTokens(t *testing.T, url, prompt string) int {
	body, err := json.Marshal(map[string]any{"prompt": prompt, "max_tokens": 1})
	if err != nil {
		t.Fatal(err)
	}
	response, err := http.Post(url+"/v1/completions", "application/json", strings.NewReader(string(body)))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	var reply struct {
		Terrace struct{ Cached struct{ Device int } }
	}
	if err := json.NewDecoder(response.Body).Decode(&reply); err != nil {
		t.Fatal(err)
	}
	return reply.Terrace.Cached.Device
}
