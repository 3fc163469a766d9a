//go:build browser

package uitest_test

import (
	"bytes"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/go-rod/rod/lib/input"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/terrace-kv/terrace/internal/gateway"
	"github.com/terrace-kv/terrace/internal/gateway/ui"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

func (p *tab) logIn(key string) {
	p.t.Helper()
	p.shows("#login", "needs a key")
	p.has("#key:focus", 1)
	p.MustInsertText(key)
	p.Keyboard.MustType(input.Enter)
}

func TestOnlyTheAdminKeyShowsData(t *testing.T) {
	t.Parallel()
	const admin = "clé-d'admin"
	s := teststack.Start(t, teststack.Options{Gateway: gateway.Config{AdminKey: admin, Tenants: map[string]string{"sk-alice": "alice"}}})
	send(t, s, "sk-alice", "abc")
	p := open(t, s.URL)
	p.failuresExpected = true
	locked := func(refusal string) {
		t.Helper()
		p.shows("#login", "needs a key", refusal)
		html := p.MustEval(`() => document.documentElement.outerHTML`).Str()
		kept := p.MustEval(`() => sessionStorage.length`).Int()
		for _, secret := range []string{"alice", "org/tiny", "decode-0", "store-0"} {
			if strings.Contains(html, secret) || kept > 0 {
				t.Errorf("the locked page has %s, or one of %d keys", secret, kept)
			}
		}
	}
	locked("")
	p.logIn("guess")
	locked("That key is wrong")
	p.picture("key")
	p.logIn("sk-alice")
	locked("a client's key")

	p.logIn(admin)
	p.shows("#requests", "alice")
	p.MustReload().MustWaitLoad()
	p.shows("#requests", "alice")
	p.shows("#tiers", "alice")
	if elsewhere := p.MustEval(`() => localStorage.length + document.cookie + location.search + document.querySelector("#key").value`).Str(); elsewhere != "0" {
		t.Errorf("outside sessionStorage there is %q", elsewhere)
	}

	// The key stops working, as when the gateway restarts with another.
	p.before(func(r *http.Request) { r.Header.Del("X-Api-Key") })
	locked("That key is wrong")
	p.before(nil)
	p.logIn(admin)
	p.shows("#requests", "alice")
	reloaded := p.WaitNavigation("load")
	p.click("#forget")
	reloaded()
	locked("")
}

func TestOthersTextStaysText(t *testing.T) {
	t.Parallel()
	hostile := func(where string) string {
		return `"'></script><img src=x onerror="window.ran=1"><x-` + where + `>&amp;` + strings.Repeat("W", 80)
	}
	s := teststack.Start(t, teststack.Options{
		Model: hostile("model"), NodeSuffix: hostile("node"),
		Gateway: gateway.Config{AdminKey: "admin", Tenants: map[string]string{"sk": hostile("tenant")}},
	})
	sent := send(t, s, "sk", "abc")
	awaitPages(t, s, "admin", 3)
	awaitLogged(t, s, "admin", 1)
	ask(t, s.URL+"/v1/cache/pin", "admin", map[string]any{"prefix": sent.id, "seconds": 3600}, new(any))
	p := open(t, s.URL)
	p.failuresExpected = true
	p.logIn("admin")
	p.shows("#setup", hostile("model"))
	p.shows("#nodes", hostile("node"))
	p.shows("#models", hostile("model"))
	for _, panel := range []string{"#tiers", "#tree", "#pins", "#requests"} {
		p.shows(panel, hostile("tenant"))
	}
	p.click("#requests tbody button")
	p.shows("#explain", hostile("tenant"), hostile("node"), hostile("model"))
	// The name passes whole through the field, the address and the query.
	p.click(`#explain [data-key^="tenant"]`)
	p.pass(1)
	p.MustReload().MustWaitLoad()
	p.shows("#pins", hostile("tenant"))
	p.shows("#figures", "Requests served 1")
	p.shows("#clear", "Clear")

	// What takes the store's place answers every call with markup.
	s.Store.Stop()
	l, err := net.Listen("tcp", s.Store.Addr)
	p.check(err)
	impostor := grpc.NewServer(grpc.UnknownServiceHandler(func(any, grpc.ServerStream) error { return status.Error(codes.Internal, hostile("reason")) }))
	go func() { _ = impostor.Serve(l) }()
	defer impostor.Stop()
	p.shows("#nodes", hostile("reason"))
	p.click("#period label")
	p.shows("#requests .notice", hostile("reason"))

	if p.count("img, x-model, x-node, x-tenant, x-reason") > 0 || p.count("script") != 1 || p.MustEval(`() => "ran" in window`).Bool() {
		t.Error("text became markup")
	}
	p.picture("hostile")
	p.fitsPhone()
}

func TestThePolicyStopsWhatABugWouldLetIn(t *testing.T) {
	t.Parallel()
	s := teststack.Start(t, teststack.Options{Gateway: gateway.Config{AdminKey: "admin"}})
	r, err := http.Get(s.URL + "/ui")
	if err != nil {
		t.Fatal(err)
	}
	body, _ := io.ReadAll(r.Body)
	_ = r.Body.Close()
	policy := r.Header.Get("Content-Security-Policy")
	if r.StatusCode != http.StatusUnauthorized || !bytes.Equal(body, ui.Page()) || strings.Contains(policy, "unsafe") || !strings.Contains(policy, "frame-ancestors 'none'") ||
		r.Header.Get("X-Content-Type-Options") != "nosniff" || r.Header.Get("Referrer-Policy") != "no-referrer" {
		t.Error(r.Status, r.Header)
	}

	// This page is to break its policy, so it is not a tab. The other origin is a second way to the same gateway.
	other := newProxy(t, s.URL)
	page := browser.MustPage(s.URL + "/ui").Timeout(patience).MustWaitLoad()
	defer page.MustClose()
	got := page.MustEval(`async other => {
		const refused = async act => { try { await act(); return false } catch { return true } };
		return [
			await refused(() => { document.body.innerHTML = "<b>" }),
			await refused(() => { document.createElement("script").text = "1" }),
			await refused(() => fetch(other + "live", {mode: "no-cors"})),
			await refused(() => fetch("live")),
		].join();
	}`, other.base).Str()
	if got != "true,true,true,false" || other.called("/") > 0 {
		t.Errorf("the refusals of markup, a script, another origin and its own were %s", got)
	}
}
