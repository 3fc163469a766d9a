// The gated delta rule, token by token, so that no result depends on where a chunk starts.
//
// A task takes one value head of one sequence through its tokens, a strip of positions at a time.
// The state's columns do not depend on each other, so each slice of DELTA_SLICE columns goes
// through all of a strip's tokens while it is in L1. The state is updated where it lies in the
// page. A new page's first token reads the page before, so a snapshot takes no copy.

// ln(1 + e^x). With y = e^-|x|, ln(1 + y) is twice the inverse tanh of y / (2 + y), which is at most a third.
INLINE vec softplus(vec x) {
	const vec y = exp2_vec(magnitude(x) * -LOG2_E), s = y / (2 + y);
	vec series = {0};
	UNROLL for (int n = 15; n > 0; n -= 2) series = fused(series, s * s, splat(1.0f / (float)n));
	return fused(s + s, series, at_least(x, 0));
}

// Copies a head's query or key with the given length, and pads it with zeros.
static void scale_to_length(float *out, const struct value *in, int row, int first, int dim, float length) {
	vec squares = {0};
	for (int i = 0; i < whole_strips(dim); i += LANES) {
		const vec x = get_columns(in, row, first + i, dim - i);
		squares = fused(x, x, squares);
		store(out + i, x);
	}
	const float scale = length / __builtin_sqrtf(lane_sum(squares) + 1e-6f);
	for (int i = 0; i < dim; i += LANES) store(out + i, load(out + i) * scale);
}

// The columns of the input at which a value head's query, key and value start.
struct delta_columns {
	int query, key, value;
};

INLINE struct delta_columns delta_columns_of(const struct delta *d, int head) {
	const int key_head = head / (d->value_heads / d->key_heads);
	return (struct delta_columns){
		.query = key_head * d->key_dim,
		.key = (d->key_heads + key_head) * d->key_dim,
		.value = 2 * d->key_heads * d->key_dim + head * d->value_dim,
	};
}

static void read_tokens(const struct op *op, struct delta_tokens *tokens, int head, int row, int count) {
	const struct delta *d = &op->delta;
	const struct delta_columns columns = delta_columns_of(d, head);
	float a[STRIP] = {0}, b[STRIP] = {0};
	for (int t = 0; t < count; t++) {
		b[t] = float_at(&d->ba, row + t, d->first_b + head);
		a[t] = float_at(&d->ba, row + t, d->first_b + d->value_heads + head);
	}
	for (int t = 0; t < count; t += LANES) {
		store(tokens->decays + t, exp2_vec(softplus(load(a + t) + d->bias[head]) * (-d->rates[head] * LOG2_E)));
		store(tokens->strengths + t, sigmoid(load(b + t)));
	}
	for (int t = 0; t < count; t++) {
		scale_to_length(tokens->queries[t], &op->in, row + t, columns.query, d->key_dim, 1 / __builtin_sqrtf((float)d->key_dim));
		scale_to_length(tokens->keys[t], &op->in, row + t, columns.key, d->key_dim, 1);
		for (int i = 0; i < whole_strips(d->value_dim); i += LANES)
			store(tokens->values[t] + i, get_columns(&op->in, row + t, columns.value + i, d->value_dim - i));
	}
}

// Fetches one slice's share of the inputs and the result of a row in the next strip.
INLINE void fetch_token(const struct op *op, int head, int row, int first) {
	const struct delta_columns columns = delta_columns_of(&op->delta, head);
	const float *in = row_of(&op->in, row);
	UNROLL for (int i = 0; i < DELTA_SLICE; i += STRIP) {
		const int column = head * op->delta.value_dim + first + i;
		__builtin_prefetch(in + columns.query + first + i, 0, 2);
		__builtin_prefetch(in + columns.key + first + i, 0, 2);
		__builtin_prefetch(in + columns.value + first + i, 0, 2);
		__builtin_prefetch((float *)row_of(&op->other, row) + op->first + column, 0, 2);
		__builtin_prefetch((operand *)row_of(&op->out, row) + column, 1, 2);
	}
}

// A head's way through some tokens of one strip of positions.
struct delta_job {
	const struct op *op;
	struct delta_tokens *tokens;
	int head, row, count;
	int fetched; // how many of the rows that follow to fetch
	const float *from;
	float *to; // which may be from
};

// Updates the slice that starts at a column, and leaves what each query reads in place of the token's value.
INLINE void delta_slice(const int columns, const struct delta_job *job, int first) {
	const int vecs = columns / LANES, key_dim = whole_strips(job->op->delta.key_dim);
	struct delta_tokens *tokens = job->tokens;
	const float *from = job->from + first * key_dim;
	float *to = job->to + first * key_dim;

	// What the state holds for a token's key. The token before works that out as it updates
	// the state, with the same terms in the same order.
	vec recalled[DELTA_SLICE / LANES] = {0};
	for (int k = 0; k < key_dim; k++) {
		UNROLL for (int i = 0; i < columns; i += STRIP) __builtin_prefetch(from + k * columns + i + DELTA_AHEAD, 0, 3);
		UNROLL for (int v = 0; v < vecs; v++) recalled[v] = fused(load(from + k * columns + v * LANES), splat(tokens->keys[0][k]), recalled[v]);
	}
	for (int t = 0; t < job->count; t++) {
		const float *query = tokens->queries[t], *key = tokens->keys[t], *next_key = tokens->keys[min_int(t + 1, job->count - 1)];
		const vec decay = splat(tokens->decays[t]);
		float *value = tokens->values[t] + first;
		vec change[DELTA_SLICE / LANES], read[DELTA_SLICE / LANES];
		if (t < job->fetched) fetch_token(job->op, job->head, job->row + job->count + t, first);
		UNROLL for (int v = 0; v < vecs; v++) {
			change[v] = (load(value + v * LANES) - recalled[v] * decay) * tokens->strengths[t];
			recalled[v] = splat(0);
			read[v] = splat(0);
		}
		for (int k = 0; k < key_dim; k++) {
			const vec key_k = splat(key[k]), query_k = splat(query[k]), next_key_k = splat(next_key[k]);
			UNROLL for (int v = 0; v < vecs; v++) {
				const vec state = fused(change[v], key_k, load(from + k * columns + v * LANES) * decay);
				store(to + k * columns + v * LANES, state);
				read[v] = fused(state, query_k, read[v]);
				recalled[v] = fused(state, next_key_k, recalled[v]);
			}
		}
		UNROLL for (int v = 0; v < vecs; v++) store(value + v * LANES, read[v]);
		from = to;
	}
}

static void write_gated_norms(const struct delta_job *job) {
	const struct op *op = job->op;
	const int dim = op->delta.value_dim, first = job->head * dim;
	for (int t = 0; t < job->count; t++) {
		const float *read = job->tokens->values[t];
		const float scale = inverse_rms(read, dim, op->eps);
		for (int i = 0; i < dim; i += LANES) {
			const vec gate = activate(op->activation, get_columns(&op->other, job->row + t, op->first + first + i, dim - i));
			put_columns(&op->out, job->row + t, first + i, dim - i, load(read + i) * scale * load(op->weight + i) * gate);
		}
	}
}

static void delta_task(void *arg, int task, int thread) {
	const struct engine *e = arg;
	const struct op *op = e->op;
	const struct seq *seq = &e->seqs[task / op->delta.value_heads];
	const int head = task % op->delta.value_heads, certain = seq->count - seq->drafts;
	const int columns = whole_strips(op->delta.value_dim);
	// Drafts, and tokens whose page is not wanted, update this state in place of a page's.
	float *unpaged = e->scratch[thread].unpaged_state;

	struct delta_job job = {.op = op, .tokens = &e->scratch[thread].delta_tokens, .head = head, .from = unpaged};
	if (seq->pos > 0) job.from = (float *)page_layer(e, seq, (seq->pos - 1) / e->g.page_size, op->layer + head);
	else memset(unpaged, 0, whole_strips(op->delta.key_dim) * columns * sizeof(float));
	for (int t = 0; t < seq->count; t += job.count) {
		const int pos = seq->pos + t, page = pos / e->g.page_size;
		job.row = seq->row + t;
		job.count = min_int(STRIP - pos % STRIP, (t < certain ? certain : seq->count) - t);
		job.fetched = op->out.data ? seq->count - t - job.count : 0;
		job.to = t < certain && has_state_page(e, seq, page) ? (float *)page_layer(e, seq, page, op->layer + head) : unpaged;
		read_tokens(op, job.tokens, head, job.row, job.count);
		for (int first = 0; first < columns; first += DELTA_SLICE) {
			if (columns - first >= DELTA_SLICE) delta_slice(DELTA_SLICE, &job, first);
			else delta_slice(STRIP, &job, first);
		}
		if (op->out.data) write_gated_norms(&job);
		job.from = job.to;
	}
}
