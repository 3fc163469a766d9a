package cluster

import (
	"slices"
	"strings"
	"testing"

	lru "github.com/hashicorp/golang-lru/v2"

	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// The exchanges with nodes are tested through HTTP, in package gateway.

func readyPool(t testing.TB, nodes int) *Pool {
	affinity, err := lru.New[affinityKey, *member](affinityEntries)
	if err != nil {
		t.Fatal(err)
	}
	p := &Pool{affinity: affinity}
	for range nodes {
		p.members = append(p.members, &member{role: Decode})
	}
	return p
}

func route(p *Pool, salt string, ids ...[]int32) placement {
	prompt := &pb.Prompt{CacheSalt: salt, Input: &pb.Prompt_Tokens{Tokens: &pb.TokenIds{Ids: slices.Concat(ids...)}}}
	at, _ := p.place(Decode, prefixHashes(prompt), func(*member) bool { return true })
	return at
}

func blocks(id int32, n int) []int32 { return slices.Repeat([]int32{id}, n*blockTokens) }

func TestConversationsStick(t *testing.T) {
	p := readyPool(t, 3)
	homes := map[*member]int32{}
	for id := range int32(3) {
		at := route(p, "", blocks(id, 5))
		homes[at.node] = id
		p.release(at)
	}
	if len(homes) != 3 {
		t.Fatalf("three new conversations went to %d nodes", len(homes))
	}
	for home, id := range homes {
		for _, next := range [][]int32{blocks(id, 9), slices.Concat(blocks(id, 3), blocks(7, 4))} {
			at := route(p, "", next)
			if at.node != home {
				t.Errorf("conversation %d moved", id)
			}
			p.release(at)
		}
	}
}

func TestLongestPrefixWins(t *testing.T) {
	p := readyPool(t, 2)
	system := blocks(1, 4)
	first := route(p, "", system, blocks(2, 3))
	first.node.inFlight += 10
	second := route(p, "", system, blocks(3, 3))
	if second.node == first.node {
		t.Fatal("a much busier node kept its prefix")
	}
	first.node.inFlight -= 10
	if route(p, "", system, blocks(2, 6)).node != first.node {
		t.Error("the shared system prompt outweighed the conversation")
	}
}

func TestSaltsDoNotShareAHome(t *testing.T) {
	p := readyPool(t, 2)
	if a, b := route(p, "a", blocks(1, 2)), route(p, "b", blocks(1, 2)); a.node == b.node {
		t.Error("another salt followed a prefix that it cannot use")
	}
}

func TestBadConfig(t *testing.T) {
	for want, cfg := range map[string]Config{
		"at least one decode": {},
		"listed twice":        {Prefill: []string{"127.0.0.1:1"}, Decode: []string{"127.0.0.1:1"}},
		"HOST:PORT":           {Decode: []string{"http://127.0.0.1:1"}},
		"negative":            {Decode: []string{"127.0.0.1:1"}, RemotePrefillMin: -1},
	} {
		if _, err := New(cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func BenchmarkRoute250KTokens(b *testing.B) {
	p, ids := readyPool(b, 256), blocks(1, 250_000/blockTokens)
	for b.Loop() {
		p.release(route(p, "", ids))
	}
}
