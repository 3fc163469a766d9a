// Package redact gives an error a second message that is fit for logs and spans. An error's own
// message may quote a request. The redacted one is made only of the program's format strings, of
// numbers, and of names that were marked as Safe. All else is left out, so a new error is private by default.
package redact

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"
)

// Hidden stands in for what is left out.
const Hidden = "…"

// Safe is text that no user wrote, such as a node's name.
type Safe string

// Redacter is an error that has a redacted message.
type Redacter interface {
	error
	Redacted() string
}

// Sprintf formats its arguments with all but the safe ones left out. The format must be a constant.
func Sprintf(format string, args ...any) string {
	kept := make([]any, len(args))
	for i, arg := range args {
		switch arg := arg.(type) {
		// Token ids and runes are int32, which is not among these.
		case Safe, bool, int, int64, uint, uint32, uint64, float32, float64, time.Duration:
			kept[i] = arg
		case error:
			kept[i] = verbatim(cmp.Or(safeMessage(arg), Hidden))
		default:
			kept[i] = verbatim(Hidden)
		}
	}
	return fmt.Errorf(format, kept...).Error() // which takes %w
}

// verbatim is printed as it is, whatever the verb.
type verbatim string

func (v verbatim) Error() string              { return string(v) }
func (v verbatim) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, string(v)) }

type redacted struct {
	error
	message string
}

func (r *redacted) Redacted() string { return r.message }
func (r *redacted) Unwrap() error    { return r.error }

// Errorf is fmt.Errorf for an error that has a redacted message. The format must be a constant.
func Errorf(format string, args ...any) error {
	return &redacted{fmt.Errorf(format, args...), Sprintf(format, args...)}
}

// As returns err with another redacted message. The format must be a constant.
func As(err error, format string, args ...any) error { return &redacted{err, Sprintf(format, args...)} }

// Of returns what may be said of an error, which is at least its type.
func Of(err error) string { return cmp.Or(safeMessage(err), fmt.Sprintf("an error of type %T", err)) }

// safeMessage returns the redacted message of the first error in a chain that has one. Failing that,
// it returns the fixed words of a cause such as a refused connection, or else nothing.
func safeMessage(err error) string {
	if r, ok := errors.AsType[Redacter](err); ok {
		return r.Redacted()
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	for _, known := range []error{context.Canceled, context.DeadlineExceeded, os.ErrDeadlineExceeded, io.ErrUnexpectedEOF, io.EOF} {
		if errors.Is(err, known) {
			return known.Error()
		}
	}
	return ""
}
