package report

import (
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/miss"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// SampleLife is how long a sample of the pool holds. A Builder wants the entries from that much before its period.
const SampleLife = time.Minute

// Builder takes the entries of a period, oldest first.
type Builder struct {
	report Report
	picks  Matcher

	statuses map[uint32]int64
	failures failures
	misses   map[miss.Reason]*Misses
	causes   map[pb.Difference]*Misses
	// In microseconds: the first arrival, the latest end, and the time with a request in flight.
	first, end, active int64

	prompts, queue, firstToken, prefill, decode, endToEnd, prefillRate, decodeRate []float64
	streams                                                                        map[string]*[]change
	zeroHits, draftSteps, drafted, accepted                                        int64
	steps                                                                          []step
}

type step struct {
	input, cached int64
	firstToken    []float64
	fill          map[string]float64
}

// NewBuilder starts a report with so many points in its series. It counts only the requests that are picked.
func NewBuilder(from, to time.Time, picks Matcher, points int) *Builder {
	b := &Builder{
		report:   Report{From: from, To: to, Requests: map[string]int64{}},
		picks:    picks,
		failures: failures{},
		steps:    make([]step, points),
		statuses: map[uint32]int64{},
		misses:   map[miss.Reason]*Misses{},
		causes:   map[pb.Difference]*Misses{},
		streams:  map[string]*[]change{},
	}
	for _, api := range APIs {
		b.report.Requests[api] = 0
	}
	return b
}

func (b *Builder) stepAt(t time.Time) int {
	share := float64(t.Sub(b.report.From)) / float64(max(b.report.To.Sub(b.report.From), 1))
	return min(max(int(share*float64(len(b.steps))), 0), len(b.steps)-1)
}

// Add counts an entry.
func (b *Builder) Add(e reqlog.Entry) {
	r, at := &b.report, e.ID.Time()
	switch count := int64(max(e.Count, 1)); {
	case e.Sample != nil:
		b.addSample(at, e.Sample)
	case at.UnixMilli() < r.From.UnixMilli():
	case e.Launch != "":
		r.Launches++
	case e.Route == "" || !b.picks(e):
	case API(e.Route) == health:
		r.HealthChecks += count
	default:
		r.Requests[API(e.Route)] += count
		b.statuses[e.Status] += count
		if Failed(e) {
			b.failures.add(e)
		}
		if e.OutputTokens > 0 {
			b.addGeneration(at, e)
		}
	}
}

func (b *Builder) addSample(at time.Time, s *pb.Sample) {
	b.report.Setup = s.Setup
	if len(b.steps) == 0 {
		return
	}
	fill := map[string]float64{}
	for _, t := range s.Tiers {
		fill[kvstore.Tier(t.Tier).String()] = float64(t.CachedBytes) / float64(max(t.CapacityBytes, 1))
	}
	for i := b.stepAt(at); i <= b.stepAt(at.Add(SampleLife)); i++ {
		b.steps[i].fill = fill
	}
}

func (b *Builder) addGeneration(at time.Time, e reqlog.Entry) {
	r, tiers := &b.report, cachedOf(e.LogRecord)
	input := int64(e.PromptTokens)
	cached := tiers.Total()
	r.Generations++
	r.OutOfMemory += int64(e.Parked)
	r.Cached = Cached{r.Cached.Device + tiers.Device, r.Cached.RAM + tiers.RAM, r.Cached.Disk + tiers.Disk, r.Cached.Peer + tiers.Peer}
	r.Tokens.Input += input
	r.Tokens.Output += int64(e.OutputTokens)
	r.Tokens.Reasoning += int64(e.ReasoningTokens)
	b.draftSteps += int64(e.DraftSteps)
	b.drafted += int64(e.DraftedTokens)
	b.accepted += int64(e.AcceptedTokens)
	if cached == 0 {
		b.zeroHits++
	}
	countMiss(b.misses, e.MissReason, e.ID, input-cached)
	if e.Cause != nil {
		countMiss(b.causes, e.Cause.Difference, e.ID, input-cached)
	}
	b.prompts = append(b.prompts, float64(input))
	b.addTimes(at.UnixMicro(), e.LogRecord, input-cached)
	if len(b.steps) > 0 {
		s := &b.steps[b.stepAt(at)]
		s.input += input
		s.cached += cached
		s.firstToken = append(s.firstToken, seconds(e.FirstTokenMicros))
	}
}

func countMiss[K comparable](all map[K]*Misses, key K, id reqlog.ID, tokens int64) {
	m := all[key]
	if m == nil {
		m = new(Misses)
		all[key] = m
	}
	m.Requests++
	m.Tokens += tokens
	m.latest = id
}

func (b *Builder) addTimes(arrival int64, e *pb.LogRecord, computed int64) {
	end := arrival + int64(e.TotalMicros)
	if b.first == 0 {
		b.first = arrival
	}
	b.active += max(end-max(arrival, b.end), 0)
	b.end = max(b.end, end)

	prefill := seconds(e.FirstTokenMicros) - seconds(e.QueueMicros)
	decode := seconds(e.TotalMicros) - seconds(e.FirstTokenMicros)
	b.queue = append(b.queue, seconds(e.QueueMicros))
	b.firstToken = append(b.firstToken, seconds(e.FirstTokenMicros))
	b.prefill = append(b.prefill, prefill)
	if prefill > 0 {
		b.prefillRate = append(b.prefillRate, float64(computed)/prefill)
	}
	// A reply that was cut short would flatter these two.
	if e.Status == http.StatusOK {
		b.decode = append(b.decode, decode)
		b.endToEnd = append(b.endToEnd, seconds(e.TotalMicros))
	}
	if e.OutputTokens < 2 || decode <= 0 {
		return
	}
	rate := float64(e.OutputTokens-1) / decode
	changes := b.streams[e.DecodeNode]
	if changes == nil {
		changes = new([]change)
		b.streams[e.DecodeNode] = changes
	}
	b.decodeRate = append(b.decodeRate, rate)
	*changes = append(*changes, change{arrival + int64(e.FirstTokenMicros), rate}, change{end, -rate})
}

func named[K comparable](all map[K]*Misses, name func(K) string) map[string]*Misses {
	out := map[string]*Misses{}
	for key, m := range all {
		m.Latest = m.latest.String()
		out[name(key)] = m
	}
	return out
}

// Report returns the result. The builder must not be used afterwards.
func (b *Builder) Report() Report {
	r := b.report
	var sorting sync.WaitGroup
	sorting.Go(func() { r.TokensPerSecond.Batch = batchSpread(b.streams) })
	for into, values := range map[**Spread][]float64{
		&r.PromptTokens: b.prompts, &r.Seconds.Queue: b.queue, &r.Seconds.FirstToken: b.firstToken, &r.Seconds.Prefill: b.prefill,
		&r.Seconds.Decode: b.decode, &r.Seconds.EndToEnd: b.endToEnd, &r.TokensPerSecond.Prefill: b.prefillRate, &r.TokensPerSecond.Decode: b.decodeRate,
	} {
		sorting.Go(func() { *into = spread(values) })
	}
	sorting.Wait()
	r.SpanSeconds = seconds(uint64(b.end - b.first))
	r.ActiveSeconds = seconds(uint64(b.active))
	r.Tokens.Cached = r.Cached.Total()
	r.Tokens.Uncached = r.Tokens.Input - r.Cached.Total()
	r.HitRate = Ratio(r.Tokens.Cached, r.Tokens.Input)
	r.ZeroHitRate = Ratio(b.zeroHits, r.Generations)
	// A step yields its accepted tokens and one of the model's own.
	r.DraftAcceptLength = Ratio(b.accepted+b.draftSteps, b.draftSteps)
	r.DraftAcceptRate = Ratio(b.accepted, b.drafted)
	r.Statuses = map[string]int64{}
	r.Failures = b.failures.sorted()
	r.Misses = named(b.misses, miss.Name)
	r.Causes = named(b.causes, differenceName)
	for status, count := range b.statuses {
		r.Statuses[strconv.Itoa(int(status))] = count
	}
	for i, s := range b.steps {
		r.Series = append(r.Series, Point{
			Time:        r.From.Add(r.To.Sub(r.From) / time.Duration(len(b.steps)) * time.Duration(i)),
			Generations: int64(len(s.firstToken)),
			HitRate:     Ratio(s.cached, s.input),
			FirstToken:  spread(s.firstToken),
			Fill:        s.fill,
		})
	}
	return r
}
