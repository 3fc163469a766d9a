// The driver and NVML, built against NVIDIA's headers so that the signatures are theirs.
#include <cuda.h>
#include <dlfcn.h>
#include <nvml.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>
#include <sstream>
#include <string>
#include <vector>

#include "emulator.h"

using Work = std::function<void()>;

struct CUgraph_st {
	std::vector<Work> work;
};
struct CUgraphExec_st : CUgraph_st {};
struct CUstream_st {
	std::deque<Work> queue;
	uint64_t done = 0;
	CUgraph_st* capture = nullptr;
};
struct CUevent_st {
	CUstream_st* stream;
	uint64_t mark;
};
struct CUmod_st {
	void* library;
	std::string definitions;
};
struct CUfunc_st {
	std::string name;
	const KernelInfo* info;
	unsigned max_shared;
	// The kernel's name, and the definitions that it was compiled with.
	std::string words;
	bool does_nothing;
};

namespace {
std::mutex mu;
thread_local CUcontext current;
std::map<const char*, size_t> pinned;

// CUDA numbers only the visible cards. Card n has (3 + n) GiB and is at 40 + n degrees.
std::vector<int> visible() {
	std::vector<int> cards;
	std::stringstream list(getenv("CUDA_VISIBLE_DEVICES") ?: "0");
	for (std::string n; getline(list, n, ',');) cards.push_back(stoi(n));
	return cards;
}

bool fault_for_any(const std::string& kind, const std::string& words) {
	std::stringstream list(words);
	for (std::string word; list >> word;)
		if (fault((kind + word).c_str())) return true;
	return false;
}

unsigned max_shared() { return fault("hopper") ? MAX_SHARED : SMALL_SHARED; }

CUresult run_until(CUstream s, uint64_t mark) {
	REQUIRE(!s->capture);
	while (fault("hang")) pause();
	for (; s->done < mark; s->done++, s->queue.pop_front()) s->queue.front()();
	return fault("crash") ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS;
}

// The memory must be pinned, as one range, when the copy is queued and when it runs.
void check_pinned(const void* p, size_t size) {
	auto after = pinned.upper_bound((const char*)p);
	REQUIRE(after != pinned.begin() && (after--, (const char*)p + size <= after->first + after->second));
}
}  // namespace

void require_context() { REQUIRE(current); }

void enqueue(CUstream s, Work work) {
	std::lock_guard lock(mu);
	REQUIRE(current && s);
	if (s->capture) s->capture->work.push_back(work);
	else s->queue.push_back(work);
}

#define OK(...) { __VA_ARGS__; return CUDA_SUCCESS; }
#define LOCKED(...) { std::lock_guard lock(mu); require_context(); __VA_ARGS__; return CUDA_SUCCESS; }

CUresult cuInit(unsigned flags) { return flags ? CUDA_ERROR_INVALID_VALUE : visible().empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) OK(*version = CUDA_VERSION)
CUresult cuGetErrorName(CUresult error, const char** name) OK(*name = error == CUDA_ERROR_NO_DEVICE ? "CUDA_ERROR_NO_DEVICE" : "EMULATED_ERROR")
CUresult cuDeviceGetCount(int* count) OK(*count = visible().size())
CUresult cuDeviceGet(CUdevice* device, int index) OK(*device = visible().at(index))
CUresult cuDeviceGetName(char* name, int size, CUdevice device) OK(snprintf(name, size, "Emulated card %d", device))
CUresult cuDeviceGetUuid(CUuuid* id, CUdevice device) OK(memset(id, 0xab, sizeof *id); id->bytes[15] = device)
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) OK(*context = (CUcontext)(device + 1L))
CUresult cuCtxSetCurrent(CUcontext context) OK(current = context)

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice) {
	const std::map<int, int> attributes = {
	    {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 4},
	    {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, fault("old-card") ? 7 : fault("hopper") ? 9 : 12},
	    {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0},
	    {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, max_shared() + 1024},
	};
	OK(*value = attributes.at(which))
}

CUresult cuMemAlloc(CUdeviceptr* p, size_t size) LOCKED(*p = (CUdeviceptr)device_alloc(size))
CUresult cuMemFree(CUdeviceptr p) LOCKED(device_free((char*)p))
CUresult cuMemHostAlloc(void** p, size_t size, unsigned) LOCKED(*p = malloc(size); pinned[(char*)*p] = size)
CUresult cuMemFreeHost(void* p) LOCKED(REQUIRE(pinned.erase((char*)p)); free(p))
CUresult cuMemHostRegister(void* p, size_t size, unsigned) LOCKED(if (fault("no-pinning")) return CUDA_ERROR_NOT_SUPPORTED; pinned[(char*)p] = size)
CUresult cuMemHostUnregister(void* p) LOCKED(REQUIRE(pinned.erase((char*)p)))

CUresult cuMemsetD8Async(CUdeviceptr p, unsigned char value, size_t size, CUstream s)
    OK(enqueue(s, [=] { check_device((void*)p, size), memset((void*)p, value, size); }))
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream s)
    OK(enqueue(s, [=] { check_device((void*)to, size), check_device((void*)from, size), memcpy((void*)to, (void*)from, size); }))
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t size, CUstream s)
    OK(enqueue(s, [=] { check_device((void*)to, size), check_pinned(from, size), memcpy((void*)to, from, size); }))
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t size, CUstream s)
    OK(enqueue(s, [=] { check_pinned(to, size), check_device((void*)from, size), memcpy(to, (void*)from, size); }))

CUresult cuStreamCreate(CUstream* s, unsigned flags) LOCKED(REQUIRE(flags == CU_STREAM_NON_BLOCKING); *s = new CUstream_st)
CUresult cuStreamDestroy(CUstream s) LOCKED(REQUIRE(s->queue.empty()))
CUresult cuStreamSynchronize(CUstream s) LOCKED(return run_until(s, s->done + s->queue.size()))
CUresult cuEventCreate(CUevent* e, unsigned) LOCKED(*e = new CUevent_st{})
CUresult cuEventRecord(CUevent e, CUstream s) LOCKED(REQUIRE(!s->capture); *e = {s, s->done + s->queue.size()})
CUresult cuEventSynchronize(CUevent e) LOCKED(return run_until(e->stream, e->mark))
CUresult cuEventDestroy(CUevent e) LOCKED(delete e)

CUresult cuStreamBeginCapture(CUstream s, CUstreamCaptureMode mode)
    LOCKED(REQUIRE(mode == CU_STREAM_CAPTURE_MODE_RELAXED && !s->capture); s->capture = new CUgraph_st)
CUresult cuStreamEndCapture(CUstream s, CUgraph* graph) LOCKED(REQUIRE(*graph = s->capture); s->capture = nullptr)
CUresult cuGraphInstantiateWithFlags(CUgraphExec* exec, CUgraph graph, unsigned long long)
    LOCKED(if (fault("no-graphs")) return CUDA_ERROR_OUT_OF_MEMORY; trace("capture"); *exec = new CUgraphExec_st{*graph})
CUresult cuGraphDestroy(CUgraph graph) LOCKED(delete graph)
CUresult cuGraphExecDestroy(CUgraphExec exec) LOCKED(delete exec)
CUresult cuGraphLaunch(CUgraphExec exec, CUstream s) OK(for (const Work& w : exec->work) enqueue(s, w))

// The emulated NVRTC's cubin is a length, a shared library of that length, and the definitions that it was compiled with.
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
	const ssize_t size = *(const ssize_t*)image;
	const int file = memfd_create("module", MFD_CLOEXEC); // stays open, so that its name stays unique
	REQUIRE(write(file, (const char*)image + sizeof size, size) == size);
	void* library = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
	if (!library) fail("%s", dlerror());
	LOCKED(*module = new CUmod_st{library, (const char*)image + sizeof size + size})
}

CUresult cuModuleUnload(CUmodule module) LOCKED(dlclose(module->library); delete module)

CUresult cuModuleGetFunction(CUfunction* f, CUmodule module, const char* name) {
	const auto* info = (const KernelInfo*)dlsym(module->library, (std::string("kernel_") + name).c_str());
	const std::string words = name + module->definitions;
	if (!info || fault_for_any("no-", words)) return CUDA_ERROR_NOT_FOUND;
	LOCKED(*f = new CUfunc_st{name, info, DEFAULT_SHARED, words, fault_for_any("wrong-", words)})
}

CUresult cuFuncSetAttribute(CUfunction f, CUfunction_attribute which, int value)
    LOCKED(REQUIRE(which == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && (unsigned)value <= max_shared()); f->max_shared = value)

CUresult cuLaunchKernelEx(const CUlaunchConfig* c, CUfunction f, void** params, void** extra) {
	const Launch launch = {{c->gridDimX, c->gridDimY, c->gridDimZ}, c->blockDimX, c->sharedMemBytes, c->numAttrs == 1};
	const auto [x, y, z] = launch.grid;
	REQUIRE(x > 0 && x < 1u << 31 && y > 0 && y < 65536 && z > 0 && z < 65536 && !extra);
	REQUIRE(launch.threads > 0 && launch.threads % WARP == 0 && launch.threads <= f->info->max_threads && c->blockDimY == 1 && c->blockDimZ == 1);
	REQUIRE(launch.shared_bytes <= f->max_shared && c->numAttrs <= 1);
	REQUIRE(!launch.early || (c->attrs->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION && c->attrs->value.programmaticStreamSerializationAllowed == 1));
	const std::vector<char> args((char*)params[0], (char*)params[0] + f->info->args_bytes);
	if (launch.early && fault("no-early")) return CUDA_ERROR_NOT_SUPPORTED;
	const bool does_nothing = f->does_nothing || (launch.early && fault("wrong-early"));
	OK(enqueue(c->hStream, [=] {
		trace(f->words + (launch.early ? " early" : ""));
		if (!does_nothing) run_grid(f->name.c_str(), *f->info, launch, args.data());
	}))
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* base, const cuuint64_t* sizes, const cuuint64_t* pitches,
                                const cuuint32_t* box, const cuuint32_t* steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
	if (fault("no-tensor-maps")) return CUDA_ERROR_NOT_SUPPORTED;
	REQUIRE((size_t)map % alignof(CUtensorMap) == 0 && (size_t)base % 16 == 0 && type == CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 && rank == 2);
	REQUIRE(interleave == CU_TENSOR_MAP_INTERLEAVE_NONE && swizzle == CU_TENSOR_MAP_SWIZZLE_128B && steps[0] == 1 && steps[1] == 1);
	REQUIRE(sizes[1] <= 1ull << 32 && pitches[0] % 16 == 0 && pitches[0] >= 2 * sizes[0] && box[0] == 64 && box[1] <= 256);
	OK(*(TensorMap*)map = {(char*)base, sizes[0], sizes[1], pitches[0], box[0], box[1]})
}

#define NVML(...) { __VA_ARGS__; return NVML_SUCCESS; }

static long card_of(nvmlDevice_t device) { return (long)device.handle - 1; }

nvmlReturn_t nvmlInit_v2() NVML()
const char* nvmlErrorString(nvmlReturn_t) { return "emulated error"; }

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* id, nvmlDevice_t* device) {
	long card;
	if (sscanf(id, "GPU-abababab-abab-abab-abab-ababababab%2lx", &card) != 1) return NVML_ERROR_NOT_FOUND;
	NVML(device->handle = (decltype(device->handle))(card + 1))
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* m)
    NVML(m->total = (3 + card_of(device)) << 30; m->used = 600 << 20; m->free = m->total - m->used)
nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t, nvmlUtilization_t* u) NVML(*u = {25, 0})
nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t, unsigned* celsius) NVML(*celsius = 40 + card_of(device))
nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t, unsigned* milliwatts) NVML(*milliwatts = 70500)
