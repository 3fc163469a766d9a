// The interface between the Go half of the CPU backend and its kernels.
#ifndef TERRACE_CPU_H
#define TERRACE_CPU_H

#include <stddef.h>
#include <stdint.h>

// Every matmul is built from strips: 16 columns of 32-bit words, each holding
// two BF16 numbers that are neighbours along the summed dimension.
//
// A weight is [strip of a panel][panel][pair][column]. A thread that goes from
// panel to panel thus reads four long streams, which memory serves faster than one.
// One layer of a page is, for each KV head, its keys as
// [16 tokens][pair of dimensions][token] and then its values as
// [pair of tokens][dimension], with the head padded to whole strips. An FP8
// page has the same order, with one byte for each number. Index keys are in the order of keys.
//
// In a state page, a delta rule's head is [slice of DELTA_SLICE columns][key dimension][column],
// and its last slice may be one strip. A convolution's history is [input, oldest first][column].
enum { STRIP = 16, PANEL = 64, LINE = 64, MAX_HEAD_DIM = 512, MAX_BLOCK = 32, DELTA_SLICE = 32 };

enum {
	MAX_DELTA_DIM = 256,  // of a delta rule's keys and values
	MAX_HISTORY = 63,     // earlier inputs of a convolution
	MAX_INDEX_HEADS = 96, // index queries of a token
	CHOOSE_ROWS = 64,     // rows whose runs' scores are held at once
	NO_PAGE = -1,
};

// CLASS_AVX512_FMA has the results of CLASS_AVX512_BF16, and counts as supported where it is faster.
enum class_id { CLASS_PORTABLE, CLASS_AVX2, CLASS_AVX512_BF16, CLASS_AVX512_FMA };

// The instructions that multiply integer codes. They change no result: see integer.h.
enum integers_id { INTEGERS_PORTABLE, INTEGERS_AVX2, INTEGERS_AVX2_VNNI, INTEGERS_AVX512_VNNI };

enum code_kind { CODE_NONE, CODE_INT8, CODE_INT4, CODE_INT4_ZEROS, CODE_E2M1, CODE_E4M3 };
enum scale_type { SCALE_NONE, SCALE_FLOAT32, SCALE_FLOAT16, SCALE_BF16, SCALE_E4M3, SCALE_E8M0 };

// A quantised weight's codes are [strip of a panel][panel][line], and its summed dimension is
// padded to whole blocks. A line holds, for each of a strip's columns in turn:
//
//   8-bit integers   a word of four neighbours, each plus 128
//   4-bit codes      a word of eight neighbours, the first four in the low halves of its bytes
//
// E4M3 is in the order of BF16, with one byte for each number.
struct codes {
	int32_t kind;
	int32_t block; // MAX_BLOCK, or half of that if groups need it
	int32_t blocks, block_lines;
	int32_t groups, group_blocks;
	int32_t scale_type, scale_bytes;
	const char *scales;      // [panel][group][column]
	const uint8_t *zeros;    // in the same order, or NULL
	const float *row_scales; // in packed column order, and halved for E2M1, whose codes are doubled
};

enum op_kind {
	OP_EMBED,
	OP_NORM,
	OP_SLICE,
	OP_SCALE,
	OP_GATE,
	OP_QUANTIZE, // rounds the input of the matmul that follows to 8 bits
	OP_LINEAR,
	OP_GATED,
	OP_ANGLES,
	OP_WRITE_KV,
	OP_ATTEND,
	OP_SELECT,
	// Routed experts are the router's OP_LINEAR, and then these three.
	OP_ROUTE,
	OP_EXPERTS_GATED,
	OP_EXPERTS_DOWN,
	// Without data in out, these two only update the state.
	OP_CONV,
	OP_DELTA,
	OP_CLEAR_STATE, // zeroes what no operation writes in each new state page
	OP_KEEP_DRAFTS, // copies columns of the drafts' rows, for when the right ones are known
	OP_WRITE_INDEX,
	OP_CHOOSE_RUNS,
	OP_NORM_STREAMS,
	OP_MIX_STREAMS,
	OP_SPREAD,
	OP_MATCH,
	OP_ACTIVATE,
	OP_WIDEN, // converts the BF16 rows that the host looked up
};

// A value's rows are padded with zeros to whole panels.
struct value {
	char *data;
	int64_t row_bytes;
	int32_t width;
	int32_t operand; // elements are the class's operand type, not float
};

// Which tokens go to which experts, in the layer in progress. A slot is one token's visit
// to one expert. Slots are in order of expert, and then of row.
struct routing {
	int32_t experts, active, normalize;
	const float *scales; // of each expert's weight, or NULL
	// Each row's choices, active of them.
	int32_t *choices;
	float *choice_weights;
	// Each slot's row, and the weight of its result.
	int32_t *slot_rows;
	float *slot_weights;
	int32_t *first_slot; // of each expert, and then the number of slots
	int32_t *chosen;     // the experts that have slots, ascending
};

// The shape of one group's pages. A state group's layers are its parts.
struct pages {
	int32_t kv_heads, head_dim;
	int32_t block_layers, page_blocks;
	int64_t layer_bytes, block_bytes;
};

struct conv {
	int32_t taps, dilation, silu;
};

struct delta {
	int32_t key_heads, key_dim, value_heads, value_dim;
	struct value ba;
	int32_t first_b;
	const float *rates, *bias;
};

// The index keys of sparse attention.
struct index {
	int32_t dim, ratio;
	int64_t offset, bytes;   // within a layer of a page
	int32_t unwritten;       // the layer has no OP_WRITE_INDEX, so OP_WRITE_KV clears its keys
	struct value key_angles; // of the first position of the run that ends at each row
	struct value scores;     // CHOOSE_ROWS rows, with a column for each run
};

enum activation { ACT_SILU, ACT_GELU_TANH, ACT_CLAMPED_SWIGLU, ACT_SIGMOID };

struct op {
	int32_t kind;
	struct value out, in;
	int32_t add;
	// A second input: the up of OP_GATE, whose gates are in, the queries of OP_MATCH, the key
	// of OP_WRITE_INDEX, the runs of a sparse OP_ATTEND, or else the gates.
	struct value other;
	int32_t first;   // the first column that is read of a slice, of gates or of index queries
	int32_t single;  // that column gates the whole row
	int32_t streams; // side by side in the wider value
	float factor;    // of OP_SPREAD's gates

	const uint32_t *packed;
	int32_t panels, pairs; // with experts, the panels are each expert's in turn
	struct codes codes;
	int32_t rows_per_token; // of OP_QUANTIZE
	const float *bias; // in packed column order
	int32_t activation;
	float alpha; // of ACT_CLAMPED_SWIGLU
	float limit; // of that, or the cap of OP_SCALE

	const float *weight;   // a norm's (none for a cast), the queries' norm's, the frequencies, the sinks, or the taps
	const float *k_weight; // the keys' norm's
	float eps, scale;

	struct value angles; // cosines, then sines
	int32_t back;        // OP_ANGLES is for so many positions before each row's
	int32_t heads;       // of queries
	int32_t group, layer, window, whole;
	struct pages pages;
	int32_t values_from_keys, norm_values;
	float key_scale, value_scale; // what FP8 pages are divided by

	struct routing routing;
	struct conv conv;
	struct delta delta;
	struct index index;

	// OP_CLEAR_STATE has the bytes that are written at the start of each part.
	const int32_t *used_bytes;
	int32_t parts;
};

// The step's rows [row, row + count) are the positions from pos of one sequence.
struct seq {
	int32_t row, count, pos;
	int32_t picks;  // its last rows, which tokens are picked from
	int32_t drafts; // its last rows, which leave no state in the pages
	int32_t shared; // leading positions in the same pages as the sequence before
	int32_t table[2]; // where each group's page table starts in the step's blocks
};

struct geometry {
	int32_t page_size, fp8;
	int32_t max_rows, max_seqs;
	int32_t max_heads, max_kv_heads; // of any layer
};

struct engine;

int cpu_supports(int class_id);
int cpu_supports_integers(int integers_id);
int cpu_operand_bytes(int class_id);
// The size of a row that OP_QUANTIZE writes.
int64_t cpu_rounded_bytes(struct codes codes);

// Returns NULL when memory or threads run out.
struct engine *cpu_new(int class_id, int integers_id, int threads, const struct geometry *g);
void cpu_free(struct engine *e);
// An upper bound on the memory that cpu_new takes, apart from its task list.
int64_t cpu_scratch_bytes(int threads);

// Runs the operations over one batch. It overwrites seqs.
void cpu_step(struct engine *e, const struct op *ops, int nops, char *kv, const int32_t *tokens,
              struct seq *seqs, int nseqs, const int32_t *blocks);

// Counts the numbers that were too large for FP8 pages so far. It may be called during a step.
uint64_t cpu_saturated(struct engine *e);

// Each runs for a moment on every thread, and returns the work it did.
double cpu_burn_flops(struct engine *e);
double cpu_read_bytes(struct engine *e, const char *data, int64_t size, int streams);

#endif
