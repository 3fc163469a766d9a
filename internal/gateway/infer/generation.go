package infer

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/terrace-kv/terrace/internal/gateway/admin/cause"
	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
	"github.com/terrace-kv/terrace/kvstore/miss"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// generation is one prompt of a request that has passed its checks. It merges the events of its choices.
type generation struct {
	*Service
	req *Request
	// work is what the choices have in common. Each sends a copy of it to the pool.
	work   nodepool.Request
	runner choiceRunner
	// send passes an event on. It returns false if ctx ended first.
	send func(ctx context.Context, event Event) bool
	// further is set for each of Request.MorePrompts.
	further bool
	// sketch returns the hashes by which the prompt is compared with earlier ones.
	sketch    func() cause.Sketch
	lateHints lateHints

	// mu guards the fields below. It is held while an event is sent, so that usage
	// only grows from one event to the next.
	mu    sync.Mutex
	usage Usage
	// report is nil until the first token.
	report *Report
	// unfinished counts the choices that have not ended.
	unfinished int
	// promptCounted says that the report has been added to the metrics.
	promptCounted bool
	// preemptions counts, for each choice, the times that it lost its pages.
	preemptions [MaxChoices]int
	// opened says, for each choice, that it has had an event.
	opened [MaxChoices]bool
	// scored is Event.PromptLogprobs.
	scored []*Logprobs
	// first is what the request log learns of the first choice.
	first firstChoice
}

// run starts the other choices once the first has a token, so that they find its prompt cached.
// If it fails before it has begun, it may be run again.
func (g *generation) run(ctx context.Context) error {
	choices := max(g.req.Choices, 1)
	g.unfinished = choices
	// The hashing is done while the nodes work.
	if g.sketch == nil && !g.further {
		g.sketch = sync.OnceValue(g.newSketch)
		go g.sketch()
	}
	running, runCtx := errgroup.WithContext(ctx)
	running.Go(func() error {
		return g.runner.runChoice(runCtx, 0, sync.OnceFunc(func() {
			for i := 1; i < choices; i++ {
				running.Go(func() error { return g.runner.runChoice(runCtx, i, func() {}) })
			}
		}))
	})
	err := running.Wait()
	g.countPrompt()
	return err
}

// begun reports whether an event has been sent.
func (g *generation) begun() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.report != nil
}

func (g *generation) newSketch() cause.Sketch {
	return cause.NewSketch(g.req.Tenant, g.req.CacheSalt, g.req.Prompt.Chat, g.work.Route)
}

// tokenTimer returns a function that records the time between a choice's tokens.
// Its argument is the number of tokens that have just arrived.
func (g *generation) tokenTimer() func(tokens int) {
	var last time.Time
	return func(tokens int) {
		if tokens == 0 {
			return
		}
		if !last.IsZero() {
			g.metrics.interToken.Observe(time.Since(last).Seconds() / float64(tokens))
		}
		last = time.Now()
	}
}

// updateReport replaces the report. It must not change the old one, which earlier events point to.
func (g *generation) updateReport(origin *nodepool.Origin) {
	r := Report{FirstToken: time.Since(g.req.Received)}
	if g.report != nil {
		r = *g.report
	} else {
		r.Cause = g.findCause(origin)
		g.metrics.firstToken.Observe(r.FirstToken.Seconds())
	}
	r.Queued = origin.Queued
	r.Cached = Cached{
		Device: int(origin.GetDeviceTokens()),
		RAM:    int(origin.GetRamTokens()),
		Disk:   int(origin.GetDiskTokens()),
		Peer:   int(origin.GetPeerTokens()),
	}
	g.usage.Cached = r.Cached.Device + r.Cached.RAM + r.Cached.Disk + r.Cached.Peer
	r.Computed = g.usage.Prompt - g.usage.Cached
	r.PrefillNode = origin.PrefillNode
	r.DecodeNode = origin.DecodeNode
	r.MissReason = miss.Name(origin.GetMissReason())
	r.Started = origin.Started
	if !miss.Parted(origin.GetMissReason()) {
		r.Cause = nil
	}
	g.report = &r
}

// countPrompt adds the report to the metrics, once. An external engine may correct it until the reply ends.
func (g *generation) countPrompt() {
	if g.report != nil && !g.promptCounted {
		g.metrics.countPrompt(g.report)
		g.promptCounted = true
	}
}

// emit adds more to the usage and sends the event. It returns false if ctx ended first.
func (g *generation) emit(ctx context.Context, origin *nodepool.Origin, event Event, more Usage) bool {
	retained := max(int(origin.GetRetainedTokens()), g.lateGrant(ctx, event))
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.report == nil {
		g.scored = g.promptLogprobs()
	}
	if !g.opened[event.Choice] && g.scored != nil {
		event.PromptLogprobs = g.scored
	}
	g.opened[event.Choice] = true
	g.usage.Retained = max(g.usage.Retained, retained)
	if g.report == nil || event.Choice == 0 && (g.report.Started != origin.Started || g.report.Queued != origin.Queued) {
		g.usage.Prompt = more.Prompt
		g.updateReport(origin)
		g.first.fingerprint = origin.Fingerprint
	}
	if event.Choice == 0 {
		g.first.length += more.Completion
	}
	if g.Engine.reportIsFinal(event) {
		g.countPrompt()
	}
	g.metrics.completionTokens.Add(float64(more.Completion))
	g.usage.Completion += more.Completion
	g.usage.Reasoning += more.Reasoning
	g.usage.Drafts.add(more.Drafts)
	if event.Finish != NotFinished {
		g.unfinished--
	}
	g.preemptions[event.Choice] = origin.Preemptions
	for _, times := range g.preemptions {
		event.Preemptions += times
	}
	event.Usage = g.usage
	event.Report = g.report
	event.Last = g.unfinished == 0
	g.noteReasoning(origin, event)
	return g.send(ctx, event)
}

// findCause compares the prompt with the recent ones, and then remembers it as one of them.
func (g *generation) findCause(origin *nodepool.Origin) (found *pb.Cause) {
	pageTokens := int(origin.GetLandmarks().GetPageTokens())
	if pageTokens == 0 || g.usage.Prompt <= pageTokens { // the miss costs too little to be worth a cause
		return nil
	}
	if g.further { // a request's id names only its first prompt
		return nil
	}
	sketch := g.matchedSketch(origin)
	if miss.Parted(origin.GetMissReason()) {
		found = g.Causes.Find(sketch)
	}
	g.Causes.Add(g.req.ID, sketch)
	return found
}
