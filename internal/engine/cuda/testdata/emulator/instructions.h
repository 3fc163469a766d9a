// How an instruction of inline PTX is described.
#pragma once
#include <map>
#include <string>
#include <vector>

#include "emulator.h"

// One lane's operands, in the order that the instruction's text names them.
struct Operands {
	const int* order;
	void* const* given;
	template <typename T = uint32_t> T& at(int i) const { return *(T*)given[order[i]]; }
};

// It has a function for one lane, or one for a whole warp.
struct Instruction {
	void (*run)(const Operands&);
	void (*run_warp)(const void*, void**);
	size_t operands;
	std::vector<int> order = {};
	bool broken = false;
};

// By text, less the operands' numbers and all but the first space.
using Instructions = std::map<std::string, Instruction>;

Instructions hopper_instructions();

inline const Operands& lane(void** lanes, unsigned l) { return *(Operands*)lanes[l]; }

inline float half(uint32_t pair, int which) { return from_bf16(pair >> 16 * which & 0xffff); }
