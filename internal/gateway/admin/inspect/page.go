package inspect

import (
	"encoding/hex"
	"strings"
	"time"

	"github.com/terrace-kv/terrace/kvstore"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// Filter picks pages. Tenant is nil for all, and empty for the tenant without a name.
type Filter struct {
	Tenant *string `json:"tenant,omitempty"`
	// Model is a name, or the start of a fingerprint.
	Model string `json:"model,omitempty"`
	// Group is full or window.
	Group string `json:"group,omitempty"`
}

// ModelName points to the name that picks a model, so that a gateway can replace an alias.
func (f *Filter) ModelName() *string { return &f.Model }

func (f Filter) proto() (*pb.PageFilter, error) {
	out := &pb.PageFilter{Tenant: f.Tenant, Model: f.Model}
	switch group := strings.ToLower(f.Group); group {
	case "":
	case "full", "window":
		out.Window = new(group == "window")
	default:
		return nil, invalid("the group must be full or window, not %.40q", f.Group)
	}
	if text := f.Model + out.GetTenant(); len(text) > 1024 || strings.ToValidUTF8(text, "") != text {
		return nil, invalid("a tenant and a model have names of at most 256 bytes of UTF-8")
	}
	return out, nil
}

// Kind says what a page is. Model is empty if its writer did not say.
type Kind struct {
	Group string `json:"group"`
	// Pool is an engine's name for one of several in a group.
	Pool        string `json:"pool"`
	Tenant      string `json:"tenant"`
	Model       string `json:"model"`
	Fingerprint string `json:"fingerprint"`
	// PageTokens is zero if it is not known.
	PageTokens int `json:"page_tokens"`
}

func newKind(k *pb.PageKind) Kind {
	kind := Kind{
		Group:       "full",
		Pool:        k.GetModel().GetPool(),
		Tenant:      k.GetTenant(),
		Model:       k.GetModel().GetName(),
		Fingerprint: k.GetModel().GetFingerprint(),
		PageTokens:  int(k.GetModel().GetPageTokens()),
	}
	if k.GetWindow() {
		kind.Group = "window"
	}
	return kind
}

// Page is a page in one process. Key and Parent are ids.
type Page struct {
	Key     string `json:"key"`
	Parent  string `json:"parent"`
	Process string `json:"process"`
	Kind
	Depth       int        `json:"depth"`
	Bytes       uint64     `json:"bytes"`
	Tiers       []string   `json:"tiers"`
	LastUsed    *time.Time `json:"last_used"`
	PinnedUntil *time.Time `json:"pinned_until"`
	// TailTokens is the length of a device's partial page, and zero for any other page.
	TailTokens int `json:"tail_tokens"`
}

func newPage(process string, p *pb.PageInfo) Page {
	page := Page{
		Key:         hex.EncodeToString(p.GetId()),
		Parent:      hex.EncodeToString(p.GetParent()),
		Process:     process,
		Kind:        newKind(p.GetKind()),
		Depth:       int(p.GetDepth()),
		Bytes:       p.GetSize(),
		LastUsed:    optionalTime(p.GetUsed()),
		PinnedUntil: optionalTime(p.GetPinnedUntil()),
		TailTokens:  int(p.GetTailTokens()),
	}
	for _, tier := range p.GetTiers() {
		page.Tiers = append(page.Tiers, tierName(tier))
	}
	return page
}

func tierName(t pb.Tier) string { return kvstore.Tier(t).String() }

func optionalTime(nanos int64) *time.Time {
	if nanos == 0 {
		return nil
	}
	return new(time.Unix(0, nanos).Truncate(time.Millisecond))
}
