#include "fibers.h"

#include <cstdlib>

#ifdef __x86_64__
// A suspended fiber's stack has the six registers that a call preserves, and then its return address.
// It leaves by a jump, since the processor predicts that a return goes to the fiber that called.
asm(R"(
	.pushsection .text
	.globl switch_fiber
	.hidden switch_fiber
	.type switch_fiber, @function
	.p2align 6
switch_fiber:
	push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
	mov %rsp, (%rdi)
	mov (%rsi), %rsp
	pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
	mov %rdx, %rax
	pop %rcx
	jmp *%rcx
	.size switch_fiber, . - switch_fiber
	.popsection
)");

Fiber new_fiber(void (*run)(), size_t stack_bytes) {
	void** end = (void**)((char*)calloc(stack_bytes, 1) + stack_bytes);
	// The last word stands for run's own return address, and aligns the stack as a call would.
	end[-2] = (void*)run;
	return {end - 8};
}
#else
// The compiler's own jumps save three words, and cost a tenth of the library's.
[[noreturn]] __attribute__((noinline)) static void jump(Fiber* to) {
	ucontext_t* start = to->start;
	to->start = nullptr;
	if (start) setcontext(start);
	__builtin_longjmp(to->resume, 1);
}

uint64_t switch_fiber(Fiber* from, Fiber* to, uint64_t result) {
	to->result = result;
	if (!__builtin_setjmp(from->resume)) jump(to);
	return from->result;
}

Fiber new_fiber(void (*run)(), size_t stack_bytes) {
	auto* start = new ucontext_t;
	getcontext(start);
	start->uc_stack = {malloc(stack_bytes), 0, stack_bytes};
	start->uc_link = nullptr;
	makecontext(start, run, 0);
	return {{}, 0, start};
}
#endif
