// The causal convolution. A task takes one sequence's span of columns through all its tokens,
// with the latest inputs in a ring.

struct conv_span {
	const struct seq *seq;
	int first, columns; // padded to whole strips
	int history;
	float *ring;
};

// The inputs at a position, which may be up to the history before position 0.
INLINE float *ring_row(const struct conv_span *c, int pos) { return c->ring + (pos + c->history + 1) % (c->history + 1) * CONV_SPAN; }

// Copies the span's piece of one row of history to or from a page. The piece may cross a part's end.
static void move_history(const struct engine *e, const struct conv_span *c, int page, int row, uint16_t *piece, int to_page) {
	const int64_t part_bytes = e->op->pages.layer_bytes;
	int64_t at = ((int64_t)row * whole_strips(e->op->out.width) + c->first) * sizeof *piece;
	for (int done = 0, count; done < c->columns; done += count) {
		char *stored = page_layer(e, c->seq, page, e->op->layer + (int)(at / part_bytes)) + at % part_bytes;
		count = min_int(c->columns - done, (int)((part_bytes - at % part_bytes) / sizeof *piece));
		if (to_page) memcpy(stored, piece + done, count * sizeof *piece);
		else memcpy(piece + done, stored, count * sizeof *piece);
		at += count * sizeof *piece;
	}
}

static void load_history(const struct engine *e, const struct conv_span *c) {
	const int pos = c->seq->pos;
	uint16_t piece[CONV_SPAN] = {0};
	for (int row = 0; row < c->history; row++) {
		float *inputs = ring_row(c, pos - c->history + row);
		if (pos > 0) move_history(e, c, (pos - 1) / e->g.page_size, row, piece, 0);
		for (int i = 0; i < c->columns; i += LANES) store(inputs + i, load_bf16(piece + i));
	}
}

// Stores the history after the token at pos in that token's page.
static void store_history(const struct engine *e, const struct conv_span *c, int pos) {
	uint16_t piece[CONV_SPAN];
	for (int row = 0; row < c->history; row++) {
		const float *inputs = ring_row(c, pos + 1 - c->history + row);
		for (int i = 0; i < c->columns; i += LANES) {
			const short_lanes halves = __builtin_convertvector((uvec)load(inputs + i) >> 16, short_lanes);
			memcpy(piece + i, &halves, sizeof halves);
		}
		move_history(e, c, pos / e->g.page_size, row, piece, 1);
	}
}

INLINE void convolve(const struct op *op, const struct conv_span *c, int row, int pos) {
	const int left = op->out.width - c->first, tap_stride = whole_strips(op->out.width), taps = op->conv.taps;
	const float *weights = op->weight + c->first, *inputs[MAX_HISTORY + 1];
	float *out = (float *)row_of(&op->out, row) + c->first;
	for (int tap = 0; tap < taps; tap++) inputs[tap] = ring_row(c, pos - c->history + tap * op->conv.dilation);
	for (int i = 0; i < c->columns; i += LANES) {
		vec sum = {0};
		for (int tap = 0; tap < taps; tap++) sum = fused(load(inputs[tap] + i), load(weights + tap * tap_stride + i), sum);
		store(out + i, keep_first(op->conv.silu ? silu(sum) : sum, left - i));
	}
}

static void conv_task(void *arg, int task, int thread) {
	const struct engine *e = arg;
	const struct op op = *e->op;
	const struct seq *seq = &e->seqs[task / conv_spans(&op)];
	const int first = task % conv_spans(&op) * CONV_SPAN, certain = seq->count - seq->drafts;
	const struct conv_span c = {
		.seq = seq,
		.first = first,
		.columns = min_int(whole_strips(op.out.width) - first, CONV_SPAN),
		.history = (op.conv.taps - 1) * op.conv.dilation,
		.ring = e->scratch[thread].ring,
	};
	load_history(e, &c);
	for (int t = 0; t < seq->count; t++) {
		const int row = seq->row + t, pos = seq->pos + t;
		// Rows are too far apart for the processor to see the next ones coming.
		for (int i = 0; i < c.columns && t + CONV_AHEAD < seq->count; i += STRIP) {
			__builtin_prefetch((float *)row_of(&op.in, row + CONV_AHEAD) + first + i, 0, 2);
			if (op.out.data) __builtin_prefetch((float *)row_of(&op.out, row + CONV_AHEAD) + first + i, 1, 2);
		}
		float *inputs = ring_row(&c, pos);
		for (int i = 0; i < c.columns; i += LANES) store(inputs + i, round_to_bf16(get_columns(&op.in, row, first + i, op.out.width - first - i)));
		if (op.out.data) convolve(&op, &c, row, pos);

		const int last_in_page = t + 1 == certain || (t < certain && (pos + 1) % e->g.page_size == 0);
		if (last_in_page && has_state_page(e, seq, pos / e->g.page_size)) store_history(e, &c, pos);
	}
}
