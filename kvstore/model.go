package kvstore

import (
	"fmt"
	"unicode/utf8"

	"github.com/terrace-kv/terrace/transfer/wire"
)

// StatePool is the Pool of window pages that hold the built-in engine's recurrent state.
const StatePool = "state"

// Model says what computed a page. It serves only those who inspect the cache.
type Model struct {
	// Name has at most 256 bytes of UTF-8, and the other two 64. Pool is an engine's
	// name for the page's pool, if it has several of a group.
	Name, Fingerprint, Pool string
	// WindowPages is zero if the model has no window group.
	PageTokens, WindowPages uint32
}

func (m Model) check() error {
	if len(m.Name) > wire.MaxModelBytes || max(len(m.Fingerprint), len(m.Pool)) > wire.MaxFingerprintBytes ||
		!utf8.ValidString(m.Name) || !utf8.ValidString(m.Fingerprint) || !utf8.ValidString(m.Pool) {
		return fmt.Errorf("the model %.40q: want at most %d bytes of UTF-8 in its name, and %d in its fingerprint and its pool",
			m.Name, wire.MaxModelBytes, wire.MaxFingerprintBytes)
	}
	return nil
}
