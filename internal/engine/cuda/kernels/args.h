// What the host and the kernels exchange. Go reads this file too, so the two
// cannot disagree on a layout. Each kernel takes one of these structs by value.
#ifndef TERRACE_ARGS_H
#define TERRACE_ARGS_H

#ifdef __cplusplus
#define PTR(type) type*
#define ALIGNED(bytes) alignas(bytes)
#else
#define PTR(type) unsigned long long
#define ALIGNED(bytes)
#endif

// Rows of values are padded with zeros to a multiple of STRIP elements, and a
// page holds a multiple of STRIP tokens.
enum { STRIP = 16, ROW_THREADS = 256, MERGE_THREADS = 512, SAMPLE_THREADS = 1024, REDUCE_BYTES = 256, MAX_ALTERNATIVES = 64, MAX_HEAD_DIM = 512 };

typedef unsigned short bf16;

// One token of a step. A row whose position is PADDING only fills the step up to the
// size of a graph. It writes no KV, and its results mean nothing.
enum { PADDING = -1 };

struct row {
	int token, pos;
	int table[2]; // where page 0 would be, for each group, in the step's blocks
};

// One layer of the pages. In a page it is [KV head][keys, values][token][dimension].
struct pages {
	PTR(char) layer; // of block 0
	PTR(const int) blocks;
	long long block_bytes;
	int group, page_size, page_blocks;
	int block; // which of a page's blocks has the layer
};

// A weight has either BF16 elements, or codes and scales as packed.cuh describes them.
struct weight {
	PTR(const char) elements;
	PTR(const char) groups;
	PTR(const float) row_scales;
	int inner;     // its columns, padded
	int row_bytes; // of elements
	int run_bytes; // of groups, for RUN_ROWS rows
};

enum { RUN_ROWS = 8 };

// These stand for engine.Code and engine.ScaleType.
enum { CODE_INT8, CODE_INT4, CODE_E4M3, CODE_E2M1 };
enum { SCALE_FLOAT32, SCALE_FLOAT16, SCALE_BF16, SCALE_E4M3, SCALE_E8M0 };

// Writes `count` rows of a packed weight, from `first` on, as BF16.
struct widen_args {
	struct weight w;
	PTR(bf16) out;
	int first, count;
};

struct embed_args {
	struct weight table;
	PTR(float) out;
	PTR(const struct row) rows;
	float scale;
};

enum { ROW_EMBED, ROW_NORM_TO_BF16, ROW_NORM_TO_FLOAT, ROW_NORM_ADD, ROW_CAST, ROW_ANGLES, ROW_SCALE, ROW_SLICE, ROW_SILU_GATE, ROW_GELU_GATE, ROW_SIGMOID_GATE };

// An operation that one block does for one row. An embedding's input is its table.
// That of ROW_ANGLES is `width` frequencies, and its output is [row][frequency][cosine, sine].
struct row_op {
	PTR(void) out;
	PTR(const void) in;
	PTR(const float) weight; // of a norm, or the value that a gate multiplies, which is `out` if this is null
	int kind, width, stride;
	int in_stride; // of a slice or a gate
	int single;    // whether one gate serves the whole row
	float scale, eps;
	float cap; // of ROW_SCALE, or zero
};

enum { MAX_ROW_OPS = 6 };

struct row_args {
	PTR(const struct row) rows;
	struct row_op ops[MAX_ROW_OPS];
	int count;
};

struct bias_args {
	PTR(float) out;
	PTR(const float) bias;
	int stride;
};

// A row of `in` is `stride` gates, then as many up projections.
struct gate_args {
	PTR(bf16) out;
	PTR(const bf16) in;
	PTR(const float) bias;
	int stride, gelu;
};

// Moves the listed rows of a value to its start. The list ascends.
struct select_args {
	PTR(unsigned) value;
	PTR(const int) from;
	int words, count;
};

struct gathered {
	PTR(unsigned) some;
	PTR(unsigned) all;
	int words;
};

// Copies the listed rows of each value's `all` to its `some`, or back.
struct gather_args {
	struct gathered values[2];
	PTR(const int) from;
	int back;
};

struct write_kv_args {
	struct pages pages;
	PTR(bf16) q; // heads are padded
	PTR(const void) qkv; // in BF16, or with `wide` in float32
	PTR(const float) bias;
	PTR(const float) q_norm;
	PTR(const float) k_norm;
	PTR(const float) angles;
	PTR(const struct row) rows;
	PTR(unsigned long long) saturated; // counts the numbers that are too large for FP8
	int qkv_stride, heads, kv_heads, head_dim;
	int wide, fp8, values_from_keys, norm_values;
	float eps;
	float key_factor, value_factor; // what the pages hold them times
};

// A block of a fused matmul takes STRIP rows of a weight and up to FEW_ROWS of a
// step, SLAB columns at a time, through MATMUL_STAGES buffers. SLAB_PITCH is the
// bytes of such a row in shared memory.
enum { FEW_ROWS = 16, MATMUL_THREADS = 128, SLAB = 256, SLAB_PITCH = 2 * SLAB + 16, MATMUL_STAGES = 6 };

// What a fused matmul does with its sums.
enum { MATMUL_TO_FLOAT, MATMUL_TO_BF16, MATMUL_ADD, MATMUL_GATE, MATMUL_WRITE_KV };

// A norm that two matmuls share. The first writes its sums times `weight` to `out`,
// and each of its blocks leaves their squares. The second scales its own sums.
struct split_norm {
	PTR(bf16) out;
	PTR(const float) weight;
	PTR(float) squares; // [row][block], or null for no norm
	int blocks;         // padded to a multiple of four
	int width;
	float eps;
};

struct matmul_args {
	PTR(void) out;
	PTR(const bf16) in;
	struct weight w;
	PTR(const float) bias; // may be null
	struct split_norm before, after;
	struct write_kv_args kv;
	int count, out_stride;
	// A thread ends with the sums of two rows of the weight that are this far apart.
	int gap;
	int mode, gelu;
};

// A block of many rows takes MANY_ROWS of an expert's weight and of its tokens,
// MANY_SLAB columns at a time, through MANY_STAGES buffers.
enum { MANY_ROWS = 128, MANY_SLAB = 32, MANY_PITCH = 2 * MANY_SLAB + 16, MANY_STAGES = 4, GROUP_THREADS = 1024 };

// One of a token's experts. Token t has choices t * active and on.
struct expert_choice {
	int expert;
	float weight;
};

// Choices of one expert that are neighbours in `order`. It is unused if count is zero.
struct expert_tile {
	int expert, first, count;
};

struct route_args {
	PTR(struct expert_choice) choices;
	PTR(float) shares; // what each token's weights are multiplied by
	PTR(int) order;    // the choices, by expert
	PTR(struct expert_tile) tiles;
	PTR(const float) logits;
	PTR(const float) scales; // of the experts' weights, or null
	PTR(const struct row) rows;
	int count, stride, experts, active, normalize;
	int tile_rows, tile_count;
	int routed; // whether `route` has run, or grouping has to do that first
};

// With `gated`, the input has a row for each token and the output one for each entry
// of `order`. Without, the input has those rows and the output one for each choice.
struct expert_args {
	PTR(bf16) out;
	PTR(const bf16) in;
	struct weight w;
	PTR(const float) bias; // may be null
	PTR(const int) order;
	PTR(const struct expert_tile) tiles;
	int out_stride, active, gated, gelu;
	float alpha, limit; // of a clamped SwiGLU, if the limit is not zero
};

struct combine_args {
	PTR(float) out;
	PTR(const bf16) results;
	PTR(const struct expert_choice) choices;
	PTR(const float) shares;
	int stride, active, replace;
};

// A query is a token and one of the heads that share a KV head. An item is some
// neighbouring queries, and one part of a range of keys. The queries are those of
// one sequence, or of several that have the same pages in that range.
struct item {
	int row;          // the first sequence's first row in the step
	int first, count; // its queries; none if count is zero
	// If `end` is zero, each query sees the keys up to its own position, which the
	// host need not know.
	int begin, end;
	int part, parts;
	// Query q of part p leaves a partial result in slot + p * stride + q. With a
	// slot of -1 the result is final.
	int slot, stride;
	int outer; // the first item of the shared range that ends at `begin`, or -1
};

// A query whose partial results have to be merged.
struct join {
	int item; // of its own keys, or -1 for nothing to do
	int query;
};

struct attend_args {
	struct pages pages;
	PTR(bf16) out;
	PTR(const bf16) q;
	PTR(const struct row) rows;
	PTR(const struct item) items; // of one kernel, or of all for the merge
	PTR(const struct join) joins;
	PTR(float) partials;
	PTR(const float) sinks; // a score in base 2 for each head, or null
	int out_stride, heads, kv_heads, head_dim, window;
	float scale; // for scores in base 2
	float value_scale;
};

// A block of Hopper's attention has three warpgroups. It reads HOPPER_KEYS positions
// at a time, in boxes of BOX positions by BOX elements, through HOPPER_STAGES buffers.
enum { HOPPER_THREADS = 384, HOPPER_KEYS = 128, BOX = 64, HOPPER_STAGES = 3, HOPPER_BARRIER_BYTES = 256 };

struct hopper_args {
	// The driver's description of the pool, with a row for each key and each value.
	ALIGNED(128) unsigned long long map[16];
	struct attend_args attend;
	PTR(const char) pool;
	char padding[120]; // to the size that the alignment gives
};

// Copies `count` keys of a sequence from position `first` on, and their values, to
// [keys, values][KV head][position][dimension] in BF16.
struct prefix_args {
	struct pages pages;
	PTR(bf16) out;
	PTR(const struct row) row; // any of the sequence's
	int first, count, kv_heads;
};

// Adds cuDNN's attention over some of a prefix to the partial results of `count` rows.
// Those are in the slots that have their queries' numbers.
struct fold_args {
	struct attend_args attend;
	PTR(const bf16) values; // [row][head][dimension]
	PTR(const float) stats; // [head][row], the natural logarithm of the sum of the weights
	int row, count;
	int last; // whether the results are then complete, and go to the output
};

// What a sequence has made of one token so far.
struct history {
	float bias;
	int uses; // in the reply; -1 if it is not in the prompt either
};

// How one row is sampled. The fields are those of sample.Params.
struct draw {
	unsigned long long seed;
	int history; // its slot, or -1
	int top_k;
	int alternatives; // -1 for no logprobs
	float temperature, top_p, min_p, presence, frequency, repetition;
	int mask; // in words from the first draw, or 0 for none
	int drafts; // how many rows, up to this one, are its sequence's drafts
};

struct choice {
	int id;
	float logprob;
};

struct pick {
	struct choice token, alternatives[MAX_ALTERNATIVES];
	unsigned long long saturated; // in a step's first pick, the card's count so far
};

struct draft_token {
	int id;
	float confidence;
};

enum { SPREAD_SHARED_BYTES = 21 * SAMPLE_THREADS };

// What the blocks that share a row tell each other. A slice is one block's part of
// the vocabulary, and a tile is one warp's at a time.
struct row_summary {
	unsigned long long slice_bests[SAMPLE_THREADS], tile_sums[SAMPLE_THREADS];
	float tile_tops[SAMPLE_THREADS];
	int finished_slices;
};

struct sample_args {
	PTR(const float) logits;
	PTR(struct row) rows;
	PTR(const struct draw) draws;
	PTR(struct history) histories;
	// These are for the rows of one launch. Each has two rows of scratch.
	PTR(float) scratch;
	PTR(struct row_summary) summaries;
	int vocab, stride;
	int first, count; // the first row of the launch, and the rows of the step

	// A step's results go to pinned host memory, and their ids also stay on the card.
	PTR(struct pick) picks;
	PTR(int) ids;
	PTR(const unsigned long long) saturated; // may be null
	// A draft's go here instead, `block` apart, and each row moves on to its token.
	PTR(struct draft_token) draft_tokens;
	PTR(const float) confidence; // may be null
	int block;
};

// Either side may be pinned host memory.
struct copy_args {
	PTR(unsigned long long) to;
	PTR(const unsigned long long) from;
	int words;
};

// Turns a decode step's input into the next one's.
struct advance_args {
	PTR(struct row) rows;
	PTR(const int) ids;
};

#endif
