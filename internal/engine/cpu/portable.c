// The class for every other CPU, in the compiler's generic 128-bit vectors.
#include "kernels.h"

#if defined(__aarch64__)
#include <arm_neon.h>
#endif

#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#endif

#define CLASS portable_kernels
#define LANES 4
#define TILE_STRIPS(rows) ((rows) == 1 ? 2 : 1)

typedef float vec __attribute__((vector_size(16)));
typedef uint32_t uvec __attribute__((vector_size(16)));

#if defined(__aarch64__)
static inline vec fused(vec a, vec b, vec c) { return vfmaq_f32(c, a, b); }
#else
#define UNFUSED
static inline vec fused(vec a, vec b, vec c) { return a * b + c; }
#endif

static inline vec larger(vec a, vec b) {
	uvec first = (uvec)(a > b);
	return (vec)((first & (uvec)a) | (~first & (uvec)b));
}

#include "class_float.h"
#include "class.h"
