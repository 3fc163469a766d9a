// Hopper's barriers, copies of boxes and warpgroup products. Copies and products
// happen only when something waits for them, so a missing wait gives wrong numbers.
#include <deque>

#include "instructions.h"

namespace {
constexpr unsigned SPAN = 128, WARPS = 32;

// Chunks of 16 bytes change places within a span, by the span's place among eight.
size_t swizzled(size_t address) { return address ^ (address / SPAN % 8 * 16); }

struct Box {
	unsigned to;
	TensorMap map;
	unsigned column, row;
};

struct Barrier {
	int arrivals, missing, bytes;
	unsigned phase;
	std::vector<Box> boxes;

	void end_phase_if_complete() {
		if (missing > 0 || bytes != 0) return;
		phase++;
		missing = arrivals;
		note_progress();
	}

	void arrive(int announced) {
		if (missing == 0) broke("too many arrivals at a barrier");
		missing--;
		bytes += announced;
		end_phase_if_complete();
	}
};

std::map<unsigned, Barrier> barriers;

Barrier& barrier_at(unsigned address) {
	if (!barriers.count(address)) broke("a barrier that was never set up", address);
	return barriers[address];
}

void init_barrier(const Operands& o) {
	REQUIRE(o.at(0) % 8 == 0);
	touch_shared(o.at(0), 8, WRITE);
	barriers[o.at(0)] = {o.at<int>(1), o.at<int>(1), 0, 0, {}};
}

void copy_box(const Operands& o) {
	const Box box = {o.at(0), *o.at<TensorMap*>(1), o.at(2), o.at(3)};
	REQUIRE(box.to % (8 * SPAN) == 0 && box.column + box.map.box_cols <= box.map.cols && (uint64_t)box.row + box.map.box_rows <= box.map.rows);
	begin_flight(box.to, box.map.box_rows * SPAN);
	barrier_at(o.at(4)).boxes.push_back(box);
	note_progress();
}

void land_boxes(Barrier& barrier) {
	for (const Box& box : barrier.boxes) {
		char* to = land_box(box.to, box.map.box_rows * SPAN);
		for (size_t row = 0; row < box.map.box_rows; row++) {
			const char* from = box.map.base + (box.row + row) * box.map.pitch + 2 * box.column;
			check_device(from, SPAN);
			for (size_t at = 0; at < SPAN; at += 16) memcpy(to + swizzled(row * SPAN + at), from + at, 16);
		}
		barrier.bytes -= box.map.box_rows * SPAN;
		barrier.end_phase_if_complete();
	}
	barrier.boxes.clear();
}

void try_wait(const void*, void** lanes) {
	Barrier& barrier = barrier_at(lane(lanes, 0).at(0));
	const auto ended = [&] { return barrier.phase % 2 != lane(lanes, 0).at(1); };
	if (!ended()) land_boxes(barrier);
	if (!ended()) return stall();
	for (unsigned l = 0; l < WARP; l++) lane(lanes, l).at(2) = 1;
}

struct Numbered {
	unsigned arrived, round;
} numbered[16];

// One warp's share of a product. Its registers are read and written at the wait.
struct Product {
	float* d[WARP];
	const uint32_t* a[WARP];
	uint64_t b;
	int columns;
	bool add, transposed, broken;
};

struct Warp {
	std::vector<Product> open;
	std::deque<std::vector<Product>> committed;
	bool waiting;
	unsigned round;
} warps[WARPS];

Warp& own_warp() { return warps[threadIdx.x / WARP]; }

void arrive_numbered(const void*, void** lanes) {
	REQUIRE(lane(lanes, 0).at(0) > 0 && lane(lanes, 0).at(0) < 16);
	Numbered& n = numbered[lane(lanes, 0).at(0)];
	n.arrived += WARP;
	if (n.arrived == lane(lanes, 0).at(1)) n = {0, n.round + 1};
	note_progress();
}

void await_numbered(const void* site, void** lanes) {
	Warp& w = own_warp();
	const Numbered& n = numbered[lane(lanes, 0).at(0) % 16];
	if (!w.waiting) {
		w.round = n.round;
		arrive_numbered(site, lanes);
	}
	w.waiting = n.round == w.round;
	if (w.waiting) stall();
}

// The operands are whether to add, d, four registers of a, b's descriptor, and whether b is transposed.
template <int COLUMNS> void start_product(const void* site, void** lanes) {
	constexpr int A = 1 + COLUMNS / 2;
	const Operands& first = lane(lanes, 0);
	Product p = {{}, {}, first.at<uint64_t>(A + 4), COLUMNS, first.at(0) != 0, first.at(A + 5) != 0, ((const Instruction*)site)->broken};
	for (unsigned l = 0; l < WARP; l++) {
		const Operands& o = lane(lanes, l);
		p.d[l] = &o.at<float>(1);
		p.a[l] = &o.at(A);
		for (int i = 0; i < COLUMNS / 2; i++) REQUIRE(&o.at<float>(1 + i) == p.d[l] + i);
		for (int i = 0; i < 4; i++) REQUIRE(&o.at(A + i) == p.a[l] + i);
		REQUIRE(o.at<uint64_t>(A + 4) == p.b);
	}
	own_warp().open.push_back(p);
}

// Reads b by the manual's canonical layouts for a swizzle of 128 bytes.
void read_b(const Product& p, float (&b)[16][128]) {
	const auto field = [&](int bit) { return (p.b >> bit & 0x3fff) * 16; };
	const size_t start = field(0), leading = field(16), stride = field(32);
	REQUIRE(p.b >> 46 == 1 << 16);
	for (int k = 0; k < 16; k += p.transposed ? 1 : 8)
		for (int n = 0; n < p.columns; n += p.transposed ? 8 : 1) {
			const size_t offset = p.transposed ? n / 64 * leading + n % 64 * 2 + k / 8 * stride + k % 8 * SPAN : n / 8 * stride + n % 8 * SPAN + k * 2;
			const auto* chunk = (const uint16_t*)touch_shared(swizzled(start + offset), 16, READ_BY_TENSOR_CORES);
			for (int i = 0; i < 8; i++) (p.transposed ? b[k][n + i] : b[k + i][n]) = from_bf16(chunk[i]);
		}
}

void run_product(const Product& p) {
	float a[16][16], b[16][128], d[16][128] = {};
	for (unsigned l = 0; l < WARP; l++)
		for (int i = 0; i < 8; i++) a[l / 4 + i / 2 % 2 * 8][l % 4 * 2 + i % 2 + i / 4 * 8] = half(p.a[l][i / 2], i % 2);
	read_b(p, b);
	for (int row = 0; row < 16; row++)
		for (int k = p.broken ? 8 : 0; k < 16; k++)
#pragma omp simd
			for (int column = 0; column < p.columns; column++) d[row][column] += a[row][k] * b[k][column];
	for (unsigned l = 0; l < WARP; l++)
		for (int i = 0; i < p.columns / 2; i++) p.d[l][i] = (p.add ? p.d[l][i] : 0) + d[l / 4 + i / 2 % 2 * 8][i / 4 * 8 + l % 4 * 2 + i % 2];
}

void commit_products(const void*, void**) {
	own_warp().committed.push_back(own_warp().open);
	own_warp().open.clear();
}

void await_products(const void*, void** lanes) {
	Warp& w = own_warp();
	// Other warps run first, and overwrite any buffer that this one gave up too soon.
	w.waiting = !w.waiting;
	if (w.waiting) return note_progress(), stall();
	for (; w.committed.size() > lane(lanes, 0).at(0); w.committed.pop_front())
		for (const Product& p : w.committed.front()) run_product(p);
}

std::string product_text(int columns) {
	std::string registers = "%";
	for (int i = 1; i < columns / 2; i++) registers += ",%";
	return "{ .reg.predadd;setp.ne.b32add,%,0;wgmma.mma_async.sync.aligned.m64n" + std::to_string(columns) + "k16.f32.bf16.bf16{" + registers +
	       "},{%,%,%,%},%,add,1,1,%;}";
}

void nothing(const Operands&) {}

void converge(const void*, void**) {}
}  // namespace

Instructions hopper_instructions() {
	return {
	    {"", {nothing, nullptr, 0}},
	    {"mbarrier.init.shared::cta.b64 [%],%;", {init_barrier, nullptr, 2}},
	    {"mbarrier.arrive.shared::cta.b64 _,[%];", {[](const Operands& o) { barrier_at(o.at(0)).arrive(0); }, nullptr, 1}},
	    {"mbarrier.arrive.expect_tx.shared::cta.b64 _,[%],%;", {[](const Operands& o) { barrier_at(o.at(0)).arrive(o.at(1)); }, nullptr, 2}},
	    {"{ .reg.predp;mbarrier.try_wait.parity.shared::cta.b64p,[%],%;selp.u32%,1,0,p;}", {nullptr, try_wait, 3}},
	    {"cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%],[%,{%,%}],[%];", {copy_box, nullptr, 5}},
	    {"fence.proxy.async.shared::cta;", {nothing, nullptr, 0}},
	    {"bar.sync %,%;", {nullptr, await_numbered, 2}},
	    {"bar.arrive %,%;", {nullptr, arrive_numbered, 2}},
	    {"setmaxnreg.dec.sync.aligned.u32 %;", {nullptr, converge, 1}},
	    {"setmaxnreg.inc.sync.aligned.u32 %;", {nullptr, converge, 1}},
	    {"wgmma.fence.sync.aligned;", {nullptr, converge, 0}},
	    {"wgmma.commit_group.sync.aligned;", {nullptr, commit_products, 0}},
	    {"wgmma.wait_group.sync.aligned %;", {nullptr, await_products, 1}},
	    {product_text(64), {nullptr, start_product<64>, 32 + 7}},
	    {product_text(128), {nullptr, start_product<128>, 64 + 7}},
	};
}

void end_hopper_block() {
	if (barriers.empty()) return;
	for (const auto& [address, barrier] : barriers)
		if (!barrier.boxes.empty()) broke("ended with a box in flight", address);
	for (const Numbered& n : numbered)
		if (n.arrived) broke("ended with threads at a numbered barrier");
	for (const Warp& w : warps)
		if (!w.open.empty() || !w.committed.empty()) broke("ended with products in flight");
	barriers.clear();
}
