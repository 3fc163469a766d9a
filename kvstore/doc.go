// Package kvstore names KV pages, finds the longest usable prefix among them,
// and is the client of the page store.
//
// A page is the KV of a fixed number of tokens for one group of layers. The
// store keeps pages in RAM and on disk and treats them as opaque bytes; package
// devicetier keeps them in an engine's own memory.
package kvstore
