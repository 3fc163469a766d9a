package redact

import (
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// Status returns a gRPC error with err's message. Its redacted message goes along, as a StringValue among the details.
func Status(code codes.Code, err error) error {
	s := status.New(code, err.Error())
	if r, ok := errors.AsType[Redacter](err); ok {
		if detailed, failed := s.WithDetails(wrapperspb.String(r.Redacted())); failed == nil {
			s = detailed
		}
	}
	return s.Err()
}

// Statusf is Status for a new error. The format must be a constant.
func Statusf(code codes.Code, format string, args ...any) error {
	return Status(code, Errorf(format, args...))
}

// FromStatus returns the message of a gRPC error, without the "rpc error: code = ..." before it.
// The redacted message is the one that Status sent, or else says what the code means.
func FromStatus(err error) error {
	if r, ok := errors.AsType[Redacter](err); ok && status.Code(err) == codes.Unknown {
		return &redacted{errors.New(err.Error()), r.Redacted()}
	}
	s := status.Convert(err)
	r := &redacted{errors.New(s.Message()), fmt.Sprint("its call ended with the gRPC code ", s.Code())}
	if s.Code() == codes.Unavailable {
		r.message = "it is out of reach or stopping"
	}
	for _, detail := range s.Details() {
		if sent, ok := detail.(*wrapperspb.StringValue); ok {
			r.message = sent.GetValue()
		}
	}
	return r
}
