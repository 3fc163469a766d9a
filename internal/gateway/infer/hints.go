package infer

import (
	"context"
	"sync"
	"time"

	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// maxHints is the most hints of a request that take effect, which is also what a node takes.
const maxHints = 32

// nodeHints returns a request's last hints, given the tokens of each one's prefix.
func nodeHints(hints []Keep, tokens []int) (keep []*pb.Keep) {
	for i := max(len(hints)-maxHints, 0); i < len(hints); i++ {
		keep = append(keep, &pb.Keep{Tokens: uint32(tokens[i]), Seconds: uint32(hints[i].For / time.Second)})
	}
	return keep
}

// lateHinter is a choiceRunner whose hints are granted only once the engine has stored the prompt.
type lateHinter interface {
	// sendHints returns the leading tokens that were granted. It hurries once replied is closed.
	sendHints(ctx context.Context, replied <-chan struct{}) (tokens int)
}

// lateHints runs a lateHinter beside the reply, from its first event on. So it delays no token but the last.
type lateHints struct {
	begin, end    sync.Once
	replied, done chan struct{}
	// granted may be read once done is closed.
	granted int
}

// lateGrant is called before each event. At a choice's last, it waits for the tokens granted. It is zero otherwise.
func (g *generation) lateGrant(ctx context.Context, event Event) (tokens int) {
	hinter, ok := g.runner.(lateHinter)
	if !ok || len(g.req.Keep) == 0 {
		return 0
	}
	h := &g.lateHints
	h.begin.Do(func() {
		h.replied = make(chan struct{})
		h.done = make(chan struct{})
		go func() {
			defer close(h.done)
			h.granted = hinter.sendHints(ctx, h.replied)
		}()
	})
	if event.Finish == NotFinished {
		return 0
	}
	h.end.Do(func() { close(h.replied) })
	<-h.done
	return h.granted
}
