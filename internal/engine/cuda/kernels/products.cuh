// Attention's two matmuls for one tile: queries by keys, and weights by values.

// Shared memory starts with the queries. Each lane keeps its own operands there, as
// the matrix instruction takes them, so they need no padding. The slices of a head
// share them, and the first tile's barrier makes that safe.
template <int BANDS> DEVICE uint4* own_queries() {
	const unsigned thread = thread_index();
	return shared + thread / (SLICES * WARP) * (BANDS * (DIM / 16) * WARP) + thread % WARP;
}

// How many chunks past a lane's first operand another lies.
DEVICE int operand_at(int band, int dimension) { return (band * (DIM / 16) + dimension / 16) * WARP; }

template <int BANDS, bool FOURS> DEVICE void load_queries(const attend_args& a, const item& it, int first) {
	const unsigned lane = thread_index() % WARP;
	uint4* operands = own_queries<BANDS>();
	// A lane has two pairs of dimensions in every sixteen.
	const int first_pair = FOURS ? lane % 4 * 2 : lane % 4, to_second = FOURS ? 1 : 4;
	UNROLL for (int b = 0; b < BANDS; b++) {
		const unsigned* upper = (const unsigned*)query_of(a, it, blockIdx.y, first + b * BAND + lane / 4) + first_pair;
		const unsigned* lower = (const unsigned*)query_of(a, it, blockIdx.y, first + b * BAND + lane / 4 + 8) + first_pair;
		UNROLL for (int d = 0; d < DIM; d += 16) {
			operands[operand_at(b, d)] = make_uint4(upper[d / 2], lower[d / 2], upper[d / 2 + to_second], lower[d / 2 + to_second]);
		}
	}
}

template <typename Tiles, int BANDS> DEVICE void score(Softmax<BANDS, KEYS>& s, unsigned keys) {
	const unsigned queries = shared_address(own_queries<BANDS>());
	UNROLL for (int i = 0; i < BANDS * KEYS / 2; i++) s.scores[i / (KEYS / 2)][i / 4 % (KEYS / 8)][i % 4] = 0;
	UNROLL for (int d = 0; d < DIM; d += 16) {
		unsigned q[BANDS][4], k[4];
		UNROLL for (int b = 0; b < BANDS; b++) load_words(q[b], queries + operand_at(b, d) * CHUNK);
		UNROLL for (int n = 0; n < KEYS / 16; n++) {
			Tiles::load_keys(k, keys, 16 * n, d);
			UNROLL for (int b = 0; b < BANDS; b++) {
				mma(s.scores[b][2 * n], q[b], k[0], k[1]);
				mma(s.scores[b][2 * n + 1], q[b], k[2], k[3]);
			}
		}
	}
}

template <typename Tiles, int BANDS> DEVICE void weigh(Softmax<BANDS, KEYS>& s, unsigned values) {
	const int first = first_dimension();
	UNROLL for (int n = 0; n < KEYS / 16; n++) {
		unsigned v[4];
		UNROLL for (int d = 0; d < OUT_DIM / 16; d++) {
			Tiles::load_values(v, values, 16 * n, first + 16 * d);
			UNROLL for (int b = 0; b < BANDS; b++) {
				mma(s.out[b][2 * d], s.weights[n][b], v[0], v[1]);
				mma(s.out[b][2 * d + 1], s.weights[n][b], v[2], v[3]);
			}
		}
	}
}
