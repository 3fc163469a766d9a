// Pages of e4m3 numbers. They are widened to BF16, exactly, before attention
// reads them, so the arithmetic is that of BF16 pages.

#define E4M3_MAX 448.0f

// Rounds to nearest even, saturates at 448, and leaves each in its lane's low byte.
INLINE uvec to_e4m3(vec x) {
	vec size = -larger(-magnitude(x), splat(-E4M3_MAX));
	uvec bits = (uvec)size, small = (uvec)(size < splat(0x1p-6f));
	uvec normal = ((bits + 0x7ffff + (bits >> 20 & 1)) >> 20) - (120 << 3);
	// Below 2^-6 the steps are 2^-9, which is the last bit of a float near 2^14.
	uvec subnormal = (uvec)(size + 0x1p14f) & 0xf;
	return ((uvec)x >> 24 & 0x80) | (small & subnormal) | (~small & normal);
}

#ifdef LOOK_UP
// Widens an even number of vectors of pairs. A BF16's high byte follows from the high half of an
// e4m3 byte, and its low byte from the low half. Both are then corrected for subnormal numbers.
INLINE void widen(uint32_t *out, const uint32_t *in, int pairs) {
	const __m128i highs = _mm_setr_epi8(60, 61, 62, 63, 64, 65, 66, 67, -68, -67, -66, -65, -64, -63, -62, -61);
	const __m128i high_fixes = _mm_setr_epi8(0, 0, 0, 0, 0, 0, 0, 0, -60, -1, -1, -1, 0, 0, 0, 0);
	const __m128i low_fixes = _mm_setr_epi8(0, 0, 0, 0, 0, 0, 0, 0, 0, -16, 96, -112, -64, -48, -32, -16);
	for (int i = 0; i < pairs; i += 2 * LANES) {
		const uvec bytes = (uvec)BEFORE_INTERLEAVING(load((const uint16_t *)in + i));
		// This is 8 more than a subnormal number's fraction. Otherwise its top bit is set, which looks up zero.
		const uvec subnormal = (bytes & 0x7f7f7f7f) + 0x78787878;
		const bvec high = (bvec)LOOK_UP(highs, bytes >> 4 & 0x0f0f0f0f) + (bvec)LOOK_UP(high_fixes, subnormal);
		const bvec low = (bvec)(bytes << 4 & 0xf0f0f0f0) + (bvec)LOOK_UP(low_fixes, subnormal);
		store(out + i, (vec)INTERLEAVE(lo, low, high));
		store(out + i + LANES, (vec)INTERLEAVE(hi, low, high));
	}
}
#else
INLINE void widen(uint32_t *out, const uint32_t *in, int pairs) {
	for (int i = 0; i < pairs; i += LANES) {
		uvec pair = load_shorts((const uint16_t *)in + i);
		store(out + i, (vec)(from_e4m3(pair) >> 16 | from_e4m3(pair >> 8)));
	}
}
#endif

// Widens the strips that hold positions [begin, end) of one block, and have their bit in needed.
static void widen_block(const struct engine *e, struct scratch *s, const struct seq *seq, int head, int begin, int end, unsigned needed) {
	const int pairs = padded_dim(e) / 2;
	for (int pos = begin; pos < end; pos += STRIP) {
		if (!(needed >> pos % FOLD / STRIP & 1)) continue;
		const uint32_t *keys = strip_keys(e, seq, head, pos);
		widen(s->widened + pos % FOLD * pairs, keys, STRIP * pairs);
		widen(s->widened + (FOLD + pos % FOLD) * pairs, keys + values_offset(e), STRIP * pairs);
	}
}

// As in a BF16 page, an even token clears its odd neighbour's value. The key and the value are padded with zeros.
// It returns how many numbers saturated.
static int write_fp8(const struct engine *e, uint8_t *keys, uint8_t *values, int token, const float *key, const float *value) {
	const int dim = e->op->pages.head_dim, padded = padded_dim(e);
	uvec saturated = {0};
	uint32_t key_bits[MAX_HEAD_DIM], value_bits[MAX_HEAD_DIM];
	for (int i = 0; i < dim; i += LANES) {
		const vec k = load(key + i) / e->op->key_scale, v = load(value + i) / e->op->value_scale;
		store(key_bits + i, (vec)to_e4m3(k));
		store(value_bits + i, (vec)to_e4m3(v));
		// A true comparison is -1.
		saturated -= (uvec)(magnitude(k) > E4M3_MAX) + (uvec)(magnitude(v) > E4M3_MAX);
	}
	values += token / 2 * 2 * padded;
	if (token % 2 == 0) memset(values, 0, 2 * padded);
	for (int i = 0; i < dim; i++) {
		keys[(i / 2 * STRIP + token) * 2 + i % 2] = (uint8_t)key_bits[i];
		values[2 * i + token % 2] = (uint8_t)value_bits[i];
	}
	int count = 0;
	UNROLL for (int i = 0; i < LANES; i++) count += saturated[i];
	return count;
}
