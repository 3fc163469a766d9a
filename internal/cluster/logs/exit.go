package logs

import (
	"encoding/json"
	"log/slog"
	"strings"
)

// Exit logs the error with which a process is about to exit.
func Exit(err error, code int) { slog.Error(err.Error(), "exit_code", code) }

// Record is what a supervisor needs of a child's JSON line.
type Record struct {
	Message string `json:"msg"`
	Process string `json:"process"`
	// ExitCode is above zero in the line that Exit wrote.
	ExitCode int `json:"exit_code"`
}

// Parse reads a line of a Terrace process. It returns false for what went round the log, such as a crash.
func Parse(line string) (Record, bool) {
	var r Record
	ok := strings.HasPrefix(line, `{"time":`) && json.Unmarshal([]byte(line), &r) == nil && r.Process != ""
	return r, ok
}
