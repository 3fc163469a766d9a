package supervise

import "time"

// History is what a supervisor knows of one child's restarts.
type History struct {
	// Since is when the child was first started.
	Since    time.Time
	Restarts int
	// Restarted is when the last restart was, and Cause is how the process before it ended.
	Restarted time.Time
	Cause     string
}

// noteRestart adds a process that has been reaped, and is about to be replaced, to the child's history.
func (c *child) noteRestart(dead *process) {
	c.history.Restarts++
	c.history.Restarted = time.Now()
	c.history.Cause = dead.reap().String()
	if dead.frozen.Load() {
		c.history.Cause = "frozen"
	}
	c.publishHistory()
}

func (c *child) publishHistory() {
	if c.OnHistory != nil {
		c.OnHistory(c.history)
	}
}
