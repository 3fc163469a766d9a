// The AVX-512 BF16 class again, without its dot product, which Intel's processors run at less
// than half the speed of the two fused steps that define it. Operands are rounded to BF16 and
// kept as float32, and the odd number of each pair goes first, so results are the same bit for bit.
#include <immintrin.h>

#include "kernels.h"

#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#pragma clang attribute push(__attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx512bf16"))), apply_to = function)
#else
#pragma GCC target("avx512f,avx512bw,avx512dq,avx512vl,avx512bf16")
#endif

#define CLASS avx512_fma_kernels
#define TILE_STRIPS(rows) 4
#define PASSES 2
#define DOT_FLOPS 2
#define TILE_AHEAD (8 * STRIP)

#include "avx512_vectors.h"

typedef float operand;

static inline void put_operands(operand *dst, vec v) {
	_mm512_storeu_si512(dst, _mm512_slli_epi32(_mm512_cvtepu16_epi32((__m256i)_mm512_cvtneps_pbh(v)), 16));
}

static inline vec weights_of(uvec words, int pass) { return (vec)(pass ? words << 16 : words & 0xffff0000); }
static inline vec operand_of(const operand *pair, int pass) { return _mm512_set1_ps(pair[1 - pass]); }

// With the intrinsic, GCC 12 moves sums between registers, and spills some of a whole tile's.
static inline vec dot(vec sum, vec weights, vec operands) {
	__asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(operands));
	return sum;
}

#include "class_math.h"
#include "class_codes.h"
#include "class.h"

#ifdef __clang__
#pragma clang attribute pop
#endif
