// Paged attention.
//
// A query's result over one block of FOLD positions depends on nothing else: it
// is the block's highest score, the sum of its weights, and its weighted values.
// Positions the query can't see get a weight of exactly zero, so it makes no
// difference how many of them a tile covers for the sake of its other rows.
// Nor does it matter whose those are, so sequences that have a block in the same
// pages read it together.

// Masks a row of scores, of which [lo, hi) are seen, and returns the highest.
INLINE float highest_score(float *scores, int n, int lo, int hi) {
	for (int i = 0; i < lo; i++) scores[i] = MASKED;
	for (int i = hi; i < n; i++) scores[i] = MASKED;
	vec highest = splat(MASKED);
	if (n == FOLD) {
		UNROLL for (int i = 0; i < FOLD; i += 2 * LANES) highest = larger(highest, larger(load(scores + i), load(scores + i + LANES)));
	} else {
		for (int i = 0; i < n; i += LANES) highest = larger(highest, load(scores + i));
	}
	return lane_max(highest);
}

// Turns a row of scores into weights, in base 2, and returns their sum.
INLINE float softmax(const float *scores, operand *weights, int n, float scale, float max) {
	vec sum = {0}, w[EXP_VECS];
	int i = 0;
	for (; i + EXP_VECS * LANES <= n; i += EXP_VECS * LANES) {
		UNROLL for (int v = 0; v < EXP_VECS; v++) w[v] = fused(load(scores + i + v * LANES), splat(scale), splat(-max));
		exp2_vecs(w, EXP_VECS);
		UNROLL for (int v = 0; v < EXP_VECS; v++) sum += w[v], put_operands(weights + i + v * LANES, w[v]);
	}
	for (; i < n; i += LANES) {
		sum += w[0] = exp2_vec(fused(load(scores + i), splat(scale), splat(-max)));
		put_operands(weights + i, w[0]);
	}
	return lane_sum(sum);
}

// Rows [first, end) of a unit, which have one block in the same pages.
struct readers {
	int head, block, first, end;
};

static struct readers find_readers(const struct scratch *s, const struct unit *u, int block, int first) {
	int end = first + 1;
	while (end < u->rows && (s->seqs[end] == s->seqs[end - 1] || s->seqs[end]->shared >= (block + 1) * FOLD)) end++;
	return (struct readers){u->head, block, first, end};
}

// Writes the results over the block for up to SCORE_ROWS of its readers.
static void attend_block(const struct engine *e, struct scratch *s, const struct readers *all, int row, int rows, float *results) {
	const struct op *op = e->op;
	const struct seq *seq = s->seqs[all->first];
	const int padded = padded_dim(e), width = result_width(e), strip_words = STRIP * padded / 2;
	const int next_block = (all->block + 1) * FOLD, leads = row == all->first;
	const int begin = max_int(all->block * FOLD, window_start(op, s->last[row]) / STRIP * STRIP);
	const int end = min_int(next_block, s->last[row + rows - 1] + 1);
	const int64_t to_values = e->g.fp8 ? FOLD * padded / 2 : values_offset(e);
	const unsigned needed = needed_strips(e, s, row, row + rows);
	if (e->g.fp8 && leads)
		widen_block(e, s, seq, all->head, begin, min_int(next_block, s->last[all->end - 1] + 1), needed_strips(e, s, all->first, all->end));
	if (begin >= end || !needed) {
		for (int r = 0; r < rows; r++) results[r * width + padded + RESULT_SUM] = 0;
		return;
	}
	int strips = ceil_div(end - begin, STRIP);
	const uint32_t *keys[FOLD / STRIP];
	for (int i = 0, in_page = 0; i < strips; i++, in_page--) {
		int pos = begin + i * STRIP;
		if (e->g.fp8) keys[i] = s->widened + pos % FOLD * padded / 2;
		else if (in_page) keys[i] = keys[i - 1] + strip_words;
		else keys[i] = strip_keys(e, seq, all->head, pos), in_page = (e->g.page_size - pos % e->g.page_size) / STRIP;
	}
	if (is_sparse(op)) strips = keep_strips(keys, strips, needed);

	struct matmul qk = {.a = (operand *)s->queries + row * padded, .a_stride = padded, .b_stride = STRIP,
	                     .pairs = e->op->pages.head_dim / 2, .sums_stride = FOLD, .from_zero = 1, .ahead = leads ? to_values : 0};
	for (int i = 0; i < strips; i += PANEL / STRIP) {
		int n = min_int(strips - i, PANEL / STRIP);
		for (int j = 0; j < n; j++) qk.b[j] = keys[i + j];
		qk.sums = s->scores + i * STRIP;
		multiply(&qk, rows, n);
	}

	operand *weights = (operand *)s->weights;
	const float scale = op->scale * LOG2_E;
	// Every row's highest comes first, so that no row waits for its own.
	for (int r = 0; r < rows; r++) {
		int pos = s->last[row + r], lo = max_int(window_start(op, pos) - begin, 0), hi = min_int(pos + 1, end) - begin;
		float *stats = results + r * width + padded;
		if (is_sparse(op)) hi = mask_unseen(s->scores + r * FOLD, s->seen[row + r], needed) ? strips * STRIP : 0;
		stats[RESULT_SUM] = lo < hi;
		if (lo < hi) stats[RESULT_MAX] = highest_score(s->scores + r * FOLD, strips * STRIP, lo, hi) * scale;
	}
	for (int r = 0; r < rows; r++) {
		float *stats = results + r * width + padded;
		if (stats[RESULT_SUM] == 0) memset(weights + r * FOLD, 0, strips * STRIP * sizeof *weights);
		else stats[RESULT_SUM] = softmax(s->scores + r * FOLD, weights + r * FOLD, strips * STRIP, scale, stats[RESULT_MAX]);
	}

	// Values are read in runs of strips that are neighbours in memory.
	struct matmul pv = {.a_stride = FOLD, .b_stride = padded, .sums_stride = width};
	if (leads && !e->g.fp8 && !is_sparse(op) && s->last[row] >= next_block) pv.ahead = strip_keys(e, seq, all->head, next_block) - (keys[0] + to_values);
	for (int i = 0, n; i < strips; i += n) {
		for (n = 1; i + n < strips && keys[i + n] == keys[i] + n * strip_words;) n++;
		pv.a = weights + i * STRIP;
		pv.pairs = n * STRIP / 2;
		pv.from_zero = i == 0;
		for (int d = 0; d < padded; d += PANEL) {
			int columns = min_int(padded - d, PANEL) / STRIP;
			for (int j = 0; j < columns; j++) pv.b[j] = keys[i] + to_values + d + j * STRIP;
			pv.sums = results + d;
			multiply(&pv, rows, columns);
		}
	}
}

// Folds one more block's results into each row's state.
static void merge(const struct engine *e, float *state, const float *results, int rows) {
	const int padded = padded_dim(e), width = result_width(e);
	for (int r = 0; r < rows; r++, state += width, results += width) {
		float *have = state + padded;
		const float *next = results + padded;
		if (next[RESULT_SUM] == 0) continue;
		if (have[RESULT_SUM] == 0) {
			memcpy(state, results, width * sizeof(float));
			continue;
		}
		vec max = larger(splat(have[RESULT_MAX]), splat(next[RESULT_MAX]));
		vec old = exp2_vec(have[RESULT_MAX] - max), new = exp2_vec(next[RESULT_MAX] - max);
		for (int i = 0; i < padded; i += LANES) store(state + i, fused(load(state + i), old, load(results + i) * new));
		have[RESULT_MAX] = max[0];
		have[RESULT_SUM] = have[RESULT_SUM] * old[0] + next[RESULT_SUM] * new[0];
	}
}

// A unit's row within a value that has all the heads side by side.
static operand *head_of(const struct engine *e, const struct value *v, const struct unit *u, int row) {
	int share = heads_per_kv(e), index = u->row + row;
	return (operand *)row_of(v, index / share) + (u->head * share + index % share) * e->op->pages.head_dim;
}

// Leaves one block's results for a unit in partials, or without those folds them into its state.
static void attend_rows(const struct engine *e, struct scratch *s, const struct unit *u, int block, float *partials) {
	const int width = result_width(e);
	if (is_sparse(e->op)) find_seen(e, s, u, block);
	for (struct readers all = {0}; all.end < u->rows;) {
		all = find_readers(s, u, block, all.end);
		for (int r = all.first; r < all.end; r += SCORE_ROWS) {
			int rows = min_int(all.end - r, SCORE_ROWS);
			attend_block(e, s, &all, r, rows, partials ? partials + r * width : s->block);
			if (!partials) merge(e, s->state + r * width, s->block, rows);
		}
	}
}

// The factor that turns a row's weighted values into its result. A sink joins the sum of the weights.
static float result_scale(const struct engine *e, const struct unit *u, int row, const float *stats) {
	const struct op *op = e->op;
	if (!op->weight) return op->value_scale / stats[RESULT_SUM];
	const int share = heads_per_kv(e);
	const vec sink = splat(op->weight[u->head * share + (u->row + row) % share] * LOG2_E);
	const vec max = larger(splat(stats[RESULT_MAX]), sink);
	const float kept = exp2_vec(stats[RESULT_MAX] - max)[0];
	return op->value_scale * kept / (stats[RESULT_SUM] * kept + exp2_vec(sink - max)[0]);
}

static void attend_task(void *arg, int task, int thread) {
	const struct engine *e = arg;
	struct scratch *s = &e->scratch[thread];
	struct unit *u = e->tasks[task].unit;
	const int padded = padded_dim(e), width = result_width(e);
	const size_t head_bytes = e->op->pages.head_dim * sizeof(operand);

	for (int r = 0; r < u->rows; r++) {
		memcpy((operand *)s->queries + r * padded, head_of(e, &e->op->in, u, r), head_bytes);
		s->state[r * width + padded + RESULT_SUM] = 0;
		int token = (u->row + r) / heads_per_kv(e);
		s->seqs[r] = e->owners[token];
		s->last[r] = last_seen(e, token);
	}
	if (u->partials) {
		int block = e->tasks[task].block;
		attend_rows(e, s, u, u->first_block + block, u->partials + block * u->rows * width);
		if (atomic_fetch_sub(&u->pending, 1) > 1) return;
		for (block = 0; block < u->blocks; block++) merge(e, s->state, u->partials + block * u->rows * width, u->rows);
	} else {
		for (int block = 0; block < u->blocks; block++) attend_rows(e, s, u, u->first_block + block, NULL);
	}
	for (int r = 0; r < u->rows; r++) {
		const float *state = s->state + r * width;
		operand out[MAX_HEAD_DIM];
		float scale = result_scale(e, u, r, state + padded);
		for (int i = 0; i < padded; i += LANES) put_operands(out + i, load(state + i) * scale);
		memcpy(head_of(e, &e->op->out, u, r), out, head_bytes);
	}
}
