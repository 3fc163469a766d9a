package cuda

import (
	"slices"

	"github.com/terrace-kv/terrace/internal/engine"
)

// accesses returns the values that an operation reads, and the one that it writes. Any may be nil.
// An operation that adds to its result also reads that. Those that lower refuses have none.
func accesses(op engine.Op) (reads []*engine.Value, written *engine.Value) {
	use := func(out *engine.Value, adds bool, in ...*engine.Value) ([]*engine.Value, *engine.Value) {
		if adds {
			in = append(in, out)
		}
		return in, out
	}
	switch op := op.(type) {
	case engine.Embed:
		return nil, op.Out
	case engine.HostEmbed:
		return nil, op.Out
	case engine.Norm:
		return use(op.Out, op.Add, op.In)
	case engine.Cast:
		return use(op.Out, false, op.In)
	case engine.Linear:
		return use(op.Out, op.Add, op.In)
	case engine.Gated:
		return use(op.Out, false, op.In)
	case engine.Slice:
		return use(op.Out, false, op.In)
	case engine.Gate:
		return use(op.Out, false, op.Gates, op.Up)
	case engine.Scale:
		return use(op.Value, true)
	case engine.Experts:
		return use(op.Out, !op.Replace, op.In, op.RouterIn)
	case engine.WriteKV:
		return use(op.Q, false, op.QKV)
	case engine.Attend:
		return use(op.Out, false, op.Q, op.Runs)
	case engine.Conv:
		return use(op.Out, false, op.In)
	case engine.DeltaRule:
		return use(op.Out, false, op.QKV, op.Z, op.BA)
	case engine.WriteIndex:
		return use(op.Q, false, op.In, op.Key)
	case engine.ChooseRuns:
		return use(op.Out, false, op.Q)
	case engine.MixStreams:
		return use(op.Out, false, op.In, op.Gates)
	case engine.Spread:
		return use(op.Out, !op.Replace, op.In, op.Gates)
	case engine.Match:
		return use(op.Out, false, op.Keys, op.Queries)
	case engine.Add:
		return use(op.Out, true, op.In)
	case engine.Activate:
		return use(op.Out, false, op.In)
	case engine.Select:
		return op.Values, nil
	}
	return nil, nil
}

// isRead reports whether some operations may read what a value holds before them.
func isRead(v *engine.Value, ops []engine.Op) bool {
	for _, op := range ops {
		reads, written := accesses(op)
		if slices.Contains(reads, v) {
			return true
		}
		_, selects := op.(engine.Select)
		if written == v || selects {
			return false
		}
	}
	return false
}

// narrowQKVs returns the values that only go from a matmul to WriteKV. They can be kept in BF16.
func narrowQKVs(ops []engine.Op) map[*engine.Value]bool {
	narrow := map[*engine.Value]bool{}
	var others []*engine.Value
	for _, op := range ops {
		reads, written := accesses(op)
		switch op := op.(type) {
		case engine.WriteKV:
			narrow[op.QKV] = true
		case engine.Linear:
			others = append(others, reads...)
		case engine.Select:
		default:
			others = append(others, reads...)
			others = append(others, written)
		}
	}
	for _, v := range others {
		delete(narrow, v)
	}
	return narrow
}
