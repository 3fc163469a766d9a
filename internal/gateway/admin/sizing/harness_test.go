package sizing_test

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
	"github.com/terrace-kv/terrace/internal/gateway/admin/sizing"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

const pageTokens, pageBytes = 4, 4096

var start = time.Date(2026, 3, 14, 9, 0, 0, 0, time.UTC)

func idAt(at time.Duration) (id reqlog.ID) {
	binary.BigEndian.PutUint64(id[:], uint64(start.Add(at).UnixMilli())<<16)
	return id
}

// turn is a request, with one number for each whole page.
type turn struct {
	at            time.Duration
	tenant        string
	prompt, reply []int32
	// shared counts the prompt's pages that any earlier turn had, and cached those that it hit.
	shared, cached int
	endsTurn       bool
}

func spell(pages []int32) (tokens []int32) {
	for _, page := range pages {
		tokens = append(tokens, slices.Repeat([]int32{page}, pageTokens)...)
	}
	return tokens
}

func (t turn) sequence() reqlog.Sequence {
	prompt := append(spell(t.prompt), 0)
	reply := spell(t.reply)
	if len(reply) > 0 { // the prompt ends inside its first page
		prompt[len(prompt)-1], reply = reply[0], reply[1:]
	}
	return reqlog.Sequence{
		Tenant: t.tenant, Fingerprint: "f", Prompt: prompt, PromptTokens: len(prompt), Reply: reply, ReplyTokens: len(reply), EndedTurn: t.endsTurn,
		Started: &pb.Started{RamTokens: uint32(t.cached * pageTokens), Landmarks: &pb.Landmarks{PageTokens: pageTokens}},
	}
}

// logged returns a gateway's entry for a sequence, which took a millisecond for each computed token.
func logged(gateway *reqlog.Marker, at time.Duration, s reqlog.Sequence) reqlog.Entry {
	record := &pb.LogRecord{
		Tenant: s.Tenant, PromptTokens: uint32(s.PromptTokens), RamTokens: s.Started.RamTokens, OutputTokens: 1, DecodeNode: "d",
		FirstTokenMicros: 1000 * uint64(s.PromptTokens-int(s.Started.RamTokens)),
	}
	e := reqlog.Entry{ID: idAt(at), LogRecord: record}
	e.Footprints, e.Marks = gateway.Footprints([]reqlog.Sequence{s})
	return e
}

// sample describes a pool whose sizes are in pages.
func sample(at time.Duration, devicePages, ramPages, diskPages uint64) reqlog.Entry {
	return reqlog.Entry{ID: idAt(at), LogRecord: &pb.LogRecord{Sample: &pb.Sample{
		Stores: 1,
		Tiers:  []*pb.TierStats{{Tier: pb.Tier_TIER_RAM, CapacityBytes: ramPages * pageBytes}, {Tier: pb.Tier_TIER_DISK, CapacityBytes: diskPages * pageBytes}},
		Models: []*pb.ModelSample{{
			Id: reqlog.ModelID("f"), Pages: &pb.PageModel{PageTokens: pageTokens, PageBytes: pageBytes}, DecodeDeviceBytes: devicePages * pageBytes,
		}},
	}}}
}

// agents returns turns of conversations that share a system prompt. Most go on from their last reply, and some drop it or go back.
func agents(seed uint64, turns int) (all []turn) {
	random := rand.New(rand.NewPCG(seed, 1))
	next := int32(0)
	fresh := func(n int) (pages []int32) {
		for range n {
			next++
			pages = append(pages, next)
		}
		return pages
	}
	system := fresh(21)
	seen := map[int32]bool{}
	open := make([]turn, 8)
	for i := range turns {
		last := &open[random.IntN(1+random.IntN(len(open)))]
		history := slices.Concat(last.prompt, last.reply)
		switch chance := random.IntN(20); {
		case len(history) == 0 || len(history) > 300:
			history = slices.Clone(system)
		case chance == 0:
			history = history[:len(history)-random.IntN(len(history)/2)]
		case chance < 5:
			history = history[:len(last.prompt)]
		}
		*last = turn{at: time.Duration(i) * time.Minute, prompt: append(history, fresh(1+random.IntN(1+random.IntN(40)))...), reply: fresh(random.IntN(5))}
		for _, page := range slices.Concat(last.prompt, last.reply) {
			if seen[page] {
				last.shared++
			}
			seen[page] = true
		}
		all = append(all, *last)
	}
	return all
}

// record logs turns on one gateway.
func record(traffic *sizing.Traffic, turns ...turn) *sizing.Traffic {
	gateway := reqlog.NewMarker()
	for _, t := range turns {
		traffic.Add(logged(gateway, t.at, t.sequence()))
	}
	return traffic
}

// ceiling is the true hit rate of an infinite cache.
func ceiling(turns []turn) float64 {
	var shared, tokens int
	for _, t := range turns {
		shared += t.shared * pageTokens
		tokens += len(t.prompt)*pageTokens + 1
	}
	return float64(shared) / float64(tokens)
}
