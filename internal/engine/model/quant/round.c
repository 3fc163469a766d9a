// The loops here are written for the compiler to vectorise without changing the order of any
// sum, so that every processor gives the same codes.

#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#else
#pragma GCC optimize("fp-contract=off", "no-trapping-math")
#endif

#include "round.h"

#include <math.h>
#include <string.h>

#if defined(__x86_64__) && defined(__GLIBC__)
#define WIDEST_VECTORS __attribute__((target_clones("avx2", "default")))
#else
#define WIDEST_VECTORS
#endif
#define INLINE static inline __attribute__((always_inline))

enum {
	TRIALS = 8,
	// An outlier is over this many times its group's root mean square.
	OUTLIER = 3,
};

// A grid is a range of codes. Each trial maps a group's largest weight to another place near its low end.
struct grid {
	float low, high;
	int zero;
	int coarse; // see best_scale
	float places[TRIALS];
};

static const struct grid grid4 = {-8, 7, 8, 1, {-8, -8.3f, -8.6f, -8.9f, -7.7f, -7.4f, -7.1f, -6.8f}};
static const struct grid grid8 = {-127, 127, 0, 0, {-127, -126.4f, -125.8f, -125.2f, -124.6f, -124, -123.4f, -122.8f}};

INLINE float from_bits(uint32_t bits) {
	float x;
	memcpy(&x, &bits, sizeof x);
	return x;
}

// nearest returns the code that is nearest to x, or the lowest for a NaN.
INLINE float nearest(float x, float low, float high) {
	const float no_fraction = 0x1.8p23f; // a float of this size has no bits below one
	x = x > low ? x : low;
	x = x < high ? x : high;
	return x + no_fraction - no_fraction;
}

// to_half rounds a number of at most 1 to F16. One that would be subnormal there becomes zero.
INLINE float to_half(float x) {
	uint32_t bits;
	memcpy(&bits, &x, sizeof bits);
	return fabsf(x) < 0x1p-14f ? 0 : from_bits((bits + 0x1000) & ~0x1fffu);
}

// largest returns the element of greatest magnitude.
INLINE float largest(const uint16_t *row, int n) {
	uint16_t best = 0;
	for (int i = 0; i < n; i++) {
		uint16_t sign_last = row[i] << 1 | row[i] >> 15;
		best = sign_last > best ? sign_last : best;
	}
	return from_bits((uint32_t)(best >> 1 | (best & 1) << 15) << 16);
}

// best_scale rounds the group in each trial, fits a scale to those codes by least squares, and
// returns the one that leaves the least error. The weights x are relative to the largest.
//
// On a coarse grid that fit would clip outliers, on which a model depends the most, and shrink
// every layer a little. So there an outlier sets the scale, or else the group keeps its size.
INLINE float best_scale(const float *x, const struct grid *grid) {
	float squared_length = 0;
	for (int i = 0; i < GROUP; i++) {
		squared_length += x[i] * x[i];
	}
	if (grid->coarse && squared_length * OUTLIER * OUTLIER < GROUP) {
		return 1 / grid->low;
	}
	float products[TRIALS] = {0}, squares[TRIALS] = {0};
	for (int i = 0; i < GROUP; i++) {
#pragma GCC unroll 1 // so that the trials become the lanes of a vector
		for (int t = 0; t < TRIALS; t++) {
			float code = nearest(x[i] * grid->places[t], grid->low, grid->high);
			products[t] += code * x[i];
			squares[t] += code * code;
		}
	}
	float scales[TRIALS];
	for (int t = 0; t < TRIALS; t++) {
		scales[t] = products[t] / squares[t];
	}
	int best = 0;
	for (int t = 1; t < TRIALS; t++) {
		best = scales[t] * products[t] > scales[best] * products[best] ? t : best;
	}
	return grid->coarse ? squared_length / products[best] : scales[best];
}

// round_group returns the group's scale, as a multiple of the row's.
INLINE float round_group(const uint16_t *group, const struct grid *grid, float row_scale, uint8_t *codes) {
	float top = largest(group, GROUP);
	if (fabsf(top) < 0x1p-100f) {
		memset(codes, grid->zero, GROUP);
		return 0;
	}
	float x[GROUP];
	float inverse_top = 1 / top;
	for (int i = 0; i < GROUP; i++) {
		x[i] = from_bits((uint32_t)group[i] << 16) * inverse_top;
	}
	float scale = to_half(best_scale(x, grid) * top / row_scale);
	float to_code = scale == 0 ? 0 : top / (scale * row_scale);
	for (int i = 0; i < GROUP; i++) {
		codes[i] = (int)nearest(x[i] * to_code, grid->low, grid->high) + grid->zero;
	}
	return scale;
}

WIDEST_VECTORS static float round_groups(const uint16_t *row, int cols, const struct grid grid, uint8_t *codes, float *scales) {
	// The row's scale brings its groups' scales to just under 1, far from the ends of F16.
	float row_scale = fabsf(largest(row, cols)) * 2 / grid.high;
	int whole = cols / GROUP;
	for (int g = 0; g < whole; g++) {
		scales[g] = round_group(row + g * GROUP, &grid, row_scale, codes + g * GROUP);
	}
	int rest = cols % GROUP;
	if (rest > 0) {
		uint16_t padded[GROUP] = {0};
		uint8_t padded_codes[GROUP];
		memcpy(padded, row + whole * GROUP, rest * sizeof *row);
		scales[whole] = round_group(padded, &grid, row_scale, padded_codes);
		memcpy(codes + whole * GROUP, padded_codes, rest);
	}
	return row_scale;
}

float round_row(const uint16_t *row, int cols, int bits, uint8_t *codes, float *scales) {
	return round_groups(row, cols, bits == 4 ? grid4 : grid8, codes, scales);
}
