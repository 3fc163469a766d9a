package gateway

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
	"github.com/terrace-kv/terrace/internal/cluster/tracing"
	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
	"github.com/terrace-kv/terrace/internal/gateway/admission"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
)

const (
	// paceBytes is how much a client must read, or send, within the stall timeout.
	paceBytes = 64 << 10
	// statusClientGone is never sent. It is what nginx logs for the same thing.
	statusClientGone = 499
)

// longAgo is a deadline that has passed.
var longAgo = time.Unix(1, 0)

var errStalled = redact.Errorf("it stopped reading")

// exchange is one HTTP request and its response.
type exchange struct {
	w        http.ResponseWriter
	req      *http.Request
	id       reqlog.ID
	received time.Time
	tenant   string
	// served is the model that the body chose, or else the default one.
	served *servedModel
	// model is the served name of the model that the body chose. It is empty if no model was chosen.
	model     string
	errorBody func(*infer.Error) any
	// claim is nil unless the route takes a body, or sends a stored response.
	claim    *admission.Claim
	bodyRead bool
	// stallTimeout is how long the client may leave the body unsent, or the response unread.
	stallTimeout time.Duration
	// status is the outcome, for metrics. It is zero until the header is written.
	status int
	// lastEvent is the latest event that was not a failure, for the log.
	lastEvent infer.Event
	// failure is the error that the client was sent, if any. cutOff is why the gateway hung up on it, if it did.
	failure *infer.Error
	cutOff  error
	identity
	// span is nil unless the request is a tenant's. traceID is nil if it belongs to no trace.
	span    *tracing.Call
	traceID []byte
}

func (x *exchange) begin(status int, contentType string) {
	x.status = status
	x.w.Header().Set("Content-Type", contentType)
	x.w.WriteHeader(status)
}

// write sends data at once, and reports whether the client is still there.
func (x *exchange) write(data []byte) bool {
	control := http.NewResponseController(x.w)
	sent := true
	x.claim.AtClientsPace(func() { _ = control.SetWriteDeadline(longAgo) }, func() {
		for piece := range slices.Chunk(data, paceBytes) {
			// A writer without deadlines has no socket to block on.
			_ = control.SetWriteDeadline(time.Now().Add(x.stallTimeout))
			err := x.claim.Err()
			if err == nil {
				err = x.writePiece(piece)
			}
			sent = err == nil
			if !sent {
				x.cutOff = x.claim.Err()
				if x.cutOff == nil && errors.Is(err, os.ErrDeadlineExceeded) {
					x.cutOff = errStalled
				}
				x.abandon()
				return
			}
		}
		// Over HTTP/2 a deadline that passes ends the stream, even between writes.
		_ = control.SetWriteDeadline(time.Time{})
	})
	return sent
}

func (x *exchange) writePiece(piece []byte) error {
	if _, err := x.w.Write(piece); err != nil {
		return err
	}
	return http.NewResponseController(x.w).Flush()
}

// respond sends a whole JSON body.
func (x *exchange) respond(status int, body any) error {
	var buf bytes.Buffer
	encoder := json.NewEncoder(&buf)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(body); err != nil {
		return err
	}
	x.w.Header().Set("Content-Length", strconv.Itoa(buf.Len()))
	x.begin(status, "application/json")
	x.write(buf.Bytes())
	return nil
}

func (x *exchange) fail(e *infer.Error) {
	x.failure = e
	if e.Status == http.StatusUnauthorized {
		x.w.Header().Set("WWW-Authenticate", "Bearer")
	}
	transient := e.Status == http.StatusTooManyRequests || e.Status == http.StatusServiceUnavailable
	if transient && x.w.Header().Get("Retry-After") == "" { // a rate limit has set its own
		x.w.Header().Set("Retry-After", "1")
	}
	_ = x.respond(e.Status, x.errorBody(e)) // strings always encode
}

// abandon ends a request whose context is over. Unless the client left, as when
// the server is stopping, it must see a broken connection and not a short reply.
func (x *exchange) abandon() {
	x.status = statusClientGone
	_ = http.NewResponseController(x.w).SetWriteDeadline(longAgo)
}
