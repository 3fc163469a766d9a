// Package transfer describes the memory that page bytes move to and from: host
// memory or a device's. The store's client moves them through shared memory on
// one host and over TCP between hosts.
package transfer

import (
	"github.com/terrace-kv/terrace/internal/device"
	"github.com/terrace-kv/terrace/internal/transport"
)

// Page is the memory that one page is copied to or from.
type Page transport.Memory

// Bytes returns a page in host memory.
func Bytes(b []byte) Page { return Page(transport.HostMemory(b)) }

// OnDevice returns a page whose bytes are those of the spans, in order. Copies
// go through the stream, behind whatever is queued on it.
func OnDevice(s device.Stream, spans []device.Span) Page {
	return Page(transport.DeviceMemory(s, spans))
}

// Len returns the page's size in bytes.
func (p Page) Len() int { return transport.Memory(p).Len() }
