package infer

import (
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/terrace-kv/terrace/internal/cluster"
	"github.com/terrace-kv/terrace/internal/tokenizer"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// reply turns a node's tokens into events.
type reply struct {
	tokenizer  *tokenizer.Tokenizer
	decoder    *tokenizer.Decoder
	stops      *stopFilter
	stopTokens []int32
	logprobs   bool

	usage      Usage
	report     *Report
	characters int
}

// begin records where the prompt came from.
func (r *reply) begin(origin *cluster.Origin) {
	cached := Cached{Device: int(origin.GetDeviceTokens()), RAM: int(origin.GetRamTokens()), Disk: int(origin.GetDiskTokens())}
	r.usage.Cached = cached.Device + cached.RAM + cached.Disk
	r.report = &Report{
		Cached:      cached,
		Computed:    r.usage.Prompt - r.usage.Cached,
		PrefillNode: origin.PrefillNode,
		DecodeNode:  origin.DecodeNode,
		MissReason:  strings.ToLower(strings.TrimPrefix(origin.GetMissReason().String(), "MISS_REASON_")),
	}
}

func (r *reply) next(token *pb.Token) Event {
	r.usage.Completion++
	event := Event{Usage: r.usage, Report: r.report}
	if r.logprobs {
		event.Logprobs = &Logprobs{Candidate: r.candidate(token.GetId(), token.GetLogprob()), Offset: r.characters}
		for _, alt := range token.GetTop() {
			event.Logprobs.Top = append(event.Logprobs.Top, r.candidate(alt.GetId(), alt.GetLogprob()))
		}
	}

	var text string
	switch finish := token.GetFinish(); {
	case finish == pb.FinishReason_FINISH_REASON_UNSPECIFIED:
		text = r.decoder.Next(token.GetId())
	case finish == pb.FinishReason_FINISH_REASON_STOP || slices.Contains(r.stopTokens, token.GetId()):
		text, event.Finish = r.decoder.Flush(), StopToken // the stop token is not part of the text
	default:
		text, event.Finish = r.decoder.Next(token.GetId())+r.decoder.Flush(), Length
	}
	r.characters += utf8.RuneCountInString(text)

	var stopped bool
	if event.Text, stopped = r.stops.write(text); stopped {
		event.Finish = StopString
	} else if event.Finish != NotFinished {
		event.Text += r.stops.held
	}
	return event
}

func (r *reply) candidate(id int32, logprob float32) Candidate {
	const lowest = -9999 // JSON has neither infinities nor NaN
	if logprob < lowest || math.IsNaN(float64(logprob)) {
		logprob = lowest
	}
	return Candidate{Bytes: r.tokenizer.TokenBytes(id), Logprob: logprob}
}
