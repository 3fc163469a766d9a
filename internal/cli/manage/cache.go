package manage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/terrace-kv/terrace/internal/cli/exit"
	"github.com/terrace-kv/terrace/internal/cli/present"
	"github.com/terrace-kv/terrace/internal/gateway/admin/explain"
	"github.com/terrace-kv/terrace/internal/gateway/admin/inspect"
	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
)

// Stats shows how full each tier is. With names in by, it shows one table grouped by them.
func Stats(ctx context.Context, s Source, by []string) error {
	var dimensions []string
	for _, name := range by {
		name = strings.ToLower(strings.TrimSpace(name))
		if present.Dimensions[name] != nil {
			dimensions = append(dimensions, name)
		} else if name != "tier" {
			known := strings.Join(slices.Sorted(maps.Keys(present.Dimensions)), ", ")
			return exit.With(exit.Usage, fmt.Errorf("--by takes tier, %s, not %q", known, name))
		}
	}
	stats, err := askOnce(ctx, &s, get("/v1/cache/stats"), inspect.Pool.Stats, struct{}{})
	if err != nil {
		return err
	}
	return s.printPartial(stats, func(p *present.Printer) {
		if len(by) == 0 {
			p.Stats(stats)
		} else {
			p.Usage(stats, dimensions...)
		}
	})
}

// Explain says how much of a request is cached, and why not more. If other names a
// second body, it says where the two prompts part.
func Explain(ctx context.Context, s Source, prefix Prefix, other string) error {
	request := explain.Request{API: prefix.API, Tenant: prefix.Tenant.sender()}
	names := []string{prefix.Argument}
	if other != "" {
		names = append(names, other)
	}
	if other == "" && mayBeClientsID(prefix.Argument) {
		request.ID = prefix.Argument
		err := explainWith(ctx, s, request, names)
		if err != nil && exit.Code(err) == exit.NotFound {
			return exit.With(exit.Usage, fmt.Errorf("there is no file %s, and %w; for a page's id, use terrace cache show", prefix.Argument, err))
		}
		return err
	}
	for _, name := range names {
		t, err := s.target(name, prefix.API)
		_, isID := reqlog.ParseID(name)
		switch {
		case err != nil:
			return err
		case t.Body != "":
			request.Bodies = append(request.Bodies, t.Body)
		case !isID:
			return exit.With(exit.Usage, fmt.Errorf("there is no file %s; for a page's id, use terrace cache show", name))
		case len(names) > 1:
			return exit.With(exit.Usage, errors.New("only two bodies can be compared, since the log holds no text"))
		default:
			request.ID = t.Prefix
		}
	}
	return explainWith(ctx, s, request, names)
}

// mayBeClientsID reports whether an argument is no file, does not look like one, and is no id of Terrace's own.
func mayBeClientsID(argument string) bool {
	_, isOwn := reqlog.ParseID(argument)
	_, err := os.Stat(argument)
	likeFile := argument == "-" || strings.Contains(argument, "/") || strings.HasSuffix(strings.ToLower(argument), ".json")
	return argument != "" && !isOwn && !likeFile && errors.Is(err, fs.ErrNotExist)
}

func explainWith(ctx context.Context, s Source, request explain.Request, names []string) error {
	direct := func(pool inspect.Pool, ctx context.Context, request explain.Request) (explain.Response, error) {
		return explain.Past(ctx, pool, request)
	}
	answer, err := askOnce(ctx, &s, post("/v1/cache/explain"), direct, request)
	if err != nil {
		return err
	}
	return s.printPartial(answer, func(p *present.Printer) { p.Explained(answer, names) })
}

// Show says where a prefix's pages are.
func Show(ctx context.Context, s Source, prefix Prefix) error {
	t, err := s.target(prefix.Argument, prefix.API)
	if err != nil {
		return err
	}
	answer, err := askOnce(ctx, &s, post("/v1/cache/show"), inspect.Pool.Show, inspect.ShowRequest{Target: t, Tenant: prefix.Tenant.sender()})
	if err != nil {
		return err
	}
	return s.printPartial(answer, func(p *present.Printer) { p.Prefix(answer) })
}
