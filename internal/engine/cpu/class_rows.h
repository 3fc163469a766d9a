// Operations that treat each token by itself.

// A token's embedding is one column of a packed weight, so a model that ties
// its embeddings to its output keeps a single copy.
static void embed_task(void *arg, int task, int thread) {
	const struct engine *e = arg;
	const struct op *op = e->op;
	(void)thread;
	for (int row = task * ROW_TASK; row < min_int((task + 1) * ROW_TASK, e->rows); row++) {
		int token = e->tokens[row];
		float *out = row_of(&op->out, row);
		if (op->codes.kind) {
			embed_quantized(op, out, token);
			continue;
		}
		const uint32_t *column = weight_strip(op, token / PANEL, token % PANEL / STRIP) + token % STRIP;
		for (int k = 0; k < op->pairs; k++) {
			uint32_t bits[2] = {column[k * STRIP] << 16, column[k * STRIP] & 0xffff0000};
			float pair[2];
			memcpy(pair, bits, sizeof pair);
			out[2 * k] = pair[0] * op->scale;
			out[2 * k + 1] = pair[1] * op->scale;
		}
	}
}

// x must be padded with zeros to whole vectors.
INLINE float inverse_rms(const float *x, int n, float eps) {
	vec squares = {0};
	for (int i = 0; i < n; i += LANES) squares = fused(load(x + i), load(x + i), squares);
	return 1 / __builtin_sqrtf(lane_sum(squares) / (float)n + eps);
}

static void norm_task(void *arg, int task, int thread) {
	const struct engine *e = arg;
	const struct op op = *e->op;
	(void)thread;
	for (int row = task * ROW_TASK; row < min_int((task + 1) * ROW_TASK, e->rows); row++) {
		const float *in = row_of(&op.in, row);
		void *out = row_of(&op.out, row);
		float scale = op.weight ? inverse_rms(in, op.in.width, op.eps) : 1;
		for (int i = 0; i < op.in.width; i += LANES) {
			vec y = op.weight ? load(in + i) * scale * load(op.weight + i) : load(in + i);
			if (op.out.operand) put_operands((operand *)out + i, y);
			else store((float *)out + i, op.add ? load((float *)out + i) + y : y);
		}
	}
}

// A task is one row, since a row of logits is long.
static void scale_task(void *arg, int task, int thread) {
	const struct op op = *((const struct engine *)arg)->op;
	float *row = row_of(&op.out, task);
	(void)thread;
	for (int i = 0; i < op.out.width; i += LANES) {
		vec x = load(row + i) * op.scale;
		store(row + i, op.limit != 0 ? tanh_vec(x / op.limit) * op.limit : x);
	}
}

static void gate_task(void *arg, int task, int thread) {
	const struct engine *e = arg;
	const struct op op = *e->op;
	(void)thread;
	for (int row = task * ROW_TASK; row < min_int((task + 1) * ROW_TASK, e->rows); row++) {
		const float *gates = (float *)row_of(&op.in, row) + op.first;
		const vec single = activate(op.activation, splat(gates[0]));
		for (int i = 0; i < op.out.width; i += LANES) {
			const int left = op.out.width - i;
			const vec gate = op.single ? single : activate(op.activation, load(gates + i));
			put_columns(&op.out, row, i, left, gate * get_columns(&op.other, row, i, left));
		}
	}
}

static void angles_task(void *arg, int task, int thread) {
	const struct engine *e = arg;
	const struct op *op = e->op;
	const struct run *run = &e->runs[task];
	int half = op->out.width / 2;
	(void)thread;
	for (int t = run->first; t < run->first + run->count; t++) {
		float *out = row_of(&op->out, run->seq->row + t);
		for (int i = 0; i < half; i++) {
			float sine, cosine;
			sine_cosine((float)(run->seq->pos + t - op->back) * op->weight[i], &sine, &cosine);
			out[i] = cosine * op->scale;
			out[half + i] = sine * op->scale;
		}
	}
}

// Normalises and rotates one head into out, and pads it with zeros.
INLINE void rotate(float *out, const float *in, int dim, const float *norm, float eps, const float *angles) {
	float normed[MAX_HEAD_DIM + STRIP];
	int half = dim / 2, i = 0;
	if (norm) {
		for (int j = 0; j < dim; j += LANES) store(normed + j, load(in + j));
		store(normed + dim, splat(0));
		float scale = inverse_rms(normed, dim, eps);
		for (int j = 0; j < dim; j += LANES) store(normed + j, load(normed + j) * scale * load(norm + j));
		in = normed;
	}
	for (; i + LANES <= half; i += LANES) {
		vec x = load(in + i), y = load(in + half + i), cosine = load(angles + i), sine = load(angles + half + i);
		store(out + i, x * cosine - y * sine);
		store(out + half + i, y * cosine + x * sine);
	}
	for (; i < half; i++) {
		float x = in[i], y = in[half + i], cosine = angles[i], sine = angles[half + i];
		out[i] = x * cosine - y * sine;
		out[half + i] = y * cosine + x * sine;
	}
	store(out + dim, splat(0));
}

// Copies one head's value into out, normalises it if the operation says so, and pads it with zeros.
INLINE void prepare_value(const struct op *op, float *out, const float *in) {
	const int dim = op->pages.head_dim;
	for (int i = 0; i < dim; i += LANES) store(out + i, load(in + i));
	store(out + dim, splat(0));
	if (!op->norm_values) return;
	const float scale = inverse_rms(out, dim, op->eps);
	for (int i = 0; i < dim; i += LANES) store(out + i, load(out + i) * scale);
}

INLINE void write_key(uint32_t *keys, int token, const float *key, int dim) {
	uint32_t bits[MAX_HEAD_DIM];
	for (int i = 0; i < dim; i += LANES) store(bits + i, (vec)to_bf16(load(key + i)));
	for (int i = 0; i < dim; i += 2) keys[i / 2 * STRIP + token] = bits[i] | bits[i + 1] << 16;
}

// An even token clears its odd neighbour, which is always written later.
INLINE void write_value(uint32_t *pair, int odd, const float *value, int dim) {
	for (int i = 0; i < dim; i += LANES) {
		uvec bits = to_bf16(load(value + i));
		store(pair + i, (vec)(odd ? ((uvec)load(pair + i) & 0xffff) | bits << 16 : bits));
	}
	for (int i = dim; i % STRIP; i++) pair[i] = 0;
}

static void write_kv_task(void *arg, int task, int thread) {
	struct engine *e = arg;
	const struct op *op = e->op;
	const struct run *run = &e->runs[task];
	const int dim = e->op->pages.head_dim, padded = padded_dim(e), kv_heads = e->op->pages.kv_heads;
	const int row = run->seq->row + run->first, pos = run->seq->pos + run->first, first = pos % STRIP;
	float head[MAX_HEAD_DIM + STRIP], value[MAX_HEAD_DIM + STRIP];
	int saturated = 0;
	(void)thread;

	if (op->index.unwritten && pos % e->g.page_size == 0) memset(index_keys(e, run->seq, pos / e->g.page_size), 0, op->index.bytes);
	// A head's padding spills into the next head, which is written after it.
	for (int t = 0; t < run->count; t++)
		for (int h = 0; h < op->heads; h++) {
			rotate(head, (float *)row_of(&op->in, row + t) + h * dim, dim, op->weight, op->eps, row_of(&op->angles, row + t));
			for (int i = 0; i < dim; i += LANES) put_operands((operand *)row_of(&op->out, row + t) + h * dim + i, load(head + i));
		}
	for (int h = 0; h < kv_heads; h++) {
		uint32_t *keys = strip_keys(e, run->seq, h, pos - first), *values = keys + values_offset(e);
		// Attention reads whole strips. What a page held before must not reach
		// it, since a masked NaN is still a NaN.
		if (first == 0) {
			memset(keys, 0, STRIP * token_words(e) * sizeof *keys);
			memset(values, 0, STRIP * token_words(e) * sizeof *values);
		}
		for (int t = 0; t < run->count; t++) {
			const float *key = (float *)row_of(&op->in, row + t) + (op->heads + h) * dim;
			rotate(head, key, dim, op->k_weight, op->eps, row_of(&op->angles, row + t));
			prepare_value(op, value, op->values_from_keys ? key : key + kv_heads * dim);
			if (e->g.fp8) {
				saturated += write_fp8(e, (uint8_t *)keys, (uint8_t *)values, first + t, head, value);
				continue;
			}
			write_key(keys, first + t, head, dim);
			write_value(values + (first + t) / 2 * padded, (first + t) % 2, value, dim);
		}
	}
	if (saturated) e->saturated += saturated;
}
