package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"runtime/debug"
	"strconv"
	"strings"

	"github.com/terrace-kv/terrace/internal/budget"
	"github.com/terrace-kv/terrace/internal/machine"
	"github.com/terrace-kv/terrace/internal/transport"
	"github.com/terrace-kv/terrace/kvstore/server"
)

type storeFlags struct {
	DataDir        folder        `default:"${data_dir}" placeholder:"DIR" help:"The folder of the disk tier (default: ${default})."`
	StripeDir      []folder      `sep:"none" placeholder:"DIR" help:"A folder on another disk, which takes its turn at the disk tier's pages. Repeat it for each disk."`
	RAMCache       *machine.Size `name:"ram-cache" placeholder:"SIZE" help:"The RAM tier (default: a quarter of free memory)."`
	DiskCache      *machine.Size `placeholder:"SIZE" help:"The disk tier in all its folders, or 0 for none (default: a quarter of free space)."`
	DiskWriteLimit perSecond     `placeholder:"SIZE" help:"The most that is written to the disks in a second (default: no limit)."`
	RAMQuota       []quota       `name:"ram-quota" placeholder:"TENANT=SIZE" help:"The most that a tenant has in RAM. The name * stands for each of the others."`
	DiskQuota      []quota       `placeholder:"TENANT=SIZE" help:"The same for the disk tier."`
}

// perSecond is a size, with or without /s.
type perSecond struct{ machine.Size }

func (r *perSecond) UnmarshalText(text []byte) error {
	size := strings.TrimSpace(string(text))
	return r.Size.UnmarshalText([]byte(strings.TrimSuffix(strings.TrimSuffix(size, "/s"), "/S")))
}

type quota struct {
	tenant string
	size   machine.Size
}

func (q *quota) UnmarshalText(text []byte) error {
	at := strings.LastIndex(string(text), "=")
	if q.tenant = strings.TrimSpace(string(text[:max(at, 0)])); q.tenant == "" || len(q.tenant) > transport.MaxTenantBytes {
		return fmt.Errorf("%.40q is not TENANT=SIZE, such as alice=8GiB, with a name of 1 to %d bytes", text, transport.MaxTenantBytes)
	}
	return q.size.UnmarshalText(text[at+1:])
}

// String escapes the commas that would split a list.
func (q quota) String() string {
	return strings.ReplaceAll(q.tenant, ",", `\,`) + "=" + q.size.String()
}

// byTenant lets a later quota win, as a later flag does.
func byTenant(quotas []quota) map[string]int64 {
	sizes := map[string]int64{}
	for _, q := range quotas {
		sizes[q.tenant] = int64(q.size)
	}
	return sizes
}

type storeCmd struct {
	Store    storeFlags `embed:""`
	RPC      rpcFlags   `embed:""`
	PagePort uint16     `placeholder:"N" help:"The port for pages over TCP (default: any, which clients are told)."`
	Stop     stopFlags  `embed:""`
}

func (c *storeCmd) Run(ctx context.Context) error {
	_, ram, err := splitMemory(budget.Request{RAMCache: (*int64)(c.Store.RAMCache)})
	if err != nil {
		return err
	}
	l, registry, err := c.RPC.open()
	if err != nil {
		return err
	}
	config := server.Config{
		DataDir: string(c.Store.DataDir), RAMBytes: ram, DiskBytes: server.AutoDisk, Metrics: registry,
		PageAddr:       net.JoinHostPort(c.RPC.Listen.Host, strconv.Itoa(int(c.PagePort))),
		DiskWriteLimit: int64(c.Store.DiskWriteLimit.Size), RAMQuotas: byTenant(c.Store.RAMQuota), DiskQuotas: byTenant(c.Store.DiskQuota),
	}
	for _, dir := range c.Store.StripeDir {
		config.StripeDirs = append(config.StripeDirs, string(dir))
	}
	if c.Store.DiskCache != nil {
		config.DiskBytes = int64(*c.Store.DiskCache)
	}
	// The heap is mostly the index, which has no pointers and so is cheap to collect often.
	debug.SetGCPercent(25)
	s, err := server.Open(config)
	if err != nil {
		return err
	}
	debug.FreeOSMemory()
	slog.Info("store is ready", "data_dir", config.DataDir, "ram_cache", machine.Size(ram))
	err = serveUntil(ctx, func() error { return s.Serve(l) })
	flush, cancel := c.Stop.share(0.9)
	defer cancel()
	return errors.Join(err, s.Shutdown(flush))
}

func splitMemory(r budget.Request) (deviceCache, ramCache int64, err error) {
	total, available, err := machine.Memory()
	if err != nil {
		return 0, 0, err
	}
	return budget.Split(r, total, available)
}

// serveUntil starts serve, and returns when it fails or ctx ends.
func serveUntil(ctx context.Context, serve func() error) error {
	failed := make(chan error, 1)
	go func() { failed <- serve() }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return nil
	}
}
