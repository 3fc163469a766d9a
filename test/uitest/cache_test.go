//go:build browser

package uitest_test

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
	"testing"

	"github.com/go-rod/rod/lib/input"

	"github.com/terrace-kv/terrace/internal/gateway/admin/inspect"
	"github.com/terrace-kv/terrace/internal/testutil/testproc"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
	"github.com/terrace-kv/terrace/internal/testutil/teststore"
	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/transfer"
)

// putRoots stores so many prefixes of one page, and returns their ids.
func putRoots(t *testing.T, store *teststore.Store, tenant, model string, n int) (ids []string) {
	t.Helper()
	pages := make([]kvstore.Page, n)
	for i := range pages {
		key := kvstore.Key(sha256.Sum256(fmt.Append(nil, tenant, model, i)))
		pages[i] = kvstore.Page{Key: key, Tenant: tenant, Model: kvstore.Model{Name: model, PageTokens: 16}, Data: transfer.Bytes(make([]byte, 64))}
		id := key.ID()
		ids = append(ids, hex.EncodeToString(id[:]))
	}
	if _, err := store.Dial(kvstore.Options{}).Put(t.Context(), pages); err != nil {
		t.Fatal(err)
	}
	return ids
}

// terrace runs a command against a gateway, and returns what it printed.
func terrace(t *testing.T, url string, args ...string) string {
	t.Helper()
	out, code := testproc.Start(t, testproc.Command(t, testproc.Binary, append(args, "--addr", url)...)).Wait()
	if code != 0 {
		t.Fatalf("exit code %d", code)
	}
	return strings.Join(strings.Fields(out), " ")
}

// The steps share a page, and each goes on from the one before.
func TestTheCacheIsShownAsItIs(t *testing.T) {
	t.Parallel()
	s := teststack.Start(t, teststack.Options{})
	p := open(t, s.URL)
	p.pass(healthSeconds)
	var pinned string

	p.step("the tree keeps up with the first prompts", func(t *testing.T) {
		p.reads("#tree", "No whole page is stored yet")
		send(t, s, "", "abcdefghijklmnopqrs")
		awaitPages(t, s, "", 19)
		awaitLogged(t, s, "", 1)
		p.pass(healthSeconds)
		p.reads("#tiers", "19 pages")
		p.reads("#tree", "0–304 RAM")
		p.reads("#requests", "cold")
		p.reads("#figures", "Requests served 1")
	})

	p.step("a row says which part of it is pinned", func(t *testing.T) {
		short := send(t, s, "", "ab")
		awaitLogged(t, s, "", 2)
		printed := terrace(t, s.URL, "cache", "pin", short.id)
		_, after, _ := strings.Cut(printed, "of prefix ")
		pinned, _, _ = strings.Cut(after, " ")
		p.pass(healthSeconds)
		p.reads("#tree", "2 of 19 pages pinned")
		p.reads("#pins", pinned+" org/tiny 0–32 ")
		p.click("#tree tbody button")
		p.shows("#explain", pinned, "0–32")
		p.Keyboard.MustType(input.Escape)
		for command, want := range map[string]string{"tree": "2 of 19 pages pinned, up to " + pinned, "pins": pinned + " store-0 0-32"} {
			if got := terrace(t, s.URL, "cache", command); !strings.Contains(got, want) {
				t.Errorf("terrace cache %s printed %s", command, got)
			}
		}
	})

	p.step("pins are not in use, and a hand-off is no hit", func(t *testing.T) {
		if r := send(t, s, "", strings.Repeat("z", 40)); r.Terrace.Computed != r.Usage.Prompt {
			t.Fatalf("the prompt hit: %+v", r)
		}
		var store inspect.TierStats
		testproc.Eventually(t, "the store is idle", func() bool {
			store = awaitPages(t, s, "", 59)
			return store.InUseBytes == store.PinnedBytes
		})
		if store.Hits < 40 {
			t.Fatalf("there was no hand-off: %+v", store)
		}
		p.pass(healthSeconds)
		p.reads("#tiers .tier:nth-child(2)", "8 KiB pinned", fmt.Sprintf("%d read", store.Hits))
		p.lacks("#tiers .tier:nth-child(2)", "in use", "hit")
		if got := terrace(t, s.URL, "cache", "stats"); !strings.Contains(got, "PINNED IN USE FREE PAGES READS") || !strings.Contains(got, " 8.0 KiB 0 B ") {
			t.Errorf("terrace cache stats printed %s", got)
		}
	})

	p.step("every pin can be reached, and found by its id", func(t *testing.T) {
		// The tree lists the oldest of equal roots first, so these pins are its last.
		roots := putRoots(t, s.Store, "a-tenant-with-a-rather-long-name", "org/tiny", 107)
		for _, id := range roots[55:] {
			ask(t, s.URL+"/v1/cache/pin", "", map[string]any{"prefix": id, "seconds": 3600}, new(any))
		}
		last := roots[len(roots)-1][:12]
		p.pass(healthSeconds)
		p.has("#pins tbody tr", 50)
		listed := p.text("#pins code")
		p.click(`[data-key="next pins"]`)
		p.has("#pins tbody tr", 3)
		listed += p.text("#pins code")
		for _, id := range append(roots[55:], pinned) {
			if !strings.Contains(listed, id[:12]) {
				t.Errorf("%s is not listed", id)
			}
		}

		p.reads("#tree tbody tr:last-child", "105 more 52 pinned pages")
		p.picture("pins")
		p.click("#tree tbody tr:last-child button")
		p.shows("#tree tbody tr:last-child", "19 more 19 pinned pages")
		p.click("#tree tbody tr:last-child button")
		p.has("#tree tbody tr", 109)
		p.reads("#tree", last)

		p.fill("#sought", " "+strings.ToUpper(pinned)+" ")
		p.shows("#explain", "pinned", pinned, "0–32 ")
		p.picture("prefix")
		p.click(`[data-key="in the tree"]`)
		p.has("#tree tbody tr", 1)
		p.reads("#tree", "2 of 19 pages pinned")
	})

	p.step("the tree fits a phone", func(t *testing.T) {
		send(t, s, "", "abcdefghijklmnopqrX")
		send(t, s, "", "abX")
		awaitPages(t, s, "", 59+107+2)
		p.click("#trail button")
		p.shows("#tree", "288–304", "a-tenant-with")
		p.fitsPhone()
		p.reads("#tree th", "Total")
		p.picture("pins-phone")
	})
}

func TestThePageIsAtTheRootAndAtUiWithASlash(t *testing.T) {
	t.Parallel()
	s := teststack.Start(t, teststack.Options{})
	p := open(t, s.URL)
	for _, address := range []string{p.base, strings.TrimSuffix(p.base, "/"), p.base + "ui/"} {
		p.pass(0)
		p.MustNavigate(address).MustWaitLoad()
		p.shows("#health", "✓ Serving")
		p.shows("#figures", "Failed or shed 0 and 0 bad requests")
	}
}
