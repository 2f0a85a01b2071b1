// The CUDA driver API on host memory, stricter than the real one. Queued work runs only when it is
// waited for, so that a missing synchronisation shows.
#include <cudaProfiler.h>
#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "image.h"
#include "simulator.h"

using Work = std::vector<std::function<void()>>;
struct CUctx_st { int device; CUresult broken; };
struct Node { std::function<void()> work; std::vector<CUgraphNode> after; };  // a node's handle is its number, from 1
struct CUstream_st { bool capturing, spoiled; std::vector<Node> captured; std::vector<CUgraphNode> last; };
struct CUgraph_st { std::vector<Node> nodes; };
struct CUgraphExec_st { Work work; };
struct CUmod_st { void *library; int file; const SimModule *module; std::vector<CUfunction> functions; };
struct CUfunc_st { const SimModule *module; const SimKernel *kernel; };

namespace {

constexpr int DEVICES = 2, HOST = -1;
struct Allocation { size_t bytes; int device; };

std::recursive_mutex &mutex = *new std::recursive_mutex;
auto &allocations = *new std::map<const char *, Allocation>;
auto &counters = *new std::map<std::string, long>;
auto &pending = *new std::deque<std::pair<int, std::function<void()>>>;
CUctx_st contexts[DEVICES] = {{0}, {1}};
int running_device;
bool started, forked;
size_t used, capacity = size_t(12) << 30;
std::pair<const char *, Allocation> recent[8];
thread_local std::vector<CUcontext> context_stack;
thread_local CUstream capturing;

bool lies_in(const void *address, size_t bytes, int device) {
  const char *start = (const char *)address;
  auto holds = [&](const auto &entry) {
    return entry.second.device == device && start >= entry.first && start + bytes <= entry.first + entry.second.bytes;
  };
  for (auto &entry : recent) if (holds(entry)) return true;
  auto after = allocations.upper_bound(start);
  if (after == allocations.begin() || !holds(*--after)) return false;
  static unsigned turn;
  recent[turn++ % 8] = *after;
  return true;
}

CUresult refuse(CUresult error, const char *what) {
  fprintf(stderr, "cudasim: %s\n", what);
  return error;
}

int setting(const char *name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }
int driver_version() { return setting("CUDASIM_DRIVER", 13050); }
int capability() { return setting("CUDASIM_CAPABILITY", 90); }

// CUDASIM_FAIL_cuLaunchKernel=719 makes that function give that error.
#define PLANTED if (int error = setting((std::string("CUDASIM_FAIL_") + __func__).c_str(), 0)) return CUresult(error)

CUresult initialized() { return started && !forked ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED; }

CUresult usable() {
  return initialized() ?: context_stack.empty() ? CUDA_ERROR_INVALID_CONTEXT : context_stack.back()->broken;
}

CUresult outside_capture() {
  if (!capturing) return usable();
  capturing->spoiled = true;
  return refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "allocation or synchronisation during capture");
}

#define TRY(call) if (CUresult error = call) return error
#define LOCKED std::lock_guard guard(mutex)

CUresult drain(size_t most = -1) {
  LOCKED;
  TRY(outside_capture());
  for (; most && !pending.empty(); most--, pending.pop_front())
    if (!contexts[running_device = pending.front().first].broken) pending.front().second();
  return usable();
}

CUresult allocate(void **address, size_t bytes, int device) {
  LOCKED;
  TRY(outside_capture());
  if (!bytes) return CUDA_ERROR_INVALID_VALUE;
  if (bytes > capacity || used + bytes > capacity || posix_memalign(address, 256, bytes + 256)) return CUDA_ERROR_OUT_OF_MEMORY;
  memset(*address, 0xFF, bytes);
  used += bytes;
  allocations[(char *)*address] = {bytes, device};
  count(device == HOST ? "pinned allocations" : "allocations");
  return CUDA_SUCCESS;
}

CUresult release(void *address) {
  LOCKED;
  drain();
  TRY(capturing ? outside_capture() : CUDA_SUCCESS);
  auto found = allocations.find((char *)address);
  if (found == allocations.end()) return refuse(CUDA_ERROR_INVALID_VALUE, "free of unknown memory");
  used -= found->second.bytes;
  allocations.erase(found);
  for (auto &entry : recent) entry = {};
  free(address);
  return CUDA_SUCCESS;
}

// A null stream makes the copy synchronous. Otherwise the host side must be pinned.
CUresult copy(void *to, int to_device, const void *from, int from_device, size_t bytes, const CUstream *stream) {
  LOCKED;
  TRY(usable());
  auto is_valid = [=] {
    auto side = [&](const void *p, int device) { return device == HOST && !stream ? !lies_in(p, 1, 0) && !lies_in(p, 1, 1) : lies_in(p, bytes, device); };
    return !bytes || (side(to, to_device) && side(from, from_device));
  };
  if (!is_valid()) return refuse(CUDA_ERROR_INVALID_VALUE, "a copy names the wrong kind of memory, or overruns it");
  TRY(enqueue(stream ? *stream : 0, [=] {
    if (!is_valid()) return fault(CUDA_ERROR_ILLEGAL_ADDRESS, "a queued copy names memory that has been freed");
    count(to_device == HOST ? "bytes downloaded" : from_device == HOST ? "bytes uploaded" : "bytes copied", bytes);
    memmove(to, from, bytes);
  }));
  return stream ? CUDA_SUCCESS : drain();
}

}  // namespace

bool is_stuck;
bool is_device_memory(const void *start, size_t bytes, int device) { return lies_in(start, bytes, device); }
bool is_pinned_memory(const void *start, size_t bytes) { return lies_in(start, bytes, HOST); }
int current_device() { return context_stack.empty() ? -1 : context_stack.back()->device; }
void count(const char *event, long amount) { counters[event] += amount; }
void fault(CUresult error, const std::string &what) { contexts[running_device].broken = refuse(error, what.c_str()); }

CUresult enqueue(CUstream stream, std::function<void()> work) {
  LOCKED;
  TRY(usable());
  if (stream && stream->capturing) stream->captured.push_back({work, stream->last}), stream->last = {CUgraphNode(stream->captured.size())};
  else pending.emplace_back(current_device(), work), count("submissions");
  return CUDA_SUCCESS;
}

extern "C" {

long sim_counter(const char *event) { LOCKED; return strcmp(event, "bytes in use") ? counters[event] : used; }
void sim_set_capacity(size_t bytes) { capacity = bytes; }

CUresult cuInit(unsigned) {
  if (getenv("CUDASIM_NO_DEVICE")) return CUDA_ERROR_NO_DEVICE;
  if (!std::exchange(started, true)) pthread_atfork(0, 0, [] { forked = true; });
  return initialized();
}

CUresult cuDriverGetVersion(int *version) { return *version = driver_version(), CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int *devices) { return *devices = DEVICES, initialized(); }
CUresult cuDeviceGet(CUdevice *device, int n) { return *device = n, n >= 0 && n < DEVICES ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE; }
CUresult cuDeviceGetName(char *name, int room, CUdevice) { return snprintf(name, room, "simulated device"), CUDA_SUCCESS; }
CUresult cuDeviceGetPCIBusId(char *id, int room, CUdevice device) { return snprintf(id, room, "0000:%02x:00.0", device), CUDA_SUCCESS; }
CUresult cuDeviceComputeCapability(int *major, int *minor, CUdevice) { return *major = capability() / 10, *minor = capability() % 10, CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  PLANTED;
  count("contexts"), count(device ? "contexts on cuda1" : "contexts on cuda0");
  return *context = &contexts[device], initialized();
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }
CUresult cuCtxDetach(CUcontext) { return CUDA_SUCCESS; }
CUresult cuCtxPushCurrent(CUcontext context) { return initialized() ?: (context_stack.push_back(context), CUDA_SUCCESS); }
CUresult cuCtxGetDevice(CUdevice *device) { return *device = current_device(), usable(); }
CUresult cuCtxSynchronize() { return drain(); }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice) {
  const std::map<CUdevice_attribute, int> known = {
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024}, {CU_DEVICE_ATTRIBUTE_WARP_SIZE, 32},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 48 << 10}, {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK, 64 << 10},
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, setting("CUDASIM_RESIDENT_THREADS", 2048)},
      {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR, 64 << 10},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, setting("CUDASIM_MULTIPROCESSORS", 132)},
      {CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO, setting("CUDASIM_FLOAT64_SLOWDOWN", 2)}};
  return known.count(attribute) ? (*value = known.at(attribute), CUDA_SUCCESS) : CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
  if (context_stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  *context = context_stack.back();
  return context_stack.pop_back(), CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
  static const std::map<int, const char *> names = {
      {1, "invalid argument"}, {2, "out of memory"}, {100, "no CUDA-capable device is detected"},
      {101, "invalid device ordinal"}, {201, "invalid device context"}, {700, "an illegal memory access was encountered"},
      {716, "misaligned address"}, {719, "unspecified launch failure"}, {801, "operation not supported"},
      {900, "operation not permitted when stream is capturing"}};
  return *text = names.count(error) ? names.at(error) : "error in the simulated device", CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t, CUdriverProcAddressQueryResult *status) {
  static void *self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  *function = version < 12030 ? dlsym(self, (name + std::string("_without_edges")).c_str()) : 0;
  for (const char *suffix : {"_v3", "_v2", ""}) if (!*function) *function = dlsym(self, (name + std::string(suffix)).c_str());
  if (version > driver_version()) *function = 0;
  if (status) *status = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) { return allocate((void **)address, bytes, current_device()); }
CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned) { return allocate(address, bytes, HOST); }
CUresult cuMemFree(CUdeviceptr address) { return release((void *)address); }
CUresult cuMemFreeHost(void *address) { return release(address); }
CUresult cuMemGetInfo(size_t *free, size_t *total) { return *total = capacity, *free = used < capacity ? capacity - used : 0, usable(); }

CUresult cuPointerGetAttribute(void *answer, CUpointer_attribute attribute, CUdeviceptr address) {
  LOCKED;
  TRY(initialized());
  if (attribute != CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) return CUDA_ERROR_NOT_SUPPORTED;
  for (int device = 0; device < DEVICES; device++) if (lies_in((void *)address, 1, device)) return *(int *)answer = device, CUDA_SUCCESS;
  return CUDA_ERROR_INVALID_VALUE;
}

#define HERE current_device()
CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t n) { return copy((void *)to, HERE, from, HOST, n, 0); }
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t n) { return copy(to, HOST, (void *)from, HERE, n, 0); }
CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t n) { return copy((void *)to, HERE, (void *)from, HERE, n, 0); }
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t n, CUstream s) { return copy((void *)to, HERE, from, HOST, n, &s); }
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t n, CUstream s) { return copy(to, HOST, (void *)from, HERE, n, &s); }

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t n, CUstream s) { return copy((void *)to, HERE, (void *)from, HERE, n, &s); }

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t n, CUstream stream) {
  LOCKED;
  return lies_in((void *)to, n, HERE) ? enqueue(stream, [=] { memset((void *)to, value, n); }) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuStreamCreate(CUstream *stream, unsigned) { return *stream = new CUstream_st(), usable(); }
CUresult cuStreamDestroy(CUstream stream) { return delete stream, CUDA_SUCCESS; }
CUresult cuStreamSynchronize(CUstream) {
  count("synchronisations");
  return drain() ?: is_stuck ? refuse(CUDA_ERROR_LAUNCH_TIMEOUT, "this wait would never end") : CUDA_SUCCESS;
}

// Each look lets one launch run, so the host goes on at the earliest moment that it could.
CUresult cuStreamQuery(CUstream) {
  LOCKED;
  TRY(drain(1));
  return pending.empty() && !is_stuck ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *, CUgraph *, const CUgraphNode **last,
                                const CUgraphEdgeData **edges, size_t *count) {
  static thread_local std::vector<CUgraphEdgeData> plain;
  plain.resize(stream->last.size());
  if (edges) *edges = plain.data();
  *status = CU_STREAM_CAPTURE_STATUS_ACTIVE, *last = stream->last.data(), *count = stream->last.size();
  return stream->capturing ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_STATE;
}

CUresult cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode *nodes, const CUgraphEdgeData *, size_t count, unsigned flags) {
  if (!stream->capturing || flags != CU_STREAM_SET_CAPTURE_DEPENDENCIES) return CUDA_ERROR_ILLEGAL_STATE;
  return stream->last.assign(nodes, nodes + count), CUDA_SUCCESS;
}

// These two are the forms from before CUDA 12.3, which cuda-bindings 12 calls by the plain names.
CUresult cuStreamGetCaptureInfo_without_edges(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                                              const CUgraphNode **last, size_t *count) {
  return cuStreamGetCaptureInfo(stream, status, id, graph, last, 0, count);
}

CUresult cuStreamUpdateCaptureDependencies_without_edges(CUstream stream, CUgraphNode *nodes, size_t count, unsigned flags) {
  return cuStreamUpdateCaptureDependencies(stream, nodes, 0, count, flags);
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
  TRY(outside_capture());
  if (!stream) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  *(capturing = stream) = {true};
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  if (stream != capturing) return CUDA_ERROR_ILLEGAL_STATE;
  capturing = 0, stream->capturing = false;
  *graph = stream->spoiled ? 0 : new CUgraph_st{stream->captured};
  return *graph ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *ready, CUgraph graph, unsigned long long) {
  LOCKED;
  PLANTED;
  TRY(outside_capture());
  count("graphs made"), count("graphs alive");
  // Each node runs as early as its dependencies allow, the last captured first, so that a missing one shows.
  *ready = new CUgraphExec_st{{[] { count("graph launches"); }}};
  std::vector<bool> placed(graph->nodes.size());
  std::function<void(size_t)> place = [&](size_t n) {
    if (placed[n]) return;
    for (CUgraphNode earlier : graph->nodes[n].after) place(size_t(earlier) - 1);
    placed[n] = true, (*ready)->work.push_back(graph->nodes[n].work);
  };
  for (size_t n = placed.size(); n--;) place(n);
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
  LOCKED;
  for (auto &node : graph->work) TRY(enqueue(stream, node));
  return count("submissions", 1 - long(graph->work.size())), CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) { return delete graph, CUDA_SUCCESS; }
CUresult cuGraphExecDestroy(CUgraphExec graph) { LOCKED; return count("graphs alive", -1), delete graph, CUDA_SUCCESS; }

CUresult cuModuleLoadDataEx(CUmodule *loaded, const void *image, unsigned, CUjit_option *, void **) {
  LOCKED;
  TRY(outside_capture());
  PLANTED;
  const ImageHeader &header = *(const ImageHeader *)image;
  if (memcmp(image, "cudasim", 8) || header.version / 1000 > driver_version() / 1000) return CUDA_ERROR_INVALID_IMAGE;
  if (header.is_ptx && header.version > driver_version()) return CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
  if (header.architecture > capability() || (!header.is_ptx && header.architecture / 10 != capability() / 10))
    return CUDA_ERROR_NO_BINARY_FOR_GPU;
  int file = memfd_create("module", MFD_CLOEXEC);
  if (write(file, &header + 1, header.bytes) < 0) return CUDA_ERROR_OUT_OF_MEMORY;
  void *library = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library) return refuse(CUDA_ERROR_INVALID_IMAGE, dlerror());
  count("modules alive");
  return *loaded = new CUmod_st{library, file, (SimModule *)dlsym(library, "sim_module")}, CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
  LOCKED;
  drain();
  for (CUfunction function : module->functions) delete function;
  dlclose(module->library), close(module->file), count("modules alive", -1);
  return delete module, CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  for (const SimKernel *kernel = module->module->kernels; kernel->name; kernel++)
    if (!strcmp(kernel->name, name)) return module->functions.push_back(*function = new CUfunc_st{module->module, kernel}), CUDA_SUCCESS;
  return CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncSetBlockShape(CUfunction, int, int, int) { return CUDA_SUCCESS; }

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned dynamic_shared, CUstream stream, void **, void **extra) {
  PLANTED;
  if (!extra || dynamic_shared) return refuse(CUDA_ERROR_NOT_SUPPORTED, "only packed parameters and static shared memory are simulated");
  size_t bytes = *(size_t *)extra[3], threads = size_t(bx) * by * bz;
  if (!gx || !gy || !gz || gx > 0x7FFFFFFF || gy > 65535 || gz > 65535 || !threads || threads > 1024 || bz > 64)
    return refuse(CUDA_ERROR_INVALID_VALUE, "the grid or block is outside the launch limits");
  if (bytes != function->kernel->parameter_bytes || bytes > (capability() < 70 ? 4096 : 32764)) return refuse(CUDA_ERROR_INVALID_VALUE, "the parameters do not match the kernel");
  Launch launch = {function->module, function->kernel, {gx, gy, gz}, {bx, by, bz}, std::string((char *)extra[1], bytes), HERE};
  return enqueue(stream, [launch] { count("kernels"), execute(launch); });
}

}  // extern "C"
