// CUDA C++, as far as the kernels use it, for the host's compiler.

// This gives C's <math.h>. That of C++ takes as long to compile as a small module.
#define _GLIBCXX_INCLUDE_NEXT_C_HEADERS
#include <math.h>
#include <string.h>

#include "interface.h"

#define __device__
#define __forceinline__ inline
#define __shared__
#define __align__(bytes)

// A thread that resumes inside a call pays for a mispredicted return, so small functions must leave none.
#define INLINE static inline __attribute__((always_inline))

// A launch copies its arguments once, for all threads.
#define FIRST(a, ...) a
#define EARLY_KERNEL(name, args, ...) \
	static args name##_given; \
	INLINE void name(const args& a); \
	extern "C" const KernelInfo kernel_##name = {[] { name(name##_given); }, &name##_given, sizeof(args), FIRST(__VA_ARGS__)}; \
	INLINE void name(const args& a)

// The emulated NVRTC turns each asm statement into this.
#define PTX(text, ...) \
	do { \
		static const Instruction* const decoded = emu_decode(text); \
		emu_execute(decoded, {__VA_ARGS__}); \
	} while (0)
template <typename T> INLINE void* operand(const T& value) { return (void*)&value; }

#define PAIR(name, T) \
	struct alignas(8) name { T x, y; }; \
	INLINE name make_##name(T x, T y) { return {x, y}; }
#define QUAD(name, T) \
	struct alignas(16) name { T x, y, z, w; }; \
	INLINE name make_##name(T x, T y, T z, T w) { return {x, y, z, w}; }
PAIR(uint2, unsigned) PAIR(float2, float) QUAD(uint4, unsigned) QUAD(float4, float)

extern uint4 shared[];
INLINE size_t __cvta_generic_to_shared(const void* p) { return (const char*)p - (const char*)shared; }

template <typename To, typename From> INLINE To bits_of(From from) {
	To to = 0;
	memcpy(&to, &from, sizeof from < sizeof to ? sizeof from : sizeof to);
	return to;
}

template <typename T> INLINE T min(T a, T b) { return a < b ? a : b; }
template <typename T> INLINE T max(T a, T b) { return a > b ? a : b; }
INLINE float __uint_as_float(unsigned x) { return bits_of<float>(x); }
INLINE unsigned __float_as_uint(float x) { return bits_of<unsigned>(x); }
INLINE float __fadd_rn(float a, float b) { return a + b; }
INLINE float __fmul_rn(float a, float b) { return a * b; }
INLINE float __fdividef(float a, float b) { return fabsf(b) > 0x1p126f ? a * 0 : a / b; }
INLINE float rsqrtf(float x) { return 1 / sqrtf(x); }

INLINE void __syncthreads() { emu_barrier(); }
INLINE void __syncwarp() { emu_converge(); }
INLINE int __clz(int x) { return __builtin_clz(x); }
INLINE bool __any_sync(unsigned, bool value) { return emu_any(value); }
INLINE void __threadfence() {}
INLINE int atomicAdd(int* at, int value) { return emu_atomic_add((unsigned*)at, value); }
INLINE unsigned atomicAdd(unsigned* at, unsigned value) { return emu_atomic_add(at, value); }
INLINE unsigned long long atomicAdd(unsigned long long* at, unsigned long long value) { return emu_atomic_add_wide(at, value); }
template <typename T> INLINE T __shfl_sync(unsigned, T x, int lane) { return bits_of<T>(emu_shuffle(bits_of<uint64_t>(x), lane)); }
template <typename T> INLINE T __shfl_xor_sync(unsigned mask, T x, int step) { return __shfl_sync(mask, x, threadIdx.x % 32 ^ step); }
