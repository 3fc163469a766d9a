// The AVX2 and FMA class.
#include <immintrin.h>

#include "kernels.h"

#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC target("avx2,fma")
#endif

#define CLASS avx2_kernels
#define LANES 8
#define TILE_STRIPS(rows) ((rows) == 1 ? 4 : (rows) == 2 ? 2 : 1)

typedef float vec __attribute__((vector_size(32)));
typedef uint32_t uvec __attribute__((vector_size(32)));

static inline vec fused(vec a, vec b, vec c) { return _mm256_fmadd_ps(a, b, c); }
static inline vec larger(vec a, vec b) { return _mm256_max_ps(a, b); }

#include "class_float.h"
#include "class.h"

#ifdef __clang__
#pragma clang attribute pop
#endif
