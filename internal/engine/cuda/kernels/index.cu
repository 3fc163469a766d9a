// Writing the index keys of sparse attention, and choosing each token's runs by them.

// The whole runs that end at or before a row's token. Padding has none.
DEVICE int runs_of(const row* r, int ratio) { return (r->pos + 1) / ratio; }

// A run's index key lies in the page of its last token.
DEVICE bf16* index_key(const pages& p, const row* r, int run, int ratio) {
	const int last = (run + 1) * ratio - 1;
	return (bf16*)(p.layer + p.blocks[entry_of(p, r, last)] * p.block_bytes) + last % p.page_size / ratio * INDEX_DIM;
}

// A warp takes one of a token's queries, or after those its key. The padding of both is already zeros.
KERNEL(write_index, write_index_args, ROW_THREADS) {
	const int lane = threadIdx.x % WARP, head = (blockIdx.y * ROW_THREADS + threadIdx.x) / WARP, half = a.dim / 2;
	const long long at = blockIdx.x;
	const row* r = a.rows + at;
	const bool is_key = head == a.heads;
	if (head > a.heads || r->pos == PADDING || (is_key && (r->pos + 1) % a.ratio > 0)) return;

	const float* in = is_key ? a.key + at * a.key_stride : a.in + at * a.in_stride + head * a.dim;
	float squares = 0;
	for (int i = lane; i < a.dim; i += WARP) squares += in[i] * in[i];
	const float scale = rsqrtf(across_lanes(squares, Sum()) / a.dim + a.eps) * a.rope_scale;

	const float* norm = is_key ? a.k_norm : a.q_norm;
	const int pos = is_key ? r->pos + 1 - a.ratio : r->pos;
	bf16* out = is_key ? index_key(a.pages, r, r->pos / a.ratio, a.ratio) : a.q + (at * a.heads + head) * INDEX_DIM;
	for (int i = lane; i < half; i += WARP) {
		const float x = in[i] * scale * norm[i], y = in[half + i] * scale * norm[half + i];
		float sine, cosine;
		sincosf((float)pos * a.frequencies[i], &sine, &cosine);
		out[i] = to_bf16(x * cosine - y * sine);
		out[half + i] = to_bf16(y * cosine + x * sine);
	}
}

// A lane reads one chunk in every 32 dimensions, which serves two matrix instructions. That is
// not the order that those expect, but keys and queries agree on it, so their products are right.
enum { INDEX_CHUNKS = (INDEX_DIM + 31) / 32, KEY_BANDS = SCORED_RUNS / 16 };

DEVICE uint4 own_chunk(const bf16* vector, int nth, bool real) {
	const int first = 32 * nth + threadIdx.x % 4 * 8;
	return real && first < INDEX_DIM ? *(const uint4*)(vector + first) : make_uint4(0, 0, 0, 0);
}

// The index keys of a warp's runs, as left sides of matrix instructions.
struct IndexKeys {
	unsigned operands[KEY_BANDS][2 * INDEX_CHUNKS][4];

	// Runs past the row's last repeat that one, so that their address is valid.
	__device__ __forceinline__ void load(const choose_args& a, const row* r, int first) {
		UNROLL for (int i = 0; i < 2 * KEY_BANDS; i++) {
			const int run = min(first + 8 * i + (int)(threadIdx.x % WARP / 4), runs_of(r, a.ratio) - 1);
			const bf16* key = index_key(a.pages, r, run, a.ratio);
			UNROLL for (int c = 0; c < INDEX_CHUNKS; c++) {
				const uint4 chunk = own_chunk(key, c, true);
				operands[i / 2][2 * c][i % 2] = chunk.x;
				operands[i / 2][2 * c][2 + i % 2] = chunk.y;
				operands[i / 2][2 * c + 1][i % 2] = chunk.z;
				operands[i / 2][2 * c + 1][2 + i % 2] = chunk.w;
			}
		}
	}

	// Scores them for one row, whose queries come eight at a time.
	__device__ __forceinline__ void score(const choose_args& a, long long at, int first) const {
		const int lane = threadIdx.x % WARP;
		float sums[2 * KEY_BANDS] = {};
		for (int heads = 0; heads < a.heads; heads += 8) {
			const int head = heads + lane / 4;
			const bf16* query = a.q + (at * a.heads + head) * INDEX_DIM;
			float products[KEY_BANDS][4] = {};
			UNROLL for (int c = 0; c < INDEX_CHUNKS; c++) {
				const uint4 chunk = own_chunk(query, c, head < a.heads);
				UNROLL for (int b = 0; b < KEY_BANDS; b++) {
					mma(products[b], operands[b][2 * c], chunk.x, chunk.y);
					mma(products[b], operands[b][2 * c + 1], chunk.z, chunk.w);
				}
			}
			UNROLL for (int i = 0; i < 4 * KEY_BANDS; i++) sums[i / 2] += fmaxf(products[i / 4][i % 4], 0.0f);
		}
		float own = 0;
		UNROLL for (int i = 0; i < 2 * KEY_BANDS; i++) {
			const float sum = across_lanes<4>(sums[i], Sum());
			if (lane % 4 == i) own = sum;
		}
		const int run = first + lane % 4 * 8 + lane / 4;
		if (run < a.score_stride) a.scores[at * a.score_stride + run] = own;
	}
};

// A block has some neighbouring rows, and shares their runs with the others of its blockIdx.x. Rows of
// one sequence use the same keys. They are taken last first, since the last has the most runs.
KERNEL(score_runs, choose_args, ROW_THREADS, 1) {
	const int begin = blockIdx.x * a.block_rows, end = min(begin + a.block_rows, a.count);
	int most = 0;
	for (int at = begin; at < end; at++) most = max(most, runs_of(a.rows + at, a.ratio));
	const int warp = (blockIdx.y * ROW_THREADS + threadIdx.x) / WARP, warps = gridDim.y * (ROW_THREADS / WARP);
	IndexKeys keys = {};
	for (int first = warp * SCORED_RUNS; first < most; first += warps * SCORED_RUNS) {
		int loaded_table = -1;
		for (int at = end - 1; at >= begin; at--) {
			const row* r = a.rows + at;
			// A token that can have all its runs needs no scores.
			if (runs_of(r, a.ratio) <= max(first, a.width)) continue;
			if (r->table[0] != loaded_table) keys.load(a, r, first);
			loaded_table = r->table[0];
			keys.score(a, at, first);
		}
	}
}

// The sum over the block's threads before this one.
DEVICE int sum_before(int x) {
	const int lane = threadIdx.x % WARP;
	int through = x;
	UNROLL for (int step = 1; step < WARP; step *= 2) {
		const int earlier = __shfl_sync(ALL_LANES, through, max(lane - step, 0));
		through += lane >= step ? earlier : 0;
	}
	const int of_warp = from_warps(__shfl_sync(ALL_LANES, through, WARP - 1), 0);
	return through - x + across_lanes(lane < (int)(threadIdx.x / WARP) ? of_warp : 0, Sum());
}

// Visits the scores in [begin, end), of which it reads four at every `step`. No score is negative,
// so their bits are in the order of their values.
template <typename Visit> DEVICE void each_score(const float* scores, int begin, int end, int step, Visit visit) {
	for (int first = begin; first < end; first += step) {
		const uint4 quad = *(const uint4*)(scores + first);
		const unsigned bits[4] = {quad.x, quad.y, quad.z, quad.w};
		UNROLL for (int i = 0; i < 4; i++) {
			if (first + i < end) visit(first + i, bits[i]);
		}
	}
}

// The lowest score that is chosen, and how many of the runs that have it are.
struct Cut {
	unsigned bits;
	int equals;
};

// Finds the cut a byte at a time, from the highest. A thread has one of a byte's values, in descending order.
DEVICE Cut find_cut(const float* scores, int runs, int wanted) {
	static_assert(ROW_THREADS == 256, "a thread for each value of a byte");
	int* counts = (int*)((char*)shared + REDUCE_BYTES);
	Cut* found = (Cut*)(counts + ROW_THREADS);
	const unsigned own = ROW_THREADS - 1 - threadIdx.x;
	Cut cut = {0, wanted};
	for (int shift = 24; shift >= 0; shift -= 8) {
		counts[own] = 0;
		__syncthreads();
		each_score(scores, 4 * threadIdx.x, runs, 4 * ROW_THREADS, [&](int, unsigned bits) {
			if ((bits ^ cut.bits) >> shift < 256) atomicAdd(counts + (bits >> shift & 255), 1);
		});
		__syncthreads();
		const int count = counts[own], above = sum_before(count);
		if (above < cut.equals && cut.equals <= above + count) *found = {cut.bits | own << shift, cut.equals - above};
		__syncthreads();
		cut = *found;
	}
	return cut;
}

// blockIdx.x is the row.
KERNEL(choose_runs, choose_args, ROW_THREADS) {
	const int runs = runs_of(a.rows + blockIdx.x, a.ratio);
	float* out = a.out + (long long)blockIdx.x * a.out_stride;
	if (runs <= a.width) {
		for (int i = threadIdx.x; i < a.width; i += ROW_THREADS) out[i] = i < runs ? i : -1;
		return;
	}
	const float* scores = a.scores + (long long)blockIdx.x * a.score_stride;
	const Cut cut = find_cut(scores, runs, a.width);

	// Each thread lists a range of the runs, after those that the threads before it list.
	const int each = (runs + 4 * ROW_THREADS - 1) / (4 * ROW_THREADS) * 4;
	const int begin = threadIdx.x * each, end = min(begin + each, runs);
	int higher = 0, equal = 0;
	each_score(scores, begin, end, 4, [&](int, unsigned bits) {
		higher += bits > cut.bits;
		equal += bits == cut.bits;
	});
	int equals_before = sum_before(equal);
	int listed = sum_before(higher) + min(equals_before, cut.equals);
	each_score(scores, begin, end, 4, [&](int run, unsigned bits) {
		if (bits > cut.bits || (bits == cut.bits && equals_before < cut.equals)) out[listed++] = run;
		equals_before += bits == cut.bits;
	});
}
