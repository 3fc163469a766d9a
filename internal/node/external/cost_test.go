package external

import (
	"testing"
	"time"
)

func TestOneSlowPromptDoesNotMarkANodeForGood(t *testing.T) {
	var c computeCost
	now := time.Now()
	for _, step := range []struct {
		took time.Duration
		want float64
	}{{time.Second, 1}, {time.Minute, 2}, {time.Minute, 4}, {time.Second, 1}} {
		c.add(now, 1024*step.took, 1024)
		if got := c.each(now); got != step.want {
			t.Errorf("after %v a token, the cost is %v, want %v", step.took, got, step.want)
		}
	}
	if got := c.each(now.Add(costLife + time.Second)); got != 0 {
		t.Errorf("an old cost of %v is still reported", got)
	}
}
