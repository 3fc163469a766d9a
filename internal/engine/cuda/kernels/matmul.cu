// A matmul of few rows, with the operations on each side of it fused in. Its plain
// twin is cuBLASLt and the kernels of rows.cu and write_kv.cu.

// What a row of the input still has to be multiplied by. Eight lanes share the row.
DEVICE float scale_of(const split_norm& norm, int row) {
	if (!norm.squares) return 1;
	const float4* squares = (const float4*)(norm.squares + row * norm.blocks);
	float sum = 0;
	_Pragma("unroll 8") for (int i = own_pair(); i < norm.blocks / 4; i += 8) {
		const float4 some = squares[i];
		sum += some.x + some.y + some.z + some.w;
	}
	return rsqrtf(across_lanes<8>(sum, Sum()) / norm.width + norm.eps);
}

DEVICE float2 pair_at(const float* first, int gap) { return make_float2(first[0], first[gap]); }

// Six blocks to a processor leave it the registers that it needs, and suffice for a narrow weight.
EARLY_KERNEL(matmul, matmul_args, MATMUL_THREADS, 6) {
	start_next();
	const int first = first_weight_row(blockIdx.x, a.gap), column = first + own_pair();
	FewRows<WeightStrip> matmul({a.w, first, a.gap}, a.count, a.w.inner);
	const bool real = own_row() < a.count;
	const int row = min(own_row(), a.count - 1);
	const float2 bias = a.bias ? pair_at(a.bias + column, a.gap) : make_float2(0, 0);
	const float2 norm_weight = a.after.squares ? pair_at(a.after.weight + column, a.gap) : make_float2(0, 0);
	const int head = column / (2 * a.gap), in_head = column % (2 * a.gap);
	char* head_out = a.mode == MATMUL_WRITE_KV ? head_of(a.kv, row, head) : nullptr;

	await_previous();
	matmul.start([&](int i) { return a.in + (long long)i * a.w.inner; });
	// What the end needs is read now, so that the weight's stream hides the wait for it.
	const long long at = (long long)row * a.out_stride + column;
	const float2 old = a.mode == MATMUL_ADD && real ? pair_at((const float*)a.out + at, a.gap) : make_float2(0, 0);
	const float2 turn = head_out ? turn_of(a.kv, row, head, in_head) : make_float2(1, 0);
	const float scale = scale_of(a.before, row);

	const float2 sums = matmul.finish();
	const float x = sums.x * scale + bias.x + old.x, y = sums.y * scale + bias.y + old.y;
	const float squares = across_lanes<8>(x * x + y * y, Sum());
	if (!real) return;
	switch (a.mode) {
	case MATMUL_TO_BF16:
		((bf16*)a.out)[at] = to_bf16(x);
		((bf16*)a.out)[at + a.gap] = to_bf16(y);
		break;
	case MATMUL_GATE:
		((bf16*)a.out)[at] = to_bf16(activate(x, a.gelu) * y);
		break;
	case MATMUL_WRITE_KV:
		if (head_out) put_turned(a.kv, head_out, in_head, a.gap, x, y, turn, a.kv.fp8 && head >= a.kv.heads);
		break;
	default:
		((float*)a.out)[at] = x;
		((float*)a.out)[at + a.gap] = y;
	}
	if (!a.after.squares) return;
	a.after.out[at] = to_bf16(x * norm_weight.x);
	a.after.out[at + a.gap] = to_bf16(y * norm_weight.y);
	if (own_pair() == 0) a.after.squares[row * a.after.blocks + blockIdx.x] = squares;
}
