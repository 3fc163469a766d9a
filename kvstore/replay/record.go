package replay

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/internal/space"
)

// The limits on a record's numbers.
const (
	maxPageSize    = 1 << 20
	maxWindowPages = 1 << 24
	maxPageBytes   = 1 << 36
	maxStores      = 1 << 12
)

// record is what a line of Terrace's own trace adds to Mooncake's. Every line describes its
// model and the stores in full, so that any selection of lines is a trace.
type record struct {
	ReplyIDs      []blockID `json:"reply_ids,omitempty"`
	DurationMS    int64     `json:"duration_ms"`
	PrefillMS     int64     `json:"prefill_ms"`
	ReusablePages int       `json:"reusable_pages"`
	CachedPages   int       `json:"cached_pages"`
	EarlierPages  int       `json:"earlier_pages,omitempty"`
	DevicePages   int       `json:"device_pages,omitempty"`
	Hints         []hint    `json:"hints,omitempty"`
	WarmUp        bool      `json:"warm_up,omitempty"`

	Tenant      int `json:"tenant"`
	Node        int `json:"node"`
	PrefillNode int `json:"prefill_node,omitempty"`

	PageSize           int   `json:"page_size"`
	PageBytes          int64 `json:"page_bytes"`
	WindowPages        int   `json:"window_pages,omitempty"`
	WindowPageBytes    int64 `json:"window_page_bytes,omitempty"`
	DeviceBytes        int64 `json:"device_bytes,omitempty"`
	PrefillDeviceBytes int64 `json:"prefill_device_bytes,omitempty"`
	LeastLoadTokens    int   `json:"least_load_tokens,omitempty"`

	Stores    int    `json:"stores"`
	RAMBytes  int64  `json:"ram_bytes"`
	DiskBytes int64  `json:"disk_bytes"`
	RAMQuota  *int64 `json:"ram_quota,omitempty"`
	DiskQuota *int64 `json:"disk_quota,omitempty"`
}

type hint struct {
	Pages   int `json:"pages"`
	Seconds int `json:"seconds"`
}

func within[N int | int64](name string, value, least, most N) error {
	if value < least || value > most {
		return fmt.Errorf("terrace_record.%s must be from %d to %d, not %d", name, least, most, value)
	}
	return nil
}

// check takes the prompt's tokens.
func (c *record) check(tokens int) error {
	if err := within("page_size", c.PageSize, 1, maxPageSize); err != nil {
		return err
	}
	pages := tokens / c.PageSize
	problems := []error{
		within("duration_ms", c.DurationMS, 0, 1000*maxKeepSeconds),
		within("prefill_ms", c.PrefillMS, 0, c.DurationMS),
		within("reusable_pages", c.ReusablePages, 0, pages),
		within("cached_pages", c.CachedPages, 0, pages),
		within("earlier_pages", c.EarlierPages, 0, pages),
		within("device_pages", c.DevicePages, 0, pages),
		within("hints' length", len(c.Hints), 0, kvstore.MaxHintedPrefixes),
		within("page_bytes", c.PageBytes, 0, maxPageBytes),
		within("window_pages", c.WindowPages, 0, maxWindowPages),
		within("window_page_bytes", c.WindowPageBytes, min(int64(c.WindowPages), 1), maxPageBytes),
		within("device_bytes", c.DeviceBytes, 0, space.StripeBytes),
		within("prefill_device_bytes", c.PrefillDeviceBytes, 0, space.StripeBytes),
		within("least_load_tokens", c.LeastLoadTokens, 0, maxPageSize),
		within("stores", c.Stores, 1, maxStores),
		within("ram_bytes", c.RAMBytes, 0, space.StripeBytes),
		within("disk_bytes", c.DiskBytes, 0, space.StripeBytes),
	}
	for _, h := range c.Hints {
		problems = append(problems, within("hints.pages", h.Pages, 0, pages), within("hints.seconds", h.Seconds, 0, maxKeepSeconds))
	}
	for _, quota := range []*int64{c.RAMQuota, c.DiskQuota} {
		if quota != nil && *quota < 0 {
			problems = append(problems, errors.New("a quota in terrace_record is below 0"))
		}
	}
	return errors.Join(problems...)
}

func (c *record) model() Model {
	return Model{
		PageSize:           c.PageSize,
		Shape:              Shape{PageBytes: c.PageBytes, WindowPages: c.WindowPages, WindowPageBytes: c.WindowPageBytes},
		DeviceBytes:        c.DeviceBytes,
		PrefillDeviceBytes: c.PrefillDeviceBytes,
		LeastLoadTokens:    c.LeastLoadTokens,
	}
}

// apply gives a request and its trace what the record says of them, apart from the model.
func (c *record) apply(t *Trace, r *Request) {
	r.Duration = time.Duration(c.DurationMS) * time.Millisecond
	r.Prefill = time.Duration(c.PrefillMS) * time.Millisecond
	r.Reusable = c.ReusablePages
	r.Cached = c.CachedPages
	r.Earlier = c.EarlierPages
	r.OnDevice = c.DevicePages
	r.WarmUp = c.WarmUp
	r.Tenant = c.Tenant
	r.Node = c.Node
	r.PrefillNode = c.PrefillNode
	for _, h := range c.Hints {
		r.Hints = append(r.Hints, kvstore.HintedPrefix{Pages: h.Pages, For: time.Duration(h.Seconds) * time.Second})
	}
	t.Stores = Stores{c.Stores, c.RAMBytes, c.DiskBytes}
	t.Quotas[c.Tenant] = Quota{c.RAMQuota, c.DiskQuota}
}

// recordOf is the reverse of apply and model.
func (t *Trace) recordOf(r *Request) *record {
	m := t.Models[r.Model]
	c := &record{
		ReusablePages: r.Reusable, CachedPages: r.Cached, EarlierPages: r.Earlier, DevicePages: r.OnDevice, WarmUp: r.WarmUp,
		DurationMS: r.Duration.Milliseconds(), PrefillMS: r.Prefill.Milliseconds(),
		Tenant: r.Tenant, Node: r.Node, PrefillNode: r.PrefillNode,
		PageSize: m.PageSize, PageBytes: m.PageBytes, WindowPages: m.WindowPages, WindowPageBytes: m.WindowPageBytes,
		DeviceBytes: m.DeviceBytes, PrefillDeviceBytes: m.PrefillDeviceBytes, LeastLoadTokens: m.LeastLoadTokens,
		Stores: max(t.Stores.Count, 1), RAMBytes: t.Stores.RAMBytes, DiskBytes: t.Stores.DiskBytes,
		RAMQuota: t.Quotas[r.Tenant].RAMBytes, DiskQuota: t.Quotas[r.Tenant].DiskBytes,
	}
	for _, h := range r.Hints {
		c.Hints = append(c.Hints, hint{h.Pages, int(h.For / time.Second)})
	}
	return c
}

// Write writes the trace as Read takes it. Its ids are the pages' numbers, which say nothing of their contents.
func (t *Trace) Write(w io.Writer) error {
	out := bufio.NewWriter(w)
	lines := json.NewEncoder(out)
	var chain []page
	ids := []blockID{}
	for i := range t.requests {
		r := t.At(i)
		chain = t.chain(i, 1, chain)
		ids = slices.Grow(ids[:0], len(chain))
		for _, p := range chain {
			ids = append(ids, blockID(p.number))
		}
		prompt := r.Tokens / t.Models[r.Model].PageSize
		line := struct {
			Timestamp int64     `json:"timestamp"`
			Input     int       `json:"input_length"`
			Output    int       `json:"output_length"`
			Stop      string    `json:"stop,omitempty"`
			Record    *record   `json:"terrace_record"`
			IDs       []blockID `json:"hash_ids"`
		}{Timestamp: r.At.Milliseconds(), Input: r.Tokens, Output: r.Output, Record: t.recordOf(r), IDs: ids[:prompt]}
		line.Record.ReplyIDs = ids[prompt:]
		if r.EndsTurn {
			line.Stop = "end_turn"
		}
		if err := lines.Encode(line); err != nil {
			return err
		}
	}
	return out.Flush()
}
