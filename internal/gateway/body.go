package gateway

import (
	"errors"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
	"github.com/terrace-kv/terrace/internal/gateway/api/jsonin"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/gateway/jsonshape"
)

// A body's buffer grows with what arrives, so a header that promises much holds little.
const (
	firstBufferBytes = 16 << 10
	bufferGrowth     = 4
)

func tooLarge(limit int64) error {
	return infer.Errorf(http.StatusRequestEntityTooLarge, "request_too_large",
		"the request body is over the limit of %s", redact.Safe(humanize.IBytes(uint64(limit))))
}

// readBody returns the decoded body, once the claim covers it and its parsing.
func (x *exchange) readBody(limit int64) ([]byte, error) {
	decode, err := x.contentDecoder()
	if err != nil {
		return nil, err
	}
	// most is the longest that the body can be.
	most := x.req.ContentLength
	if most > limit {
		return nil, tooLarge(limit)
	}
	if most < 0 {
		most = limit
	}
	control := http.NewResponseController(x.w)
	// The first read may write "100 Continue".
	_ = control.SetWriteDeadline(time.Now().Add(x.stallTimeout))
	var body []byte
	for err == nil && int64(len(body)) <= most {
		// One byte more shows the end of the body, or that it is too long.
		size := min(max(firstBufferBytes, bufferGrowth*int64(len(body))), most) + 1
		x.claim.Expect(jsonshape.LikelyCopies * max(size, x.req.ContentLength))
		if err := x.claim.Grow(x.req.Context(), size-int64(len(body))); err != nil {
			return nil, err
		}
		body = append(make([]byte, 0, size), body...)
		x.claim.AtClientsPace(func() { _ = control.SetReadDeadline(longAgo) }, func() { body, err = x.fill(body) })
	}
	switch {
	case x.claim.Err() != nil:
		return nil, x.claim.Err()
	case int64(len(body)) > limit:
		return nil, tooLarge(limit)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, infer.Errorf(http.StatusRequestTimeout, "", "the request body stopped arriving")
	case err != io.EOF:
		return nil, infer.Errorf(http.StatusBadRequest, "", "reading the request body: %v", err)
	}
	_ = control.SetReadDeadline(time.Time{})
	x.w.Header().Del("Connection")
	x.bodyRead = true
	if decode != nil {
		body, err = x.decodeBody(decode, body, limit)
		if err != nil {
			return nil, err
		}
	}
	if err := jsonin.Reserve(x.req.Context(), body, int64(len(body))); err != nil {
		return nil, err
	}
	// The unused end of the buffer is garbage with the rest of it, as soon as the body is parsed.
	x.claim.Shrink(int64(cap(body) - len(body)))
	return body, nil
}

// fill reads until the buffer is full or the body ends.
func (x *exchange) fill(body []byte) ([]byte, error) {
	control := http.NewResponseController(x.w)
	for len(body) < cap(body) {
		_ = control.SetReadDeadline(time.Now().Add(x.stallTimeout))
		// The line above may have overwritten the deadline that an interruption set.
		if err := x.claim.Err(); err != nil {
			return body, err
		}
		for end := min(len(body)+paceBytes, cap(body)); len(body) < end; {
			n, err := x.req.Body.Read(body[len(body):end])
			if len(body) == 0 {
				_ = control.SetWriteDeadline(time.Time{})
			}
			body = body[:len(body)+n]
			if err != nil {
				return body, err
			}
		}
	}
	return body, nil
}

// discardBody lets a client finish sending a body that was refused. Many read no
// reply until they have, and would see a broken connection in place of a 429.
func (x *exchange) discardBody(limit int64) {
	_ = http.NewResponseController(x.w).SetReadDeadline(time.Now().Add(x.stallTimeout))
	_, _ = io.CopyN(io.Discard, x.req.Body, limit+1)
}
