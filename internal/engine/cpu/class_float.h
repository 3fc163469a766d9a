// For classes without a BF16 dot product. Operands stay in float32, and each
// word of weights is widened into its two numbers in turn.

typedef float operand;

#define PASSES 2
#define DOT_FLOPS 2

static inline void put_operands(operand *dst, vec v) { memcpy(dst, &v, sizeof v); }
static inline vec weights_of(uvec words, int pass) { return (vec)(pass ? words & 0xffff0000 : words << 16); }
static inline vec operand_of(const operand *pair, int pass) { return pair[pass] - (vec){0}; }
static inline vec dot(vec sum, vec weights, vec operands) { return fused(weights, operands, sum); }
