// The module for the recurrence of Gated DeltaNet. Only delta_rule goes from token to token.
// All that needs no state is done for every row at once, before it and after it.
//
// The host defines KEY_DIM and VALUE_DIM, a head's padded sizes; SLICE, the value dimensions
// in a block of delta_rule; and KEY_LANES, the lanes that share two of those.
#include "common.cuh"

#include "state.cuh"

// In the kernels before and after the recurrence, blockIdx.x is the row and a warp has a value head.
DEVICE int own_head() { return (blockIdx.y * ROW_THREADS + threadIdx.x) / WARP; }

DEVICE float softplus(float x) { return x > 20 ? x : log1pf(expf(x)); }

KERNEL(delta_prepare, delta_args, ROW_THREADS) {
	enum { EACH = (KEY_DIM + WARP - 1) / WARP };
	const int lane = threadIdx.x % WARP, head = own_head(), at = blockIdx.x;
	if (head >= a.value_heads || a.state.rows[at].pos == PADDING) return;
	const int share = a.value_heads / a.key_heads, key_head = head / share;

	const float* in = a.qkv + (long long)at * a.qkv_stride;
	float q[EACH], k[EACH], qq = 0, kk = 0, qk = 0;
	UNROLL for (int e = 0; e < EACH; e++) {
		const int i = e * WARP + lane;
		q[e] = i < a.key_dim ? in[key_head * a.key_dim + i] : 0;
		k[e] = i < a.key_dim ? in[(a.key_heads + key_head) * a.key_dim + i] : 0;
		qq += q[e] * q[e];
		kk += k[e] * k[e];
		qk += q[e] * k[e];
	}
	const float q_scale = rsqrtf(across_lanes(qq, Sum()) + 1e-6f) * rsqrtf((float)a.key_dim);
	const float k_scale = rsqrtf(across_lanes(kk, Sum()) + 1e-6f);
	const float overlap = across_lanes(qk, Sum()) * q_scale * k_scale;

	const state_run run = a.state.runs[a.state.run_of_row[at]];
	const int draft = at - run.row - run.certain;
	float* prepared = a.prepared + (long long)at * a.prepared_stride;
	const auto put = [&](int i, float x) {
		prepared[i] = x;
		if (draft >= 0) a.kept[(long long)(run.kept + draft) * a.queries_at + i] = x;
	};
	UNROLL for (int e = 0; e < EACH; e++) {
		const int i = e * WARP + lane;
		if (i >= KEY_DIM || head % share > 0) break;
		put(key_head * KEY_DIM + i, k[e] * k_scale);
		prepared[a.queries_at + key_head * KEY_DIM + i] = q[e] * q_scale;
	}
	const float* values = in + 2 * a.key_heads * a.key_dim + head * a.value_dim;
	for (int i = lane; i < VALUE_DIM; i += WARP) put(a.values_at + head * VALUE_DIM + i, i < a.value_dim ? values[i] : 0);
	if (lane > 0) return;
	const float* ba = a.ba + (long long)at * a.ba_stride;
	const int gates = a.gates_at + 4 * head;
	put(gates, expf(-a.rates[head] * softplus(ba[a.value_heads + head] + a.bias[head])));
	put(gates + 1, times_sigmoid(1, ba[head]));
	put(gates + 2, overlap);
}

enum { THREADS = SLICE / 2 * KEY_LANES, QUADS = KEY_DIM / 4 / KEY_LANES };

// A token in shared memory has its key, its query, the block's slice of its value, and its gates.
enum { QUERY_AT = KEY_DIM / 4, VALUE_AT = 2 * QUERY_AT, GATES_AT = VALUE_AT + SLICE / 4, TOKEN_CHUNKS = GATES_AT + 1 };

DEVICE const float4* staged(int token) { return (const float4*)shared + token % (2 * DELTA_TILE) * TOKEN_CHUNKS; }

DEVICE float add_product(float sum, float4 x, float4 y) { return fmaf(x.w, y.w, fmaf(x.z, y.z, fmaf(x.y, y.y, fmaf(x.x, y.x, sum)))); }

// A thread's share of a head's state: two value dimensions, and of their keys every KEY_LANES-th quad.
struct Columns {
	float4 quads[2][QUADS];

	DEVICE int lane() { return threadIdx.x % KEY_LANES; }
	DEVICE int pair() { return threadIdx.x / KEY_LANES; }
	DEVICE int first() { return blockIdx.x * SLICE + 2 * pair(); }
	DEVICE int place(int column, int quad) { return (first() + column) * (KEY_DIM / 4) + quad * KEY_LANES + lane(); }

	// Null stands for zeros.
	__device__ __forceinline__ void load(const char* part) {
		UNROLL for (int i = 0; i < 2 * QUADS; i++) quads[i % 2][i / 2] = part ? ((const float4*)part)[place(i % 2, i / 2)] : make_float4(0, 0, 0, 0);
	}

	__device__ __forceinline__ void store(char* part) const {
		UNROLL for (int i = 0; i < 2 * QUADS; i++) ((float4*)part)[place(i % 2, i / 2)] = quads[i % 2][i / 2];
	}

	// Takes one token, and returns its two results. The query meets the old state and is corrected
	// for the update afterwards, so that all four sums cross the lanes together.
	__device__ __forceinline__ float2 advance(const float4* token) {
		float4 keys[QUADS];
		float recalled[2] = {}, answered[2] = {};
		UNROLL for (int i = 0; i < QUADS; i++) {
			keys[i] = token[i * KEY_LANES + lane()];
			const float4 query = token[QUERY_AT + i * KEY_LANES + lane()];
			UNROLL for (int c = 0; c < 2; c++) {
				recalled[c] = add_product(recalled[c], quads[c][i], keys[i]);
				answered[c] = add_product(answered[c], quads[c][i], query);
			}
		}
		const float2 values = ((const float2*)(token + VALUE_AT))[pair()];
		const delta_gates gates = *(const delta_gates*)(token + GATES_AT);
		UNROLL for (int step = KEY_LANES / 2; step > 0; step /= 2) {
			UNROLL for (int c = 0; c < 2; c++) {
				recalled[c] += __shfl_xor_sync(ALL_LANES, recalled[c], step);
				answered[c] += __shfl_xor_sync(ALL_LANES, answered[c], step);
			}
		}
		UNROLL for (int c = 0; c < 2; c++) {
			const float delta = fmaf(-gates.decay, recalled[c], c ? values.y : values.x) * gates.beta;
			const auto updated = [&](float old, float key) { return fmaf(key, delta, old * gates.decay); };
			UNROLL for (int i = 0; i < QUADS; i++) {
				const float4 old = quads[c][i], key = keys[i];
				quads[c][i] = make_float4(updated(old.x, key.x), updated(old.y, key.y), updated(old.z, key.z), updated(old.w, key.w));
			}
			answered[c] = fmaf(gates.overlap, delta, answered[c] * gates.decay);
		}
		return make_float2(answered[0], answered[1]);
	}
};

// Where in a prepared row one of the block's chunks of a token lies. Kept rows have no queries,
// and nobody reads their results, so their keys stand in.
DEVICE int source_of(const delta_args& a, int chunk) {
	const int head = blockIdx.y, key = head / (a.value_heads / a.key_heads) * KEY_DIM;
	if (chunk < QUERY_AT) return key + 4 * chunk;
	if (chunk < VALUE_AT) return (a.committing ? 0 : a.queries_at) + key + 4 * (chunk - QUERY_AT);
	if (chunk < GATES_AT) return a.values_at + head * VALUE_DIM + blockIdx.x * SLICE + 4 * (chunk - VALUE_AT);
	return a.gates_at + 4 * head;
}

// Starts copying the tile of a run's tokens that begins at `first`.
DEVICE void stage(const delta_args& a, const float* tokens, int stride, int first, int count) {
	const int end = min(first + DELTA_TILE, count);
	for (int chunk = threadIdx.x; chunk < TOKEN_CHUNKS; chunk += THREADS) {
		const float* from = tokens + source_of(a, chunk);
		for (int i = first; i < end; i++) copy_async(shared_address(staged(i) + chunk), from + (long long)i * stride, true);
	}
}

// A block has one slice of one value head of one run. Value dimensions do not affect each
// other, so even one sequence fills a card. The state stays in registers for the whole run.
KERNEL(delta_rule, delta_args, THREADS) {
	const state& s = a.state;
	const state_run run = s.runs[blockIdx.z];
	if (run.count == 0) return;
	const row* r = s.rows + run.row;
	const int head = blockIdx.y, pos = r->pos, stride = a.committing ? a.queries_at : a.prepared_stride;
	float* tokens = a.committing ? a.kept + (long long)run.kept * stride : a.prepared + (long long)run.row * stride;
	stage(a, tokens, stride, 0, run.count);
	Columns columns;
	columns.load(pos > 0 ? part_of(s, r, pos - 1, head) : nullptr);

	float* results = tokens + a.values_at + head * VALUE_DIM + Columns::first();
	const bool writes = !a.committing && Columns::lane() == 0;
	// The state is stored after this many tokens: at each page's end, and after the last certain one.
	int stored_after = min(s.page_size - pos % s.page_size, run.certain);
	for (int i = 0; i < run.count; i++) {
		if (i % DELTA_TILE == 0) {
			await_copies();
			__syncthreads();
			stage(a, tokens, stride, i + DELTA_TILE, run.count);
		}
		const float2 result = columns.advance(staged(i));
		if (writes) *(float2*)(results + (long long)i * stride) = result;
		if (i + 1 != stored_after) continue;
		if (has_page(s, r, pos + i)) columns.store(part_of(s, r, pos + i, head));
		stored_after = min(stored_after + s.page_size, run.certain);
	}
}

KERNEL(delta_norm, delta_args, ROW_THREADS) {
	const int lane = threadIdx.x % WARP, head = own_head();
	const long long at = blockIdx.x;
	if (head >= a.value_heads || a.state.rows[at].pos == PADDING) return;
	const float* in = a.prepared + at * a.prepared_stride + a.values_at + head * VALUE_DIM;
	float squares = 0;
	for (int i = lane; i < VALUE_DIM; i += WARP) squares += in[i] * in[i];
	const float scale = rsqrtf(across_lanes(squares, Sum()) / a.value_dim + a.eps);
	const float* z = a.z + at * a.z_stride + head * a.value_dim;
	bf16* out = a.out + at * a.out_stride + head * a.value_dim;
	for (int i = lane; i < a.value_dim; i += WARP) out[i] = to_bf16(in[i] * scale * a.norm[i] * times_sigmoid(a.sigmoid ? 1 : z[i], z[i]));
}
