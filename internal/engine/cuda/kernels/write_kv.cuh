// Where a head of the fused QKV matmul goes, and how it is rotated and stored there.

#define E4M3_MAX 448.0f

// Rounds to the nearest e4m3, ties to even, and saturates.
DEVICE unsigned to_e4m3(float x) {
	const float size = fminf(fabsf(x), E4M3_MAX);
	const unsigned bits = __float_as_uint(size), sign = __float_as_uint(x) >> 24 & 0x80;
	// Below 2^-6 the steps are 2^-9, which is the last bit of a float near 2^14.
	if (size < 0.015625f) return sign | (__float_as_uint(__fadd_rn(size, 16384.0f)) & 0xf);
	return sign | (((bits + 0x7ffff + (bits >> 20 & 1)) >> 20) - (120 << 3));
}

DEVICE void put(char* head, int i, float x, bool narrow) {
	if (narrow) ((unsigned char*)head)[i] = (unsigned char)to_e4m3(x);
	else ((bf16*)head)[i] = to_bf16(x);
}

DEVICE int padded_dim(const write_kv_args& a) { return (a.head_dim + STRIP - 1) & -STRIP; }

// Where one of a row's heads goes, or null for padding. Heads are numbered as in the QKV matmul.
DEVICE char* head_of(const write_kv_args& a, int token, int head) {
	const row* r = a.rows + token;
	if (r->pos == PADDING) return nullptr;
	if (head < a.heads) return (char*)(a.q + ((long long)token * a.heads + head) * padded_dim(a));
	const bool is_value = head >= a.heads + a.kv_heads;
	const pages& p = a.pages;
	const int kv_head = head - a.heads - is_value * a.kv_heads;
	const long long in_layer = (2 * kv_head + is_value) * p.page_size + r->pos % p.page_size;
	return p.layer + p.blocks[entry_of(p, r, r->pos)] * p.block_bytes + in_layer * (padded_dim(a) * (a.fp8 ? 1 : 2));
}

// The cosine and sine for elements i and i + half of a head, times the pages' factor. Values do not turn.
DEVICE float2 turn_of(const write_kv_args& a, int token, int head, int i) {
	if (head >= a.heads + a.kv_heads) return make_float2(a.value_factor, 0);
	const float2 turn = ((const float2*)a.angles)[(long long)token * (a.head_dim / 2) + i];
	const float factor = head < a.heads ? 1 : a.key_factor;
	return make_float2(turn.x * factor, turn.y * factor);
}

DEVICE void put_turned(const write_kv_args& a, char* head, int i, int half, float x, float y, float2 turn, bool narrow) {
	const float first = x * turn.x - y * turn.y, second = y * turn.x + x * turn.y;
	put(head, i, first, narrow);
	put(head, half + i, second, narrow);
	const u64 saturated = (fabsf(first) > E4M3_MAX) + (fabsf(second) > E4M3_MAX);
	if (narrow && saturated) atomicAdd(a.saturated, saturated);
}
