// The module for a residual of several streams. blockIdx.x is the row. A stream may have any
// width, so the kernels take one element at a time.
#include "common.cuh"

#include "stream_args.h"

// The blocks of a row share a stream's columns.
#define EACH_COLUMN(i) for (int i = blockIdx.y * ROW_THREADS + threadIdx.x; i < a.width; i += gridDim.y * ROW_THREADS)

DEVICE const float* in_of(const stream_args& a) { return a.in + (long long)blockIdx.x * a.in_stride; }

DEVICE const float* other_of(const stream_args& a) { return a.other + (long long)blockIdx.x * a.other_stride; }

DEVICE void store(const stream_args& a, int column, float x) {
	const long long at = (long long)blockIdx.x * a.out_stride + column;
	if (a.store == STORE_BF16) ((bf16*)a.out)[at] = to_bf16(x);
	else ((float*)a.out)[at] = a.store == STORE_ADD ? ((float*)a.out)[at] + x : x;
}

// The product of the stream blockIdx.y of two rows.
DEVICE float stream_product(const stream_args& a, const float* x, const float* y) {
	const int first = blockIdx.y * a.width;
	float sum = 0;
	for (int i = first + threadIdx.x; i < first + a.width; i += ROW_THREADS) sum += x[i] * y[i];
	return across_block(sum, Sum());
}

// blockIdx.y is the stream.
KERNEL(norm_streams, stream_args, ROW_THREADS) {
	const float* in = in_of(a);
	const float scale = rsqrtf(stream_product(a, in, in) / a.width + a.eps);
	const int first = blockIdx.y * a.width;
	for (int i = first + threadIdx.x; i < first + a.width; i += ROW_THREADS) store(a, i, in[i] * scale * a.other[i]);
}

// blockIdx.y is the stream.
KERNEL(match_streams, stream_args, ROW_THREADS) {
	const float d = stream_product(a, in_of(a), other_of(a)) / sqrtf((float)a.width);
	const float sign = (d > 0) - (d < 0);
	if (threadIdx.x == 0) store(a, blockIdx.y, sign * sqrtf(fmaxf(fabsf(d), 1e-6f)));
}

KERNEL(mix_streams, stream_args, ROW_THREADS) {
	EACH_COLUMN(i) {
		float sum = 0;
		for (int s = 0; s < a.streams; s++) sum += times_sigmoid(in_of(a)[s * a.width + i], other_of(a)[s * a.width + i]);
		store(a, i, sum / a.streams);
	}
}

// blockIdx.z is the stream. With one stream and no gates, this is a plain sum.
KERNEL(spread, stream_args, ROW_THREADS) {
	const float weight = a.other ? times_sigmoid(a.factor, a.scale * other_of(a)[blockIdx.z]) : 1;
	EACH_COLUMN(i) store(a, blockIdx.z * a.width + i, in_of(a)[i] * weight);
}

KERNEL(activate_columns, stream_args, ROW_THREADS) {
	EACH_COLUMN(i) {
		const float x = a.scale * in_of(a)[i];
		store(a, i, a.act == ACT_SIGMOID ? times_sigmoid(1, x) : activate(x, a.act == ACT_GELU));
	}
}
