// Matmuls: the register tile that weights and attention both use.

// sums[r][strip] gains the sum over k of a[r][k] * b[strip][k].
struct matmul {
	const operand *a;
	int64_t a_stride;
	const int32_t *a_rows; // if set, the row of a that each row of sums takes
	const uint32_t *b[PANEL / STRIP];
	int64_t b_stride; // words from one pair to the next
	int pairs;
	float *sums;
	int64_t sums_stride;
	int from_zero;
	// The first tiles fetch the memory that lies this many words on from b.
	int64_t ahead;
	struct bound bound;
};

INLINE void tile(const int rows, const int strips, const struct matmul *p, int row, int strip) {
	vec sums[TILE_ROWS][PANEL / LANES];
	const int vecs = strips * STRIP_VECS, pairs = p->pairs;
	const int64_t a_stride = p->a_stride, b_stride = p->b_stride, sums_stride = p->sums_stride;
	const operand *a[TILE_ROWS];
	const uint32_t *b[PANEL / STRIP];
	float *out = p->sums + row * sums_stride + strip * STRIP;
	// Whole tiles share the fetching, a strip each, so that it overlaps their work.
	const int shared = rows == TILE_ROWS && strips == PANEL / STRIP;
	const int64_t ahead = row < (shared ? strips : 1) * TILE_ROWS ? p->ahead : 0;
	const uint32_t *share = p->b[shared ? row / TILE_ROWS % strips : strip] + ahead;

	UNROLL for (int r = 0; r < rows; r++) a[r] = p->a + (p->a_rows ? p->a_rows[row + r] : row + r) * a_stride;
	UNROLL for (int s = 0; s < strips; s++) b[s] = p->b[strip + s];
	UNROLL for (int r = 0; r < rows; r++) {
		UNROLL for (int v = 0; v < vecs; v++) sums[r][v] = p->from_zero ? splat(0) : load(out + r * sums_stride + v * LANES);
	}
	for (int64_t k = 0, at = 0; k < pairs; k++, at += b_stride) {
		if (rows < TILE_ROWS) {
			// A short tile is bound by memory, and streams faster if it fetches all the way to L1.
			UNROLL for (int s = 0; s < strips; s++) __builtin_prefetch(b[s] + ahead + at, 0, 3);
		} else {
			__builtin_prefetch(share + at, 0, 2);
			UNROLL for (int s = 1; s < strips && !shared; s++) __builtin_prefetch(b[s] + ahead + at, 0, 2);
#ifdef TILE_AHEAD
			UNROLL for (int s = 0; s < strips; s++) __builtin_prefetch(b[s] + TILE_AHEAD + at, 0, 3);
#endif
		}
		UNROLL for (int pass = 0; pass < PASSES; pass++) {
			vec w[PANEL / LANES];
			UNROLL for (int v = 0; v < vecs; v++) w[v] = weights_of((uvec)load(b[v / STRIP_VECS] + at + v % STRIP_VECS * LANES), pass);
			UNROLL for (int r = 0; r < rows; r++) {
				vec x = operand_of(a[r] + 2 * k, pass);
				UNROLL for (int v = 0; v < vecs; v++) sums[r][v] = dot(sums[r][v], w[v], x);
			}
			// Words that stayed in registers for the next pass would push sums out of them.
			if (PASSES > 1 && rows * vecs > 20) FORGET_MEMORY();
		}
	}
	UNROLL for (int r = 0; r < rows; r++) {
		UNROLL for (int v = 0; v < vecs; v++) store(out + r * sums_stride + v * LANES, sums[r][v]);
	}
}

INLINE void tile_strips(const int rows, const struct matmul *p, int row, int strips) {
	int s = 0;
	if (TILE_STRIPS(rows) >= 4 && strips == 4) tile(rows, 4, p, row, 0), s = 4;
	if (TILE_STRIPS(rows) >= 2)
		for (; s + 2 <= strips; s += 2) tile(rows, 2, p, row, s);
	for (; s < strips; s++) tile(rows, 1, p, row, s);
}

static void multiply(const struct matmul *p, int rows, int strips) {
	for (int row = 0; row < rows; row += TILE_ROWS) {
		fetch_bound(&p->bound, row, min_int(rows - row, TILE_ROWS));
		switch (rows - row) {
		case 1: tile_strips(1, p, row, strips); break;
		case 2: tile_strips(2, p, row, strips); break;
		case 3: tile_strips(3, p, row, strips); break;
		case 4: tile_strips(4, p, row, strips); break;
		case 5: tile_strips(5, p, row, strips); break;
		default: tile_strips(6, p, row, strips); break;
		}
	}
}
