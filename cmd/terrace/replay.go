package main

import (
	"context"

	"github.com/terrace-kv/terrace/internal/cli/measure"
	"github.com/terrace-kv/terrace/internal/cluster/machine"
)

type replayCmd struct {
	Trace           string        `arg:"" help:"A trace from terrace trace, or in Mooncake's format: a file, an .xz file, or - for standard input."`
	PageSize        int           `default:"256" help:"Tokens in a page, which must be the trace's block size. Terrace's own traces say it."`
	Model           string        `placeholder:"NAME" help:"A folder or Hugging Face id whose config.json gives the sizes of pages. Terrace's own traces say them."`
	KV              dtypeFlag     `embed:""`
	PageBytes       machine.Size  `placeholder:"SIZE" help:"The size of a full page, in place of --model."`
	WindowTokens    int           `placeholder:"N" help:"With --page-bytes: the sliding window, if there is one."`
	WindowPageBytes machine.Size  `placeholder:"SIZE" help:"With --page-bytes: the size of a window page."`
	RAMCache        *machine.Size `name:"ram-cache" placeholder:"SIZE" help:"Each store's RAM tier. Without it, a range of sizes is tried."`
	DiskCache       *machine.Size `placeholder:"SIZE" help:"Each store's disk tier (default: as the trace says, or else none)."`
	DeviceCache     *machine.Size `env:"-" placeholder:"SIZE" help:"Each node's device tier (default: as the trace says, or else none)."`
	SVG             string        `name:"svg" type:"path" placeholder:"FILE" help:"Try a range of sizes, and draw them in this file."`
	JSON            bool          `name:"json" help:"Print JSON."`
}

func (c *replayCmd) config() measure.ReplayConfig {
	return measure.ReplayConfig{
		Trace: c.Trace, PageSize: c.PageSize, Model: c.Model, FP8: c.KV.fp8(),
		PageBytes: c.PageBytes, WindowTokens: c.WindowTokens, WindowPageBytes: c.WindowPageBytes,
		RAMCache: c.RAMCache, DiskCache: c.DiskCache, DeviceCache: c.DeviceCache, SVG: c.SVG, JSON: c.JSON,
	}
}

func (c *replayCmd) Validate() error { return c.config().Validate() }

func (c *replayCmd) Run(ctx context.Context) error { return measure.Replay(ctx, c.config()) }
