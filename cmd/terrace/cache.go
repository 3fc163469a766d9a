package main

import (
	"context"
	"math"
	"time"

	"github.com/terrace-kv/terrace/internal/cli/manage"
	"github.com/terrace-kv/terrace/internal/cluster/setting"
)

type cacheCmd struct {
	Stats   cacheStatsCmd   `cmd:"" help:"Show how full each tier is, and with what."`
	Explain cacheExplainCmd `cmd:"" help:"Say how much of a request is cached, and why not more."`
	Tree    cacheTreeCmd    `cmd:"" help:"Show the shared prefixes, with their sizes, tiers and windows."`
	Ls      cacheLsCmd      `cmd:"" help:"List pages."`
	Show    cacheShowCmd    `cmd:"" help:"Show where a prefix's pages are."`
	Pin     cachePinCmd     `cmd:"" help:"Keep a prefix from eviction for a time."`
	Pins    cachePinsCmd    `cmd:"" help:"List the pinned prefixes."`
	Unpin   cacheUnpinCmd   `cmd:"" help:"End pins."`
	Evict   cacheEvictCmd   `cmd:"" help:"Drop pages from every tier, by prefix, tenant or model."`
	Verify  cacheVerifyCmd  `cmd:"" help:"Check the stores' pages against their checksums."`
}

type cacheStatsCmd struct {
	By     []string    `env:"-" placeholder:"NAME" help:"Show one table, by tier and any of group, host, process, tenant and model."`
	Source sourceFlags `embed:""`
}

func (c *cacheStatsCmd) Run(ctx context.Context) error {
	return manage.Stats(ctx, c.Source.config(), c.By)
}

type bodyFlags struct {
	API string `name:"api" env:"-" placeholder:"NAME" help:"The API of a body: chat, completions, messages or responses (default: told from its fields)."`
}

// promptFlags say whose a body is.
type promptFlags struct {
	bodyFlags
	Tenant manage.Selector `env:"-" placeholder:"NAME" help:"The tenant that sends a body (default: the one without a name)."`
}

func (f promptFlags) prefix(argument string) manage.Prefix {
	return manage.Prefix{Argument: argument, API: f.API, Tenant: f.Tenant}
}

type cacheExplainCmd struct {
	Request string      `arg:"" predictor:"file" help:"A file with a request's body (- for standard input), or the id of a past request or its response."`
	Other   string      `arg:"" optional:"" predictor:"file" help:"A second body, to see where the two prompts part."`
	Prompt  promptFlags `embed:""`
	Source  sourceFlags `embed:""`
}

func (c *cacheExplainCmd) Run(ctx context.Context) error {
	return manage.Explain(ctx, c.Source.config(), c.Prompt.prefix(c.Request), c.Other)
}

type cacheShowCmd struct {
	Prefix string      `arg:"" predictor:"file" help:"${prefix}"`
	Prompt promptFlags `embed:""`
	Source sourceFlags `embed:""`
}

func (c *cacheShowCmd) Run(ctx context.Context) error {
	return manage.Show(ctx, c.Source.config(), c.Prompt.prefix(c.Prefix))
}

type filterFlags struct {
	Tenant manage.Selector `env:"-" placeholder:"NAME" help:"Only this tenant's pages. A - is the one without a name."`
	Model  manage.Selector `env:"-" placeholder:"NAME" help:"Only this model's, by its name, an alias or its fingerprint."`
}

type groupFlag struct {
	Group manage.Selector `env:"-" placeholder:"NAME" help:"Only full pages, or only window pages and state snapshots."`
}

func (f filterFlags) config(group groupFlag) manage.Filter {
	return manage.Filter{Tenant: f.Tenant, Model: f.Model, Group: group.Group}
}

type pagingFlags struct {
	Process string `env:"-" placeholder:"NAME" help:"Only this store or node."`
	Limit   int    `env:"-" default:"50" help:"The most rows."`
	All     bool   `env:"-" help:"Show everything."`
}

func (f pagingFlags) Validate() error { return setting.Within("limit", f.Limit, 1, math.MaxInt32) }

type cacheLsCmd struct {
	Filter filterFlags `embed:""`
	Group  groupFlag   `embed:""`
	Tier   string      `env:"-" placeholder:"NAME" help:"Only those in a tier: device, ram or disk."`
	Pinned bool        `env:"-" help:"Only those that are pinned."`
	Paging pagingFlags `embed:""`
	After  string      `env:"-" placeholder:"PLACE" help:"Go on from where an earlier list ended."`
	Source sourceFlags `embed:""`
}

func (c *cacheLsCmd) Run(ctx context.Context) error {
	return manage.List(ctx, c.Source.config(), manage.ListConfig{
		Filter: c.Filter.config(c.Group), Tier: c.Tier, Pinned: c.Pinned, Paging: manage.Paging(c.Paging), After: c.After,
	})
}

type cacheTreeCmd struct {
	Prefix string      `arg:"" optional:"" predictor:"file" help:"Where to start. ${prefix}"`
	Filter filterFlags `embed:""`
	Body   bodyFlags   `embed:""`
	Depth  uint32      `env:"-" default:"4" help:"The most levels, or 0 for all."`
	Width  uint32      `env:"-" default:"5" help:"The most branches at a fork, largest first, or 0 for all."`
	Paging pagingFlags `embed:""`
	Source sourceFlags `embed:""`
}

func (c *cacheTreeCmd) Run(ctx context.Context) error {
	return manage.Tree(ctx, c.Source.config(), manage.TreeConfig{
		Start: manage.Prefix{Argument: c.Prefix, API: c.Body.API, Tenant: c.Filter.Tenant},
		Model: c.Filter.Model, Depth: c.Depth, Width: c.Width, Paging: manage.Paging(c.Paging),
	})
}

type cachePinCmd struct {
	Prefix string       `arg:"" predictor:"file" help:"${prefix}"`
	For    longDuration `env:"-" default:"24h" placeholder:"TIME" help:"How long, up to 30d (default: 24h). A longer pin stays as it is."`
	Prompt promptFlags  `embed:""`
	Source runningFlags `embed:""`
}

func (c *cachePinCmd) Run(ctx context.Context) error {
	return manage.Pin(ctx, c.Source.config(), c.Prompt.prefix(c.Prefix), time.Duration(c.For))
}

type cachePinsCmd struct {
	Filter filterFlags `embed:""`
	Paging pagingFlags `embed:""`
	Source sourceFlags `embed:""`
}

func (c *cachePinsCmd) Run(ctx context.Context) error {
	return manage.Pins(ctx, c.Source.config(), c.Filter.config(groupFlag{}), manage.Paging(c.Paging))
}

type (
	cacheUnpinCmd struct{ removeCmd }
	cacheEvictCmd struct{ removeCmd }
)

func (c *cacheUnpinCmd) Run(ctx context.Context) error {
	return manage.Unpin(ctx, c.Source.config(), c.config())
}
func (c *cacheEvictCmd) Run(ctx context.Context) error {
	return manage.Evict(ctx, c.Source.config(), c.config())
}

type removeCmd struct {
	Prefix manage.Selector `arg:"" optional:"" predictor:"file" help:"${prefix} What it shares with others stays."`
	Filter filterFlags     `embed:""`
	Group  groupFlag       `embed:""`
	All    bool            `env:"-" help:"Every page."`
	DryRun bool            `help:"Only count the pages."`
	Body   bodyFlags       `embed:""`
	Source runningFlags    `embed:""`
}

func (c *removeCmd) config() manage.RemoveConfig {
	return manage.RemoveConfig{Prefix: string(c.Prefix), API: c.Body.API, Filter: c.Filter.config(c.Group), All: c.All, DryRun: c.DryRun}
}

type cacheVerifyCmd struct {
	Process string      `env:"-" placeholder:"NAME" help:"Only this store."`
	Source  sourceFlags `embed:""`
}

func (c *cacheVerifyCmd) Run(ctx context.Context) error {
	return manage.Verify(ctx, c.Source.config(), c.Process)
}
