package serve

import (
	"fmt"
	"testing"
)

func TestNodesTakeTheCardsThatHaveTheFewest(t *testing.T) {
	first := func(decode int, cards ...int) demand { return demand{cards: cards, decode: decode} }
	with := func(decode, prefill int, cards ...int) demand { return demand{cards, decode, &prefill} }
	for name, c := range map[string]struct {
		models []demand
		want   string
	}{
		"the CPU":                          {[]demand{first(1), with(1, 0)}, "[[-1 -1] [-1]]"},
		"one card":                         {[]demand{first(2, 3)}, "[[3 3]]"},
		"one model in turn":                {[]demand{first(4, 2, 0, 1)}, "[[2 0 1 2 0]]"},
		"two models on one card":           {[]demand{first(1, 0), with(1, 1, 0)}, "[[0] [0 0]]"},
		"a card each":                      {[]demand{first(1, 0, 1), with(1, 0, 0, 1)}, "[[0] [1]]"},
		"a card to spare":                  {[]demand{first(1, 0, 1, 2), with(1, 0, 0, 1, 2)}, "[[0 2] [1]]"},
		"a prefill node that is asked for": {[]demand{with(1, 1, 0, 1), with(1, 0, 0, 1)}, "[[0 1] [0]]"},
		"a later model names the first":    {[]demand{first(1, 0, 1), with(1, 0, 0)}, "[[1] [0]]"},
		"a named card among the others":    {[]demand{first(1, 0, 1, 2), with(1, 0, 1), with(1, 0, 0, 1, 2)}, "[[0] [1] [2]]"},
		"a model on the CPU takes no card": {[]demand{first(1, 0, 1), with(2, 0)}, "[[0 1] [-1 -1]]"},
	} {
		if got := fmt.Sprint(deal(c.models)); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
