//go:build browser

// Package uitest_test drives the status page in headless Chromium. make test-ui runs it.
package uitest_test

import (
	"cmp"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/input"
	"github.com/go-rod/rod/lib/launcher"
	"github.com/go-rod/rod/lib/proto"

	"github.com/terrace-kv/terrace/internal/testutil/testproc"
)

var browser *rod.Browser

//go:embed clock.js
var clockScript string

const patience = 90 * time.Second

// healthSeconds is the time between the page's calls for the pool's health.
const healthSeconds = 3

func TestMain(m *testing.M) {
	path, err := exec.LookPath(cmp.Or(os.Getenv("TERRACE_TEST_CHROMIUM"), "chromium"))
	if err != nil {
		fmt.Println(err, "(TERRACE_TEST_CHROMIUM names another browser)")
		os.Exit(1)
	}
	// Chromium refuses to run as root with its sandbox.
	l := launcher.New().Bin(path).Leakless(false).NoSandbox(os.Geteuid() == 0).Set("disable-gpu").Set("disable-quic").Set("disable-component-update")
	address := l.MustLaunch()
	defer l.Cleanup()
	browser = rod.New().ControlURL(address).NoDefaultDevice().MustConnect()
	defer browser.MustClose()
	testproc.Main(m)
}

// tab is a page with storage and a clock of its own. Its test fails if it logs anything, breaks
// its policy, or asks for an address outside the proxy.
type tab struct {
	*rod.Page
	*proxy
	t *testing.T
	// stalled is the pattern of the calls that the proxy holds up, or empty.
	stalled string

	mu sync.Mutex
	// failures are loads that failed, and faults all else that the browser logged.
	faults, failures []string
	failuresExpected bool
}

func open(t *testing.T, gateway string) *tab {
	p := &tab{t: t, proxy: newProxy(t, gateway)}
	private := browser.MustIncognito()
	p.Page = private.MustPage().WithPanic(func(err any) { p.t.Fatal(err) })
	note := func(list *[]string, what ...any) {
		p.mu.Lock()
		defer p.mu.Unlock()
		*list = append(*list, fmt.Sprintln(what...))
	}
	go p.Context(t.Context()).EachEvent(
		func(e *proto.RuntimeExceptionThrown) {
			note(&p.faults, e.ExceptionDetails.Text, e.ExceptionDetails.Exception)
		},
		func(e *proto.RuntimeConsoleAPICalled) { note(&p.faults, "console", e.Type) },
		func(e *proto.PageJavascriptDialogOpening) { note(&p.faults, "dialog", e.Message) },
		func(e *proto.LogEntryAdded) {
			if e.Entry.Source == proto.LogLogEntrySourceNetwork {
				note(&p.failures, e.Entry.URL, e.Entry.Text)
			} else if e.Entry.Level != proto.LogLogEntryLevelVerbose {
				note(&p.faults, e.Entry.Text)
			}
		},
		func(e *proto.NetworkRequestWillBeSent) {
			if url := e.Request.URL; !strings.HasPrefix(url+"/", p.base) && !strings.HasPrefix(url, "data:") {
				note(&p.faults, "a request for", url)
			}
		},
	)()
	t.Cleanup(func() {
		_ = private.Close()
		p.mu.Lock()
		defer p.mu.Unlock()
		if len(p.faults) > 0 || len(p.failures) > 0 && !p.failuresExpected {
			t.Error("the browser logged", p.faults, p.failures)
		}
	})
	p.check(proto.EmulationSetFocusEmulationEnabled{Enabled: true}.Call(p))
	p.resize(1360, 900)
	p.scheme("light")
	p.MustEvalOnNewDocument(clockScript)
	p.MustNavigate(p.base + "ui").MustWaitLoad()
	return p
}

func (p *tab) check(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

// step runs a subtest on the tab, and ends the test if that fails.
func (p *tab) step(name string, run func(*testing.T)) {
	parent := p.t
	passed := parent.Run(name, func(t *testing.T) {
		p.t = t
		run(t)
	})
	p.t = parent
	if !passed {
		parent.FailNow()
	}
}

// pass moves the page's clock on, and lets the calls of that time end unless they are stalled.
func (p *tab) pass(seconds int) {
	p.Timeout(patience).MustEval(`(seconds, stalled) => testClock.pass(seconds, stalled)`, seconds, p.stalled)
}

// stall holds up the calls whose path matches a pattern, until resume.
func (p *tab) stall(pattern string) (resume func()) {
	p.stalled = pattern
	release := p.hold(regexp.MustCompile(pattern))
	return func() {
		p.stalled = ""
		release()
	}
}

func (p *tab) hide(hidden bool) {
	p.MustEval(`value => {
		Object.defineProperty(document, "hidden", {value, configurable: true});
		document.dispatchEvent(new Event("visibilitychange"));
	}`, hidden)
}

func (p *tab) resize(width, height int) { p.MustSetViewport(width, height, 1, false) }

func (p *tab) scheme(name string) {
	p.check(proto.EmulationSetEmulatedMedia{Features: []*proto.EmulationMediaFeature{{Name: "prefers-color-scheme", Value: name}}}.Call(p))
}

// text has a line for each visible element that matches, with single spaces.
func (p *tab) text(selector string) string {
	return p.MustEval(`s => [...document.querySelectorAll(s)].filter(e => e.checkVisibility())
		.map(e => (e.innerText ?? e.textContent).replace(/\s+/g, " ").trim()).join("\n")`, selector).Str()
}

func (p *tab) count(selector string) int {
	return p.MustEval(`s => document.querySelectorAll(s).length`, selector).Int()
}

// until waits for a condition, and meanwhile lets the page's clock run.
func (p *tab) until(what string, holds func() bool) {
	p.t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(40 * time.Millisecond) {
		if time.Now().After(deadline) {
			p.t.Fatalf("never happened: %s. The page reads:\n%s", what, p.text("body"))
		}
		p.MustEval(`stalled => testClock.tickIfIdle(stalled)`, p.stalled)
	}
}

// shows waits until the text of a selector has all the parts.
func (p *tab) shows(selector string, parts ...string) {
	p.t.Helper()
	p.until(fmt.Sprintf("%s shows %q", selector, parts), func() bool {
		text := p.text(selector)
		return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) })
	})
}

// reads wants the text of a selector to have all the parts already.
func (p *tab) reads(selector string, parts ...string) {
	p.t.Helper()
	text := p.text(selector)
	for _, part := range parts {
		if !strings.Contains(text, part) {
			p.t.Errorf("%s lacks %q: %s", selector, part, text)
		}
	}
}

// lacks wants a selector to have some text, and none of the parts.
func (p *tab) lacks(selector string, parts ...string) {
	p.t.Helper()
	text := p.text(selector)
	for _, part := range parts {
		if text == "" || strings.Contains(text, part) {
			p.t.Errorf("%s is empty, or has %q: %s", selector, part, text)
		}
	}
}

func (p *tab) matches(selector, pattern string) {
	p.t.Helper()
	re := regexp.MustCompile(pattern)
	p.until(selector+" matches "+pattern, func() bool { return re.MatchString(p.text(selector)) })
}

func (p *tab) has(selector string, n int) {
	p.t.Helper()
	p.until(fmt.Sprintf("there are %d of %s", n, selector), func() bool { return p.count(selector) == n })
}

// point moves the mouse to a place, not to an element, which a poll may replace.
func (p *tab) point(selector string) {
	p.t.Helper()
	p.until("there is "+selector, func() bool { return p.count(selector) > 0 })
	p.pass(0) // so that no panel grows between here and a click
	at := p.MustEval(`s => {
		const e = document.querySelector(s);
		e.scrollIntoView({block: "nearest"});
		const box = e.getBoundingClientRect();
		return [box.x + box.width / 2, box.y + box.height / 2];
	}`, selector).Arr()
	p.Mouse.MustMoveTo(at[0].Num(), at[1].Num())
}

func (p *tab) click(selector string) {
	p.t.Helper()
	p.point(selector)
	p.Mouse.MustClick(proto.InputMouseButtonLeft)
}

func (p *tab) press(selector string, keys ...input.Key) {
	p.MustEval(`s => document.querySelector(s).focus()`, selector)
	p.Keyboard.MustType(keys...)
}

// fill types over a field's text, and presses Enter.
func (p *tab) fill(selector, text string) {
	p.MustEval(`s => { const e = document.querySelector(s); e.focus(); e.select() }`, selector)
	p.MustInsertText(text)
	p.Keyboard.MustType(input.Enter)
}

// fitsPhone narrows the window by steps, and wants no sideways scrolling of the page or of any panel.
func (p *tab) fitsPhone() {
	p.t.Helper()
	for _, width := range []int{1100, 600, 390} {
		p.resize(width, 740)
		// Charts are redrawn in the next frame.
		wide := p.MustEval(`async () => {
			await new Promise(resolve => requestAnimationFrame(() => requestAnimationFrame(resolve)));
			return [...document.querySelectorAll("html, .card, .card > .body")].filter(e => e.scrollWidth > e.clientWidth)
				.map(e => e.closest("[id]")?.id ?? e.tagName).join();
		}`).Str()
		if wide != "" {
			p.t.Errorf("at %d px, these are too wide: %s", width, wide)
		}
	}
}

// picture saves the page in both schemes, if TERRACE_TEST_SCREENSHOTS names a folder.
func (p *tab) picture(name string) {
	dir := os.Getenv("TERRACE_TEST_SCREENSHOTS")
	if dir == "" {
		return
	}
	for _, scheme := range []string{"dark", "light"} {
		p.scheme(scheme)
		p.MustScreenshotFullPage(filepath.Join(dir, name+"-"+scheme+".png"))
	}
}
