package census

import (
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/terrace-kv/terrace/kvstore"
)

// SplitKeys reads a list of keys from the protocol. Its error is INVALID_ARGUMENT.
func SplitKeys(b []byte) ([]kvstore.Key, error) {
	const size = len(kvstore.Key{})
	if len(b)%size != 0 {
		return nil, status.Errorf(codes.InvalidArgument, "keys have %d bytes each, and %d is no multiple of that", size, len(b))
	}
	keys := make([]kvstore.Key, 0, len(b)/size)
	for key := range slices.Chunk(b, size) {
		keys = append(keys, kvstore.Key(key))
	}
	return keys, nil
}

// JoinKeys is the reverse of SplitKeys.
func JoinKeys(keys []kvstore.Key) (b []byte) {
	for i := range keys {
		b = append(b, keys[i][:]...)
	}
	return b
}
