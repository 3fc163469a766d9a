// The module for models with recurrent state: the upkeep of its pages, and the convolution.
#include "common.cuh"

#include "state.cuh"

// blockIdx.x is the entry in the list, and blockIdx.z the layer.
KERNEL(clear_blocks, clear_args, ROW_THREADS) {
	uint4* chunks = (uint4*)(a.first + a.blocks[blockIdx.x] * a.block_bytes + blockIdx.z * a.layer_bytes);
	for (long long i = blockIdx.y * ROW_THREADS + threadIdx.x; i < a.bytes / CHUNK; i += gridDim.y * ROW_THREADS) chunks[i] = make_uint4(0, 0, 0, 0);
}

KERNEL(accept_drafts, accept_args, WARP) {
	const int index = blockIdx.x * WARP + threadIdx.x;
	if (index >= a.count) return;
	const state_run run = a.runs[index];
	const int first = run.row + run.certain;
	int right = 0;
	while (run.certain + right < run.count && a.ids[run.pick + right] == a.rows[first + right].token) right++;
	a.accepted[index] = {first, right, right, run.kept, run.pick};
}

// In the convolution, a thread has four columns, which it holds in BF16.
DEVICE int own_column() { return (blockIdx.y * ROW_THREADS + threadIdx.x) * 4; }

DEVICE int history_of(const conv_args& a) { return (a.tap_count - 1) * a.dilation; }

DEVICE uint2* history_at(const conv_args& a, const row* r, int pos, int nth) {
	const int byte = 2 * (nth * a.stride + own_column());
	return (uint2*)(part_of(a.state, r, pos, byte / a.state.part_bytes) + byte % a.state.part_bytes);
}

DEVICE uint2* kept_at(const conv_args& a, int draft) { return (uint2*)(a.kept + (long long)draft * a.stride + own_column()); }

// A run's inputs, by their distance from its first. Those before it are in its history.
template <bool KEPT> DEVICE uint2 input_at(const conv_args& a, const state_run& run, int offset) {
	if (offset < 0) {
		const row* first = a.state.rows + run.row;
		return first->pos == 0 ? make_uint2(0, 0) : *history_at(a, first, first->pos - 1, history_of(a) + offset);
	}
	if (KEPT) return *kept_at(a, run.kept + offset);
	const float4 x = *(const float4*)(a.in + (long long)(run.row + offset) * a.in_stride + own_column());
	return make_uint2(pack_bf16(x.x, x.y), pack_bf16(x.z, x.w));
}

// Stores the history after each page's last certain token. The first page may be the one that has
// the old history. So it comes last, and within it each input moves to a place that has been read.
template <bool KEPT> DEVICE void store_history(const conv_args& a, const state_run& run) {
	const row* first = a.state.rows + run.row;
	const int history = history_of(a);
	for (int end = run.certain; end > 0; end -= (first->pos + end - 1) % a.state.page_size + 1) {
		const int pos = first->pos + end - 1;
		if (!has_page(a.state, first, pos)) continue;
		for (int i = 0; i < history; i++) *history_at(a, first, pos, i) = input_at<KEPT>(a, run, end - history + i);
	}
}

DEVICE void convolve(const conv_args& a, const state_run& run, int offset) {
	float4 sum = make_float4(0, 0, 0, 0);
	_Pragma("unroll 4") for (int tap = 0; tap < a.tap_count; tap++) {
		const uint2 x = input_at<false>(a, run, offset - history_of(a) + tap * a.dilation);
		const float4 w = *(const float4*)(a.taps + tap * a.stride + own_column());
		sum = make_float4(sum.x + w.x * low_of(x.x), sum.y + w.y * high_of(x.x), sum.z + w.z * low_of(x.y), sum.w + w.w * high_of(x.y));
	}
	if (a.silu) sum = make_float4(activate(sum.x, false), activate(sum.y, false), activate(sum.z, false), activate(sum.w, false));
	*(float4*)(a.out + (long long)(run.row + offset) * a.stride + own_column()) = sum;
}

// Rows are independent, apart from those that read the history. The thread of a run's first row
// takes all of those, so that it can then replace the history without waiting for another block.
KERNEL(conv, conv_args, ROW_THREADS) {
	if (own_column() >= a.stride) return;
	const int first = blockIdx.x * a.block_rows, end = min(first + a.block_rows, a.count);
	const int leading = max(history_of(a), 1);
	for (int at = first; at < end && a.state.rows[at].pos != PADDING; at++) {
		const state_run run = a.state.runs[a.state.run_of_row[at]];
		const int offset = at - run.row;
		if (offset >= run.certain) *kept_at(a, run.kept + offset - run.certain) = input_at<false>(a, run, offset);
		if (offset >= leading) convolve(a, run, offset);
		if (offset > 0) continue;
		for (int i = 0; i < min(leading, run.count); i++) convolve(a, run, i);
		store_history<false>(a, run);
	}
}

// blockIdx.x is a run of accepted drafts.
KERNEL(commit_conv, conv_args, ROW_THREADS) {
	if (own_column() < a.stride) store_history<true>(a, a.state.runs[blockIdx.x]);
}
