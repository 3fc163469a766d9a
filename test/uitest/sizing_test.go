//go:build browser

package uitest_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/gateway/admin/inspect"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

func TestSizingShowsWhatOtherCachesWouldHit(t *testing.T) {
	t.Parallel()
	// Eight prompts of 14 pages take turns, and the device has room for 64 pages and the RAM for 48.
	s := teststack.Start(t, teststack.Options{Context: 256, RAMBytes: 48 << 12})
	for _, letter := range "abcdefghabcdefgh" {
		send(t, s, "", strings.Repeat(string(letter), 14))
	}
	awaitLogged(t, s, "", 16)
	var sizing inspect.Sizing
	ask(t, s.URL+"/v1/sizing?since=1h", "", nil, &sizing)
	if len(sizing.Changes) != 6 || sizing.Infinite.PrefillSecondsSaved <= 0 {
		t.Fatalf("a larger cache would not help: %+v", sizing)
	}

	p := open(t, s.URL)
	p.shows("#sizing", fmt.Sprintf("This cache %.1f%%", 100**sizing.ActualHitRate), "An infinite cache 49.8% saves ", "Half Twice Four times")
	for i, change := range sizing.Changes {
		cell := fmt.Sprintf("#sizing tbody tr:nth-child(%d) td:nth-child(%d)", i/3+1, i%3+2)
		p.reads(cell, fmt.Sprintf("%.1f%% %d KiB ", 100*change.HitRate, change.Bytes>>10))
	}
	p.matches("#sizing tbody tr:last-child", `^RAM .* 49\.8% 768 KiB saves [\d.,]+ m?s$`)
	p.picture("sizing")
	p.fitsPhone()
}
