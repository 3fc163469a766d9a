package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/terrace-kv/terrace/internal/gateway"
)

type cacheStatsCmd struct {
	Client clientFlags `embed:""`
}

func (c *cacheStatsCmd) Run(ctx context.Context) error {
	var stats gateway.CacheStats
	err := c.Client.get(ctx, "/v1/cache/stats", &stats)
	if err != nil {
		return err
	}
	if c.Client.JSON {
		err = printJSON(stats)
	} else {
		rows := [][]string{{"PROCESS", "TIER", "CAPACITY", "CACHED", "IN USE", "FREE", "PAGES", "HITS", "EVICTIONS"}}
		for _, t := range stats.Tiers {
			rows = append(rows, []string{
				t.Process, t.Tier, humanize.IBytes(t.CapacityBytes), humanize.IBytes(t.CachedBytes), humanize.IBytes(t.InUseBytes),
				humanize.IBytes(t.FreeBytes), fmt.Sprint(t.Pages), fmt.Sprint(t.Hits), fmt.Sprint(t.Evictions),
			})
		}
		err = printTable(rows)
	}
	for _, u := range stats.Unreachable {
		err = errors.Join(err, fmt.Errorf("%s did not answer: %s", u.Process, u.Error))
	}
	return err
}
