// Runs one block at a time. Its threads are fibers, and each runs until it has
// to wait for its warp or its block.
#include <algorithm>
#include <vector>

#include "emulator.h"
#include "fibers.h"

Index threadIdx, blockIdx, blockDim, gridDim;
alignas(1024) char shared[MAX_SHARED];

namespace {
constexpr size_t STACK = (32 << 10) + 448; // so that stacks do not share cache sets
constexpr unsigned SEVERAL = ~0u;
constexpr uint64_t IN_FLIGHT = ~0ull;

struct Copy {
	unsigned to;
	const char* from;
	unsigned size;
	int group;
};

// A line of the cache has all that a switch needs.
struct alignas(64) Thread {
	enum State { READY, AT_WARP, AT_BARRIER, DONE } state;
	bool awaited_previous;
	Fiber fiber;
	// These describe the collective instruction at which it waits. It resumes with the result.
	const void* site;
	void (*op)(const void*, void**);
	uint64_t value, result;
	unsigned from_lane;
	std::vector<Copy> copies;
	int open_group;
} threads[1024];

// What each thread has brought to its collective instruction.
void* brought[1024];

// Who last touched a word of shared memory, and between which barriers.
struct {
	uint64_t written, read;
	unsigned writer, reader;
} shadow[MAX_SHARED / 4];

Fiber scheduler;
unsigned fibers_made;
uint64_t epoch, block_epoch;
unsigned shared_size;
const char* kernel_name;
const KernelInfo* kernel;
bool early, stalled, progressed;

// Goes from a fiber to the first lane in [index, end) that can run, or else to the scheduler.
inline uint64_t run_lanes(Fiber* from, unsigned index, unsigned end) {
	while (index < end && threads[index].state > Thread::AT_WARP) index++;
	if (index == end) return switch_fiber(from, &scheduler, 0);
	threadIdx.x = index;
	return switch_fiber(from, &threads[index].fiber, threads[index].result);
}

// A warp's lanes pass straight on to each other. Callers end with this, so that resuming
// one jumps into the kernel without a return.
inline uint64_t yield(Thread::State state) {
	const unsigned index = threadIdx.x;
	threads[index].state = state;
	return run_lanes(&threads[index].fiber, index + 1, (index | (WARP - 1)) + 1);
}

inline uint64_t await_warp(const void* site, void (*op)(const void*, void**)) {
	Thread& t = threads[threadIdx.x];
	t.site = site;
	t.op = op;
	return yield(Thread::AT_WARP);
}

void thread_main() {
	for (;;) {
		kernel->run();
		if (!threads[threadIdx.x].copies.empty()) broke("ended with copies in flight");
		if (early && !threads[threadIdx.x].awaited_previous) broke("started early, and never waited for the kernel before");
		yield(Thread::DONE);
	}
}

// Runs the collective instruction at which a warp waits, and returns whether it is over.
bool run_collective(unsigned first) {
	threadIdx.x = first;
	stalled = false;
	threads[first].op(threads[first].site, brought + first);
	return !stalled;
}

// Either all of a warp's lanes wait at one collective instruction, or none does.
void check_convergence(unsigned first) {
	const Thread* lanes = threads + first;
	const bool at_warp = lanes[0].state == Thread::AT_WARP;
	for (unsigned l = 1; l < WARP; l++) {
		if ((lanes[l].state == Thread::AT_WARP) == at_warp && (!at_warp || lanes[l].site == lanes[0].site)) continue;
		threadIdx.x = first + l;
		broke("the warp has diverged at a collective instruction");
	}
}

// Runs a warp until it ends, stalls or comes to a barrier.
void run_warp(unsigned first) {
	Thread* lanes = threads + first;
	while (lanes[0].state != Thread::AT_WARP || run_collective(first)) {
		const auto can_run = [](const Thread& t) { return t.state <= Thread::AT_WARP; };
		if (std::none_of(lanes, lanes + WARP, can_run)) return;
		progressed = true;
		run_lanes(&scheduler, first, first + WARP);
		check_convergence(first);
	}
}

void exchange(const void*, void**) {
	Thread* lanes = threads + threadIdx.x;
	for (unsigned l = 0; l < WARP; l++) lanes[l].result = lanes[lanes[l].from_lane].value;
}

void vote(const void*, void**) {
	Thread* lanes = threads + threadIdx.x;
	const bool any = std::any_of(lanes, lanes + WARP, [](const Thread& t) { return t.value; });
	for (unsigned l = 0; l < WARP; l++) lanes[l].result = any;
}

// Runs a block to its next barrier, and returns whether there is one.
bool run_to_barrier(unsigned count) {
	for (bool waiting = true; waiting;) {
		waiting = progressed = false;
		for (unsigned first = 0; first < count; first += WARP) {
			run_warp(first);
			waiting |= threads[first].state == Thread::AT_WARP;
		}
		if (waiting && !progressed) broke("its warps wait for each other for ever");
	}
	bool any = false;
	for (unsigned t = 0; t < count; t++)
		if (threads[t].state == Thread::AT_BARRIER) any = true, threads[t].state = Thread::READY;
	return any;
}

// Before it has waited, an early kernel may run beside any that followed the last ordered work.
void check_order(const void* at, Access access) {
	const bool unordered = early && !threads[threadIdx.x].awaited_previous;
	if (unordered && access == WRITE) broke("wrote before it waited for the kernel before", (size_t)at);
	if (unordered && recently_written(at)) broke("read another kernel's result before it waited", (size_t)at);
	if (access == WRITE) note_write(at);
}

__attribute__((noinline)) void check_card(uintptr_t at, size_t size, Access access, size_t alignment) {
	if (at - (uintptr_t)shared < MAX_SHARED) touch_shared(at - (uintptr_t)shared, size, access);
	else check_device((void*)at, size), check_order((void*)at, access);
	if (at & (alignment - 1)) broke("misaligned access", at);
}

// Most accesses are to a local, an argument or a constant, and need no check.
inline void check(uintptr_t at, size_t size, Access access, size_t alignment) {
	if (at - (uintptr_t)shared < MAX_SHARED || near_device((void*)at)) check_card(at, size, access, alignment);
}
}  // namespace

void broke(const char* rule, size_t at) {
	fail("%s, block (%u, %u, %u), thread %u: %s (%zu)", kernel_name, blockIdx.x, blockIdx.y, blockIdx.z, threadIdx.x, rule, at);
}

void run_grid(const char* name, const KernelInfo& k, Launch launch, const void* args) {
	const Index grid = launch.grid;
	kernel_name = name, kernel = &k, shared_size = launch.shared_bytes, blockDim = {launch.threads, 1, 1};
	gridDim = grid;
	memcpy(k.args, args, k.args_bytes);
	early = launch.early;
	while (fibers_made < launch.threads) threads[fibers_made++].fiber = new_fiber(thread_main, STACK);
	if (!early) begin_ordered_work();
	// Backwards, since no kernel may count on an order.
	for (size_t i = (size_t)grid.x * grid.y * grid.z; i-- > 0;) {
		blockIdx = {unsigned(i % grid.x), unsigned(i / grid.x % grid.y), unsigned(i / grid.x / grid.y)};
		for (unsigned t = 0; t < launch.threads; t++) threads[t].state = Thread::READY, threads[t].awaited_previous = false;
		block_epoch = ++epoch;
		while (run_to_barrier(launch.threads)) epoch++;
		end_hopper_block();
	}
}

void stall() { stalled = true; }

void note_progress() { progressed = true; }

void await_previous() { threads[threadIdx.x].awaited_previous = true; }

void with_warp(const void* site, void (*op)(const void*, void**), void* data) {
	brought[threadIdx.x] = data;
	await_warp(site, op);
}

char* touch_shared(size_t offset, size_t size, Access access) {
	if (offset + size > shared_size) broke("outside the block's shared memory", offset);
	const unsigned self = access == READ_BY_WARP ? SEVERAL : threadIdx.x;
	for (auto* w = shadow + offset / 4; w < shadow + (offset + size + 3) / 4; w++) {
		if (w->written == IN_FLIGHT) broke("shared memory used while a copy to it is in flight", offset);
		if (access == READ_BY_TENSOR_CORES && w->written >= block_epoch) continue;
		if (w->written == epoch && w->writer != self) broke("shared memory used without a barrier after another thread's write", offset);
		if (access == WRITE) {
			if (w->read == epoch && w->reader != self) broke("shared memory written without a barrier after another thread's read", offset);
			w->written = epoch, w->writer = self;
		} else {
			if (w->written < block_epoch) broke("shared memory read before any write", offset);
			w->reader = w->read == epoch && w->reader != self ? SEVERAL : self, w->read = epoch;
		}
	}
	return shared + offset;
}

void begin_flight(size_t offset, size_t size) {
	touch_shared(offset, size, WRITE);
	for (size_t i = offset / 4; i < (offset + size) / 4; i++) shadow[i].written = IN_FLIGHT;
}

// Every thread that has waited for a box may use it, as if it preceded the last barrier.
char* land_box(size_t offset, size_t size) {
	for (size_t i = offset / 4; i < (offset + size) / 4; i++) shadow[i].written = block_epoch;
	return shared + offset;
}

void start_copy(unsigned to, const char* from, unsigned size) {
	if (to % 16 || (uintptr_t)from % 16 || size > 16) broke("misaligned copy", to);
	check_device(from, 16);
	check_order(from, READ);
	begin_flight(to, 16);
	Thread& t = threads[threadIdx.x];
	t.copies.push_back({to, from, size, t.open_group});
}

void commit_copies() { threads[threadIdx.x].open_group++; }

void await_copies(int newest) {
	Thread& t = threads[threadIdx.x];
	auto c = t.copies.begin();
	for (; c != t.copies.end() && c->group < t.open_group - newest; c++) {
		memcpy(memset(shared + c->to, 0, 16), c->from, c->size);
		for (int i = 0; i < 4; i++) shadow[c->to / 4 + i].written = epoch;
	}
	t.copies.erase(t.copies.begin(), c);
}

extern "C" {
void emu_barrier() { yield(Thread::AT_BARRIER); }

// Lanes may come to this by different branches.
void emu_converge() { with_warp(nullptr, [](const void*, void**) {}, nullptr); }

uint64_t emu_shuffle(uint64_t value, unsigned from_lane) {
	threads[threadIdx.x].value = value;
	threads[threadIdx.x].from_lane = from_lane % WARP;
	return await_warp(__builtin_return_address(0), exchange);
}

uint64_t emu_any(bool value) {
	threads[threadIdx.x].value = value;
	return await_warp(__builtin_return_address(0), vote);
}

// Atomics on shared memory may meet each other between barriers, as reads may.
unsigned emu_atomic_add(unsigned* at, unsigned value) {
	check((uintptr_t)at, 4, near_device(at) ? WRITE : READ, 4);
	return (*at += value) - value;
}

uint64_t emu_atomic_add_wide(unsigned long long* at, uint64_t value) {
	check((uintptr_t)at, 8, near_device(at) ? WRITE : READ, 8);
	return (*at += value) - value;
}

// The compiler calls these before each of a kernel's loads and stores.
#define HOOKS(n) \
	void __asan_load##n##_noabort(uintptr_t at) { check(at, n, READ, n); } \
	void __asan_store##n##_noabort(uintptr_t at) { check(at, n, WRITE, n); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __asan_loadN_noabort(uintptr_t at, size_t size) { check(at, size, READ, 1); }
void __asan_storeN_noabort(uintptr_t at, size_t size) { check(at, size, WRITE, 1); }
void __asan_handle_no_return() {}
void __asan_before_dynamic_init(const char*) {}
void __asan_after_dynamic_init() {}
}
