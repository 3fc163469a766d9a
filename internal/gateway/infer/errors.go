package infer

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
	"github.com/terrace-kv/terrace/internal/gateway/admission"
	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
)

// Error is a failure to tell the client about. Each API gives it its own shape.
type Error struct {
	Status  int
	Message string
	// Param is the request field at fault, if any.
	Param string
	// Code is for programs to act on, if any.
	Code string
	// Overflow is set if the prompt leaves no room for a reply.
	Overflow *Overflow

	// redacted is Message without what it quotes of the request.
	redacted string
}

// Overflow is the length of a prompt, and of the context that it does not fit.
type Overflow struct{ Tokens, Context int }

func (e *Error) Error() string { return e.Message }

// Redacted says what went wrong, for logs and spans. Only an error from one of
// this file's functions can say more than its status, its field and its code.
func (e *Error) Redacted() string {
	if e.redacted != "" {
		return e.redacted
	}
	words := strings.ToLower(http.StatusText(e.Status))
	if e.Param != "" {
		words += " at " + string(safePath(e.Param))
	}
	if e.Code != "" {
		words += ": " + e.Code
	}
	return words
}

// Errorf returns an error with a status, and a code that may be empty. The format must be a
// constant, since it goes in the log. Of the arguments only those do that package redact lets through.
func Errorf(status int, code, format string, args ...any) *Error {
	return &Error{Status: status, Code: code, Message: fmt.Sprintf(format, args...), redacted: redact.Sprintf(format, args...)}
}

// At names the field at fault, and returns e.
func (e *Error) At(param string) *Error {
	e.Param = param
	return e
}

// Invalid returns a 400 about a field. The message is the field's name followed
// by the formatted text. The format must be a constant, as for Errorf.
func Invalid(param, format string, args ...any) error {
	e := Errorf(http.StatusBadRequest, "", format, args...).At(param)
	e.Message = param + " " + e.Message
	e.redacted = string(safePath(param)) + " " + e.redacted
	return e
}

// AsError gives any error a status. One that it does not know is a 500.
func AsError(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	e := &Error{Status: http.StatusInternalServerError, Message: err.Error(), redacted: redact.Of(err)}
	switch {
	case errors.Is(err, nodepool.ErrRejected):
		e.Status = http.StatusBadRequest
	case errors.Is(err, admission.ErrTooLarge):
		e.Status = http.StatusRequestEntityTooLarge
		e.Code = "request_too_large"
	case errors.Is(err, nodepool.ErrOverloaded), errors.Is(err, admission.ErrBusy):
		e.Status = http.StatusTooManyRequests
		e.Code = "overloaded"
	case errors.Is(err, nodepool.ErrUnavailable):
		e.Status = http.StatusServiceUnavailable
		e.Code = "unavailable"
	}
	return e
}
