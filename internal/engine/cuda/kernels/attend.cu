// Flash attention over page tables, on tensor cores.
//
// A block takes one item for one KV head, so it reads those keys and values once
// for all its queries. The three kernels differ only in how many those are. Where
// items are few, many blocks split their keys, and merge.cu joins the partial
// results. It joins those of a shared prefix and of a sequence's own keys alike.
//
// The host defines KEYS, the positions in a tile; BLOCK_WARPS; PREFILL_BANDS, the
// bands of 16 queries in a prefill warp; VERIFY_BLOCKS, which share a processor; and
// OVERLAP, if FP8 tiles are to be copied while others are widened.

template <int WARPS, int BANDS, template <int, int> class TilesAt> DEVICE void attend(const attend_args& a) {
	enum { THREADS = WARPS * WARP, QUERY_BYTES = WARPS / SLICES * BANDS * BAND * DIM * 2 };
	using Tiles = TilesAt<THREADS, QUERY_BYTES>;
	// Few queries wait for memory, so they ask for it while the kernel before ends.
	enum { EARLY = BANDS == 1 };
	start_next();
	if (!EARLY) await_previous();
	const item& it = a.items[blockIdx.x];
	if (it.count == 0) return await_previous();
	const Span span = span_of(a, it);
	const int begin = uniform(span.begin), end = uniform(span.end);

	const auto own_first = [] { return (int)thread_index() / (SLICES * WARP) * BANDS * BAND; };
	Tiles tiles(Reader<THREADS>(a.pages, a.rows + it.row, begin));
	if (EARLY) {
		tiles.reader.prefetch(a.pages, end - begin);
		await_previous();
	}
	tiles.start(a.pages, end - begin);
	if (first_dimension() == 0) load_queries<BANDS, Tiles::FOURS>(a, it, own_first());

	// Every query sees all of a tile that starts in [clear_from, clear_to].
	const int clear_from = uniform(window_start(a, last_key(a, it, it.count - 1)));
	const int clear_to = uniform(last_key(a, it, 0) + 1 - KEYS);
	// A warp without queries only helps to copy. Prefill has no register to spare for that.
	const bool busy = WARPS == SLICES || BANDS > 1 || uniform(own_first() < it.count);
	// Each lane keeps the last key of one of the warp's queries.
	const int last = last_key(a, it, own_first() + (int)(thread_index() % WARP));
	const auto last_of = [&](int q) { return __shfl_sync(ALL_LANES, last, q * 8 + (int)(thread_index() % WARP / 4)); };
	Softmax<BANDS, KEYS> softmax;
	for (int pos = begin; pos < end; pos += KEYS) {
		const unsigned keys = tiles.keys(a.pages, end - pos);
		if (busy) {
			score<Tiles>(softmax, keys);
			if (pos < clear_from || pos > clear_to) softmax.mask(a, last_of, pos);
			softmax.soften(a.scale);
		}
		const unsigned values = tiles.values(a.pages, end - pos);
		if (busy) weigh<Tiles>(softmax, values);
	}
	softmax.template store<Tiles::FOURS>(a, a.items[block_index()], blockIdx.y, own_first());
}

#if OVERLAP
#define BLOCK_TILES OverlappedTiles
#define WARP_TILES NarrowTiles
#else
#define BLOCK_TILES PlainTiles
#define WARP_TILES PlainTiles
#endif

EARLY_KERNEL(attend_prefill, attend_args, BLOCK_WARPS* WARP, 1) { attend<BLOCK_WARPS, PREFILL_BANDS, BLOCK_TILES>(a); }

EARLY_KERNEL(attend_verify, attend_args, BLOCK_WARPS* WARP, VERIFY_BLOCKS) { attend<BLOCK_WARPS, 1, BLOCK_TILES>(a); }

EARLY_KERNEL(attend_decode, attend_args, SLICES* WARP, 1) { attend<SLICES, 1, WARP_TILES>(a); }
