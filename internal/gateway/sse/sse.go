// Package sse formats server-sent events.
package sse

import (
	"bytes"
	"encoding/json"
)

// Event is one event. Exactly one field is set, and neither string holds a line break.
type Event struct {
	// JSON is data to be sent as JSON.
	JSON any
	// Text is data to be sent as it is.
	Text string
	// Comment is a line that clients skip.
	Comment string
}

// Append adds the event to buf.
func (e Event) Append(buf *bytes.Buffer) error {
	switch {
	case e.Comment != "":
		buf.WriteString(": " + e.Comment + "\n")
	case e.Text != "":
		buf.WriteString("data: " + e.Text + "\n")
	default:
		buf.WriteString("data: ")
		encoder := json.NewEncoder(buf)
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(e.JSON); err != nil { // which ends the line
			return err
		}
	}
	return buf.WriteByte('\n')
}
