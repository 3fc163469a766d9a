package infer

import (
	"context"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/terrace-kv/terrace/internal/chat/parse"
	"github.com/terrace-kv/terrace/internal/cluster"
	"github.com/terrace-kv/terrace/internal/gateway/cause"
	"github.com/terrace-kv/terrace/internal/miss"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// generation is a request that has passed its checks.
type generation struct {
	*Service
	req     *Request
	work    cluster.Request
	parsing parse.Options
	events  chan Event
	sketch  func() cause.Sketch

	mu         sync.Mutex // also keeps events in the order of their usage
	usage      Usage
	report     *Report
	unfinished int
	parked     [MaxChoices]int
}

// run starts the other choices once the first has a token, so that they find its prompt cached.
func (g *generation) run(ctx context.Context) {
	defer close(g.events)
	g.metrics.inFlight.Inc()
	defer g.metrics.inFlight.Dec()

	choices := max(g.req.Choices, 1)
	g.usage.Prompt, g.unfinished = len(g.work.Prompt.GetTokens().GetIds()), choices
	// The hashing is done while the nodes work.
	g.sketch = sync.OnceValue(func() cause.Sketch {
		return cause.NewSketch(g.req.Tenant, g.req.CacheSalt, g.req.Prompt.Chat, g.work.Prompt.GetTokens().GetIds())
	})
	go g.sketch()
	running, runCtx := errgroup.WithContext(ctx)
	running.Go(func() error {
		return g.runChoice(runCtx, 0, sync.OnceFunc(func() {
			for i := 1; i < choices; i++ {
				running.Go(func() error { return g.runChoice(runCtx, i, func() {}) })
			}
		}))
	})
	if err := running.Wait(); err != nil && ctx.Err() == nil {
		failure := AsError(err)
		if failure.Status >= http.StatusInternalServerError {
			slog.Error("request failed", "cause", err)
		}
		g.send(ctx, Event{Err: failure})
	}
}

func (g *generation) runChoice(ctx context.Context, choice int, onToken func()) error {
	work := g.work
	work.Sampling = proto.CloneOf(work.Sampling)
	work.Sampling.Seed += uint64(choice)
	r := &reply{
		tokenizer: g.model.Tokenizer, decoder: g.model.Tokenizer.NewDecoder(work.Prompt.GetTokens().GetIds()),
		parser: parse.New(g.parsing), stops: newStopFilter(g.req.Params.Stop), stopTokens: work.StopTokens,
		logprobs: g.req.Params.TopLogprobs != nil, singleCall: g.req.Tools.Single,
	}
	defer r.parser.Close(false)
	var last time.Time
	return g.pool.Generate(ctx, work, func(origin *cluster.Origin, token *pb.Token) bool {
		if !last.IsZero() {
			g.metrics.interToken.Observe(time.Since(last).Seconds())
		}
		last = time.Now()
		event := r.next(token)
		event.Choice = choice
		sent := g.count(ctx, origin, event)
		onToken()
		return sent && event.Finish == NotFinished
	})
}

// count adds a token to the usage, and sends its event.
func (g *generation) count(ctx context.Context, origin *cluster.Origin, event Event) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.report == nil {
		cached := Cached{Device: int(origin.GetDeviceTokens()), RAM: int(origin.GetRamTokens()), Disk: int(origin.GetDiskTokens()), Peer: int(origin.GetPeerTokens())}
		g.usage.Cached = cached.Device + cached.RAM + cached.Disk + cached.Peer
		g.report = &Report{
			Cached: cached, Computed: g.usage.Prompt - g.usage.Cached, PrefillNode: origin.PrefillNode, DecodeNode: origin.DecodeNode,
			MissReason: miss.Name(origin.GetMissReason()), Started: origin.Started, FirstToken: time.Since(g.req.Received), Queued: origin.Queued,
		}
		g.report.Cause = g.findCause(origin)
		g.metrics.countPrompt(g.report)
		g.metrics.firstToken.Observe(g.report.FirstToken.Seconds())
	}
	g.metrics.completionTokens.Inc()
	if g.usage.Completion++; len(event.Parts) > 0 && event.Parts[0].Kind == parse.Reasoning {
		g.usage.Reasoning++
	}
	if event.Finish != NotFinished {
		g.unfinished--
	}
	g.parked[event.Choice] = origin.Parked
	for _, times := range g.parked {
		event.Parked += times
	}
	event.Usage, event.Report, event.Last = g.usage, g.report, g.unfinished == 0
	return g.send(ctx, event)
}

// findCause compares the prompt with the recent ones, and then joins them.
func (g *generation) findCause(origin *cluster.Origin) (found *pb.Cause) {
	if len(origin.GetLandmarks().GetKeys()) == 0 { // it is too short to be cached
		return nil
	}
	sketch := g.sketch().On(origin.Fingerprint)
	if miss.Parted(origin.GetMissReason()) {
		found = g.Causes.Find(sketch)
	}
	g.Causes.Add(g.req.ID, sketch)
	return found
}

func (g *generation) send(ctx context.Context, event Event) bool {
	select {
	case g.events <- event:
		return true
	case <-ctx.Done():
		return false
	}
}
