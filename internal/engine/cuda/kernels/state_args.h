// What the host exchanges with the kernels of state.cu and delta.cu.
#ifndef TERRACE_STATE_ARGS_H
#define TERRACE_STATE_ARGS_H

#include "args.h"

// These stand for engine.StateGroup and engine.NoPage.
enum { STATE_GROUP = 1, NO_PAGE = -1 };

// One sequence's rows in a step. A run of no rows only fills the step up to the size of a graph.
struct state_run {
	int row, count;
	int certain; // how many of its first rows leave their state in the pages; the others are drafts
	int kept;    // the place of its first draft among those whose inputs are kept
	int pick;    // the pick that has to equal its first draft
};

// One operation's parts of the state pages, and the runs that it goes through.
struct state {
	PTR(char) pool;
	PTR(const int) blocks;
	PTR(const struct row) rows;
	PTR(const struct state_run) runs;
	PTR(const int) run_of_row;
	long long block_bytes;
	int page_size, page_blocks;
	int block_parts, part_bytes;
	int part; // the operation's first
};

// Zeroes `bytes` of each layer in the listed blocks.
struct clear_args {
	PTR(char) first; // of block 0
	PTR(const int) blocks;
	long long block_bytes, layer_bytes, bytes;
};

// Makes a run of each sequence's drafts that were right, in which all are certain.
struct accept_args {
	PTR(struct state_run) accepted;
	PTR(const struct state_run) runs;
	PTR(const struct row) rows;
	PTR(const int) ids;
	int count;
};

// In a page, the history is [input, oldest first][column] in BF16.
struct conv_args {
	struct state state;
	PTR(float) out;
	PTR(const float) in;
	PTR(const float) taps;
	PTR(bf16) kept;
	int stride, in_stride;
	int tap_count, dilation, silu;
	int count, block_rows; // the rows of the step, and of a block
};

// The recurrence reads DELTA_TILE tokens at a time, through two buffers.
enum { DELTA_TILE = 16 };

// What scales a value head's state and its update, for one token.
struct delta_gates {
	float decay, beta;
	float overlap; // the product of the normalised key and query
	float unused;
};

// A row of `prepared` has a token's keys, values, gates and queries, with padded heads. The
// recurrence leaves its results in place of the values. A row of `kept` ends before the queries.
// In a page, a head's state is [value dimension][key dimension].
struct delta_args {
	struct state state;
	PTR(bf16) out;
	PTR(const float) qkv;
	PTR(const float) z;
	PTR(const float) ba;
	PTR(const float) rates;
	PTR(const float) bias;
	PTR(const float) norm;
	PTR(float) prepared;
	PTR(float) kept;
	int out_stride, qkv_stride, z_stride, ba_stride;
	int values_at, gates_at, queries_at, prepared_stride;
	int key_heads, key_dim, value_heads, value_dim;
	int sigmoid;
	int committing; // whether the recurrence reads `kept`, and has no results
	float eps;
};

#endif
