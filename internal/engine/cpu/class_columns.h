// Reading and writing some of a row's columns, for operations whose heads, streams or slices
// need not start or end at a whole vector. Each takes the number of columns that are left.

// Clears the lanes from the nth on.
INLINE vec keep_first(vec v, int n) {
	static const int32_t lanes[STRIP] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
	return (vec)((uvec)v & (uvec)((ivec)load(lanes) < n));
}

INLINE vec load_bf16(const void *p) { return (vec)(load_shorts(p) << 16); }

INLINE vec round_to_bf16(vec v) { return (vec)(to_bf16(v) << 16); }

// Lanes past the columns that are left are zero.
INLINE vec get_columns(const struct value *v, int row, int column, int left) {
	const int narrow = v->operand && sizeof(operand) == sizeof(uint16_t);
	const void *start = row_of(v, row);
	return keep_first(narrow ? load_bf16((const uint16_t *)start + column) : load((const float *)start + column), left);
}

// A last vector that is not whole leaves its neighbours alone, which may be another thread's.
static void put_last_columns(const struct value *v, int row, int column, int left, vec x) {
	if (!v->operand) {
		memcpy((float *)row_of(v, row) + column, &x, left * sizeof(float));
		return;
	}
	operand operands[LANES];
	put_operands(operands, x);
	memcpy((operand *)row_of(v, row) + column, operands, left * sizeof(operand));
}

INLINE void put_columns(const struct value *v, int row, int column, int left, vec x) {
	if (left < LANES) put_last_columns(v, row, column, left, x);
	else if (v->operand) put_operands((operand *)row_of(v, row) + column, x);
	else store((float *)row_of(v, row) + column, x);
}

INLINE float float_at(const struct value *v, int row, int column) { return ((const float *)row_of(v, row))[column]; }

INLINE vec sigmoid(vec x) { return times_sigmoid(splat(1), x); }

INLINE vec activate(int activation, vec x) {
	if (activation == ACT_SIGMOID) return sigmoid(x);
	return activation == ACT_GELU_TANH ? gelu_tanh(x) : silu(x);
}
