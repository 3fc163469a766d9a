package manage

import (
	"context"
	"fmt"
	"os"

	"github.com/terrace-kv/terrace/internal/cli/present"
	"github.com/terrace-kv/terrace/internal/gateway/admin/inspect"
)

// Pins shows the pinned prefixes, under the ids that Pin printed. The filter's Group does not count.
func Pins(ctx context.Context, s Source, filter Filter, paging Paging) error {
	closeAll, err := s.open(ctx, pagesAndLog)
	if err != nil {
		return err
	}
	defer closeAll()
	fetch := func(part inspect.Paging) ([]inspect.Page, inspect.More, error) {
		request := inspect.PinsRequest{Tenant: filter.Tenant.tenant(), Model: string(filter.Model), Paging: part}
		answer, err := ask(ctx, &s, get("/v1/cache/pins"), inspect.Pool.Pins, request)
		return answer.Pins, answer.More, err
	}
	more, err := printParts(paging, "", present.New(s.Out).Pins(s.JSON), fetch)
	if err == nil && more.Next != "" && !s.JSON {
		fmt.Fprintln(os.Stderr, "For more, raise --limit or add --all.")
	}
	return err
}
