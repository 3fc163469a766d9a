package gateway

import (
	"net/http"

	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/gateway/ui"
)

// pageRoutes lists the routes of the status page.
func (s *server) pageRoutes() []route {
	return []route{
		{method: http.MethodGet, path: "/ui", serve: s.statusPage, access: anyone, unlogged: true},
	}
}

// statusPage serves the page to anyone, since the page itself holds no data. Without an
// admin's key the status is 401, and the page asks for the key.
func (s *server) statusPage(x *exchange) error {
	status := http.StatusOK
	if _, err := s.keys.admit(x.req, admins); err != nil {
		status = infer.AsError(err).Status
		x.w.Header().Set("WWW-Authenticate", "Bearer")
	}
	ui.SetHeaders(x.w.Header())
	x.begin(status, "text/html; charset=utf-8")
	x.write(ui.Page())
	return nil
}
