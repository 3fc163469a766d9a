// Which positions of a block sparse attention sees. It leaves out the strips of which its rows
// see nothing. That changes no result, since each of their positions would add exactly zero.

// Marks those of the positions [begin, end) that lie in the block.
static void mark_seen(uint16_t *seen, int block, int begin, int end) {
	for (int at = max_int(begin - block * FOLD, 0); at < min_int(end - block * FOLD, FOLD); at++) seen[at / STRIP] |= 1 << at % STRIP;
}

static void find_token_seen(const struct engine *e, uint16_t *seen, int token, int block) {
	const float *runs = row_of(&e->op->other, token);
	const int ratio = e->op->index.ratio, whole = whole_runs(e, token), count = min_int(whole, e->op->other.width);
	int low = 0;
	for (int high = count; low < high;) {
		const int middle = low + (high - low) / 2;
		if (((int)runs[middle] + 1) * ratio <= block * FOLD) low = middle + 1;
		else high = middle;
	}
	memset(seen, 0, FOLD / STRIP * sizeof *seen);
	for (int i = low; i < count && (int)runs[i] * ratio < (block + 1) * FOLD; i++) mark_seen(seen, block, (int)runs[i] * ratio, ((int)runs[i] + 1) * ratio);
	mark_seen(seen, block, whole * ratio, last_seen(e, token) + 1);
}

// Fills the scratch's seen for each of a unit's rows.
static void find_seen(const struct engine *e, struct scratch *s, const struct unit *u, int block) {
	const int share = heads_per_kv(e);
	for (int r = 0; r < u->rows; r++) {
		if (r == 0 || (u->row + r) % share == 0) find_token_seen(e, s->seen[r], (u->row + r) / share, block);
		else memcpy(s->seen[r], s->seen[r - 1], sizeof s->seen[r]);
	}
}

// Returns a bit for each strip of the block that any of the rows [first, end) needs.
static unsigned needed_strips(const struct engine *e, const struct scratch *s, int first, int end) {
	if (!is_sparse(e->op)) return ~0u;
	unsigned strips = 0;
	for (int r = first; r < end; r++)
		for (int i = 0; i < FOLD / STRIP; i++) strips |= (unsigned)(s->seen[r][i] != 0) << i;
	return strips;
}

// Drops the other strips from a list of all the block's first ones, and returns how many stay.
static int keep_strips(const uint32_t **keys, int strips, unsigned needed) {
	int kept = 0;
	for (int i = 0; i < strips; i++)
		if (needed >> i & 1) keys[kept++] = keys[i];
	return kept;
}

// Masks what a row does not see among its scores for the needed strips. It returns whether the row sees anything.
static int mask_unseen(float *scores, const uint16_t *seen, unsigned needed) {
	static const uint32_t bits[STRIP] = {1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768};
	unsigned any = 0;
	for (int strip = 0; strip < FOLD / STRIP; strip++) {
		if (!(needed >> strip & 1)) continue;
		UNROLL for (int i = 0; i < STRIP; i += LANES) {
			const uvec masked = (uvec)(((uvec)load(bits + i) & seen[strip]) == 0);
			store(scores + i, (vec)((masked & (uvec)splat(MASKED)) | (~masked & (uvec)load(scores + i))));
		}
		any |= seen[strip];
		scores += STRIP;
	}
	return any != 0;
}
