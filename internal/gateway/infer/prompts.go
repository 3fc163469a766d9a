package infer

import (
	"context"
	"errors"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
	"github.com/terrace-kv/terrace/internal/gateway/admission"
	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
	"github.com/terrace-kv/terrace/kvstore/miss"
)

const (
	// MaxPrompts is the most prompts in one request.
	MaxPrompts = 2048
	// maxRunningChoices is how many choices of one request the nodes have at a time.
	maxRunningChoices = 32
)

// promptSet is a request as a generation for each of its prompts. It merges their events.
type promptSet struct {
	generations []*generation
	// choices is the number of each prompt's.
	choices int
	events  chan Event
	// sequences is Event.Sequences.
	sequences func() []reqlog.Sequence

	// mu guards the fields below. It is held while an event is sent, so that usage
	// only grows from one event to the next.
	mu sync.Mutex
	// counted has, for each prompt, the totals of its latest event.
	counted []totals
	sum     totals
	// unfinished counts the prompts that have a choice under way or still to start.
	unfinished int
}

// totals are the parts of an event that describe its whole request.
type totals struct {
	usage       Usage
	report      *Report
	preemptions int
}

// preparePrompts checks every prompt before any runs, so that a bad one fails the request at once.
func (s *Service) preparePrompts(ctx context.Context, req *Request) (*promptSet, error) {
	prompts := 1 + len(req.MorePrompts)
	if err := AtMost(req.Prompt.Field, prompts, MaxPrompts); err != nil {
		return nil, err
	}
	set := &promptSet{
		choices:    max(req.Choices, 1),
		events:     make(chan Event, eventBuffer),
		counted:    make([]totals, prompts),
		unfinished: prompts,
	}
	set.sequences = set.begunSequences
	original := *req // an engine may change the request that it prepares
	for i := range prompts {
		own := req
		if i > 0 {
			own = new(original)
			own.Prompt = original.MorePrompts[i-1]
		}
		g, err := s.prepare(ctx, own)
		if err != nil {
			return nil, err
		}
		g.further = i > 0
		g.send = func(ctx context.Context, event Event) bool { return set.merge(ctx, i, event) }
		set.generations = append(set.generations, g)
		if !g.further {
			continue
		}
		// The body's size accounts for only one prompt's copy of these.
		settings := proto.Size(g.work.Sampling) + proto.Size(g.work.Grammar) + 4*len(g.work.StopTokens)
		if err := admission.From(ctx).Grow(ctx, int64(decodedCopies*settings)); err != nil {
			return nil, err
		}
	}
	return set, nil
}

// run runs the prompts in order, several at a time, until all have ended or one fails.
func (set *promptSet) run(ctx context.Context) (failure error) {
	if len(set.generations) == 1 {
		return set.generations[0].run(ctx)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type result struct {
		g   *generation
		err error
	}
	results := make(chan result)
	waiting := set.generations
	running := 0
	most := maxRunningChoices / set.choices
	for {
		for failure == nil && len(waiting) > 0 && running < most {
			g := waiting[0]
			waiting = waiting[1:]
			running++
			go func() { results <- result{g, g.run(ctx)} }()
		}
		if running == 0 {
			return failure
		}
		ended := <-results
		running--
		switch {
		case ended.err == nil || failure != nil:
		case errors.Is(ended.err, nodepool.ErrOverloaded) && most > 1 && !ended.g.begun():
			// The request's own prompts may be what fills the nodes, so it goes on with fewer at a time.
			most = max(running, 1)
			waiting = append([]*generation{ended.g}, waiting...)
		default:
			failure = ended.err
			cancel()
		}
	}
}

// merge sends a prompt's event as one of the whole request. It returns false if ctx ended first.
func (set *promptSet) merge(ctx context.Context, prompt int, event Event) bool {
	set.mu.Lock()
	defer set.mu.Unlock()
	if len(set.generations) > 1 {
		latest := totals{event.Usage, event.Report, event.Preemptions}
		set.sum.replace(set.counted[prompt], latest, prompt == 0)
		set.counted[prompt] = latest
		if event.Last {
			set.unfinished--
		}
		event.Choice += prompt * set.choices
		event.Usage = set.sum.usage
		event.Report = set.sum.report
		event.Preemptions = set.sum.preemptions
		event.Last = set.unfinished == 0
	}
	event.Sequences = set.sequences
	return set.send(ctx, event)
}

func (set *promptSet) send(ctx context.Context, event Event) bool {
	select {
	case set.events <- event:
		return true
	case <-ctx.Done():
		return false
	}
}

// replace brings a sum up to date with one prompt's latest totals.
func (sum *totals) replace(old, latest totals, firstPrompt bool) {
	sum.usage.add(old.usage, -1)
	sum.usage.add(latest.usage, 1)
	sum.preemptions += latest.preemptions - old.preemptions
	if latest.report == old.report {
		return
	}
	// Earlier events point to the old report, so this is a new one.
	before := Report{MissReason: miss.Name(miss.None), FirstToken: latest.report.FirstToken}
	report := *latest.report
	if sum.report != nil {
		before = *sum.report
		if !firstPrompt { // which names the nodes, and is the one that the request log describes
			report = before
		}
	}
	report.FirstToken = before.FirstToken
	report.Cached = before.Cached
	report.Computed = before.Computed
	if old.report != nil {
		report.add(old.report, -1)
	}
	report.add(latest.report, 1)
	// The reason is none only if that is every prompt's.
	for _, reason := range []string{before.MissReason, latest.report.MissReason} {
		if report.MissReason == miss.Name(miss.None) {
			report.MissReason = reason
		}
	}
	sum.report = &report
}

// add adds counts so many times.
func (u *Usage) add(more Usage, times int) {
	u.Prompt += times * more.Prompt
	u.Cached += times * more.Cached
	u.Completion += times * more.Completion
	u.Reasoning += times * more.Reasoning
	u.Retained += times * more.Retained
	u.Drafts.add(Drafts{times * more.Drafts.Steps, times * more.Drafts.Drafted, times * more.Drafts.Accepted})
}

// add adds a report's counts of tokens so many times.
func (r *Report) add(more *Report, times int) {
	r.Cached.Device += times * more.Cached.Device
	r.Cached.RAM += times * more.Cached.RAM
	r.Cached.Disk += times * more.Cached.Disk
	r.Cached.Peer += times * more.Cached.Peer
	r.Computed += times * more.Computed
}
