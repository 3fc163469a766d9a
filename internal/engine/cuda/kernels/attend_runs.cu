// Attention of each token over its own choice of runs. It reads no other keys.
//
// A block is as in attend_decode: one band of the token's queries that share a KV head. The
// token's keys are numbered through its chosen runs, and then through the positions after its
// last whole run. Where blocks are few, they split those keys, and merge_runs joins the parts.

static_assert(KEYS <= WARP, "a lane finds one key of a tile");

enum { RUN_THREADS = SLICES * WARP };

using RunTiles = WideTiles<BAND * DIM * 2>;

// One token's keys for the KV head blockIdx.y.
struct ChosenKeys {
	const row* r;
	const float* runs;
	int in_runs, count;

	__device__ __forceinline__ ChosenKeys(const sparse_args& a, int at) : r(a.attend.rows + at), runs(a.runs + (long long)at * a.runs_stride) {
		in_runs = min(runs_of(r, a.ratio), a.width) * a.ratio;
		count = in_runs + (r->pos + 1) % a.ratio;
	}

	// This lane's key in the tile that starts at `first`. Past the last key it is that one, so that its address is valid.
	__device__ __forceinline__ u64 locate(const sparse_args& a, int first) const {
		const pages& p = a.attend.pages;
		const int key = min(first + (int)(threadIdx.x % WARP), count - 1);
		const int pos = key < in_runs ? (int)runs[key / a.ratio] * a.ratio + key % a.ratio : r->pos + 1 - count + key;
		return (u64)(keys_of(p, entry_of(p, r, pos), blockIdx.y) + pos % p.page_size * TOKEN_BYTES);
	}
};

// Starts copying a tile whose rows the lanes name. Past `tokens` they are zeros. A thread takes
// the same chunks as in Reader, whose widening therefore applies.
DEVICE void gather_tile(u64 own_row, int tokens, unsigned tile) {
	using Whole = Reader<RUN_THREADS>;
	const unsigned to = shared_address(shared) + (FP8 ? (unsigned)RunTiles::RAW_AT : tile);
	_Pragma("unroll 4") for (int round = 0; round < Whole::ROUNDS; round++) {
		const int chunk = round * RUN_THREADS + thread_index();
		const int token = chunk / Whole::ROW_CHUNKS, byte = chunk % Whole::ROW_CHUNKS * CHUNK;
		const char* from = (const char*)__shfl_sync(ALL_LANES, own_row, token % WARP);
		if (token < KEYS) copy_async(to + token * (FP8 ? DIM : (int)PITCH) + byte, from + byte, token < tokens);
	}
}

// The queries of a row's band, as an item whose keys are one part of the row's.
DEVICE item item_of(const sparse_args& a, int at, int band, int part) {
	const int share = a.attend.heads / a.attend.kv_heads, first = band * BAND;
	const int slot = a.parts > 1 ? at * a.parts * share + first : -1;
	return {at, first, min(share - first, (int)BAND), 0, 0, part, a.parts, slot, share, -1};
}

// blockIdx.x is the row, and blockIdx.z the band and the part.
KERNEL(attend_runs, sparse_args, RUN_THREADS, 1) {
	using Plain = PlainTiles<RUN_THREADS, RunTiles::KEYS_AT>;
	if (a.attend.rows[blockIdx.x].pos == PADDING) return;
	const ChosenKeys chosen(a, blockIdx.x);
	const item it = item_of(a, blockIdx.x, blockIdx.z / a.parts, blockIdx.z % a.parts);
	const int each = ((chosen.count + KEYS - 1) / KEYS + a.parts - 1) / a.parts * KEYS;
	const int begin = it.part * each, end = min(begin + each, chosen.count);

	u64 key = chosen.locate(a, begin);
	if (begin < end) gather_tile(key, end - begin, RunTiles::KEYS_AT);
	if (first_dimension() == 0) load_queries<1, false>(a.attend, it, 0);
	Softmax<1, KEYS> softmax;
	// Values arrive while keys are used, and the next keys while values are.
	for (int first = begin; first < end; first += KEYS) {
		Plain::finish(RunTiles::KEYS_AT);
		gather_tile(key + a.attend.pages.page_size * TOKEN_BYTES, end - first, RunTiles::VALUES_AT);
		key = chosen.locate(a, first + KEYS);
		score<RunTiles>(softmax, RunTiles::lane_keys());
		if (first + KEYS > end) softmax.mask(a.attend, [&](int) { return end - 1; }, first);
		softmax.soften(a.attend.scale);

		Plain::finish(RunTiles::VALUES_AT);
		if (first + KEYS < end) gather_tile(key, end - first - KEYS, RunTiles::KEYS_AT);
		weigh<RunTiles>(softmax, RunTiles::lane_values());
	}
	softmax.store(a.attend, it, blockIdx.y, 0);
}

// blockIdx.x is the row, and blockIdx.y the query head. A thread has two dimensions.
KERNEL(merge_runs, sparse_args, MAX_HEAD_DIM / 2) {
	const attend_args& attend = a.attend;
	const int dimension = 2 * threadIdx.x;
	if (attend.rows[blockIdx.x].pos == PADDING || dimension >= attend.head_dim) return;
	const int share = attend.heads / attend.kv_heads, head = blockIdx.y / share, query = blockIdx.y % share;
	const item it = item_of(a, blockIdx.x, 0, 0);
	float top = UNSEEN;
	_Pragma("unroll 8") for (int part = 0; part < a.parts; part++) top = fmaxf(top, partial_of(attend, it, part, head, query)[DIM]);
	float sum = 0, x = 0, y = 0;
	_Pragma("unroll 8") for (int part = 0; part < a.parts; part++) {
		const float* partial = partial_of(attend, it, part, head, query);
		const float fade = fast_exp2(partial[DIM] - top);
		sum += fade * partial[DIM + 1];
		x += fade * partial[dimension];
		y += fade * partial[dimension + 1];
	}
	const float factor = final_factor(attend, blockIdx.y, top, sum);
	*(unsigned*)(output_of(attend, it, head, query) + dimension) = pack_bf16(x * factor, y * factor);
}
