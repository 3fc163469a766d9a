// Package ui is the status page.
package ui

import "net/http"

// Page returns the whole page.
func Page() []byte { return nil }

// SetHeaders adds the headers that go with it.
func SetHeaders(http.Header) {}
