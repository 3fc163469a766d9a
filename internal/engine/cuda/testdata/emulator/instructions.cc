// The inline PTX, as the PTX ISA manual defines it.
#include "instructions.h"

#include <cmath>

namespace {
// Lanes 8m to 8m + 7 give the rows of matrix m. Each group of four lanes gets
// one row of each, or with .trans one column.
template <int MATRICES, bool TRANSPOSED> void ldmatrix(const void*, void** lanes) {
	uint16_t rows[WARP][8];
	for (unsigned l = 0; l < 8 * MATRICES; l++) {
		const unsigned at = lane(lanes, l).at(MATRICES);
		REQUIRE(at % 16 == 0);
		memcpy(rows[l], touch_shared(at, 16, READ_BY_WARP), 16);
	}
	for (int m = 0; m < MATRICES; m++) {
		const int place = lane(lanes, 0).order[m];
		for (unsigned l = 0; l < WARP; l++) {
			const auto element = [&](int i) { return TRANSPOSED ? rows[8 * m + l % 4 * 2 + i][l / 4] : rows[8 * m + l / 4][l % 4 * 2 + i]; };
			*(uint32_t*)lane(lanes, l).given[place] = element(0) | (uint32_t)element(1) << 16;
		}
	}
}

typedef uint32_t Words __attribute__((vector_size(32)));
typedef float Floats __attribute__((vector_size(32)));

// The operands are d0-3, a0-7 in four registers, b0-3 in two, and c0-3.
void mma_m16n8k16(const void* site, void** lanes) {
	int order[14];
	memcpy(order, lane(lanes, 0).order, sizeof order);
	// A word has two neighbours along k. So a is [row][k / 2], and b is [k / 2][column].
	uint32_t a[16][8], b[8][8];
	for (unsigned l = 0; l < WARP; l++) {
		const Operands o = {order, lane(lanes, l).given};
		const unsigned group = l / 4, in_group = l % 4;
		a[group][in_group] = o.at(4);
		a[group + 8][in_group] = o.at(5);
		a[group][in_group + 4] = o.at(6);
		a[group + 8][in_group + 4] = o.at(7);
		b[in_group][group] = o.at(8);
		b[in_group + 4][group] = o.at(9);
	}
	if (((const Instruction*)site)->broken) memset(b, 0, sizeof b / 2);

	// These have the numbers of even k, and then those of odd k.
	Floats wide_a[16][2], wide_b[8][2], d[16];
	const auto widen = [](Floats (&to)[2], const uint32_t* from) {
		Words pairs;
		memcpy(&pairs, from, sizeof pairs);
		to[0] = (Floats)(pairs << 16);
		to[1] = (Floats)(pairs & 0xffff0000);
	};
	for (int row = 0; row < 16; row++) widen(wide_a[row], a[row]);
	for (int pair = 0; pair < 8; pair++) widen(wide_b[pair], b[pair]);
	for (int row = 0; row < 16; row++) {
		Floats sums = {};
#pragma GCC unroll 16
		for (int k = 0; k < 16; k++) sums += ((const float*)wide_a[row])[k % 2 * 8 + k / 2] * wide_b[k / 2][k % 2];
		d[row] = sums;
	}
	for (unsigned l = 0; l < WARP; l++) {
		const Operands o = {order, lane(lanes, l).given};
#pragma GCC unroll 4
		for (int i = 0; i < 4; i++) o.at<float>(i) = o.at<float>(10 + i) + ((const float*)d)[(l / 4 + i / 2 * 8) * 8 + l % 4 * 2 + i % 2];
	}
}

void fma_bf16x2(const Operands& o) {
	const auto one = [&](int i) { return to_bf16(fmaf(half(o.at(1), i), half(o.at(2), i), half(o.at(3), i))); };
	o.at(0) = one(0) | one(1) << 16;
}

void load_words(const Operands& o) {
	REQUIRE(o.at(4) % 16 == 0);
	const auto* words = (const uint32_t*)touch_shared(o.at(4), 16, READ);
	for (int i = 0; i < 4; i++) o.at(i) = words[i];
}

// Three bits of each digit pick a byte. The fourth replaces that byte by its sign.
void prmt(const Operands& o) {
	const uint64_t bytes = (uint64_t)o.at(2) << 32 | o.at(1);
	uint32_t picked = 0;
	for (int i = 0; i < 4; i++) {
		const unsigned digit = o.at(3) >> 4 * i & 15, byte = bytes >> 8 * (digit & 7) & 0xff;
		picked |= (digit & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
	}
	o.at(0) = picked;
}

void ex2(const Operands& o) {
	const float y = exp2f(o.at<float>(1));
	o.at<float>(0) = y < 0x1p-126f ? 0 : y;
}

void prefetch(const Operands& o) {
	REQUIRE(o.at<size_t>(0) % 16 == 0 && o.at(1) % 16 == 0 && o.at(1) > 0);
	check_device(o.at<char*>(0), o.at(1));
}

const Instructions common = {
    {"mov.u32 %,%%tid.x;", {[](const Operands& o) { o.at(0) = threadIdx.x; }, nullptr, 1}},
    {"mov.u32 %,%%ctaid.x;", {[](const Operands& o) { o.at(0) = blockIdx.x; }, nullptr, 1}},
    {"cp.async.cg.shared.global [%],[%],16,%;", {[](const Operands& o) { start_copy(o.at(0), o.at<char*>(1), o.at(2)); }, nullptr, 3}},
    {"cp.async.wait_all;", {[](const Operands&) { await_copies(-1); }, nullptr, 0}},
    {"cp.async.commit_group;", {[](const Operands&) { commit_copies(); }, nullptr, 0}},
    {"cp.async.wait_group %;", {[](const Operands& o) { await_copies(o.at(0)); }, nullptr, 1}},
    {"cp.async.bulk.prefetch.L2.global [%],%;", {prefetch, nullptr, 2}},
    {"griddepcontrol.launch_dependents;", {[](const Operands&) {}, nullptr, 0}},
    {"griddepcontrol.wait;", {[](const Operands&) { await_previous(); }, nullptr, 0}},
    {"cvt.rn.bf16x2.f32 %,%,%;", {[](const Operands& o) { o.at(0) = to_bf16(o.at<float>(1)) << 16 | to_bf16(o.at<float>(2)); }, nullptr, 3}},
    {"fma.rn.bf16x2 %,%,%,%;", {fma_bf16x2, nullptr, 4}},
    {"ex2.approx.ftz.f32 %,%;", {ex2, nullptr, 2}},
    {"ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%,%,%,%},[%];", {nullptr, ldmatrix<4, false>, 5}},
    {"ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%,%,%,%},[%];", {nullptr, ldmatrix<4, true>, 5}},
    {"ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%,%},[%];", {nullptr, ldmatrix<2, false>, 3}},
    {"ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%,%},[%];", {nullptr, ldmatrix<2, true>, 3}},
    {"ld.shared.v4.b32 {%,%,%,%},[%];", {load_words, nullptr, 5}},
    {"prmt.b32 %,%,%,%;", {prmt, nullptr, 4}},
    {"mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%,%,%,%},{%,%,%,%},{%,%},{%,%,%,%};", {nullptr, mma_m16n8k16, 14}},
};
}  // namespace

const Instruction* emu_decode(const char* text) {
	std::string form;
	std::vector<int> order;
	for (char* p = (char*)text; *p;) {
		if (*p != ' ' || form.find(' ') == std::string::npos) form += *p;
		if (*p++ == '%' && isdigit(*p)) order.push_back(strtol(p, &p, 10));
	}
	Instructions known = hopper_instructions();
	known.insert(common.begin(), common.end());
	if (!known.count(form) || known.at(form).operands != order.size()) fail("unknown instruction: %s", text);
	auto* decoded = new Instruction(known.at(form));
	decoded->order = order, decoded->broken = fault(form.find("wgmma") == std::string::npos ? "wrong-products" : "wrong-warpgroups");
	return decoded;
}

void emu_execute(const Instruction* i, std::initializer_list<void*> operands) {
	// These outlive the call, so that it can end with a jump.
	static Operands each[1024];
	Operands& own = each[threadIdx.x];
	own = {i->order.data(), operands.begin()};
	if (i->run) i->run(own);
	else with_warp(i, i->run_warp, &own);
}
