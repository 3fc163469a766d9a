package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/terrace-kv/terrace/internal/budget"
	"github.com/terrace-kv/terrace/internal/machine"
	"github.com/terrace-kv/terrace/kvstore/server"
)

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
	// A shell leaves the tilde in --data-dir=~/cache, and a folder named ~ is a trap.
	if rest, ok := strings.CutPrefix(c.Store.DataDir+"/", "~/"); ok {
		home, err := os.UserHomeDir()
		if err != nil {
			return fmt.Errorf("--data-dir %s: %w", c.Store.DataDir, err)
		}
		c.Store.DataDir = filepath.Join(home, rest)
	}
	config := server.Config{
		DataDir: c.Store.DataDir, RAMBytes: ram, DiskBytes: server.AutoDisk, Metrics: registry,
		PageAddr: net.JoinHostPort(c.RPC.Listen.Host, strconv.Itoa(int(c.PagePort))),
	}
	if c.Store.DiskCache != nil {
		config.DiskBytes = int64(*c.Store.DiskCache)
	}
	s, err := server.Open(config)
	if err != nil {
		return err
	}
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
