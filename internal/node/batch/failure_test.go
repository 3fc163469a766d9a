package batch

import (
	"errors"
	"testing"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/transfer/device"
)

// brokenRunner fails every step.
type brokenRunner struct{ engine.Runner }

func (brokenRunner) Step(device.Buffer, []engine.Seq) ([]sample.Token, error) {
	return nil, errors.New("lower --chunked-prefill-size")
}

func TestAFailedStepsErrorIsKeptAsTheCause(t *testing.T) {
	config := newLoop(t, newStore(t), 0, 1, roomy).Config()
	config.Runner = brokenRunner{newChecker(shape(0))}
	l, err := New(config)
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close(t.Context())
	var out result
	err = l.Generate(t.Context(), Job{Prompt: text(5, 1), Sampling: &sample.Params{}, MaxTokens: 1}, out.caller())
	if cause := redact.Of(err); cause != "a step failed: lower --chunked-prefill-size" {
		t.Errorf("got %q", cause)
	}
}
