// What the host exchanges with the kernels of streams.cu.
#ifndef TERRACE_STREAM_ARGS_H
#define TERRACE_STREAM_ARGS_H

#include "args.h"

enum { ACT_SILU, ACT_GELU, ACT_SIGMOID };

// How a result reaches `out`.
enum { STORE_FLOAT, STORE_BF16, STORE_ADD };

// All the kernels take these, and each reads the fields that its operation has.
struct stream_args {
	PTR(void) out;
	PTR(const float) in;
	PTR(const float) other; // gates, queries, or a norm's weight
	int out_stride, in_stride, other_stride;
	int width, streams; // the columns of one stream, and how many lie side by side
	int store, act;
	float scale, factor, eps;
};

#endif
