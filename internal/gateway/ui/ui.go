// Package ui is the status page. It holds no data: its script asks the management routes.
package ui

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"net/http"
	"strings"
)

//go:embed page/*.html page/*.css page/*.js
var files embed.FS

var (
	style = join("theme.css", "layout.css", "parts.css")
	// The files share one scope, and main.js starts the rest.
	script = join(
		"format.js", "dom.js", "api.js", "poll.js", "filters.js", "chart.js", "failures.js", "traffic.js", "tiers.js", "sizing.js", "nodes.js",
		"health.js", "tree.js", "pins.js", "requests.js", "dialog.js", "explain.js", "prefix.js", "main.js",
	)

	page = []byte(strings.NewReplacer(
		"<!-- style -->", "<style>"+style+"</style>",
		"<!-- script -->", `<script type="module">`+script+"</script>",
	).Replace(join("index.html")))
	// A proxy's prefix may end in anything, so the script cannot tell from its address which route it came by.
	rootPage = bytes.Replace(page, []byte("<body>"), []byte("<body data-at-root>"), 1)

	// With trusted types required and none allowed, the browser refuses to parse any string as HTML.
	policy = "default-src 'none'; script-src " + hash(script) + "; style-src " + hash(style) + "; connect-src 'self'; img-src data:; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)

func join(names ...string) (all string) {
	for _, name := range names {
		text, err := files.ReadFile("page/" + name)
		if err != nil {
			panic(err)
		}
		all += string(text)
	}
	// A browser hashes the text with its line ends normalised.
	return strings.ReplaceAll(all, "\r\n", "\n")
}

func hash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

// Page returns the whole page for /ui and /ui/. The caller must not change it.
func Page() []byte { return page }

// RootPage is Page for the route /.
func RootPage() []byte { return rootPage }

// SetHeaders adds the headers that go with it.
func SetHeaders(h http.Header) {
	h.Set("Content-Security-Policy", policy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "no-referrer")
	h.Set("Cache-Control", "no-store")
}
