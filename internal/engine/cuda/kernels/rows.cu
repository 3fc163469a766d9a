// Kernels that treat each token by itself. blockIdx.x is the row, except in a copy.

DEVICE uint2 pack_quad(float4 x) { return make_uint2(pack_bf16(x.x, x.y), pack_bf16(x.z, x.w)); }

DEVICE void embed(const row_op& op, int token) {
	const uint2* in = (const uint2*)((const bf16*)op.in + (long long)token * op.stride);
	float4* out = (float4*)((float*)op.out + (long long)blockIdx.x * op.stride);
	for (int i = threadIdx.x; i < op.stride / 4; i += ROW_THREADS) {
		const uint2 x = in[i];
		out[i] = make_float4(low_of(x.x) * op.scale, high_of(x.x) * op.scale, low_of(x.y) * op.scale, high_of(x.y) * op.scale);
	}
}

DEVICE void rms_norm(const row_op& op) {
	const int quads = op.stride / 4;
	const long long first = (long long)blockIdx.x * quads;
	const float4* in = (const float4*)op.in + first;
	float squares = 0;
	for (int i = threadIdx.x; i < quads; i += ROW_THREADS) {
		const float4 x = in[i];
		squares += x.x * x.x + x.y * x.y + x.z * x.z + x.w * x.w;
	}
	const float scale = rsqrtf(across_block(squares, Sum()) / op.width + op.eps);
	for (int i = threadIdx.x; i < quads; i += ROW_THREADS) {
		const float4 x = in[i], w = ((const float4*)op.weight)[i];
		float4 y = make_float4(x.x * scale * w.x, x.y * scale * w.y, x.z * scale * w.z, x.w * scale * w.w);
		if (op.kind == ROW_NORM_TO_BF16) {
			((uint2*)op.out)[first + i] = pack_quad(y);
			continue;
		}
		float4* out = (float4*)op.out + first + i;
		if (op.kind == ROW_NORM_ADD) {
			const float4 old = *out;
			y = make_float4(old.x + y.x, old.y + y.y, old.z + y.z, old.w + y.w);
		}
		*out = y;
	}
}

DEVICE void cast(const row_op& op) {
	const long long first = (long long)blockIdx.x * (op.stride / 4);
	for (int i = threadIdx.x; i < op.stride / 4; i += ROW_THREADS) ((uint2*)op.out)[first + i] = pack_quad(((const float4*)op.in)[first + i]);
}

// A thread reads elements that others have in the operations before and after this one, hence the barriers.
DEVICE void slice(const row_op& op) {
	const float* in = (const float*)op.in + (long long)blockIdx.x * op.in_stride;
	float* out = (float*)op.out + (long long)blockIdx.x * op.stride;
	__syncthreads();
	for (int i = threadIdx.x; i < op.stride; i += ROW_THREADS) out[i] = i < op.width ? in[i] : 0;
	__syncthreads();
}

DEVICE float4 unpack_quad(uint2 x) { return make_float4(low_of(x.x), high_of(x.x), low_of(x.y), high_of(x.y)); }

// The gates may start at any column, so this has the barriers of a slice.
DEVICE void gate_row(const row_op& op) {
	const float* gates = (const float*)op.in + (long long)blockIdx.x * op.in_stride;
	const auto factor = [&](int column) {
		const float x = column < op.width ? gates[op.single ? 0 : column] : 0;
		return op.kind == ROW_SIGMOID_GATE ? times_sigmoid(1, x) : activate(x, op.kind == ROW_GELU_GATE);
	};
	const long long first = (long long)blockIdx.x * (op.stride / 4);
	uint2* out = (uint2*)op.out + first;
	__syncthreads();
	for (int i = threadIdx.x; i < op.stride / 4; i += ROW_THREADS) {
		const float4 up = op.weight ? ((const float4*)op.weight)[first + i] : unpack_quad(out[i]);
		out[i] = pack_quad(make_float4(factor(4 * i) * up.x, factor(4 * i + 1) * up.y, factor(4 * i + 2) * up.z, factor(4 * i + 3) * up.w));
	}
	__syncthreads();
}

DEVICE void angles(const row_op& op, int pos) {
	for (int i = threadIdx.x; i < op.width; i += ROW_THREADS) {
		float sine, cosine;
		sincosf((float)pos * ((const float*)op.in)[i], &sine, &cosine);
		((float2*)op.out)[(long long)blockIdx.x * op.width + i] = make_float2(cosine * op.scale, sine * op.scale);
	}
}

// Several blocks may share a row, if this is all that they do.
DEVICE void scale(const row_op& op) {
	const auto scaled = [&](float x) { return op.cap ? op.cap * tanhf(x * op.scale / op.cap) : x * op.scale; };
	float4* value = (float4*)op.out + (long long)blockIdx.x * (op.stride / 4);
	for (int i = blockIdx.y * ROW_THREADS + threadIdx.x; i < op.stride / 4; i += gridDim.y * ROW_THREADS) {
		const float4 x = value[i];
		value[i] = make_float4(scaled(x.x), scaled(x.y), scaled(x.z), scaled(x.w));
	}
}

// Apart from slices and gates, a thread has the same elements of every value, so the operations need no barrier between them.
KERNEL(row_ops, row_args, ROW_THREADS) {
	for (int i = 0; i < a.count; i++) {
		const row_op& op = a.ops[i];
		switch (op.kind) {
		case ROW_EMBED:
			embed(op, a.rows[blockIdx.x].token);
			break;
		case ROW_CAST:
			cast(op);
			break;
		case ROW_ANGLES:
			angles(op, a.rows[blockIdx.x].pos);
			break;
		case ROW_SCALE:
			scale(op);
			break;
		case ROW_SLICE:
			slice(op);
			break;
		case ROW_SILU_GATE:
		case ROW_GELU_GATE:
		case ROW_SIGMOID_GATE:
			gate_row(op);
			break;
		default:
			rms_norm(op);
		}
	}
}

KERNEL(add_bias, bias_args, ROW_THREADS) {
	for (int i = threadIdx.x; i < a.stride; i += ROW_THREADS) a.out[(long long)blockIdx.x * a.stride + i] += a.bias[i];
}

// Each thread makes eight elements.
KERNEL(gate, gate_args, ROW_THREADS) {
	const int at = (blockIdx.y * ROW_THREADS + threadIdx.x) * 8;
	if (at >= a.stride) return;
	const bf16* in = a.in + 2LL * blockIdx.x * a.stride + at;
	const uint4 g = *(const uint4*)in, u = *(const uint4*)(in + a.stride);
	const unsigned gates[4] = {g.x, g.y, g.z, g.w}, ups[4] = {u.x, u.y, u.z, u.w};
	float y[8];
	UNROLL for (int i = 0; i < 8; i++) {
		float x = i % 2 ? high_of(gates[i / 2]) : low_of(gates[i / 2]), up = i % 2 ? high_of(ups[i / 2]) : low_of(ups[i / 2]);
		if (a.bias) x += a.bias[at + i], up += a.bias[a.stride + at + i];
		y[i] = activate(x, a.gelu) * up;
	}
	*(uint4*)(a.out + (long long)blockIdx.x * a.stride + at) =
	    make_uint4(pack_bf16(y[0], y[1]), pack_bf16(y[2], y[3]), pack_bf16(y[4], y[5]), pack_bf16(y[6], y[7]));
}

// Each thread takes four words of all the rows. Since it goes through them in order,
// and no row moves back, none is overwritten before it is read.
KERNEL(select_rows, select_args, ROW_THREADS) {
	enum { BATCH = 8 };
	const int at = (blockIdx.x * ROW_THREADS + threadIdx.x) * 4;
	if (at >= a.words) return;
	const auto in_row = [&](int row) { return (uint4*)(a.value + (long long)row * a.words + at); };
	for (int first = 0; first < a.count; first += BATCH) {
		uint4 read[BATCH];
		UNROLL for (int i = 0; i < BATCH; i++) read[i] = *in_row(a.from[min(first + i, a.count - 1)]);
		UNROLL for (int i = 0; i < BATCH; i++) {
			if (first + i < a.count) *in_row(first + i) = read[i];
		}
	}
}

// Each thread moves four words, since a row of logits is too long for one block. blockIdx.z is the value.
KERNEL(gather, gather_args, ROW_THREADS) {
	const gathered& value = a.values[blockIdx.z];
	const int at = (blockIdx.y * ROW_THREADS + threadIdx.x) * 4;
	if (at >= value.words) return;
	uint4* some = (uint4*)(value.some + (long long)blockIdx.x * value.words + at);
	uint4* all = (uint4*)(value.all + (long long)a.from[blockIdx.x] * value.words + at);
	if (a.back) *all = *some;
	else *some = *all;
}

KERNEL(copy_words, copy_args, ROW_THREADS) {
	const int i = blockIdx.x * ROW_THREADS + threadIdx.x;
	if (i < a.words) a.to[i] = a.from[i];
}

KERNEL(advance, advance_args, WARP) {
	if (threadIdx.x > 0) return;
	a.rows[blockIdx.x].token = max(a.ids[blockIdx.x], 0);
	a.rows[blockIdx.x].pos++;
}
