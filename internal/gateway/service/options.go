package service

import (
	"fmt"
	"time"

	"github.com/terrace-kv/terrace/internal/cluster/machine"
	"github.com/terrace-kv/terrace/internal/cluster/setting"
	"github.com/terrace-kv/terrace/internal/gateway"
)

// Options are the settings that the gateway command shares with serve, and that hold for all models.
// Each field is the flag of the same name.
type Options struct {
	Security         Security
	RemotePrefillMin int
	RestartWait      time.Duration

	SortTools, DisableReplyMemory bool

	MaxBodySize machine.Size
	// RequestMemory is nil for gateway.DefaultMemory.
	RequestMemory *machine.Size
}

// Validate checks all but Security.
func (o Options) Validate() error {
	if o.MaxBodySize < 1<<10 || o.MaxBodySize > 1<<30 {
		return fmt.Errorf("--max-body-size must be from 1KiB to 1GiB, not %s", o.MaxBodySize)
	}
	if o.RequestMemory != nil && *o.RequestMemory < max(64<<20, 2*o.MaxBodySize) {
		return fmt.Errorf("--request-memory must be at least 64MiB and twice --max-body-size, not %s", *o.RequestMemory)
	}
	if o.RestartWait <= 0 || o.RestartWait > time.Hour {
		return fmt.Errorf("--restart-wait must be above 0 and at most 1h, not %s", o.RestartWait)
	}
	return setting.Within("remote-prefill-min", o.RemotePrefillMin, 0, 1<<30)
}

func (o Options) requestMemory() int64 {
	if o.RequestMemory == nil {
		return gateway.DefaultMemory(int64(o.MaxBodySize))
	}
	return int64(*o.RequestMemory)
}
