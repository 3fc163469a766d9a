package main

import (
	"context"

	"github.com/terrace-kv/terrace/internal/cli/doctor"
)

type doctorCmd struct {
	Where   deviceFlags `embed:""`
	Quick   bool        `help:"Check attention for one shape of heads, not five, and one format of quantised weights, not four. Leave out what only some families use, such as sinks and recurrent layers."`
	DataDir string      `type:"path" default:"${data_dir}" placeholder:"DIR" help:"The folder whose disk is checked (default: ${default})."`
	JSON    bool        `name:"json" help:"Print JSON."`
}

func (c *doctorCmd) Run(ctx context.Context) error {
	return doctor.Run(ctx, doctor.Config{Devices: c.Where.config(), Quick: c.Quick, DataDir: c.DataDir, JSON: c.JSON})
}
