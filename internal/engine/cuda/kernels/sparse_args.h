// What the host exchanges with the kernels of sparse.cu.
#ifndef TERRACE_SPARSE_ARGS_H
#define TERRACE_SPARSE_ARGS_H

#include "args.h"

// A warp holds SCORED_RUNS index keys in its registers, which bounds their size.
enum { SCORED_RUNS = 32, MAX_INDEX_DIM = 256, CHOOSE_SHARED_BYTES = REDUCE_BYTES + 4 * (ROW_THREADS + 2) };

// In both of these, `pages` starts at the layer's index keys, which are [run][dimension] in BF16.
struct write_index_args {
	struct pages pages;
	PTR(bf16) q; // heads are padded
	PTR(const float) in;
	PTR(const float) key;
	PTR(const float) q_norm;
	PTR(const float) k_norm;
	PTR(const float) frequencies;
	PTR(const struct row) rows;
	int in_stride, key_stride, heads, dim, ratio;
	float eps, rope_scale;
};

// The pointers are to the first of the `count` rows that one launch takes.
struct choose_args {
	struct pages pages;
	PTR(float) out;
	PTR(const bf16) q;
	PTR(float) scores;
	PTR(const struct row) rows;
	int out_stride, score_stride; // the second is a multiple of four
	int heads, ratio;
	int width; // how many runs a token chooses
	int count, block_rows;
};

// `attend` has no items and no joins. A token's keys are cut into `parts`.
struct sparse_args {
	struct attend_args attend;
	PTR(const float) runs;
	int runs_stride, width, ratio, parts;
};

#endif
