package gateway

import (
	"net/http"
	"strconv"

	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/gateway/ui"
)

// pageRoutes lists the routes of the status page.
func (s *server) pageRoutes() []route {
	return []route{
		{method: http.MethodGet, path: "/ui", serve: s.statusPage(ui.Page()), access: anyone, unlogged: true},
		{method: http.MethodGet, path: "/ui/{$}", serve: s.statusPage(ui.Page()), access: anyone, unlogged: true},
		// Only GET and HEAD are taken, since a POST here is a client's with the wrong address.
		{method: http.MethodGet, path: "GET /{$}", serve: s.statusPage(ui.RootPage()), access: anyone, unlogged: true},
		{method: http.MethodGet, path: "/favicon.ico", serve: noIcon, access: anyone, unlogged: true},
	}
}

// statusPage serves the page to anyone, since the page itself holds no data. Without an
// admin's key the status is 401, and the page asks for the key.
func (s *server) statusPage(page []byte) func(*exchange) error {
	return func(x *exchange) error {
		status := http.StatusOK
		if _, err := s.keys.admit(x.req, admins); err != nil {
			status = infer.AsError(err).Status
			x.w.Header().Set("WWW-Authenticate", "Bearer")
		}
		ui.SetHeaders(x.w.Header())
		x.w.Header().Set("Content-Length", strconv.Itoa(len(page)))
		x.begin(status, "text/html; charset=utf-8")
		x.write(page)
		return nil
	}
}

// noIcon answers a browser that asks for an icon by itself, which is no bad request.
func noIcon(x *exchange) error {
	x.begin(http.StatusNoContent, "image/x-icon")
	return nil
}
