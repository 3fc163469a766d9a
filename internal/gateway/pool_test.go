package gateway_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// resolver answers with its hosts, or fails if there are none.
type resolver struct{ hosts atomic.Value }

func (r *resolver) LookupHost(context.Context, string) ([]string, error) {
	if hosts := strings.Fields(r.hosts.Load().(string)); len(hosts) > 0 {
		return hosts, nil
	}
	return nil, errors.New("no server answers")
}

func TestNodesJoinAndLeaveByDNS(t *testing.T) {
	t.Parallel()
	first, dns := (&node{decode: says("a")}).start(t), new(resolver)
	_, port, _ := net.SplitHostPort(first.address)
	dns.hosts.Store("127.0.0.1")
	s := setup{dns: dns, port: port}.up(t)

	dns.hosts.Store("")
	s.await("/metrics", "terrace_gateway_discovery_errors 1")
	s.post(textPath, `{"prompt":"x"}`).expect("terrace.decode_node", `"decode@`+first.address+`"`)

	// The first node is no longer listed, but it stays for as long as it answers.
	(&node{name: "second", address: "127.0.0.2:" + port, decode: says("b")}).start(t)
	dns.hosts.Store("127.0.0.2")
	s.await("/metrics", `terrace_gateway_members{role="decode",state="ready"} 2`)
	first.server.Stop()
	s.await("/health", `{"ready":true,"processes":[{"name":"second"`)
	s.post(textPath, `{"prompt":"x"}`).expect("choices.0.text", `"b"`)
}

func TestAStrangerAtAMembersAddressGetsNoWork(t *testing.T) {
	t.Parallel()
	first, dns := (&node{life: 1}).start(t), new(resolver)
	_, port, _ := net.SplitHostPort(first.address)
	dns.hosts.Store("127.0.0.1")
	s := setup{dns: dns, port: port}.up(t)
	first.server.Stop()
	second := (&node{address: first.address, role: "prefill", life: 2}).start(t)
	s.await("/v1/nodes", `"reason":"it is a prefill node"`)

	// This one has the role, but nobody lists it.
	second.server.Stop()
	(&node{address: first.address, name: "stranger", life: 3}).start(t)
	(&node{name: "ours", address: "127.0.0.2:" + port}).start(t)
	s.await("/v1/nodes", "stranger")
	dns.hosts.Store("127.0.0.2")
	s.await("/health", `{"ready":true,"processes":[{"name":"ours","role":"decode","ready":true}]}`)
}

func TestAReplyResumesOnlyWhereItFits(t *testing.T) {
	first, small, large := &node{decode: stalls("ab")}, &node{context: 8, decode: says("abcd")}, &node{decode: says("abcd")}
	s := setup{decode: []*node{first, small, large}, loading: true}.up(t)
	first.health.Resume()
	resp := s.stream(textPath, `{"prompt":"x","stream":true}`)
	readUntil(t, resp, `"b"`)
	small.health.Resume()
	large.health.Resume()
	s.await("/health", `{"ready":true`)
	first.server.Stop()
	if events, done := s.read(resp).events(); strings.Join(texts(events), "") != "abcd" || !done || len(small.starts) > 0 {
		t.Errorf("got %v", events)
	}
}

func TestAStreamLeavesANodeThatFallsSilent(t *testing.T) {
	t.Parallel()
	silent := &node{decode: stalls("ab")}
	s := setup{decode: []*node{silent, {decode: says("abcd")}}}.up(t)
	resp := s.stream(textPath, `{"prompt":"x","stream":true}`)
	readUntil(t, resp, `"b"`)
	silent.frozen.Lock()
	if events, done := s.read(resp).events(); strings.Join(texts(events), "") != "abcd" || !done {
		t.Errorf("got %v", events)
	}
	s.get("/v1/nodes").expect("nodes.0.state", `"down"`).expect("nodes.0.reason", `"it does not answer"`)
	if health, ready := s.get("/health"), s.get("/ready"); health.status != http.StatusServiceUnavailable || ready.status != http.StatusOK {
		t.Errorf("/health is %d and /ready %d", health.status, ready.status)
	}
	silent.frozen.Unlock()
	s.await("/health", `{"ready":true`)
}

func TestAGatewayThatHearsFromNobodyMovesNoRequest(t *testing.T) {
	t.Parallel()
	proceed := make(chan struct{})
	nodes := []*node{{decode: func(c *call) error {
		c.begin("a")
		<-proceed
		c.Emitted = []int32{'a'}
		return c.say("ab")
	}}, {}}
	s := setup{decode: nodes}.up(t)
	resp := s.stream(textPath, `{"prompt":"x","stream":true}`)
	readUntil(t, resp, `"a"`)
	for _, n := range nodes {
		n.frozen.Lock()
	}
	time.Sleep(3500 * time.Millisecond) // two heartbeats and more
	s.get("/v1/nodes").expect("nodes.0.state", `"ready"`)
	for _, n := range nodes {
		n.frozen.Unlock()
	}
	close(proceed)
	if events, done := s.read(resp).events(); strings.Join(texts(events), "") != "ab" || !done || len(nodes[1].starts) > 0 {
		t.Errorf("got %v", events)
	}
}

func TestNodesThatHaveJustBegunToDrainCostNoAttempt(t *testing.T) {
	refusal, _ := status.New(codes.Unavailable, "draining").WithDetails(&pb.Draining{})
	var nodes []*node
	for range 6 {
		nodes = append(nodes, &node{decode: func(*call) error { return refusal.Err() }})
	}
	s := setup{decode: append(nodes, &node{decode: says("a")})}.up(t)
	s.post(textPath, `{"prompt":"x"}`).expect("terrace.decode_node", `"decode-6"`)
	s.await("/metrics", "terrace_gateway_failovers_total 0")
}

func TestANodeThatFitsNoPairIsShownWithTheReason(t *testing.T) {
	s := setup{prefill: []*node{{fingerprint: "old"}}, decode: []*node{{vocab: 7}, {decode: says("a")}}}.up(t)
	nodes := s.get("/v1/nodes").expect("nodes.0.state", `"unpaired"`).expect("nodes.1.state", `"unpaired"`).expect("nodes.2.state", `"ready"`)
	if !strings.Contains(nodes.body, "no decode node has its fingerprint") || !strings.Contains(nodes.body, "a vocabulary of 7 tokens") {
		t.Error(nodes.body)
	}
	s.post(textPath, `{"prompt":"x"}`).expect("terrace.decode_node", `"decode-1"`)
}

func TestDrainRefusals(t *testing.T) {
	s := setup{decode: []*node{{name: "twin"}, {name: "twin"}}, stores: []*node{{}}}.up(t)
	s.post("/v1/nodes/drain", `{}`).expectError(http.StatusBadRequest, "node must be")
	s.post("/v1/nodes/drain", `{"node":"twin","timeout_seconds":-1}`).expectError(http.StatusBadRequest, "timeout_seconds must be")
	s.post("/v1/nodes/drain", `{"node":"nobody"}`).expectError(http.StatusNotFound, `has no "nobody"`)
	s.post("/v1/nodes/drain", `{"node":"twin"}`).expectError(http.StatusNotFound, "give an address")
	s.post("/v1/nodes/drain", `{"node":"store-0"}`).expectError(http.StatusNotFound, "is a store")
}
