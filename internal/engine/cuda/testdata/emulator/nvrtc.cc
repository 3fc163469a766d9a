// NVRTC, which here hands the kernels' source to the host's compiler.
#include <dlfcn.h>
#include <fcntl.h>
#include <nvrtc.h>
#include <regex.h>
#include <sys/file.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

#include "emulator.h"

struct _nvrtcProgram {
	std::string dir, log, cubin;
};

namespace {
std::string replace(std::string text, const char* pattern, const char* with) {
	regex_t compiled;
	regmatch_t match;
	REQUIRE(regcomp(&compiled, pattern, REG_EXTENDED) == 0);
	for (size_t at = 0; regexec(&compiled, text.c_str() + at, 1, &match, 0) == 0; at += match.rm_so + strlen(with))
		text.replace(at + match.rm_so, match.rm_eo - match.rm_so, with);
	regfree(&compiled);
	return text;
}

// Makes `asm("text" : "=r"(a) : "r"(b) : "memory")` into `PTX("text", operand(a), operand(b))`.
void save(const std::string& path, std::string text) {
	text = replace(text, "[:[:space:]]+\"memory\"", "");
	text = replace(text, "[:,[:space:]]+\"[=+]?[rlfn]\"\\(", ", operand(");
	std::ofstream(path) << replace(text, "asm( volatile)?\\(", "PTX(");
}

std::string read(const std::string& path) {
	std::stringstream text;
	text << std::ifstream(path).rdbuf();
	return text.str();
}

// Runs the compiler's command, and returns the shared library, or nothing if it fails. Many modules
// differ only in a definition that changes no line of them, so each text is compiled once and kept.
std::string compile(const std::string& command, const std::string& dir, const std::filesystem::path& kept_in) {
	if (system((command + " -E -P -o module.ii 2>log").c_str())) return "";
	std::filesystem::create_directories(kept_in);
	const std::string kept = kept_in / std::to_string(std::hash<std::string>()(read(dir + "/module.ii")));
	// Processes that start together wait for the first.
	const int lock = open((kept + ".lock").c_str(), O_CREAT | O_RDWR | O_CLOEXEC, 0600);
	REQUIRE(lock >= 0);
	while (flock(lock, LOCK_EX) != 0) REQUIRE(errno == EINTR);
	if (!std::filesystem::exists(kept) && system((command + " \"$EMULATOR_DIR/libemulator.so\" -o module.so 2>log").c_str()) == 0) {
		std::filesystem::copy_file(dir + "/module.so", kept + ".new", std::filesystem::copy_options::overwrite_existing);
		std::filesystem::rename(kept + ".new", kept);
	}
	close(lock);
	return read(kept);
}
}  // namespace

#define OK(...) { __VA_ARGS__; return NVRTC_SUCCESS; }

nvrtcResult nvrtcVersion(int* major, int* minor) OK(*major = 13; *minor = 0)
const char* nvrtcGetErrorString(nvrtcResult) { return "EMULATED_ERROR"; }
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram p, size_t* size) OK(*size = p->log.size() + 1)
nvrtcResult nvrtcGetProgramLog(nvrtcProgram p, char* log) OK(strcpy(log, p->log.c_str()))
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram p, size_t* size) OK(*size = p->cubin.size())
nvrtcResult nvrtcGetCUBIN(nvrtcProgram p, char* cubin) OK(p->cubin.copy(cubin, p->cubin.size()))
nvrtcResult nvrtcDestroyProgram(nvrtcProgram* p) OK(std::filesystem::remove_all((*p)->dir); delete *p)

nvrtcResult nvrtcCreateProgram(nvrtcProgram* p, const char* source, const char*, int count, const char* const* texts, const char* const* names) {
	std::string dir = std::filesystem::temp_directory_path() / "emulator-XXXXXX";
	REQUIRE(mkdtemp(dir.data()));
	save(dir + "/module.cc", source);
	for (int i = 0; i < count; i++) save(dir + "/" + names[i], texts[i]);
	OK(*p = new _nvrtcProgram{dir, "", ""})
}

// The address sanitizer's hooks, and nothing else of it, check every access. A shuffle is known
// by its address, so the optimisations that copy code along branches are off.
nvrtcResult nvrtcCompileProgram(nvrtcProgram p, int count, const char* const* options) {
	Dl_info self;
	dladdr((void*)fail, &self);
	const std::filesystem::path library = std::filesystem::canonical(self.dli_fname);
	setenv("EMULATOR_DIR", library.parent_path().c_str(), 1);
	std::string command = "cd '" + p->dir + "' && g++ -std=c++17 -O1 -pipe -shared -fPIC -fno-plt -fno-semantic-interposition -fno-strict-aliasing -ffp-contract=off -fno-threadsafe-statics"
	                      " -fno-tree-dominator-opts -fno-thread-jumps"
	                      " -fsanitize=kernel-address --param asan-instrumentation-with-call-threshold=0 --param asan-stack=0 --param asan-globals=0"
	                      " -Wall -Wextra -Werror -Wno-unknown-pragmas -include \"$EMULATOR_DIR/device.h\"";
	std::string definitions;
	for (int i = 0; i < count; i++) {
		if (!strncmp(options[i], "-D", 2)) {
			command += std::string(" ") + options[i];
			definitions += std::string(" ") + (options[i] + 2);
		}
		if (strstr(options[i], "sm_90a") && fault("no-sm_90a")) return NVRTC_ERROR_INVALID_OPTION;
	}
	const std::string module = compile(command + " module.cc", p->dir, library.parent_path() / "compiled");
	const size_t size = module.size();
	p->log = read(p->dir + "/log");
	p->cubin = std::string((const char*)&size, sizeof size) + module + definitions + '\0';
	return module.empty() ? NVRTC_ERROR_COMPILATION : NVRTC_SUCCESS;
}
