package index

import (
	"testing"
	"time"

	"github.com/terrace-kv/terrace/kvstore"
)

// windowsOf names the window pages of "abc" as wa, wab and wabc.
func windowsOf(name string) []kvstore.ID { return chain("w" + name)[1:] }

// agedStore is full at minute 100, and has just evicted a page from minute 0. It holds
// "op" from minute 10, "mn" from minute 50, and "abcd" with its window from minute 100.
func agedStore() *Index {
	x := blocks(9, 0)
	for _, use := range []struct {
		name   string
		minute time.Duration
	}{{"z", 0}, {"op", 10}, {"mn", 50}, {"abcd", 100}} {
		x.Advance(int64(24*time.Hour + use.minute*time.Minute))
		putChainFor(x, "", use.name)
	}
	put(x, Page{ID: key("wabcd"), Parent: key("abcd"), Window: true})
	return x
}

func TestABranchThatAPromptLeftHasAQuarterOfItsTime(t *testing.T) {
	x := agedStore()
	x.Match(chain("ax"), windowsOf("ax"), 1)
	putChainFor(x, "", "ax")
	putChainFor(x, "", "1")
	expect(t, x, "op", "..")
	expect(t, x, "wabcd", "....r")
	putChainFor(x, "", "3456")
	expect(t, x, "abcd", "r...")
	expect(t, x, "mn", "rr")
}

func TestABranchKeepsItsTime(t *testing.T) {
	for name, lookUp := range map[string]func(*Index){
		"if the prompt only ends early":    func(x *Index) { x.Match(chain("ab"), windowsOf("ab"), 1) },
		"if another store gets the prompt": func(x *Index) { x.Match(chain("ax"), windowsOf("ax"), 1) },
		"if the model has no windows": func(x *Index) {
			x.Match(chain("ax"), nil, 0)
			putChainFor(x, "", "ax")
		},
		"if its conversation comes back": func(x *Index) {
			x.Match(chain("ax"), windowsOf("ax"), 1)
			putChainFor(x, "", "ax")
			x.Match(chain("abcde"), windowsOf("abcde"), 1)
		},
		"at a fork that is shared already": func(x *Index) {
			putChainFor(x, "", "ay")
			x.Match(chain("abcd"), windowsOf("abcd"), 1)
			x.Match(chain("ax"), windowsOf("ax"), 1)
			putChainFor(x, "", "ax")
		},
	} {
		t.Run(name, func(t *testing.T) {
			x := agedStore()
			lookUp(x)
			putChainFor(x, "", "123")
			expect(t, x, "abcd", "rrrr")
			expect(t, x, "wabcd", "....r")
		})
	}
}
