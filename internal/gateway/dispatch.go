package gateway

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
	"github.com/terrace-kv/terrace/internal/cluster/share"
	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
	"github.com/terrace-kv/terrace/internal/gateway/api/anthropic"
	"github.com/terrace-kv/terrace/internal/gateway/api/openai"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
)

// This file takes a request from the socket to its route: the checks of its host, key and
// method, the reading of its body, and afterwards its metrics and its entry in the log.

// guard checks the caller before every route, and before the redirects that mux makes itself.
func (s *server) guard(mux http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		if req.ContentLength != 0 {
			// Until a route has read the body, net/http would wait for it before it sent the reply.
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(s.WriteTimeout))
			if req.ProtoMajor == 1 {
				w.Header().Set("Connection", "close")
			}
		}
		err := s.checkCaller(req)
		if err == nil {
			mux.ServeHTTP(w, req)
			return
		}
		x := s.newExchange(w, req)
		x.fail(&infer.Error{Status: http.StatusForbidden, Code: "permission_denied", Message: err.Error()})
		s.requests.WithLabelValues("other", strconv.Itoa(x.status)).Inc()
		s.record(x, "other", route{})
	}
}

// checkCaller stops web pages on other sites from calling a gateway that needs no key.
func (s *server) checkCaller(req *http.Request) error {
	open := s.keys.open()
	if open || len(s.AllowedHosts) > 0 {
		if err := s.AllowedHosts.CheckHost(req); err != nil {
			return fmt.Errorf("%w, or add the name to --allowed-hosts", err)
		}
	}
	if open {
		return s.AllowedHosts.CheckSite(req)
	}
	return nil
}

type route struct {
	method string // empty if the path is unknown
	path   string
	access access
	// unlogged keeps the route out of the request log.
	unlogged bool
	// limited counts the route's requests against their tenant's rate limits.
	limited bool
	// serve answers the request, or returns an error before writing anything.
	serve func(*exchange) error
	// post is set instead of serve on a route that takes a body.
	post func(*exchange, []byte) error
	// remove, unless it is nil, answers DELETE on the same path.
	remove func(*exchange) error
}

// methods lists those that the route takes.
func (r route) methods() string {
	if r.remove != nil {
		return r.method + ", " + http.MethodDelete
	}
	return r.method
}

func (s *server) newExchange(w http.ResponseWriter, req *http.Request) *exchange {
	x := &exchange{
		w:            w,
		req:          req,
		id:           reqlog.NewID(),
		received:     time.Now(),
		served:       s.models.all[0],
		errorBody:    openai.ErrorBody,
		stallTimeout: s.WriteTimeout,
	}
	if strings.HasPrefix(req.URL.Path, "/v1/messages") || req.Header.Get("Anthropic-Version") != "" {
		x.errorBody = anthropic.ErrorBody
	}
	// OpenAI's SDKs read the first, and Anthropic's the second.
	w.Header().Set("X-Request-Id", x.id.String())
	w.Header().Set("Request-Id", x.id.String())
	// A reply may take any time to begin. Each write sets a deadline of its own.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Time{})
	return x
}

func (s *server) handler(label string, r route) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		x := s.newExchange(w, req)
		err := s.dispatch(x, r)
		if errors.Is(err, context.Canceled) && req.Context().Err() != nil {
			x.abandon()
		} else if err != nil {
			x.fail(infer.AsError(err))
		}
		if x.status != statusClientGone {
			// net/http has yet to write the end of a stream.
			_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(s.WriteTimeout))
		}
		s.requests.WithLabelValues(label, strconv.Itoa(x.status)).Inc()
		s.models.count(x)
		s.record(x, label, r)
		if x.status == http.StatusTooManyRequests && !x.bodyRead {
			x.discardBody(s.MaxBodyBytes)
		}
	}
}

func (s *server) dispatch(x *exchange, r route) error {
	method := x.req.Method
	if method == http.MethodHead {
		method = http.MethodGet
	}
	var err error
	x.tenant, err = s.keys.admit(x.req, r.access)
	if err == nil && r.access == tenants && r.method != "" {
		s.observe(x, r)
	}
	switch {
	case err != nil:
		return err
	case r.method == "":
		return infer.Errorf(http.StatusNotFound, "", "there is no route %s %.200s", x.req.Method, x.req.URL.Path)
	case method == http.MethodDelete && r.remove != nil:
		return r.remove(x)
	case r.method != method:
		x.w.Header().Set("Allow", r.methods())
		return infer.Errorf(http.StatusMethodNotAllowed, "", "%s takes %s, not %s", redact.Safe(r.path), redact.Safe(r.methods()), x.req.Method)
	case r.access == operators && s.AllowedHosts.CheckSite(x.req) != nil:
		return infer.Errorf(http.StatusForbidden, "permission_denied", "a page of another site may not change the pool")
	case r.post == nil:
		return r.serve(x)
	}
	if r.limited {
		leave, err := s.limit(x)
		if err != nil {
			return err
		}
		defer leave()
	}
	defer s.openClaim(x)()
	body, err := x.readBody(s.MaxBodyBytes)
	if err != nil {
		return err
	}
	if r.access == tenants { // a management route's own field "model" is a filter
		x.served = s.modelFor(body, x.tenant)
		x.model = x.served.model.Name
		s.identifyByBody(x, r.path, body)
		leave, err := s.models.enter(x.served, x.claim, x.tenant)
		if err != nil {
			return err
		}
		defer leave()
	}
	return r.post(x, body)
}

// observe notes what is known of a tenant's request before its body, and starts its span.
func (s *server) observe(x *exchange, r route) {
	x.identifyByHeaders()
	x.startSpan(r)
	if r.post != nil && !s.models.several() {
		x.model = x.served.model.Name
	}
}

// openClaim lets an exchange take memory from the budget, until the returned function is called.
func (s *server) openClaim(x *exchange) (closeClaim func()) {
	ctx, claim := s.budget.Open(share.NewContext(x.req.Context(), share.Tenant{Name: x.tenant, Weight: s.keys.weight(x.tenant)}))
	x.req = x.req.WithContext(ctx)
	x.claim = claim
	return func() {
		claim.Close()
		x.claim = nil
	}
}
