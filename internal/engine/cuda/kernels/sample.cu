// Picks each row's token as package sample does, with the same arithmetic for
// the weights. Sums are in fixed point, so their order cannot change the token.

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

// Returns the largest rank below a bound.
DEVICE u64 best_below(const float* values, int n, u64 bound) {
	u64 best = 0;
	EACH(i, n) {
		const u64 rank = rank_of(values[i], i);
		if (rank < bound && rank > best) best = rank;
	}
	return across_block(best, Max());
}

DEVICE float adjusted(float logit, history h, const draw& d) {
	logit += h.bias;
	if (h.uses >= 0 && d.repetition != 0) logit = logit > 0 ? fminf(logit / d.repetition, LARGEST) : fmaxf(logit * d.repetition, -LARGEST);
	return h.uses > 0 ? __fadd_rn(logit, -__fadd_rn(__fmul_rn(d.frequency, (float)h.uses), d.presence)) : logit;
}

DEVICE u64 sum_from(const float* weights, int n, float floor) {
	u64 sum = 0;
	EACH(i, n) sum += weights[i] >= floor ? fixed(weights[i]) : 0;
	return across_block(sum, Sum());
}

// Returns the largest weight such that those at or above it reach `need`, by
// their sum or else by their number. It is at least `floor`.
DEVICE float threshold(const float* weights, int n, float floor, u64 need, bool by_sum, float* shortlist) {
	int* listed = (int*)((char*)shared + REDUCE_BYTES);
	if (threadIdx.x == 0) *listed = 0;
	__syncthreads();
	EACH(i, n) {
		if (weights[i] >= floor) shortlist[atomicAdd(listed, 1)] = weights[i];
	}
	__syncthreads();
	n = *listed;
	// Weights lie in [0, 1], where their bits are in the order of their values.
	unsigned found = 0;
	for (unsigned bit = 1u << 29; bit > 0; bit /= 2) {
		u64 have = 0;
		EACH(i, n) have += __float_as_uint(shortlist[i]) < (found | bit) ? 0 : by_sum ? fixed(shortlist[i]) : 1;
		if (across_block(have, Sum()) >= need) found |= bit;
	}
	return fmaxf(__uint_as_float(found), floor);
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

// Filters in the order of transformers: top-k, top-p, then min-p.
DEVICE int draw_token(const float* logits, float top, const draw& d, int pos, int n, float* weights, float* shortlist) {
	const float scale = fminf(1 / d.temperature, LARGEST);
	float own_best = 0, floor = 0;
	__syncthreads(); // `weights` may be `logits`, in which every thread has just read `top`
	EACH(i, n) own_best = fmaxf(own_best, weights[i] = weight_of(__fmul_rn(logits[i] - top, scale)));
	if (d.top_k > 0 && d.top_k < n) {
		// Each thread has a weight as large as the least of their best ones.
		const float least = -across_block(-own_best, Max(), LOWEST);
		floor = threshold(weights, n, d.top_k <= SAMPLE_THREADS ? least : 0, d.top_k, false, shortlist);
	}
	if (d.top_p > 0 && d.top_p < 1) {
		const double total = (double)sum_from(weights, n, floor);
		// Tokens this light can't add up to the share that top-p leaves out.
		floor = fmaxf(floor, (float)(total / FIXED_ONE * (1 - d.top_p) / n));
		floor = threshold(weights, n, floor, max((u64)ceil(total * d.top_p), 1ull), true, shortlist);
	}
	floor = fmaxf(floor, d.min_p);
	const u64 total = sum_from(weights, n, floor);
	return locate(weights, n, floor, min((u64)(random_share(d.seed, pos) * (double)total), total - 1));
}

DEVICE void add_logprobs(pick* out, int id, const float* logits, int n, int alternatives) {
	u64 rank = best_below(logits, n, ~0ull), sum = 0;
	const float top = logits[id_of(rank)];
	EACH(i, n) sum += fixed(weight_of(logits[i] - top));
	const float log_sum = (float)log((double)across_block(sum, Sum()) / FIXED_ONE);
	if (threadIdx.x == 0) out->token.logprob = logits[id] - top - log_sum;
	for (int i = 0; i < alternatives; i++) {
		if (i > 0) rank = best_below(logits, n, rank);
		if (threadIdx.x == 0 && rank) out->alternatives[i] = {id_of(rank), logits[id_of(rank)] - top - log_sum};
	}
}

// Counts the drafts into the adjusted logits. The history itself cannot have them,
// since other rows are reading it and they may be rejected.
DEVICE void adjust_for_drafts(float* values, const float* logits, const history* past, const draw& d, const row* drafts) {
	__syncthreads();
	EACH(i, d.drafts) {
		const int id = drafts[i].token;
		history h = past[id];
		h.uses = max(h.uses, 0);
		for (int j = 0; j < d.drafts; j++) h.uses += drafts[j].token == id;
		values[id] = adjusted(logits[id], h, d);
	}
	__syncthreads();
}

KERNEL(sample, sample_args, SAMPLE_THREADS) {
	const int at = a.first + blockIdx.x;
	const draw d = a.draws[at];
	const float *logits = a.logits + (long long)at * a.stride, *values = logits;
	float* scratch = a.scratch + 2LL * blockIdx.x * a.stride;
	const history* past = d.history < 0 ? nullptr : a.histories + (long long)d.history * a.vocab;
	const unsigned* mask = d.mask ? (const unsigned*)a.draws + d.mask : nullptr;
	if (past || mask) {
		EACH(i, a.vocab) {
			const float value = past ? adjusted(logits[i], past[i], d) : logits[i];
			scratch[i] = !mask || (mask[i / 32] >> i % 32 & 1) ? value : BARRED;
		}
		if (d.drafts) adjust_for_drafts(scratch, logits, past, d, a.rows + at + 1 - d.drafts);
		values = scratch;
	}
	const u64 best = best_below(values, a.vocab, ~0ull);
	const float top = values[best ? id_of(best) : 0];
	pick* out = a.picks + at;
	if (!(fabsf(top) <= LARGEST)) {
		if (threadIdx.x == 0) out->token = {-1, 0};
		return;
	}
	int id = id_of(best);
	if (d.temperature > 0) id = draw_token(values, top, d, a.rows[at].pos + 1, a.vocab, scratch, scratch + a.stride);
	if (threadIdx.x == 0) out->token = {id, 0};
	if (d.alternatives >= 0) add_logprobs(out, id, logits, a.vocab, d.alternatives);
}

// Adds a sequence's picks to its history, up to the first that differs from its draft.
KERNEL(count_picks, sample_args, WARP) {
	const draw& d = a.draws[blockIdx.x];
	if (threadIdx.x > 0 || d.history < 0 || d.drafts > 0) return;
	history* past = a.histories + (long long)d.history * a.vocab;
	for (int at = blockIdx.x, id; (id = a.picks[at].token.id) >= 0;) {
		past[id].uses = max(past[id].uses, 0) + 1;
		if (++at == a.count || a.draws[at].drafts == 0 || a.rows[at].token != id) return;
	}
}
