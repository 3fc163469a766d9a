package measure

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/terrace-kv/terrace/internal/cli/exit"
	"github.com/terrace-kv/terrace/internal/cli/present"
	"github.com/terrace-kv/terrace/internal/cluster/machine"
	"github.com/terrace-kv/terrace/internal/cluster/setting"
	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/node"
	"github.com/terrace-kv/terrace/kvstore/replay"
	"github.com/terrace-kv/terrace/transfer/wire"
)

// ReplayConfig describes replay. Each field is the flag of the same name, and FP8 is from --kv-cache-dtype.
type ReplayConfig struct {
	Trace    string
	PageSize int

	// The sizes of pages come from Model, unless PageBytes is set. With neither, the trace must have them.
	Model                      string
	FP8                        bool
	PageBytes, WindowPageBytes machine.Size
	WindowTokens               int

	// A tier that is nil is as the trace says. Without RAMCache, a range of sizes is tried too.
	RAMCache, DiskCache, DeviceCache *machine.Size
	SVG                              string
	JSON                             bool
}

// Validate checks the settings' ranges, and that they go together.
func (c ReplayConfig) Validate() error {
	if (c.WindowTokens == 0) != (c.WindowPageBytes == 0) || c.WindowTokens != 0 && c.PageBytes == 0 {
		return errors.New("--window-tokens and --window-page-bytes go together, with --page-bytes")
	}
	if largest := max(c.PageBytes, c.WindowPageBytes); largest > wire.MaxPageBytes {
		return pageTooLarge(largest)
	}
	if c.SVG != "" {
		chart, _ := os.Stat(c.SVG)
		if trace, _ := os.Stat(c.Trace); os.SameFile(chart, trace) {
			return errors.New("--svg would overwrite the trace")
		}
		if _, err := os.Stat(filepath.Dir(c.SVG)); err != nil {
			return fmt.Errorf("--svg: %w", err)
		}
	}
	return errors.Join(setting.Within("page-size", c.PageSize, 1, 1<<20), setting.Within("window-tokens", c.WindowTokens, 0, 1<<24))
}

func pageTooLarge(size machine.Size) error {
	return fmt.Errorf("a page of %s is over the store's limit of %s", size, machine.Size(wire.MaxPageBytes))
}

// replayReport is what replay prints as JSON.
type replayReport struct {
	Requests int     `json:"requests"`
	Ceiling  float64 `json:"ceiling"`
	// ActualHitRate is what the pool hit, if Terrace recorded the trace.
	ActualHitRate *float64 `json:"actual_hit_rate,omitempty"`
	*replay.Result
	Curve []replay.Result `json:"curve,omitempty"`
}

// Replay predicts a cache's hit rate from a trace of requests.
func Replay(ctx context.Context, c ReplayConfig) error {
	trace, err := readTrace(c.Trace, c.PageSize)
	if err != nil {
		return fmt.Errorf("trace %s: %w", c.Trace, err)
	}
	recorded := trace.Stores.Count > 0
	if !recorded && c.RAMCache == nil && c.DiskCache != nil && *c.DiskCache > 0 {
		return exit.With(exit.Usage, errors.New("--disk-cache needs --ram-cache"))
	}
	if err := c.describeModels(ctx, trace); err != nil {
		return err
	}
	totals := trace.Totals()
	report := replayReport{Requests: totals.Requests, Ceiling: totals.Ceiling()}
	if recorded {
		report.ActualHitRate = new(totals.Share(totals.Cached))
	}
	if c.RAMCache != nil || recorded {
		outcome, err := trace.Run(ctx, c.sizes(trace))
		if err != nil {
			return err
		}
		report.Result = &outcome.Result
	}
	if c.RAMCache == nil || c.SVG != "" {
		report.Curve, err = trace.Curve(ctx)
		if err != nil {
			return err
		}
	}
	if c.JSON {
		err = present.PrintJSON(report)
	} else {
		err = report.print(trace.Stores.Count)
	}
	if c.SVG != "" {
		err = errors.Join(err, os.WriteFile(c.SVG, []byte(replay.Chart(report.Curve, report.Ceiling)), 0o666))
	}
	return err
}

func (c ReplayConfig) sizes(trace *replay.Trace) replay.Sizes {
	sizes := replay.Sizes{RAMBytes: trace.Stores.RAMBytes, DiskBytes: trace.Stores.DiskBytes, DeviceScale: 1}
	if c.RAMCache != nil {
		sizes.RAMBytes = int64(*c.RAMCache)
	}
	if c.DiskCache != nil {
		sizes.DiskBytes = int64(*c.DiskCache)
	}
	return sizes
}

func percent(share float64) string { return fmt.Sprintf("%.2f%%", 100*share) }

func (r replayReport) print(stores int) error {
	fmt.Printf("%d requests. An infinite cache would hit %s of their prompt tokens.\n", r.Requests, percent(r.Ceiling))
	if r.ActualHitRate != nil {
		fmt.Printf("The pool hit %s, counting whole pages.\n", percent(*r.ActualHitRate))
	}
	if stores > 1 {
		fmt.Printf("Sizes are those of each of its %d stores.\n", stores)
	}
	fmt.Println()

	results := r.Curve
	if r.Result != nil {
		results = append([]replay.Result{*r.Result}, results...)
	}
	rows := [][]string{{"RAM", "DISK", "HIT RATE", "FROM DEVICE", "FROM RAM", "FROM DISK", "REQUESTS WITH NO HIT"}}
	for _, r := range results {
		rows = append(rows, []string{
			humanize.IBytes(uint64(r.RAMBytes)), humanize.IBytes(uint64(r.DiskBytes)),
			percent(r.HitRate), percent(r.DeviceHitRate), percent(r.RAMHitRate), percent(r.DiskHitRate), percent(r.ZeroHitShare),
		})
	}
	if !slices.ContainsFunc(results, func(r replay.Result) bool { return r.DeviceHitRate > 0 }) {
		const deviceColumn = 3
		for i := range rows {
			rows[i] = slices.Delete(rows[i], deviceColumn, deviceColumn+1)
		}
	}
	return present.PrintTable(rows)
}

// describeModels puts what the flags say of pages and devices in place of what the trace says.
func (c ReplayConfig) describeModels(ctx context.Context, trace *replay.Trace) error {
	for i := range trace.Models {
		m := &trace.Models[i]
		if c.DeviceCache != nil {
			m.DeviceBytes = int64(*c.DeviceCache)
			m.PrefillDeviceBytes = int64(*c.DeviceCache)
		}
		if c.Model != "" || c.PageBytes != 0 {
			shape, err := c.shape(ctx, m.PageSize)
			if err != nil {
				return err
			}
			if largest := machine.Size(max(shape.PageBytes, shape.WindowPageBytes)); largest > wire.MaxPageBytes {
				return pageTooLarge(largest)
			}
			if m.PageBytes != 0 && m.Shape != shape {
				slog.Warn("using the page sizes of --model or --page-bytes, and not the trace's own", "page_bytes", machine.Size(shape.PageBytes), "trace", machine.Size(m.PageBytes))
			}
			m.Shape = shape
		}
		if m.PageBytes == 0 {
			return exit.With(exit.Usage, errors.New("the trace does not say how large its pages are; give --model or --page-bytes"))
		}
		if c.RAMCache != nil && int64(*c.RAMCache) < m.PageBytes {
			slog.Warn("--ram-cache has room for no page, and pages pass through RAM", "page_bytes", machine.Size(m.PageBytes))
		}
	}
	return nil
}

// shape returns the sizes of pages. It lets --page-bytes win over a model, which may come from the environment.
func (c ReplayConfig) shape(ctx context.Context, pageSize int) (replay.Shape, error) {
	s := replay.Shape{PageBytes: int64(c.PageBytes), WindowPageBytes: int64(c.WindowPageBytes)}
	window := c.WindowTokens
	if c.PageBytes == 0 {
		m, _, err := node.Source{Model: c.Model, Dummy: true}.Open(ctx) // only the layout is needed
		if err != nil {
			return s, err
		}
		m.Program.KV.FP8 = c.FP8
		l := m.Program.KV.Layout(pageSize)
		s.PageBytes = int64(l.PageBytes(0))
		if len(l.Groups) > 1 {
			s.WindowPageBytes = int64(l.PageBytes(1))
			window = l.Groups[1].Window
		}
	}
	s.WindowPages = engine.Layout{PageSize: pageSize}.Pages(max(window-1, 0))
	return s, nil
}
