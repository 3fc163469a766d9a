// Switches between stacks. Kernels switch at every shuffle and matrix instruction, so this decides the emulator's speed.
#pragma once
#include <cstddef>
#include <cstdint>

#ifdef __x86_64__
struct Fiber {
	void* stack_top;
};

// Suspends the caller as `from`, and resumes `to`, whose own call then returns `result`.
extern "C" __attribute__((visibility("hidden"))) uint64_t switch_fiber(Fiber* from, Fiber* to, uint64_t result);
#else
#include <ucontext.h>

struct Fiber {
	void* resume[5];
	uint64_t result;
	// This is null once the fiber has started.
	ucontext_t* start;
};

uint64_t switch_fiber(Fiber* from, Fiber* to, uint64_t result);
#endif

// Returns a fiber that calls `run` when it is first resumed. That must not return.
Fiber new_fiber(void (*run)(), size_t stack_bytes);
