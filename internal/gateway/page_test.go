package gateway_test

import (
	"net/http"
	"strings"
	"testing"
)

func TestThePageIsServedWherePeopleLookForIt(t *testing.T) {
	s, _ := single(t, nil)
	for _, path := range []string{"/", "/ui", "/ui/", "/?from=a-link"} {
		for _, method := range []string{http.MethodGet, http.MethodHead} {
			a := s.from("localhost", method+" "+path)
			isPage := strings.HasPrefix(a.header.Get("Content-Type"), "text/html") && a.header.Get("Content-Security-Policy") != ""
			if a.status != http.StatusOK || !isPage || strings.Contains(a.body, "<title>") != (method == http.MethodGet) {
				t.Errorf("%s %s got %d %v", method, path, a.status, a.header)
			}
		}
	}
	s.post("/", "{}").expectError(http.StatusNotFound, "POST /")
	s.get("/ui/v1/nodes").expectError(http.StatusNotFound, "GET /ui/v1/nodes")
}
