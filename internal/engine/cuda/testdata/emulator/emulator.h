// What the emulator's own files share.
#pragma once
#include <cstring>
#include <functional>

#include "interface.h"

struct CUstream_st;

// The smallest limits among the supported cards.
constexpr unsigned WARP = 32, MAX_SHARED = 99 << 10, DEFAULT_SHARED = 48 << 10;

[[noreturn]] void fail(const char* format, ...);
#define REQUIRE(holds) ((holds) ? (void)0 : fail("%s:%d: requires %s", __FILE__, __LINE__, #holds))

// Whether EMULATOR_FAULTS names a folder that has a file of this name.
bool fault(const char* name);

char* device_alloc(size_t size);
void device_free(char* p);
// Fails unless the range is inside one allocation.
void check_device(const void* p, size_t size);
bool near_device(const void* p);

// Queues work, which runs only when something waits for it.
void enqueue(CUstream_st* stream, std::function<void()> work);
void require_context();

void run_grid(const char* name, const KernelInfo& k, Index grid, unsigned threads, unsigned shared_bytes, const void* args);
// Runs op once every lane of the warp has arrived at the same site with its data.
void with_warp(const void* site, void (*op)(const void* site, void** lanes), void* data);
// Checks an access to shared memory for bounds and races, and returns its address.
enum Access { READ, READ_BY_WARP, WRITE };
char* touch_shared(size_t offset, size_t size, Access access);
void start_copy(unsigned to, const char* from, unsigned size);
void await_copies();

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
