// Flash attention over page tables, on tensor cores.
//
// A block takes one item for one KV head, so it reads those keys and values once
// for all its queries. The three kernels differ only in how many those are. Where
// items are few, many blocks split their keys, and `merge` joins the partial
// results. It joins those of a shared prefix and of a sequence's own keys alike.
//
// The host defines KEYS, the positions in a tile; BLOCK_WARPS; PREFILL_BANDS, the
// bands of 16 queries in a prefill warp; and VERIFY_BLOCKS, which share a processor.

#include "tiles.cuh"

// A partial result is a query's weighted values, then its highest score and the
// sum of its weights.
enum { BAND = 16, PARTIAL = DIM + 2, HEADROOM = 8 };

// The highest score before any key. It is finite, so that differences stay numbers.
#define UNSEEN (-1e30f)

DEVICE int window_start(const attend_args& a, int pos) { return a.window ? max(pos - a.window + 1, 0) : 0; }

DEVICE int last_key(const attend_args& a, const item& it, int query) {
	return it.end ? it.end - 1 : a.rows[it.row].pos + (it.first + query) / (a.heads / a.kv_heads);
}

struct Span {
	int begin, end;
};

// The keys of an item's part. The host makes no more parts than there are tiles.
DEVICE Span span_of(const attend_args& a, const item& it) {
	const int begin = max(it.begin, window_start(a, last_key(a, it, 0)) / KEYS * KEYS), end = last_key(a, it, it.count - 1) + 1;
	const int tiles = (end - begin + KEYS - 1) / KEYS, each = tiles / it.parts, longer = tiles % it.parts;
	const int from = begin + (it.part * each + min(it.part, longer)) * KEYS;
	return {from, min(from + (each + (it.part < longer)) * KEYS, end)};
}

DEVICE float* partial_of(const attend_args& a, const item& it, int part, int head, int query) {
	return a.partials + ((long long)(it.slot + part * it.stride + query) * a.kv_heads + head) * PARTIAL;
}

DEVICE bf16* output_of(const attend_args& a, const item& it, int head, int query) {
	const int share = a.heads / a.kv_heads, index = it.first + query;
	return a.out + (long long)(it.row + index / share) * a.out_stride + (head * share + index % share) * a.head_dim;
}

template <int THREADS, int QUERIES> DEVICE void load_queries(const attend_args& a, const item& it, int head, unsigned tile) {
	const int share = a.heads / a.kv_heads;
	for (int chunk = threadIdx.x; chunk < QUERIES * (DIM / 8); chunk += THREADS) {
		const int query = chunk / (DIM / 8), column = chunk % (DIM / 8), index = it.first + min(query, it.count - 1);
		const bf16* from = a.q + ((long long)(it.row + index / share) * a.heads + head * share + index % share) * DIM;
		copy_async(tile + query * PITCH + column * CHUNK, from + column * 8, query < it.count);
	}
}

// One warp's running softmax. A lane has two queries of each band, 8 apart.
template <int BANDS> struct Fold {
	float out[BANDS][DIM / 8][4], scores[BANDS][KEYS / 8][4];
	unsigned weights[KEYS / 16][BANDS][4];
	float highest[BANDS][2], sums[BANDS][2];

	__device__ __forceinline__ Fold() {
		UNROLL for (int b = 0; b < BANDS; b++) {
			highest[b][0] = highest[b][1] = UNSEEN;
			sums[b][0] = sums[b][1] = 0;
			UNROLL for (int i = 0; i < DIM / 2; i++) out[b][i / 4][i % 4] = 0;
		}
	}

	__device__ __forceinline__ void score(unsigned queries, unsigned keys) {
		const unsigned lane = threadIdx.x % WARP;
		queries += lane % 16 * PITCH + lane / 16 * CHUNK;
		keys += (lane % 8 + lane / 16 * 8) * PITCH + lane / 8 % 2 * CHUNK;
		UNROLL for (int i = 0; i < BANDS * KEYS / 2; i++) scores[i / (KEYS / 2)][i / 4 % (KEYS / 8)][i % 4] = 0;
		UNROLL for (int d = 0; d < DIM / 16; d++) {
			unsigned q[BANDS][4], k[4];
			UNROLL for (int b = 0; b < BANDS; b++) load_matrices(q[b], queries + b * BAND * PITCH + d * 2 * CHUNK);
			UNROLL for (int n = 0; n < KEYS / 16; n++) {
				load_matrices(k, keys + n * 16 * PITCH + d * 2 * CHUNK);
				UNROLL for (int b = 0; b < BANDS; b++) {
					mma(scores[b][2 * n], q[b], k[0], k[1]);
					mma(scores[b][2 * n + 1], q[b], k[2], k[3]);
				}
			}
		}
	}

	// `first` is the warp's first query in the item, and `tile` the first key's position.
	__device__ __forceinline__ void mask(const attend_args& a, const item& it, int first, int tile) {
		const unsigned lane = thread_index() % WARP, seen = a.window ? a.window : 0x7fffffff;
		UNROLL for (int q = 0; q < 2 * BANDS; q++) {
			const int own = last_key(a, it, first + q * 8 + (int)lane / 4) - tile - (int)(lane % 4 * 2);
			UNROLL for (int i = 0; i < KEYS / 4; i++) {
				// A key from the future wraps around to a great age.
				if ((unsigned)(own - i / 2 * 8 - i % 2) >= seen) scores[q / 2][i / 2][q % 2 * 2 + i % 2] = LOWEST;
			}
		}
	}

	// Raises the scores that weights are relative to. They may lag by HEADROOM,
	// so after the first few tiles the sums seldom have to be rescaled.
	__device__ __forceinline__ void raise(float scale) {
		float top[BANDS][2];
		bool behind = false;
		UNROLL for (int q = 0; q < 2 * BANDS; q++) {
			const int b = q / 2, h = q % 2;
			top[b][h] = LOWEST;
			UNROLL for (int i = 0; i < KEYS / 4; i++) top[b][h] = fmaxf(top[b][h], scores[b][i / 2][2 * h + i % 2]);
			top[b][h] *= scale;
			behind |= top[b][h] > highest[b][h] + HEADROOM;
		}
		if (!__any_sync(ALL_LANES, behind)) return;
		UNROLL for (int q = 0; q < 2 * BANDS; q++) {
			const int b = q / 2, h = q % 2;
			const float raised = fmaxf(highest[b][h], across_lanes<4>(top[b][h], Max())), fade = fast_exp2(highest[b][h] - raised);
			highest[b][h] = raised;
			sums[b][h] *= fade;
			UNROLL for (int i = 0; i < DIM / 4; i++) out[b][i / 2][2 * h + i % 2] *= fade;
		}
	}

	// Turns scores into weights. Each lane keeps its own share of the sums.
	__device__ __forceinline__ void soften(float scale) {
		raise(scale);
		UNROLL for (int q = 0; q < 2 * BANDS; q++) {
			const int b = q / 2, h = q % 2;
			UNROLL for (int i = 0; i < KEYS / 4; i++) {
				float& s = scores[b][i / 2][2 * h + i % 2];
				sums[b][h] += s = fast_exp2(s * scale - highest[b][h]);
			}
			// The layout of two products' results is that of the next one's left side.
			UNROLL for (int i = 0; i < KEYS / 8; i++) weights[i / 2][b][i % 2 * 2 + h] = pack_bf16(scores[b][i][2 * h], scores[b][i][2 * h + 1]);
		}
	}

	__device__ __forceinline__ void weigh(unsigned values) {
		const unsigned lane = threadIdx.x % WARP;
		values += lane % 16 * PITCH + lane / 16 * CHUNK;
		UNROLL for (int n = 0; n < KEYS / 16; n++) {
			unsigned v[4];
			UNROLL for (int d = 0; d < DIM / 16; d++) {
				load_transposed(v, values + n * 16 * PITCH + d * 2 * CHUNK);
				UNROLL for (int b = 0; b < BANDS; b++) {
					mma(out[b][2 * d], weights[n][b], v[0], v[1]);
					mma(out[b][2 * d + 1], weights[n][b], v[2], v[3]);
				}
			}
		}
	}

	__device__ __forceinline__ void store(const attend_args& a, const item& it, int head, int first) {
		const int lane = thread_index() % WARP, column = lane % 4 * 2;
		UNROLL for (int q = 0; q < 2 * BANDS; q++) {
			const int b = q / 2, h = q % 2, query = first + q * 8 + lane / 4;
			const float sum = across_lanes<4>(sums[b][h], Sum());
			if (query < it.count && it.slot < 0) {
				bf16* to = output_of(a, it, head, query) + column;
				const float share = __fdividef(1, sum);
				UNROLL for (int d = 0; d < DIM / 8; d++) {
					if (d * 8 + column < a.head_dim) *(unsigned*)(to + d * 8) = pack_bf16(out[b][d][2 * h] * share, out[b][d][2 * h + 1] * share);
				}
			} else if (query < it.count) {
				float* to = partial_of(a, it, it.part, head, query);
				UNROLL for (int d = 0; d < DIM / 8; d++) *(float2*)(to + d * 8 + column) = make_float2(out[b][d][2 * h], out[b][d][2 * h + 1]);
				if (column == 0) *(float2*)(to + DIM) = make_float2(highest[b][h], sum);
			}
		}
	}
};

template <int WARPS, int BANDS> DEVICE void attend(const attend_args& a) {
	enum { THREADS = WARPS * WARP, QUERIES = WARPS * BANDS * BAND };
	enum { KEYS_AT = QUERIES * PITCH, VALUES_AT = KEYS_AT + KEYS * PITCH, RAW_AT = VALUES_AT + KEYS * PITCH };
	const item& it = a.items[blockIdx.x];
	if (it.count == 0) return;
	const Span span = span_of(a, it);
	const int begin = uniform(span.begin), end = uniform(span.end);

	char* memory = (char*)shared;
	const unsigned base = shared_address(memory);
	const int head = blockIdx.y;
	const auto own_first = [] { return (int)thread_index() / WARP * BANDS * BAND; };
	Reader<THREADS> reader(a.pages, a.rows + it.row, head, begin);
	load_queries<THREADS, QUERIES>(a, it, head, base);
	reader.start(a.pages, false, end - begin, base + KEYS_AT, base + RAW_AT);

	// Every query sees all of a tile that starts in [clear_from, clear_to].
	const int clear_from = uniform(window_start(a, last_key(a, it, it.count - 1)));
	const int clear_to = uniform(last_key(a, it, 0) + 1 - KEYS);
	// A warp without queries only helps to copy. Prefill has no register to spare for that.
	const bool busy = WARPS == 1 || BANDS > 1 || uniform(own_first() < it.count);
	Fold<BANDS> fold;
	// Values arrive while keys are used, and the next keys while values are.
	for (int pos = begin; pos < end; pos += KEYS) {
		reader.finish(memory + KEYS_AT, memory + RAW_AT);
		reader.start(a.pages, true, end - pos, base + VALUES_AT, base + RAW_AT);
		if (busy) {
			fold.score(base + own_first() * PITCH, base + KEYS_AT);
			if (pos < clear_from || pos > clear_to) fold.mask(a, a.items[block_index()], own_first(), pos);
			fold.soften(a.scale);
		}
		reader.finish(memory + VALUES_AT, memory + RAW_AT);
		if (pos + KEYS < end) {
			reader.next(a.pages, head);
			reader.start(a.pages, false, end - pos - KEYS, base + KEYS_AT, base + RAW_AT);
		}
		if (busy) fold.weigh(base + VALUES_AT);
	}
	fold.store(a, a.items[block_index()], head, own_first());
}

KERNEL(attend_prefill, attend_args, BLOCK_WARPS* WARP, 1) { attend<BLOCK_WARPS, PREFILL_BANDS>(a); }

KERNEL(attend_verify, attend_args, BLOCK_WARPS* WARP, VERIFY_BLOCKS) { attend<BLOCK_WARPS, 1>(a); }

KERNEL(attend_decode, attend_args, WARP, 1) { attend<1, 1>(a); }

// A block joins the parts of one query. Its warps, however many, share them out.
KERNEL(attend_merge, attend_args, ROW_THREADS) {
	enum { PAIRS = (DIM / 2 + WARP - 1) / WARP };
	const join j = a.joins[blockIdx.x];
	if (j.item < 0) return;
	const int head = blockIdx.y, warps = blockDim.x / WARP, warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
	const item own = a.items[j.item];
	const auto query_in = [&](const item& it) { return (own.row - it.row) * (a.heads / a.kv_heads) + own.first - it.first + j.query; };

	float top = LOWEST;
	for (item it = own;; it = a.items[it.outer]) {
		for (int part = lane; part < it.parts; part += WARP) top = fmaxf(top, partial_of(a, it, part, head, query_in(it))[DIM]);
		if (it.outer < 0) break;
	}
	top = across_lanes(top, Max());

	float2 out[PAIRS] = {};
	float sum = 0;
	for (item it = own;; it = a.items[it.outer]) {
		_Pragma("unroll 4") for (int part = warp; part < it.parts; part += warps) {
			const float2* from = (const float2*)partial_of(a, it, part, head, query_in(it));
			const float2 stats = from[DIM / 2];
			const float fade = fast_exp2(stats.x - top);
			sum += stats.y * fade;
			UNROLL for (int p = 0; p < PAIRS; p++) {
				if (p * WARP + lane >= DIM / 2) continue;
				const float2 x = from[p * WARP + lane];
				out[p].x += x.x * fade, out[p].y += x.y * fade;
			}
		}
		if (it.outer < 0) break;
	}
	float2* each = (float2*)((char*)shared + REDUCE_BYTES);
	UNROLL for (int p = 0; p < PAIRS; p++) {
		if (p * WARP + lane < DIM / 2) each[warp * (DIM / 2) + p * WARP + lane] = out[p];
	}
	const float share = __fdividef(1, across_lanes(from_warps(sum, 0.0f), Sum()));
	for (int i = threadIdx.x; 2 * i < a.head_dim; i += blockDim.x) {
		float2 total = {};
		for (int w = 0; w < warps; w++) total.x += each[w * (DIM / 2) + i].x, total.y += each[w * (DIM / 2) + i].y;
		((unsigned*)output_of(a, own, head, j.query))[i] = pack_bf16(total.x * share, total.y * share);
	}
}
