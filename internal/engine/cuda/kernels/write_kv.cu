// From the fused QKV matmul to rotated queries and written pages.

// A warp takes one head of one token: a query, a key or a value.
KERNEL(write_kv, write_kv_args, ROW_THREADS) {
	enum { PAIRS = MAX_HEAD_DIM / 2 / WARP };
	const int lane = threadIdx.x % WARP, head = (blockIdx.y * ROW_THREADS + threadIdx.x) / WARP, half = a.head_dim / 2;
	if (head >= a.heads + 2 * a.kv_heads) return;
	const bool is_query = head < a.heads, is_value = head >= a.heads + a.kv_heads;

	const int first = (is_value && a.values_from_keys ? head - a.kv_heads : head) * a.head_dim;
	const long long at = (long long)blockIdx.x * a.qkv_stride + first;
	const auto in = [&](int i) { return a.wide ? ((const float*)a.qkv)[at + i] : low_of(((const bf16*)a.qkv)[at + i]); };
	float x[PAIRS] = {}, y[PAIRS] = {}, squares = 0;
	UNROLL for (int p = 0; p < PAIRS; p++) {
		const int i = p * WARP + lane;
		if (i < half) x[p] = in(i), y[p] = in(half + i);
	}
	UNROLL for (int p = 0; p < PAIRS; p++) {
		const int i = p * WARP + lane;
		if (i >= half) break;
		if (a.bias) x[p] += a.bias[first + i], y[p] += a.bias[first + half + i];
		squares += x[p] * x[p] + y[p] * y[p];
	}
	const float* norm = is_query ? a.q_norm : is_value ? nullptr : a.k_norm;
	const float scale = norm || (is_value && a.norm_values) ? rsqrtf(across_lanes(squares, Sum()) / a.head_dim + a.eps) : 1;

	char* out = head_of(a, blockIdx.x, head);
	if (!out) return;
	const bool narrow = a.fp8 && !is_query;
	UNROLL for (int p = 0; p < PAIRS; p++) {
		const int i = p * WARP + lane;
		if (i >= half) break;
		x[p] *= norm ? scale * norm[i] : scale;
		y[p] *= norm ? scale * norm[half + i] : scale;
		put_turned(a, out, i, half, x[p], y[p], turn_of(a, blockIdx.x, head, i), narrow);
	}
	if (a.head_dim + lane < padded_dim(a)) put(out, a.head_dim + lane, 0, narrow);
}
