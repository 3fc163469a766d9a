// What both ways of sampling share. They pick each row's token as package sample does,
// with the same arithmetic for the weights. Sums are in fixed point, so their order
// cannot change the token.

#define LARGEST 3.40282347e38f
#define BARRED __uint_as_float(0xff800000u) // minus infinity
#define EACH(i, n) _Pragma("unroll 4") for (int i = threadIdx.x; i < (n); i += SAMPLE_THREADS)

// e^x for x <= 0. The intrinsics keep products and sums apart.
DEVICE float weight_of(float x) {
	if (!(x > -40)) return 0;
	const float round = 12582912.0f + 127; // leaves the biased exponent in the low bits
	x = __fmul_rn(x, LOG2_E);
	const float shifted = __fadd_rn(x, round), f = __fadd_rn(x, -__fadd_rn(shifted, -round));
	float p = __fadd_rn(__fmul_rn(f, 1.33335581e-3f), 9.61812911e-3f);
	p = __fadd_rn(__fmul_rn(f, p), 5.55041087e-2f);
	p = __fadd_rn(__fmul_rn(f, p), 2.40226507e-1f);
	p = __fadd_rn(__fmul_rn(f, p), 6.93147181e-1f);
	p = __fadd_rn(__fmul_rn(f, p), 1);
	return __fmul_rn(p, __uint_as_float(__float_as_uint(shifted) << 23));
}

#define FIXED_ONE 1099511627776.0f // 2^40, so that 2^22 weights add up within 64 bits

DEVICE u64 fixed(float weight) { return (u64)(weight * FIXED_ONE); }

DEVICE double random_share(u64 seed, int pos) {
	const auto mix = [](u64 x) {
		x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ull;
		x = (x ^ x >> 27) * 0x94d049bb133111ebull;
		return x ^ x >> 31;
	};
	return (double)(mix(mix(seed) + (pos + 1) * 0x9e3779b97f4a7c15ull) >> 11) / 9007199254740992.0;
}

// Returns the largest rank below a bound, among the values in [begin, end).
DEVICE u64 best_below(const float* values, int begin, int end, u64 bound) {
	u64 best = 0;
	EACH(i, end - begin) {
		const u64 rank = rank_of(values[begin + i], begin + i);
		if (rank < bound && rank > best) best = rank;
	}
	return across_block(best, Max());
}

DEVICE float adjusted(float logit, history h, const draw& d) {
	logit += h.bias;
	if (h.uses >= 0 && d.repetition != 0) logit = logit > 0 ? fminf(logit / d.repetition, LARGEST) : fmaxf(logit * d.repetition, -LARGEST);
	return h.uses > 0 ? __fadd_rn(logit, -__fadd_rn(__fmul_rn(d.frequency, (float)h.uses), d.presence)) : logit;
}

// Returns the token at which the weights, in order of id, first add up to more
// than `left`. Each round narrows the search to one warp's share.
DEVICE int locate(const float* weights, int n, float floor, u64 left) {
	const int lane = threadIdx.x % WARP;
	int first = 0;
	while (n > 1) {
		const int share = (n + WARP - 1) / WARP, from = threadIdx.x / WARP * share;
		u64 sum = 0;
		_Pragma("unroll 4") for (int i = from + lane; i < min(from + share, n); i += WARP) {
			sum += weights[first + i] >= floor ? fixed(weights[first + i]) : 0;
		}
		from_warps(across_lanes(sum, Sum()), 0ull);
		int warp = 0;
		for (const u64* sums = (const u64*)shared; warp < WARP - 1 && left >= sums[warp]; warp++) left -= sums[warp];
		first += warp * share;
		n = min(share, n - warp * share);
	}
	return first;
}

DEVICE void add_logprobs(pick* out, int id, const float* logits, int n, int alternatives) {
	u64 rank = best_below(logits, 0, n, ~0ull), sum = 0;
	const float top = logits[id_of(rank)];
	EACH(i, n) sum += fixed(weight_of(logits[i] - top));
	const float log_sum = (float)log((double)across_block(sum, Sum()) / FIXED_ONE);
	if (threadIdx.x == 0) out->token.logprob = logits[id] - top - log_sum;
	for (int i = 0; i < alternatives; i++) {
		if (i > 0) rank = best_below(logits, 0, n, rank);
		if (threadIdx.x == 0 && rank) out->alternatives[i] = {id_of(rank), logits[id_of(rank)] - top - log_sum};
	}
}

// The row of blockIdx.x, and where it keeps its work.
struct SampledRow {
	int at;
	draw d;
	const float* logits;
	float* scratch;

	__device__ __forceinline__ SampledRow(const sample_args& a) : at(a.first + blockIdx.x), d(a.draws[at]) {
		logits = a.logits + (long long)at * a.stride;
		scratch = a.scratch + 2LL * blockIdx.x * a.stride;
	}

	__device__ __forceinline__ bool is_adjusted() const { return d.history >= 0 || d.mask; }

	// The logits once `adjust` has run.
	__device__ __forceinline__ const float* values() const { return is_adjusted() ? scratch : logits; }

	// Applies the bias, the penalties and the mask to the tokens in [begin, end).
	__device__ __forceinline__ void adjust(const sample_args& a, int begin, int end) const {
		if (!is_adjusted()) return;
		const history* past = d.history < 0 ? nullptr : a.histories + (long long)d.history * a.vocab;
		const unsigned* mask = d.mask ? (const unsigned*)a.draws + d.mask : nullptr;
		EACH(i, end - begin) {
			const int id = begin + i;
			const float value = past ? adjusted(logits[id], past[id], d) : logits[id];
			scratch[id] = !mask || (mask[id / 32] >> id % 32 & 1) ? value : BARRED;
		}
		if (d.drafts == 0) return;
		// The history itself cannot count the drafts, since other rows are reading it
		// and they may be rejected.
		const row* drafts = a.rows + at + 1 - d.drafts;
		__syncthreads();
		EACH(i, d.drafts) {
			const int id = drafts[i].token;
			if (id < begin || id >= end) continue;
			history h = past[id];
			h.uses = max(h.uses, 0);
			for (int j = 0; j < d.drafts; j++) h.uses += drafts[j].token == id;
			scratch[id] = adjusted(logits[id], h, d);
		}
		__syncthreads();
	}

	__device__ __forceinline__ float weight(float value, float top) const {
		return weight_of(__fmul_rn(value - top, fminf(1 / d.temperature, LARGEST)));
	}

	// The fixed-point weight that top-p keeps.
	__device__ __forceinline__ u64 kept_by_top_p(u64 total) const { return max((u64)ceil((double)total * d.top_p), 1ull); }

	// The weight that comes before the drawn token.
	__device__ __forceinline__ u64 drawn(u64 total, int pos) const { return min((u64)(random_share(d.seed, pos + 1) * (double)total), total - 1); }

	// Hands in the row's token, which is -1 if its logits are not numbers.
	__device__ __forceinline__ void deliver(const sample_args& a, int id) const {
		if (a.draft_tokens) {
			if (threadIdx.x > 0) return;
			a.draft_tokens[at * a.block] = {id, a.confidence ? a.confidence[at * STRIP] : 0};
			a.rows[at].token = max(id, 0);
			a.rows[at].pos++;
			return;
		}
		if (threadIdx.x == 0) {
			a.ids[at] = id;
			a.picks[at].token = {id, 0};
			if (at == 0 && a.saturated) a.picks[0].saturated = *a.saturated;
		}
		if (id >= 0 && d.alternatives >= 0) add_logprobs(a.picks + at, id, logits, a.vocab, d.alternatives);
	}
};

DEVICE bool is_number(float x) { return fabsf(x) <= LARGEST; }
