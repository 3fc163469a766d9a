package supervise

import (
	"log/slog"

	"github.com/terrace-kv/terrace/internal/cluster/logs"
)

// maxRecordBytes leaves room for a JSON line in which a child has wrapped the longest line of its own child.
const maxRecordBytes = 16 * maxLineBytes

// lineLimit is the length at which the child's lines are split.
func (spec Process) lineLimit() int {
	if spec.Role && logs.Format() == logs.JSON {
		return maxRecordBytes
	}
	return maxLineBytes
}

// present returns a child's line as the output has it, and as plain text that may explain an exit.
func (spec Process) present(line string) (shown, plain string) {
	if logs.Format() != logs.JSON {
		return "[" + spec.Name + "] " + line + "\n", line
	}
	name := logs.Process() + "/" + spec.Name
	if spec.Role {
		name = spec.Name
		if record, ok := logs.Parse(line); ok {
			if record.ExitCode > 0 {
				return line + "\n", errorPrefix + record.Message
			}
			return line + "\n", record.Message
		}
	}
	level := logs.LevelOf(line)
	if explains(line) {
		level = slog.LevelError
	}
	return logs.Wrap(name, level, line), line
}
