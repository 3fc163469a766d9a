// The card's memory: one range of addresses, with gaps, in which none is used twice.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <string>

#include "emulator.h"

char* const range = (char*)mmap(nullptr, RANGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

namespace {
size_t used = 1ull << 32;
std::map<const char*, size_t> live;
struct {
	const char *begin, *end;
} recent[64];
// When each piece of the range was last written, counted in ordered works.
unsigned written[RANGE / GAP], ordered_works = 1;
}  // namespace

void fail(const char* format, ...) {
	va_list args;
	va_start(args, format);
	fputs("emulator: ", stderr);
	vfprintf(stderr, format, args);
	fputs("\n", stderr);
	_exit(70);
}

bool fault(const char* name) {
	const char* dir = getenv("EMULATOR_FAULTS");
	return dir && access((std::string(dir) + "/" + name).c_str(), F_OK) == 0;
}

void trace(const std::string& line) {
	if (fault("trace")) std::ofstream(std::string(getenv("EMULATOR_FAULTS")) + "/trace", std::ios::app) << line << "\n";
}

char* device_alloc(size_t size) {
	char* p = range + used;
	used += (size / GAP + 2) * GAP;
	REQUIRE(size > 0 && used < RANGE && mprotect(p, size, PROT_READ | PROT_WRITE) == 0);
	madvise(p, size, MADV_HUGEPAGE);
	live[p] = size;
	return (char*)memset(p, 0xff, size);
}

void device_free(char* p) {
	REQUIRE(live.count(p));
	mmap(p, live[p], PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
	live.erase(p);
	memset(recent, 0, sizeof recent);
}

void begin_ordered_work() { ordered_works++; }

void note_write(const void* p) { written[((const char*)p - range) / GAP] = ordered_works; }

bool recently_written(const void* p) { return written[((const char*)p - range) / GAP] == ordered_works; }

void check_device(const void* at, size_t size) {
	const char* p = (const char*)at;
	auto& hit = recent[(size_t)p / GAP % 61];
	if (p >= hit.begin && p + size <= hit.end) return;
	auto after = live.upper_bound(p);
	if (after != live.begin()) after--, hit = {after->first, after->first + after->second};
	if (p < hit.begin || p + size > hit.end) fail("%zu bytes at %p are outside every allocation", size, at);
}
