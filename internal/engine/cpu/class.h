// The kernels, written once. A class includes this file after class_math.h and
// class_codes.h, and after it defines:
//
//   CLASS                    the name of its kernel_class
//   LANES, vec, uvec         its vectors of floats and of 32-bit integers
//   operand                  the element type of a matmul's left side
//   fused(a, b, c)           a*b + c
//   larger(a, b)             the lane-wise maximum
//   put_operands(dst, v)     stores a vector as operands
//   TILE_STRIPS(rows)        strips whose sums fit in registers beside that many rows
//   PASSES                   dot steps that one pair of numbers takes
//   weights_of(words, pass), operand_of(pair, pass), dot(sum, weights, operands)
//   DOT_FLOPS                operations per lane in one dot
//   TILE_AHEAD               optionally, words that a whole tile fetches from L2 ahead of its reads
//
// A result never depends on how rows are batched, tiled or spread over threads:
// each sum takes its terms in ascending order through the same instruction.

#include "class_fp8.h"
#include "class_matmul.h"
#include "class_quantized.h"
#include "class_linear.h"
#include "class_experts.h"
#include "class_columns.h"
#include "class_rows.h"
#include "class_streams.h"
#include "class_conv.h"
#include "class_delta.h"
#include "class_index.h"
#include "class_sparse.h"
#include "class_attend.h"

// Where a product is an instruction of its own, it has to depend on the sum, or
// the compiler would take it out of the loop.
#ifdef UNFUSED
#define BURN(sum, w, x) dot(w, sum, x)
#else
#define BURN(sum, w, x) dot(sum, w, x)
#endif

static double burn(void) {
	enum { SUMS = TILE_ROWS * TILE_STRIPS(TILE_ROWS) * STRIP_VECS, ROUNDS = 1 << 17 };
	vec sums[SUMS];
	// Volatile keeps the compiler from working the loop out.
	volatile float seed = 1;
	vec w = splat(seed), x = splat(seed);
	UNROLL for (int i = 0; i < SUMS; i++) sums[i] = splat(seed);
	for (int round = 0; round < ROUNDS; round++) {
		UNROLL for (int i = 0; i < SUMS; i++) sums[i] = BURN(sums[i], w, x);
	}
	UNROLL for (int i = 0; i < SUMS; i++) seed = sums[i][0];
	return (double)ROUNDS * SUMS * LANES * DOT_FLOPS;
}

static uint32_t read_memory(const char *data, int64_t size, int streams) {
	uvec all = {0};
	int64_t length = size / streams;
	for (int64_t at = 0; at < length; at += 256)
		for (int s = 0; s < streams; s++) {
			UNROLL for (int i = 0; i < 256; i += sizeof(vec)) all ^= (uvec)load(data + s * length + at + i);
		}
	return (uint32_t)lane_sum((vec)(all >> 3));
}

const struct kernel_class CLASS = {
	.embed = embed_task,
	.norm = norm_task,
	.scale = scale_task,
	.gate = gate_task,
	.matmul = matmul_task,
	.angles = angles_task,
	.write_kv = write_kv_task,
	.attend = attend_task,
	.route = route_task,
	.experts_gated = experts_gated_task,
	.experts_down = experts_down_task,
	.conv = conv_task,
	.delta = delta_task,
	.write_index = write_index_task,
	.score_runs = score_runs_task,
	.choose_runs = choose_runs_task,
	.streams = streams_task,
	.operand_bytes = sizeof(operand),
	.burn = burn,
	.read = read_memory,
};
