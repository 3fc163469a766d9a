// Flash attention over page tables, on tensor cores.
//
// A block takes one item for one KV head, so it reads those keys and values once
// for all its queries. The three kernels differ only in how many those are. Where
// items are few, many blocks split their keys, and merge.cu joins the partial
// results. It joins those of a shared prefix and of a sequence's own keys alike.
//
// The host defines KEYS, the positions in a tile; BLOCK_WARPS; PREFILL_BANDS, the
// bands of 16 queries in a prefill warp; and VERIFY_BLOCKS, which share a processor.

#include "tiles.cuh"

template <int THREADS, int QUERIES> DEVICE void load_queries(const attend_args& a, const item& it, int head, unsigned tile) {
	for (int chunk = threadIdx.x; chunk < QUERIES * (DIM / 8); chunk += THREADS) {
		const int query = chunk / (DIM / 8), column = chunk % (DIM / 8);
		copy_async(tile + query * PITCH + column * CHUNK, query_of(a, it, head, query) + column * 8, query < it.count);
	}
}

template <int BANDS> DEVICE void score(Softmax<BANDS, KEYS>& s, unsigned queries, unsigned keys) {
	const unsigned lane = threadIdx.x % WARP;
	queries += lane % 16 * PITCH + lane / 16 * CHUNK;
	keys += (lane % 8 + lane / 16 * 8) * PITCH + lane / 8 % 2 * CHUNK;
	UNROLL for (int i = 0; i < BANDS * KEYS / 2; i++) s.scores[i / (KEYS / 2)][i / 4 % (KEYS / 8)][i % 4] = 0;
	UNROLL for (int d = 0; d < DIM / 16; d++) {
		unsigned q[BANDS][4], k[4];
		UNROLL for (int b = 0; b < BANDS; b++) load_matrices(q[b], queries + b * BAND * PITCH + d * 2 * CHUNK);
		UNROLL for (int n = 0; n < KEYS / 16; n++) {
			load_matrices(k, keys + n * 16 * PITCH + d * 2 * CHUNK);
			UNROLL for (int b = 0; b < BANDS; b++) {
				mma(s.scores[b][2 * n], q[b], k[0], k[1]);
				mma(s.scores[b][2 * n + 1], q[b], k[2], k[3]);
			}
		}
	}
}

template <int BANDS> DEVICE void weigh(Softmax<BANDS, KEYS>& s, unsigned values) {
	const unsigned lane = threadIdx.x % WARP;
	values += lane % 16 * PITCH + lane / 16 * CHUNK;
	UNROLL for (int n = 0; n < KEYS / 16; n++) {
		unsigned v[4];
		UNROLL for (int d = 0; d < DIM / 16; d++) {
			load_transposed(v, values + n * 16 * PITCH + d * 2 * CHUNK);
			UNROLL for (int b = 0; b < BANDS; b++) {
				mma(s.out[b][2 * d], s.weights[n][b], v[0], v[1]);
				mma(s.out[b][2 * d + 1], s.weights[n][b], v[2], v[3]);
			}
		}
	}
}

template <int WARPS, int BANDS> DEVICE void attend(const attend_args& a) {
	enum { THREADS = WARPS * WARP, QUERIES = WARPS * BANDS * BAND };
	enum { KEYS_AT = QUERIES * PITCH, VALUES_AT = KEYS_AT + KEYS * PITCH, RAW_AT = VALUES_AT + KEYS * PITCH };
	// Few queries wait for memory, so they ask for it while the kernel before ends.
	enum { EARLY = BANDS == 1 };
	start_next();
	if (!EARLY) await_previous();
	const item& it = a.items[blockIdx.x];
	if (it.count == 0) return await_previous();
	const Span span = span_of(a, it);
	const int begin = uniform(span.begin), end = uniform(span.end);

	char* memory = (char*)shared;
	const unsigned base = shared_address(memory);
	const int head = blockIdx.y;
	const auto own_first = [] { return (int)thread_index() / WARP * BANDS * BAND; };
	const auto last_of = [&](int q) { return last_key(a, a.items[block_index()], own_first() + q * 8 + (int)(thread_index() % WARP / 4)); };
	Reader<THREADS> reader(a.pages, a.rows + it.row, head, begin);
	if (EARLY) {
		reader.prefetch(a.pages, end - begin);
		await_previous();
	}
	load_queries<THREADS, QUERIES>(a, it, head, base);
	reader.start(a.pages, false, end - begin, base + KEYS_AT, base + RAW_AT);

	// Every query sees all of a tile that starts in [clear_from, clear_to].
	const int clear_from = uniform(window_start(a, last_key(a, it, it.count - 1)));
	const int clear_to = uniform(last_key(a, it, 0) + 1 - KEYS);
	// A warp without queries only helps to copy. Prefill has no register to spare for that.
	const bool busy = WARPS == 1 || BANDS > 1 || uniform(own_first() < it.count);
	Softmax<BANDS, KEYS> softmax;
	// Values arrive while keys are used, and the next keys while values are.
	for (int pos = begin; pos < end; pos += KEYS) {
		reader.finish(memory + KEYS_AT, memory + RAW_AT);
		reader.start(a.pages, true, end - pos, base + VALUES_AT, base + RAW_AT);
		if (busy) {
			score(softmax, base + own_first() * PITCH, base + KEYS_AT);
			if (pos < clear_from || pos > clear_to) softmax.mask(a, last_of, pos);
			softmax.soften(a.scale);
		}
		reader.finish(memory + VALUES_AT, memory + RAW_AT);
		if (pos + KEYS < end) {
			reader.next(a.pages, head);
			reader.start(a.pages, false, end - pos - KEYS, base + KEYS_AT, base + RAW_AT);
		}
		if (busy) weigh(softmax, base + VALUES_AT);
	}
	softmax.store(a, a.items[block_index()], head, own_first());
}

EARLY_KERNEL(attend_prefill, attend_args, BLOCK_WARPS* WARP, 1) { attend<BLOCK_WARPS, PREFILL_BANDS>(a); }

EARLY_KERNEL(attend_verify, attend_args, BLOCK_WARPS* WARP, VERIFY_BLOCKS) { attend<BLOCK_WARPS, 1>(a); }

EARLY_KERNEL(attend_decode, attend_args, WARP, 1) { attend<1, 1>(a); }
