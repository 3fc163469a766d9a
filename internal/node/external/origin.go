package external

import (
	"context"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/terrace-kv/terrace/kvstore/miss"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

const (
	// storeTimeout is how long a request waits for the store before it goes on without.
	storeTimeout = 2 * time.Second
	// noteTimeout is how long a note that was sent before a token may arrive after it.
	noteTimeout = 250 * time.Millisecond
	// writeTimeout is how long a prefill waits while no new page is written.
	writeTimeout = 5 * time.Second
	// Other requests' writes look the same, so it waits no longer than this in all.
	longestWait = time.Minute
)

// watcher hears, through the store, what the engine's connector does for one request.
type watcher struct {
	news chan struct{} // closed when no more can come

	mu     sync.Mutex
	found  *pb.Started
	stored bool
	// written has the length at which each write ended, for any request.
	written map[uint32]bool
}

// watch lasts until ctx ends. It also gives the store the other stores' addresses, which the connector reads there.
func (n *Node) watch(ctx context.Context, j job, writes bool) *watcher {
	w := &watcher{news: make(chan struct{}, 1), written: map[uint32]bool{}}
	ctx, cancel := context.WithCancel(ctx)
	late := time.AfterFunc(storeTimeout, cancel)
	defer late.Stop()
	var stream pb.ConnectorService_WatchClient
	err := errNoStore
	if n.storeEpoch.Load() != 0 {
		_, err = n.connectors.Introduce(ctx, &pb.IntroduceRequest{Stores: j.prompt.GetPeerStores()})
	}
	if err == nil {
		stream, err = n.connectors.Watch(ctx, &pb.WatchRequest{Request: j.id, Writes: writes})
	}
	if err == nil {
		_, err = stream.Recv()
	}
	go func() {
		defer cancel()
		defer close(w.news)
		for err == nil {
			var message *pb.WatchResponse
			message, err = stream.Recv()
			w.note(message)
		}
	}()
	return w
}

func (w *watcher) note(m *pb.WatchResponse) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stored = w.stored || m.GetStored()
	if m.GetFound() != nil {
		w.found = m.GetFound()
	}
	w.written[m.GetWrittenTokens()] = true
	select {
	case w.news <- struct{}{}:
	default:
	}
}

// await returns when done holds, which runs under the lock, or when waiting is of no more use.
func (w *watcher) await(patience time.Duration, done func() bool) {
	end := time.Now().Add(longestWait)
	seen := -1
	var deadline <-chan time.Time
	for {
		w.mu.Lock()
		ok := done()
		written := len(w.written)
		w.mu.Unlock()
		if ok {
			return
		}
		if written > seen {
			seen = written
			deadline = time.After(min(patience, time.Until(end)))
		}
		select {
		case _, more := <-w.news:
			if !more {
				return
			}
		case <-deadline:
			return
		}
	}
}

// origin is what the connector told, or else what the engine's own counts allow.
func (n *Node) origin(w *watcher, r *reply) *pb.Started {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.found != nil {
		return proto.CloneOf(w.found)
	}
	size := uint32(n.config.PageSize)
	onDevice := min(r.onDevice, r.cached)
	s := &pb.Started{DeviceTokens: onDevice, RamTokens: r.cached - onDevice, MatchedTokens: r.cached, MissReason: miss.NewSuffix, Landmarks: &pb.Landmarks{PageTokens: size}}
	s.EngineRamTokens = min(r.inHostPool, s.RamTokens)
	switch {
	case r.cached > 0 && r.cached+size >= r.prompt:
		s.MissReason = miss.None
	case n.storeEpoch.Load() == 0 && r.prompt > size:
		s.MissReason = miss.StoreUnavailable
	case r.cached == 0:
		s.MissReason = miss.Cold
	}
	return s
}

func total(s *pb.Started) uint32 {
	return s.GetDeviceTokens() + s.GetRamTokens() + s.GetDiskTokens() + s.GetPeerTokens()
}

// afterHandOff counts only what existed before the request. A decode engine takes the
// pages that the prefill engine has just made for hits.
func afterHandOff(decode, prefill *pb.Started) *pb.Started {
	if prefill == nil || total(decode) <= max(total(prefill), decode.GetDeviceTokens()) {
		return decode
	}
	s := proto.CloneOf(prefill)
	s.HandedOff = true
	s.DeviceTokens = max(prefill.GetDeviceTokens(), decode.GetDeviceTokens())
	// What the decode engine's device has beyond the other's comes off the tiers that follow.
	covered := s.DeviceTokens - prefill.GetDeviceTokens()
	s.EngineRamTokens -= min(s.EngineRamTokens, covered)
	for _, tokens := range []*uint32{&s.RamTokens, &s.DiskTokens, &s.PeerTokens} {
		n := min(*tokens, covered)
		*tokens -= n
		covered -= n
	}
	if s.MissReason == miss.Cold && total(s) > 0 {
		s.MissReason = miss.NewSuffix
	}
	return s
}
