package reqlog

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// usageTimeout is short, since records wait while the stores are asked.
const usageTimeout = 500 * time.Millisecond

// enginePages learns the sizes of external engines' pages from those that the stores hold. Their nodes do not know them.
type enginePages struct {
	// byModel is by served name.
	byModel map[string]*pb.PageModel
	askedAt time.Time
	// slow says that a store did not answer then.
	slow bool
	// written has the pages of each fingerprint that the stores had ever taken by then.
	written map[string]uint64
}

// refresh asks the stores once a minute, or each time while a model has no size yet.
func (e *enginePages) refresh(ctx context.Context, members []nodepool.Status) {
	var names, builtin []string
	for _, m := range members {
		switch {
		case m.Role == nodepool.Store || m.State == nodepool.Down:
		case m.Engine == "":
			builtin = append(builtin, m.About().GetModel().GetFingerprint())
		case !slices.Contains(names, m.Model):
			names = append(names, m.Model)
		}
	}
	unknown := slices.ContainsFunc(names, func(name string) bool { return e.byModel[name] == nil })
	if len(names) == 0 || time.Since(e.askedAt) < time.Minute && (!unknown || e.slow) {
		return
	}
	var usage []*pb.KindUsage
	usage, e.slow = storedKinds(ctx, members)
	e.askedAt = time.Now()
	e.learn(names, slices.DeleteFunc(usage, func(u *pb.KindUsage) bool {
		return slices.Contains(builtin, u.GetKind().GetModel().GetFingerprint())
	}))
}

func storedKinds(ctx context.Context, members []nodepool.Status) (all []*pb.KindUsage, slow bool) {
	ctx, cancel := context.WithTimeout(ctx, usageTimeout)
	defer cancel()
	answers := make([]*pb.UsageResponse, len(members))
	var calls sync.WaitGroup
	for i, m := range members {
		if m.Role == nodepool.Store && m.State != nodepool.Down {
			calls.Go(func() {
				// The other stores' pages have the same sizes.
				answers[i], _ = pb.NewInspectServiceClient(m.Conn()).Usage(ctx, &pb.UsageRequest{Quick: true})
			})
		}
	}
	calls.Wait()
	for _, answer := range answers {
		all = append(all, answer.GetKinds()...)
	}
	return all, ctx.Err() != nil
}

// learn goes by the fingerprints that are being written, since a store may still hold pages of an engine's earlier settings.
func (e *enginePages) learn(names []string, usage []*pb.KindUsage) {
	written := map[string]uint64{}
	for _, u := range usage {
		written[u.GetKind().GetModel().GetFingerprint()] += u.Pages + u.Evictions
	}
	before := e.written
	e.written = written
	growing := func(m *pb.PageModel) bool {
		return before != nil && written[m.GetFingerprint()] > before[m.GetFingerprint()]
	}

	learned := map[string]*pb.PageModel{}
	for _, name := range names {
		named := func(m *pb.PageModel) bool { return m.GetName() == name }
		pages := sizesOf(usage, func(m *pb.PageModel) bool { return named(m) && growing(m) })
		if pages == nil {
			pages = e.byModel[name]
		}
		if pages == nil {
			pages = sizesOf(usage, named)
		}
		if pages == nil && len(names) == 1 { // a connector may know its model by another name
			pages = sizesOf(usage, growing)
		}
		learned[name] = pages
	}
	e.byModel = learned
}

// sizesOf adds up what one place in a prompt takes, over all ranks and pools. It returns nil if no full page passes.
func sizesOf(usage []*pb.KindUsage, passes func(*pb.PageModel) bool) *pb.PageModel {
	type part struct {
		fingerprint, pool string
		window            bool
	}
	type total struct{ pages, bytes uint64 }
	totals := map[part]total{}
	sizes := new(pb.PageModel)
	for _, u := range usage {
		model := u.GetKind().GetModel()
		if u.Pages == 0 || !passes(model) {
			continue
		}
		p := part{model.GetFingerprint(), model.GetPool(), u.GetKind().GetWindow()}
		totals[p] = total{totals[p].pages + u.Pages, totals[p].bytes + u.Bytes}
		sizes.PageTokens = max(sizes.PageTokens, model.GetPageTokens())
		sizes.WindowPages = max(sizes.WindowPages, model.GetWindowPages())
	}
	for p, t := range totals {
		if p.window {
			sizes.WindowPageBytes += t.bytes / t.pages
		} else {
			sizes.PageBytes += t.bytes / t.pages
		}
	}
	if sizes.PageBytes == 0 || sizes.PageTokens == 0 {
		return nil
	}
	if sizes.WindowPageBytes == 0 {
		sizes.WindowPages = 0
	}
	return sizes
}
