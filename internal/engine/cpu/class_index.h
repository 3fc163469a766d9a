// The index of sparse attention: writing its keys, scoring them, and choosing the best runs.

// Writes the keys of the runs that end among a sequence's tokens from first on, in that token's page.
static void write_index_keys(const struct engine *e, const struct seq *seq, int first) {
	const struct op *op = e->op;
	const int dim = op->index.dim, ratio = op->index.ratio, page_size = e->g.page_size;
	const int start = seq->pos + first, page = start / page_size;
	uint32_t *keys = index_keys(e, seq, page);
	float key[MAX_HEAD_DIM + STRIP];
	if (start % page_size == 0) memset(keys, 0, op->index.bytes);
	for (int pos = start + ratio - 1 - start % ratio; pos < min_int(seq->pos + seq->count, (page + 1) * page_size); pos += ratio) {
		const int row = seq->row + pos - seq->pos, nth = pos % page_size / ratio;
		rotate(key, row_of(&op->other, row), dim, op->k_weight, op->eps, row_of(&op->index.key_angles, row));
		write_key(keys + nth / STRIP * index_strip_words(op), nth % STRIP, key, dim);
	}
}

// Queries are rounded to BF16 in every class, so that all choose the same runs from the same inputs.
static void write_index_task(void *arg, int task, int thread) {
	const struct engine *e = arg;
	const struct op *op = e->op;
	const struct run *run = &e->runs[task];
	const int dim = op->index.dim, first_row = run->seq->row + run->first;
	float query[MAX_HEAD_DIM + STRIP];
	(void)thread;
	for (int row = first_row; row < first_row + run->count; row++)
		for (int first = 0; first < op->out.width; first += dim) {
			rotate(query, (float *)row_of(&op->in, row) + op->first + first, dim, op->weight, op->eps, row_of(&op->angles, row));
			for (int i = 0; i < dim; i += LANES) put_columns(&op->out, row, first + i, dim - i, round_to_bf16(load(query + i)));
		}
	// The keys of a page share cache lines, so one thread writes them all.
	if (run->first == 0 || (run->seq->pos + run->first) % e->g.page_size == 0) write_index_keys(e, run->seq, run->first);
}

// Scores those of a row's runs that end in one page.
static void score_page(const struct engine *e, struct scratch *s, int row, int page) {
	const struct op *op = e->op;
	const int dim = op->index.dim, ratio = op->index.ratio, heads = op->in.width / dim;
	const int first = page * e->g.page_size / ratio, end = min_int((page + 1) * e->g.page_size / ratio, whole_runs(e, row));
	struct matmul p = {
		.a = row_of(&op->in, row),
		.a_stride = dim,
		.b_stride = STRIP,
		.pairs = dim / 2,
		.sums = s->sums,
		.sums_stride = PANEL,
		.from_zero = 1,
		.ahead = STREAM_AHEAD,
	};
	for (int run = first; run < end; run += PANEL) {
		const int count = min_int(end - run, PANEL), strips = ceil_div(count, STRIP);
		const uint32_t *keys = index_keys(e, e->owners[row], page);
		for (int i = 0; i < strips; i++) p.b[i] = keys + ((run - first) / STRIP + i) * index_strip_words(op);
		multiply(&p, heads, strips);
		for (int i = 0; i < count; i += LANES) {
			vec score = {0};
			for (int head = 0; head < heads; head++) score += larger(load(s->sums + head * PANEL + i), splat(0));
			put_columns(&op->index.scores, row % CHOOSE_ROWS, run + i, count - i, score);
		}
	}
}

// A task is a span of pages, which stays in the cache for a band of the wave's rows.
static void score_runs_task(void *arg, int task, int thread) {
	const struct engine *e = arg;
	const struct wave *w = &e->wave;
	const int first_row = w->row + task % w->bands * ROW_TASK, first_page = task / w->bands * w->span_pages;
	for (int row = first_row; row < min_int(first_row + ROW_TASK, w->end); row++) {
		if (whole_runs(e, row) <= e->op->out.width) continue;
		for (int page = first_page; page < first_page + w->span_pages; page++) score_page(e, &e->scratch[thread], row, page);
	}
}

// No score is negative, so their bits are in the order of their values.
static int count_at_least(const int32_t *scores, int n, int32_t bound) {
	ivec counts = {0};
	int i = 0, count = 0;
	// A true comparison is -1.
	for (; i + LANES <= n; i += LANES) counts -= (ivec)load(scores + i) >= bound;
	for (; i < n; i++) count += scores[i] >= bound;
	UNROLL for (int lane = 0; lane < LANES; lane++) count += counts[lane];
	return count;
}

// A task is one row of the wave.
static void choose_runs_task(void *arg, int task, int thread) {
	const struct engine *e = arg;
	const struct op *op = e->op;
	const int row = e->wave.row + task, runs = whole_runs(e, row), wanted = op->out.width;
	const int32_t *scores = row_of(&op->index.scores, row % CHOOSE_ROWS);
	float *out = row_of(&op->out, row);
	(void)thread;
	if (runs <= wanted) {
		for (int i = 0; i < wanted; i++) out[i] = i < runs ? (float)i : -1;
		return;
	}
	// The lowest score that is chosen is found bit by bit.
	int32_t lowest = 0;
	for (int32_t bit = 1 << 30; bit; bit >>= 1)
		if (count_at_least(scores, runs, lowest | bit) >= wanted) lowest |= bit;
	int ties = wanted - count_at_least(scores, runs, lowest + 1);
	for (int run = 0; run < runs; run++) {
		if (scores[run] < lowest) continue;
		if (scores[run] == lowest) ties--;
		if (scores[run] > lowest || ties >= 0) *out++ = (float)run;
	}
}
