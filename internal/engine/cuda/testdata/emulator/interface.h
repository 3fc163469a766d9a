// What emulated kernels call. See README.md.
#pragma once
#include <cstddef>
#include <cstdint>
#include <initializer_list>

struct Index {
	unsigned x, y, z;
};

struct KernelInfo {
	void (*run)();
	void* args;
	size_t args_bytes;
	unsigned max_threads;
};

struct Instruction;

extern "C" {
extern Index threadIdx, blockIdx, blockDim, gridDim;
void emu_barrier();
void emu_converge();
uint64_t emu_shuffle(uint64_t value, unsigned from_lane);
uint64_t emu_any(bool value);
unsigned emu_atomic_add(unsigned* at, unsigned value);
uint64_t emu_atomic_add_wide(unsigned long long* at, uint64_t value);
const Instruction* emu_decode(const char* text);
void emu_execute(const Instruction*, std::initializer_list<void*> operands);
}
