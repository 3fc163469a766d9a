// What the emulator's own files share.
#pragma once
#include <cstring>
#include <functional>
#include <string>

#include "interface.h"

struct CUstream_st;

// Only this library uses what follows, so it is reached without a table of addresses.
#pragma GCC visibility push(hidden)

// A block may have the shared memory of the smallest supported card, or else of Hopper.
constexpr unsigned WARP = 32, SMALL_SHARED = 99 << 10, MAX_SHARED = 227 << 10, DEFAULT_SHARED = 48 << 10;

[[noreturn]] void fail(const char* format, ...);
#define REQUIRE(holds) ((holds) ? (void)0 : fail("%s:%d: requires %s", __FILE__, __LINE__, #holds))

// Whether EMULATOR_FAULTS names a folder that has a file of this name.
bool fault(const char* name);
// Adds a line to the file `trace` in that folder, if it has one.
void trace(const std::string& line);

char* device_alloc(size_t size);
void device_free(char* p);
// Fails unless the range is inside one allocation.
void check_device(const void* p, size_t size);

// Allocations lie in one range of addresses, at least a gap apart.
constexpr size_t RANGE = 1ull << 38, GAP = 1 << 20;
extern char* const range;
inline bool near_device(const void* p) { return (size_t)((const char*)p - range) < RANGE || (size_t)p < GAP; }

// Queues work, which runs only when something waits for it.
void enqueue(CUstream_st* stream, std::function<void()> work);
void require_context();

struct Launch {
	Index grid;
	unsigned threads, shared_bytes;
	bool early;
};

void run_grid(const char* name, const KernelInfo& k, Launch launch, const void* args);
[[noreturn]] void broke(const char* rule, size_t at = 0);
// Runs op once every lane of the warp has arrived at the same site with its data.
void with_warp(const void* site, void (*op)(const void* site, void** lanes), void* data);
// Called by such an op, this lets other warps run, and then runs the op again.
void stall();
// Notes that something has changed that a stalled warp may be waiting for.
void note_progress();

// Checks an access to shared memory for bounds and races, and returns its address.
// The tensor cores and the copy engine are ordered by barriers that only their own
// instructions know, so they are checked against copies in flight alone.
enum Access { READ, READ_BY_WARP, READ_BY_TENSOR_CORES, WRITE };
char* touch_shared(size_t offset, size_t size, Access access);
void begin_flight(size_t offset, size_t size);
char* land_box(size_t offset, size_t size);
void start_copy(unsigned to, const char* from, unsigned size);
void commit_copies();
// Completes all but the newest groups of this thread's copies, or with -1 every copy.
void await_copies(int newest);

// Work that does not start early waits for all before it. What it writes then is not
// safe for an early kernel to read before await_previous.
void begin_ordered_work();
void note_write(const void* p);
bool recently_written(const void* p);
void await_previous();

// What a tensor map holds here.
struct TensorMap {
	const char* base;
	uint64_t cols, rows, pitch;
	unsigned box_cols, box_rows;
};

// Fails if the block has left one of Hopper's copies, products or barriers unfinished.
void end_hopper_block();

inline float from_bf16(uint32_t bits) {
	float x;
	bits <<= 16;
	memcpy(&x, &bits, 4);
	return x;
}

inline uint32_t to_bf16(float x) {
	uint32_t bits;
	memcpy(&bits, &x, 4);
	return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

#pragma GCC visibility pop
