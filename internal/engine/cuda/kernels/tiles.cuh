// Moving tiles of keys and values from the pages to shared memory.

// A row in shared memory is an odd number of 16-byte chunks, so the eight rows
// that one matrix load reads fall in different banks.
enum { PITCH = DIM * 2 + CHUNK };

// Two e4m3 numbers, in the high byte of each half, as two BF16 numbers. Their
// bits keep their order, and a product with 2^120 corrects the exponent's bias,
// for subnormal numbers too.
DEVICE unsigned widen(unsigned pair) { return fma_bf16((pair & 0x80008000u) | (pair >> 4 & 0x07f007f0u), 0x7b807b80u, 0x80008000u); }

DEVICE uint4 widen_words(unsigned a, unsigned b) {
	return make_uint4(widen(__byte_perm(a, 0, 0x1404)), widen(__byte_perm(a, 0, 0x3424)), widen(__byte_perm(b, 0, 0x1404)),
	                  widen(__byte_perm(b, 0, 0x3424)));
}

// Walks over one head's pages, KEYS positions at a time. KEYS divides the page size.
template <int THREADS> struct Reader {
	enum { ROW_CHUNKS = TOKEN_BYTES / CHUNK, CHUNKS = KEYS * ROW_CHUNKS, ROUNDS = (CHUNKS + THREADS - 1) / THREADS };
	const char* keys;
	int entry, in_page;

	__device__ __forceinline__ Reader(const pages& p, const row* r, int head, int pos) : entry(uniform(entry_of(p, r, pos))), in_page(uniform(pos % p.page_size)) {
		keys = keys_of(p, entry, head) + in_page * TOKEN_BYTES;
	}

	__device__ __forceinline__ void next(const pages& p, int head) {
		keys += KEYS * TOKEN_BYTES;
		if ((in_page += KEYS) == p.page_size) in_page = 0, keys = keys_of(p, entry += p.page_blocks, head);
	}

	// Asks for the first two tiles of keys and of values, as far as they lie in this page.
	__device__ __forceinline__ void prefetch(const pages& p, int tokens) const {
		const unsigned thread = thread_index();
		const int count = min(min(tokens, 2 * KEYS), p.page_size - in_page);
		if (thread < 2) prefetch_to_cache(keys + thread * p.page_size * TOKEN_BYTES, count * TOKEN_BYTES);
	}

	// Starts copying the keys or the values. Past `tokens` they are zeros, since
	// a masked NaN would still be a NaN. FP8 tiles go to `raw` first.
	__device__ __forceinline__ void start(const pages& p, bool values, int tokens, unsigned tile, unsigned raw) const {
		const unsigned thread = thread_index();
		const char* from = keys + (values ? p.page_size * TOKEN_BYTES : 0) + thread * CHUNK;
		UNROLL for (int round = 0; round < ROUNDS; round++) {
			if (CHUNKS % THREADS && round * THREADS + thread >= CHUNKS) break;
			const unsigned to = FP8 ? raw + (round * THREADS + thread) * CHUNK : tile + place(thread, round, CHUNK);
			copy_async(to, from + round * THREADS * CHUNK, token(thread, round) < tokens);
		}
	}

	// Returns once every thread can read the tile.
	DEVICE void finish(char* tile, const char* raw) {
		await_copies();
		// A thread widens the chunks that it copied, so that needs no barrier.
		const unsigned thread = thread_index();
		UNROLL for (int round = 0; FP8 && round < ROUNDS; round++) {
			if (CHUNKS % THREADS && round * THREADS + thread >= CHUNKS) break;
			const uint4 in = *(const uint4*)(raw + (round * THREADS + thread) * CHUNK);
			uint4* out = (uint4*)(tile + place(thread, round, 2 * CHUNK));
			out[0] = widen_words(in.x, in.y);
			out[1] = widen_words(in.z, in.w);
		}
		__syncthreads();
	}

private:
	// Where rounds cover whole rows, a thread's places differ by constants.
	DEVICE int token(unsigned thread, int round) {
		return THREADS % ROW_CHUNKS ? (round * THREADS + thread) / ROW_CHUNKS : round * (THREADS / ROW_CHUNKS) + thread / ROW_CHUNKS;
	}

	DEVICE unsigned place(unsigned thread, int round, int chunk_bytes) {
		const unsigned chunk = THREADS % ROW_CHUNKS ? round * THREADS + thread : thread;
		return token(thread, round) * PITCH + chunk % ROW_CHUNKS * chunk_bytes;
	}
};
