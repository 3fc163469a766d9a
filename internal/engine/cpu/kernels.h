// What the step driver and the kernel classes share.
#ifndef TERRACE_KERNELS_H
#define TERRACE_KERNELS_H

#include <float.h>
#include <stdatomic.h>
#include <string.h>

#include "cpu.h"
#include "pool.h"

enum {
	TILE_ROWS = 6,      // rows whose sums stay in registers
	MATMUL_ROWS = 96,  // rows in one task of a matmul
	BAND_ROWS = 128,    // the fewest rows for which a thread reads all of a weight
	MATMUL_PAIRS = 1024, // pairs summed in one pass, so that a panel stays in L2
	STREAM_AHEAD = 256, // words that a matmul of one tile fetches ahead of its reads
	ROW_TASK = 16,      // rows in one task of a row-wise operation

	QUANTIZE_ROWS = 8, // rows in one task that rounds activations
	CHUNK = 256,       // the most integer codes of each column in one pass over the rows
	STREAM_ROWS = 3,   // the most rows of a tile of integers that is bound by memory
	LONG_ROW_BYTES = 2048, // beyond this, a band of rounded activations outgrows L2
	// E4M3_PIECE is part of the arithmetic. A group's products are summed in pieces of so many.
	E4M3_PIECE = 128,

	DOWN_SPAN_PANELS = 4, // the most panels in one task of the experts' down matmuls
	DOWN_TASKS_PER_THREAD = 4,

	// FOLD is part of the arithmetic. Attention reduces each block of FOLD
	// absolute positions by itself, and merges the blocks from left to right.
	FOLD = 256,
	ATTEND_ROWS = 96, // query rows in one task, which share each block of KV
	SCORE_ROWS = 24,  // query rows whose scores are held at once

	CONV_SPAN = 256,        // columns in one task of a convolution
	CONV_AHEAD = 4,         // rows that it fetches ahead
	DELTA_AHEAD = 512,      // floats of a state that are fetched ahead of its first reading
	SCORE_POSITIONS = 1024, // about how many positions' runs one task scores
};

// The step's query rows [row, row + rows) for one KV head. A row is a token and one
// of the query heads that share the KV head. Sequences with a common prefix share units.
struct unit {
	int head, row, rows;
	int first_block, blocks;
	// When there are too few units to keep the threads busy, each block is a
	// task that leaves its result here, and the last one to finish merges them.
	float *partials;
	_Atomic int pending;
};

struct attend_task {
	struct unit *unit;
	int block; // with partials
};

// Rows of one sequence within one strip of positions.
struct run {
	const struct seq *seq;
	int first, count;
};

// One head's inputs to the delta rule, for a strip of positions.
struct delta_tokens {
	_Alignas(LINE) float decays[STRIP];
	float strengths[STRIP];
	// The extra strip keeps rows off the same cache sets.
	float queries[STRIP][MAX_DELTA_DIM + STRIP];
	float keys[STRIP][MAX_DELTA_DIM + STRIP];
	float values[STRIP][MAX_DELTA_DIM + STRIP];
};

// The rows [row, end) whose runs are being chosen, and how their scoring is cut into tasks.
struct wave {
	int row, end;
	int bands, span_pages;
};

// Each thread's working memory.
struct scratch {
	_Alignas(64) float sums[MATMUL_ROWS * PANEL];
	// A quantised panel's chunk or piece: its scales, its zero points, and its codes made wider.
	float scales[CHUNK / (MAX_BLOCK / 2) * PANEL];
	uint32_t lifts[CHUNK / (MAX_BLOCK / 2) * PANEL];
	uint32_t unpacked[(CHUNK > 2 * E4M3_PIECE ? CHUNK : 2 * E4M3_PIECE) / 4 * PANEL];
	float piece_sums[MATMUL_ROWS * PANEL];
	float scores[SCORE_ROWS * FOLD];
	float weights[SCORE_ROWS * FOLD];
	float queries[ATTEND_ROWS * MAX_HEAD_DIM];
	float block[SCORE_ROWS * (MAX_HEAD_DIM + STRIP)];
	uint32_t widened[FOLD * MAX_HEAD_DIM]; // a block's FP8 keys, then its values, as BF16
	float state[ATTEND_ROWS * (MAX_HEAD_DIM + STRIP)];
	float ring[(MAX_HISTORY + 1) * CONV_SPAN];
	float unpaged_state[MAX_DELTA_DIM * MAX_DELTA_DIM];
	struct delta_tokens delta_tokens;
	// In sparse attention, a bit for each position of the block that a query row sees.
	uint16_t seen[ATTEND_ROWS][FOLD / STRIP];
	// Each query row's sequence, and the last position that it sees.
	const struct seq *seqs[ATTEND_ROWS];
	int last[ATTEND_ROWS];
	// The weight that this thread last fetched ahead, and how far it got in each strip.
	const char *fetched_weight;
	int64_t fetched_bytes;
};

// The next matmul's weight, which threads fetch while they wait. They may read it as it changes,
// since fetching from a wrong address is harmless.
struct upcoming {
	_Alignas(LINE) _Atomic(const char *) weight; // or NULL
	_Atomic int panels, strip_bytes;
};

struct engine {
	struct geometry g;
	int threads;
	const struct kernel_class *kernels;
	const struct integer_kernels *integers;
	struct pool *pool;
	struct scratch *scratch;
	struct run *runs;
	const struct seq **owners; // of each row
	struct unit *units;
	struct attend_task *tasks;
	float *partials;
	_Atomic uint64_t saturated;

	// The step in progress.
	const struct op *op;
	char *kv;
	const int32_t *tokens, *blocks;
	struct seq *seqs;
	int nseqs, rows, nruns;
	int nchosen; // experts that the last routing chose
	struct wave wave;
	struct upcoming upcoming;
};

// Tasks take the engine as their argument.
struct kernel_class {
	task_fn embed, norm, scale, gate, matmul, angles, write_kv, attend;
	task_fn route, experts_gated, experts_down;
	task_fn conv, delta, write_index, score_runs, choose_runs, streams;
	int operand_bytes;
	double (*burn)(void);
	uint32_t (*read)(const char *data, int64_t size, int streams);
};

extern const struct kernel_class portable_kernels, avx2_kernels, avx512_bf16_kernels, avx512_fma_kernels;

// Where a matmul's sums are bound, which is fetched while they are computed.
struct bound {
	const char *data; // or NULL
	int64_t stride, bytes;
	const int32_t *rows; // if set, the row of data that each row of sums goes to
};

static inline __attribute__((always_inline)) void fetch_bound(const struct bound *b, int first, int rows) {
	for (int r = first; r < first + rows && b->data; r++)
		for (int at = 0; at < b->bytes; at += LINE) __builtin_prefetch(b->data + (b->rows ? b->rows[r] : r) * b->stride + at, 1, 2);
}

// Some rows of an operation's input, times one panel of its quantised weight.
struct panel_job {
	const struct op *op;
	struct scratch *scratch;
	const char *a;
	const int32_t *a_rows; // if set, the row of a that each row of sums takes
	int rows, panel;
	int next; // the panel that this thread is likely to read next
	struct bound bound;
};

struct integer_kernels {
	task_fn quantize;
	void (*multiply)(const struct panel_job *job);
};

extern const struct integer_kernels portable_integers, avx2_integers, avx2_vnni_integers, avx512_vnni_integers;

const struct kernel_class *kernels_of(int class_id);
const struct integer_kernels *integers_of(int integers_id);

// A row of rounded activations has room for two bytes for each, and then these for each block.
struct block_stats {
	uint32_t start; // what an integer sum starts from
	float scale;
	float bias; // for VNNI
};

static inline int64_t stats_offset(const struct codes *c) { return 2 * c->blocks * c->block; }

// What is added to an integer code to make it positive.
static inline int code_offset(int kind) { return kind == CODE_INT8 ? 128 : kind == CODE_INT4 ? 8 : 16; }

// Twice each E2M1 number, plus its offset.
#define E2M1_WITH_OFFSET 16, 17, 18, 19, 20, 22, 24, 28, 16, 15, 14, 13, 12, 10, 8, 4

static inline const char *code_strip(const struct op *op, int panel, int strip, int block) {
	const struct codes *c = &op->codes;
	return (const char *)op->packed + (((int64_t)strip * op->panels + panel) * c->blocks + block) * c->block_lines * LINE;
}

static inline const char *group_scales(const struct codes *c, int panel, int group) {
	return c->scales + ((int64_t)panel * c->groups + group) * PANEL * c->scale_bytes;
}

static inline const uint8_t *group_zeros(const struct codes *c, int panel, int group) {
	return c->zeros + ((int64_t)panel * c->groups + group) * PANEL;
}

static inline int quantized_rows(const struct engine *e) { return e->rows * e->op->rows_per_token; }

static inline int min_int(int a, int b) { return a < b ? a : b; }
static inline int max_int(int a, int b) { return a > b ? a : b; }
static inline int ceil_div(int a, int b) { return (a + b - 1) / b; }
static inline int whole_strips(int n) { return ceil_div(n, STRIP) * STRIP; }

static inline void *row_of(const struct value *v, int row) { return v->data + row * v->row_bytes; }

static inline const uint32_t *weight_strip(const struct op *op, int panel, int strip) {
	return op->packed + ((int64_t)strip * op->panels + panel) * op->pairs * STRIP;
}

// A matmul's rows are cut into bands, a thread's each if there are enough. A row then
// stays in one core's cache from operation to operation.
struct bands {
	int count, rows, parts;
};

static inline struct bands bands_of(const struct engine *e) {
	int count = max_int(min_int(e->threads, e->rows / BAND_ROWS), 1), rows = ceil_div(e->rows, count);
	return (struct bands){count, rows, ceil_div(rows, MATMUL_ROWS)};
}

static inline int expert_panels(const struct op *op) { return op->panels / op->routing.experts; }

// Every expert adds to the same rows, so the down matmuls are shared out by their results:
// a task has a span of panels and a band of rows, and goes through the experts in turn.
// Bands make each expert's matmuls shorter, so they are only for threads that spans leave idle.
struct down_tasks {
	int spans, span_panels, bands, band_rows;
};

static inline struct down_tasks down_tasks_of(const struct engine *e) {
	const int panels = expert_panels(e->op), wanted = e->threads * DOWN_TASKS_PER_THREAD;
	struct down_tasks t = {.span_panels = min_int(ceil_div(panels, wanted), DOWN_SPAN_PANELS)};
	t.spans = ceil_div(panels, t.span_panels);
	t.bands = max_int(min_int(ceil_div(e->threads, t.spans), e->rows / BAND_ROWS), 1);
	t.band_rows = ceil_div(e->rows, t.bands);
	return t;
}

static inline int padded_dim(const struct engine *e) { return whole_strips(e->op->pages.head_dim); }

// A row of attention results is the weighted values, then these.
enum { RESULT_MAX, RESULT_SUM };
static inline int result_width(const struct engine *e) { return padded_dim(e) + STRIP; }

static inline int heads_per_kv(const struct engine *e) { return e->op->heads / e->op->pages.kv_heads; }

static inline int last_seen(const struct engine *e, int token) {
	const struct seq *s = e->owners[token];
	return s->pos + (e->op->whole ? s->count - 1 : token - s->row);
}

static inline int window_start(const struct op *op, int pos) {
	return op->window ? max_int(pos - op->window + 1, 0) : 0;
}

// The words that one token's key or value takes in a page.
static inline int token_words(const struct engine *e) { return padded_dim(e) / (e->g.fp8 ? 4 : 2); }

// The start of a layer in one of a sequence's pages, in the operation's group.
static inline char *page_layer(const struct engine *e, const struct seq *s, int page, int layer) {
	const struct pages *pages = &e->op->pages;
	const int entry = page * pages->page_blocks + layer / pages->block_layers;
	char *block = e->kv + e->blocks[s->table[e->op->group] + entry] * pages->block_bytes;
	return block + layer % pages->block_layers * pages->layer_bytes;
}

// The keys of the strip of positions that starts at pos. Its values are
// values_offset words on.
static inline uint32_t *strip_keys(const struct engine *e, const struct seq *s, int head, int pos) {
	const struct geometry *g = &e->g;
	int64_t token = (int64_t)head * 2 * g->page_size + pos % g->page_size;
	return (uint32_t *)page_layer(e, s, pos / g->page_size, e->op->layer) + token * token_words(e);
}

static inline int64_t values_offset(const struct engine *e) { return (int64_t)e->g.page_size * token_words(e); }

static inline int has_state_page(const struct engine *e, const struct seq *s, int page) {
	return e->blocks[s->table[e->op->group] + page * e->op->pages.page_blocks] != NO_PAGE;
}

static inline int conv_spans(const struct op *op) { return ceil_div(op->out.width, CONV_SPAN); }

static inline int is_sparse(const struct op *attend) { return attend->other.data != NULL; }

// The runs that end at or before a token.
static inline int whole_runs(const struct engine *e, int token) { return (last_seen(e, token) + 1) / e->op->index.ratio; }

static inline uint32_t *index_keys(const struct engine *e, const struct seq *s, int page) {
	return (uint32_t *)(page_layer(e, s, page, e->op->layer) + e->op->index.offset);
}

static inline int index_strip_words(const struct op *op) { return STRIP * whole_strips(op->index.dim) / 2; }

#endif
