package cuda

import (
	"errors"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/transfer/device"
)

// hostRows is the result of a HostEmbed in pinned memory, where the card reads it during the step.
// One buffer is enough, since such a program never has two steps queued.
type hostRows struct {
	op     engine.HostEmbed
	stride int
	rows   []uint16
}

func (l *lowering) hostEmbed(op engine.HostEmbed) error {
	if l.drafting || l.phase != allRows {
		return errors.New("cannot run the operation engine.HostEmbed in a draft, or after Select")
	}
	r := l.runner
	out := l.value(op.Out)
	host := &hostRows{op: op, stride: out.stride}
	r.hostRows = append(r.hostRows, host)
	startsPass := len(l.launches[allRows]) == 0
	l.emit(func(_ *step, p *phase) {
		// A pass's first launch must not start before the step's input is in place.
		kernel := r.kernels.copy
		kernel.Early = kernel.Early && !startsPass
		r.copyWith(kernel, out.at, pinnedAt(host.rows), p.count*out.rowBytes())
	})
	return nil
}

// pinHostRows gives each HostEmbed its memory.
func (r *runner) pinHostRows() error {
	for _, host := range r.hostRows {
		pinned, err := r.context.AllocPinned(2 * r.limits.Tokens * host.stride)
		if err != nil {
			return err
		}
		r.closers = append(r.closers, func() { r.context.FreePinned(pinned) })
		host.rows = device.View[uint16](pinned)
	}
	return nil
}

// fill looks up the rows of a batch, and zeroes the padding up to so many. Its sequences
// go side by side, since each may wait for a disk.
func (h *hostRows) fill(batch []engine.Seq, rows int) {
	starts := make([]int, len(batch)+1)
	for i, seq := range batch {
		starts[i+1] = starts[i] + len(seq.Tokens)*h.stride
	}
	inParallel(len(batch), func(begin, end int) {
		for i := begin; i < end; i++ {
			h.fillSeq(batch[i], h.rows[starts[i]:starts[i+1]])
		}
	})
	clear(h.rows[starts[len(batch)] : rows*h.stride])
}

func (h *hostRows) fillSeq(seq engine.Seq, dst []uint16) {
	width := h.op.Out.Width
	h.op.Fill(seq.Before, seq.Tokens, dst[:len(seq.Tokens)*width])
	if width == h.stride {
		return
	}
	// The rows move apart, the last first, to make room for their padding.
	for i := len(seq.Tokens) - 1; i >= 0; i-- {
		row := dst[i*h.stride:][:h.stride]
		copy(row, dst[i*width:][:width])
		clear(row[width:])
	}
}
