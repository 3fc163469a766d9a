package e2e_test

import (
	"slices"
	"testing"

	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
)

// Gemma 4's groups have layers of unequal size, so its pages leave the device without their blocks' spare room.
// Qwen3.5's windows are snapshots of its recurrent state.
func TestWindowsLastThroughAForkAndARestart(t *testing.T) {
	t.Parallel()
	for name, more := range map[string][]string{
		"gemma4":       {"--transport=shm"},
		"gemma4shared": {"--transport=shm", "--quantization=int8"},
		"qwen35":       {"--transport=tcp"},
		"gptoss":       {"--transport=tcp", "--quantization=int4"},
	} {
		t.Run(name, func(t *testing.T) {
			flags := append([]string{"--page-size=32", "--remote-prefill-min=100"}, more...)
			branch := func(theme int) []int { return slices.Concat(tokens(192, 1), tokens(70, theme)) }
			dir := t.TempDir()
			p := serve(t, testmodel.Dir(name), dir, flags...)
			cold := func(theme int, salt string) completion { return p.complete(branch(theme), `"cache_salt": "`+salt+`"`) }
			wantThird := cold(4, "third")
			wantFourth := cold(5, "fourth")
			wantFirst := p.complete(branch(2))
			// The second branch shows where prompts fork, so the window there is kept from now on.
			p.complete(branch(3))
			p.complete(branch(4)).expect(t, wantThird, `device=192 ram=0 disk=0 computed=70 prefill="" diverged`)
			p.awaitWritten("prefill-0", "decode-0")
			p.Stop()

			p = serve(t, testmodel.Dir(name), dir, flags...)
			p.complete(branch(5)).expect(t, wantFourth, `device=0 ram=0 disk=192 computed=70 prefill="" diverged`)
			p.complete(branch(2)).expect(t, wantFirst, `device=192 ram=0 disk=64 computed=6 prefill="" none`)
		})
	}
}
