// Package logs sets up a process's log, as text or as one JSON object a line.
package logs

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"regexp"
	"strings"
	"time"

	"google.golang.org/grpc/grpclog"
)

// The values of --log-format.
const (
	Text = "text"
	JSON = "json"
)

// processKey is the field that names the process in each JSON line.
const processKey = "process"

// These are set once, before the process starts any work.
var (
	format  = Text
	process string
)

// Setup sets the default logger, which the standard library's log, and so net/http, writes to too.
// The name is that of this process in JSON lines.
func Setup(logFormat string, level slog.Level, name string) {
	if logFormat != JSON {
		slog.SetLogLoggerLevel(level)
		return
	}
	format = JSON
	process = name
	slog.SetDefault(slog.New(newHandler(os.Stderr, level, name)))
	grpclog.SetLoggerV2(newGRPCLogger(os.Getenv("GRPC_GO_LOG_SEVERITY_LEVEL")))
}

// Format returns Text or JSON. With JSON, a process must print nothing but through its log.
func Format() string { return format }

// Process returns this process's name in JSON lines.
func Process() string { return process }

func newHandler(w io.Writer, level slog.Level, name string) slog.Handler {
	handler := slog.NewJSONHandler(w, &slog.HandlerOptions{Level: level, ReplaceAttr: plainValue})
	return handler.WithAttrs([]slog.Attr{slog.String(processKey, name)})
}

// plainValue writes a duration in seconds, and an address or a size as text has it.
func plainValue(_ []string, a slog.Attr) slog.Attr {
	switch a.Value.Kind() {
	case slog.KindDuration:
		return slog.Float64(a.Key, a.Value.Duration().Seconds())
	case slog.KindAny:
		if value, ok := a.Value.Any().(fmt.Stringer); ok {
			return slog.String(a.Key, fmt.Sprint(value)) // which copes with a nil pointer
		}
	}
	return a
}

// Wrap returns a JSON line, with its ending, whose message is a line that the named process printed.
func Wrap(name string, level slog.Level, line string) string {
	var b strings.Builder
	record := slog.NewRecord(time.Now(), level, line, 0)
	_ = newHandler(&b, level, name).Handle(context.Background(), record) // a Builder takes every write
	return b.String()
}

// levelWord matches the level near the start of a line from Python's logging, uvicorn or gRPC.
var levelWord = regexp.MustCompile(`^.{0,48}?\b(DEBUG|INFO|WARN|WARNING|ERROR|CRITICAL|FATAL)\b`)

// LevelOf returns the level that another program's line names, or else info.
func LevelOf(line string) slog.Level {
	match := levelWord.FindStringSubmatch(line)
	if match == nil {
		return slog.LevelInfo
	}
	switch match[1] {
	case "DEBUG":
		return slog.LevelDebug
	case "INFO":
		return slog.LevelInfo
	case "WARN", "WARNING":
		return slog.LevelWarn
	}
	return slog.LevelError
}

// newGRPCLogger logs what gRPC would print at this severity. Each writer also gets all that is more severe.
func newGRPCLogger(severity string) grpclog.LoggerV2 {
	switch strings.ToUpper(severity) {
	case "INFO":
		return grpclog.NewLoggerV2(grpcWriter{}, io.Discard, io.Discard)
	case "WARNING":
		return grpclog.NewLoggerV2(io.Discard, grpcWriter{}, io.Discard)
	}
	return grpclog.NewLoggerV2(io.Discard, io.Discard, grpcWriter{})
}

// grpcWriter takes one message in each write.
type grpcWriter struct{}

func (grpcWriter) Write(message []byte) (int, error) {
	text := strings.TrimSpace(string(message))
	slog.Log(context.Background(), LevelOf(text), text, "library", "grpc")
	return len(message), nil
}
