package kvstore_test

import (
	"context"
	"fmt"
	"net"
	"os"

	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/server"
	"github.com/terrace-kv/terrace/transfer"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// This stores a prompt's two pages, and finds the one that another prompt shares.
func Example() {
	ctx := context.Background()
	// A store in this process stands in for `terrace store`.
	dir, listener := must(os.MkdirTemp("", "terrace")), must(net.Listen("tcp", "127.0.0.1:0"))
	defer func() { _ = os.RemoveAll(dir) }()
	store := must(server.Open(server.Config{DataDir: dir, RAMBytes: 1 << 20}))
	defer func() { _ = store.Shutdown(ctx) }()
	go func() { _ = store.Serve(listener) }()

	client := must(kvstore.Dial(listener.Addr().String(), kvstore.Options{}))
	defer func() { _ = client.Close() }()

	first := kvstore.Namespace{Model: "my-model", PageSize: 2}.Root().Next([]int32{1, 2})
	must(client.Put(ctx, []kvstore.Page{
		{Key: first, Data: transfer.Bytes([]byte("KV of 1 2"))},
		{Key: first.Next([]int32{3, 4}), Parent: first, Depth: 1, Data: transfer.Bytes([]byte("KV of 3 4"))},
	}))

	found := must(client.Lookup(ctx, []kvstore.Key{first, first.Next([]int32{5, 6})}))
	page := make([]byte, 9)
	must(client.Get(ctx, []kvstore.Key{first}, []transfer.Page{transfer.Bytes(page)}))
	fmt.Println(found[0].Tier, found[1].Tier, string(page))
	// Output: ram none KV of 1 2
}
