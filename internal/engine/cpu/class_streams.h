// Row-wise operations of a residual with several streams, which lie side by side in one value.

static void norm_streams_row(const struct op *op, int row) {
	const int width = op->in.width / op->streams;
	for (int first = 0; first < op->in.width; first += width) {
		vec squares = {0};
		for (int i = 0; i < width; i += LANES) {
			const vec x = get_columns(&op->in, row, first + i, width - i);
			squares = fused(x, x, squares);
		}
		const float scale = 1 / __builtin_sqrtf(lane_sum(squares) / (float)width + op->eps);
		for (int i = 0; i < width; i += LANES) {
			vec y = get_columns(&op->in, row, first + i, width - i) * scale * load(op->weight + first + i);
			if (op->add) y += get_columns(&op->out, row, first + i, width - i);
			put_columns(&op->out, row, first + i, width - i, y);
		}
	}
}

static void mix_streams_row(const struct op *op, int row) {
	const int width = op->out.width;
	for (int i = 0; i < width; i += LANES) {
		vec sum = {0};
		for (int at = i; at < op->in.width; at += width)
			sum += times_sigmoid(get_columns(&op->in, row, at, width - i), get_columns(&op->other, row, at, width - i));
		put_columns(&op->out, row, i, width - i, sum / (float)op->streams);
	}
}

static void spread_row(const struct op *op, int row) {
	const int width = op->in.width;
	for (int stream = 0; stream < op->streams; stream++) {
		vec weight = splat(1);
		if (op->other.data) weight = sigmoid(splat(float_at(&op->other, row, op->first + stream) * op->scale)) * op->factor;
		for (int i = 0; i < width; i += LANES) {
			vec y = get_columns(&op->in, row, i, width - i) * weight;
			if (op->add) y += get_columns(&op->out, row, stream * width + i, width - i);
			put_columns(&op->out, row, stream * width + i, width - i, y);
		}
	}
}

static void match_row(const struct op *op, int row) {
	const int width = op->in.width / op->streams;
	float *out = row_of(&op->out, row);
	for (int stream = 0; stream < op->streams; stream++) {
		vec sum = {0};
		for (int i = 0; i < width; i += LANES) {
			const int at = stream * width + i;
			sum = fused(get_columns(&op->in, row, at, width - i), get_columns(&op->other, row, at, width - i), sum);
		}
		const float product = lane_sum(sum) / __builtin_sqrtf((float)width), size = __builtin_fabsf(product);
		const float sign = (float)((product > 0) - (product < 0));
		out[stream] = sign * __builtin_sqrtf(size < 1e-6f ? 1e-6f : size);
	}
}

static void activate_row(const struct op *op, int row) {
	const int width = op->out.width;
	for (int i = 0; i < width; i += LANES)
		put_columns(&op->out, row, i, width - i, activate(op->activation, get_columns(&op->in, row, i, width - i) * op->scale));
}

static void widen_row(const struct op *op, int row) {
	const int width = op->out.width;
	const uint16_t *in = row_of(&op->in, row);
	for (int i = 0; i < width; i += LANES) put_columns(&op->out, row, i, width - i, load_bf16(in + i));
}

static void streams_task(void *arg, int task, int thread) {
	const struct engine *e = arg;
	const struct op op = *e->op;
	(void)thread;
	for (int row = task * ROW_TASK; row < min_int((task + 1) * ROW_TASK, e->rows); row++) {
		switch (op.kind) {
		case OP_NORM_STREAMS: norm_streams_row(&op, row); break;
		case OP_MIX_STREAMS: mix_streams_row(&op, row); break;
		case OP_SPREAD: spread_row(&op, row); break;
		case OP_MATCH: match_row(&op, row); break;
		case OP_ACTIVATE: activate_row(&op, row); break;
		case OP_WIDEN: widen_row(&op, row); break;
		}
	}
}
