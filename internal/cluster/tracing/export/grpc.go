package export

import (
	"context"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
	"github.com/terrace-kv/terrace/internal/cluster/tracing"
)

// This file carries a trace through gRPC calls. Package tracing says why it does not use otelgrpc.

func dialOptions() []grpc.DialOption {
	unary := func(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		return invoke(outgoing(ctx), method, req, reply, conn, options...)
	}
	stream := func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
		return open(outgoing(ctx), desc, conn, method, options...)
	}
	return []grpc.DialOption{grpc.WithChainUnaryInterceptor(unary), grpc.WithChainStreamInterceptor(stream)}
}

func outgoing(ctx context.Context) context.Context {
	headers := propagation.MapCarrier{}
	tracing.Pass(ctx, headers)
	for name, value := range headers {
		ctx = metadata.AppendToOutgoingContext(ctx, name, value)
	}
	return ctx
}

func serverOptions() []grpc.ServerOption {
	unary := func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (reply any, err error) {
		ctx, finish := incoming(ctx, info.FullMethod)
		defer func() { finish(err) }()
		return handle(ctx, req)
	}
	stream := func(server any, s grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) (err error) {
		ctx, finish := incoming(s.Context(), info.FullMethod)
		defer func() { finish(err) }()
		return handle(server, tracedStream{s, ctx})
	}
	return []grpc.ServerOption{grpc.ChainUnaryInterceptor(unary), grpc.ChainStreamInterceptor(stream)}
}

type tracedStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s tracedStream) Context() context.Context { return s.ctx }

// incoming starts a call's span, if its caller has one.
func incoming(ctx context.Context, method string) (_ context.Context, finish func(error)) {
	headers := propagation.MapCarrier{}
	for _, name := range (propagation.TraceContext{}).Fields() {
		headers[name] = strings.Join(metadata.ValueFromIncomingContext(ctx, name), ",")
	}
	caller := tracing.Caller(headers)
	if !caller.IsValid() {
		return ctx, func(error) {}
	}
	method = strings.TrimPrefix(method, "/")
	ctx, call := tracing.Serve(ctx, caller, method, time.Now())
	return ctx, func(err error) {
		call.SetAttributes(attribute.String("rpc.system.name", "grpc"), attribute.String("rpc.method", method))
		// A caller cancels a call once it has all that it wants.
		if code := status.Code(err); code != codes.OK && code != codes.Canceled {
			call.SetAttributes(attribute.String("error.type", code.String()))
			tracing.Fail(call, redact.Of(redact.FromStatus(err)))
		}
		call.Finish()
	}
}
