package manage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/terrace-kv/terrace/internal/cli/exit"
	"github.com/terrace-kv/terrace/internal/gateway/admin/inspect"
	"github.com/terrace-kv/terrace/internal/gateway/admin/report"
	"github.com/terrace-kv/terrace/internal/gateway/admin/sizing"
)

// Trace writes a period's requests as a trace. WarmUp is empty, or how long before the period the trace starts.
func Trace(ctx context.Context, s Source, q LogQuery, warmUp string) error {
	period, err := q.period()
	if err != nil {
		return err
	}
	before, err := report.ParseDuration(cmp.Or(warmUp, "0s"))
	if err != nil {
		return exit.With(exit.Usage, fmt.Errorf("--warm-up: %w", err))
	}
	closeAll, err := s.open(ctx, logOnly)
	if err != nil {
		return err
	}
	defer closeAll()

	traffic := new(sizing.Traffic)
	missing, err := readTraffic(ctx, &s, inspect.FootprintsRequest{Period: period, WarmUpSeconds: int64(before / time.Second)}, traffic)
	if err != nil {
		return err
	}
	recording := traffic.Recording()
	for _, gap := range recording.Gaps() {
		slog.Warn(gap)
	}
	if recording.Totals().Requests == 0 && recording.Unrecorded == 0 {
		slog.Warn("the period has no generations")
	}
	return errors.Join(recording.Write(s.Out), exit.With(exit.Partial, missing))
}

// readTraffic adds each part of a period's entries to traffic. missing names the stores that left a gap.
func readTraffic(ctx context.Context, s *Source, q inspect.FootprintsRequest, traffic *sizing.Traffic) (missing, err error) {
	for {
		part, err := ask(ctx, s, get("/v1/footprints"), inspect.Pool.Footprints, q)
		if err != nil {
			return nil, err
		}
		if q.After == "" {
			warnOfDropped(part.LogStart)
			traffic.From = part.From
		}
		missing = cmp.Or(missing, part.Missing())
		for _, raw := range part.Entries {
			e, err := raw.Decode()
			if err != nil {
				return nil, fmt.Errorf("an entry of the log: %w", err)
			}
			traffic.Add(e)
		}
		if part.Next == "" {
			return missing, nil
		}
		// A time ago must not move on from part to part.
		q.Period = exactly(part.From, part.To, q.Tenant)
		q.After = part.Next
	}
}
