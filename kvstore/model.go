package kvstore

import (
	"fmt"
	"unicode/utf8"

	"github.com/terrace-kv/terrace/internal/transport"
)

// Model says what computed a page. It serves only those who inspect the cache.
type Model struct {
	// Name has at most 256 bytes of UTF-8, and Fingerprint 64.
	Name, Fingerprint string
	// WindowPages is zero if the model has no window group.
	PageTokens, WindowPages uint32
}

func (m Model) check() error {
	if len(m.Name) > transport.MaxModelBytes || len(m.Fingerprint) > transport.MaxFingerprintBytes || !utf8.ValidString(m.Name) || !utf8.ValidString(m.Fingerprint) {
		return fmt.Errorf("the model %.40q: want at most %d bytes of UTF-8 in its name, and %d in its fingerprint",
			m.Name, transport.MaxModelBytes, transport.MaxFingerprintBytes)
	}
	return nil
}
