package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/terrace-kv/terrace/internal/gateway"
)

// clientFlags belong to the commands that ask a gateway.
type clientFlags struct {
	Addr        string `default:"http://127.0.0.1:8000" help:"The gateway's URL."`
	APIKey      string `name:"api-key" placeholder:"KEY" help:"The gateway's key."`
	AdminAPIKey string `name:"admin-api-key" placeholder:"KEY" help:"Its admin key, if it has one."`
	JSON        bool   `name:"json" help:"Print JSON."`
}

func (f clientFlags) get(ctx context.Context, path string, into any) error {
	base := strings.TrimSuffix(strings.TrimRight(f.Addr, "/"), "/v1")
	if !strings.Contains(base, "://") {
		base = "http://" + base
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, base+path, nil)
	if err != nil {
		return fmt.Errorf("--addr: %w", err)
	}
	request.Header.Set("X-Api-Key", cmp.Or(f.AdminAPIKey, f.APIKey))
	response, err := (&http.Client{Timeout: 30 * time.Second}).Do(request)
	if err != nil {
		return fmt.Errorf("no gateway answers at %s; start one with terrace serve, or set --addr: %w", base, errors.Unwrap(err))
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden {
		return fmt.Errorf("the gateway at %s needs its --admin-api-key, or if it has none its --api-key", base)
	}
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s; is --addr a Terrace gateway?", request.URL, response.Status)
	}
	if err := json.NewDecoder(response.Body).Decode(into); err != nil {
		return fmt.Errorf("%s did not answer as a Terrace gateway: %w", request.URL, err)
	}
	return nil
}

func printJSON(v any) error {
	e := json.NewEncoder(os.Stdout)
	e.SetIndent("", "  ")
	return e.Encode(v)
}

func printTable(rows [][]string) error {
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		_, _ = fmt.Fprintln(w, strings.Join(row, "\t")) // Flush reports it
	}
	return w.Flush()
}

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
