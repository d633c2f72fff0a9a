// A stand-in for libcuda.so.1, and for the few calls of the runtime that faulty.cu makes. It is compiled against
// cuda.h, so its functions have the driver's real names and types.
// Device memory cannot be touched by the host. Work on a stream waits until something waits for it, and work on the
// default stream is done at once. With HMM=1 in the environment, a kernel may read host memory.
#include <cuda.h>
#include <sys/mman.h>

#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <string>
#include <vector>

struct CUgraphNode_st {
  char const* name;
  std::vector<std::string> arguments;
  std::vector<void*> addresses;
};
static_assert(sizeof(CUDA_KERNEL_NODE_PARAMS) == 72 && offsetof(CUDA_KERNEL_NODE_PARAMS, kernelParams) == 40 &&
              offsetof(CUDA_KERNEL_NODE_PARAMS, kern) == 56, "gpu.h spells this out");
static_assert(CU_STREAM_NON_BLOCKING == 1 && CU_STREAM_CAPTURE_MODE_RELAXED == 2 && CUDA_ERROR_ILLEGAL_ADDRESS == 700 &&
              CU_POINTER_ATTRIBUTE_MEMORY_TYPE == 2 && CU_GRAPH_NODE_TYPE_KERNEL == 0, "and these");

static std::map<CUdeviceptr, size_t> allocations;
static std::vector<std::function<void()>> waiting;
static std::vector<CUgraphNode> nodes;
static bool capturing, invalidated;
static CUresult sticky;

static bool onDevice(CUdeviceptr address) {
  for (auto [start, size] : allocations)
    if (address - start < size) return true;
  return false;
}

static CUresult now(std::function<void()> work) {
  for (auto [start, size] : allocations) mprotect((void*)start, size, PROT_READ | PROT_WRITE);
  if (!sticky) work();
  for (auto [start, size] : allocations) mprotect((void*)start, size, PROT_NONE);
  return sticky;
}

static CUresult queue(void* stream, std::function<void()> work, CUgraphNode_st node = {}) {
  if (!stream) now(work);
  else if (capturing) nodes.push_back(new CUgraphNode_st(node));
  else waiting.push_back(work);
  return CUDA_SUCCESS;
}

void queueKernel(void* stream, char const* name, std::vector<std::string> arguments, std::function<void()> work) {
  queue(stream, [=] {
    for (std::string const& each : arguments)
      if (each.size() == 8 && !onDevice(*(CUdeviceptr*)each.data()) && !getenv("HMM")) sticky = CUDA_ERROR_ILLEGAL_ADDRESS;
    if (!sticky) work();
  }, {name, arguments});
}

#define OK return CUDA_SUCCESS
extern "C" {
CUresult cuInit(unsigned) { OK; }
CUresult cuDeviceGetCount(int* count) { *count = 1; OK; }
CUresult cuDeviceGet(CUdevice* device, int) { *device = 0; OK; }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { *context = nullptr; OK; }
CUresult cuCtxSetCurrent(CUcontext) { OK; }
CUresult cuStreamCreate(CUstream* stream, unsigned) { *stream = (CUstream)&waiting; OK; }
CUresult cuGetErrorName(CUresult error, char const** name) {
  *name = error == CUDA_ERROR_ILLEGAL_ADDRESS ? "CUDA_ERROR_ILLEGAL_ADDRESS" : "CUDA_ERROR_UNKNOWN";
  OK;
}
CUresult cuCtxSynchronize() {
  if (capturing) return invalidated = true, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  for (auto& work : waiting) now(work);
  return waiting.clear(), sticky;
}
CUresult cuStreamSynchronize(CUstream stream) { return stream ? cuCtxSynchronize() : sticky; }
CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  *address = (CUdeviceptr)mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return allocations[*address] = size, sticky;
}
CUresult cuMemFree(CUdeviceptr address) {
  munmap((void*)address, allocations[address]);
  return allocations.erase(address), sticky;
}
CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t size) { return now([=] { memset((void*)to, value, size); }); }
CUresult cuMemcpyHtoD(CUdeviceptr to, void const* from, size_t size) { return now([=] { memcpy((void*)to, from, size); }); }
CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t size) { return now([=] { memcpy(to, (void*)from, size); }); }
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return queue(stream, [=] { memcpy((void*)to, (void*)from, size); });
}
CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) { return queue(stream, [=] { function(data); }); }
CUresult cuPointerGetAttribute(void*, CUpointer_attribute, CUdeviceptr address) {
  return onDevice(address) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuStreamBeginCapture(CUstream, CUstreamCaptureMode) { capturing = true; OK; }
CUresult cuStreamEndCapture(CUstream, CUgraph* graph) {
  capturing = false, *graph = (CUgraph)&nodes;
  return invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}
CUresult cuGraphGetNodes(CUgraph, CUgraphNode* all, size_t* count) {
  if (all) std::copy(nodes.begin(), nodes.end(), all);
  *count = nodes.size();
  OK;
}
CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType* type) {
  *type = node->name ? CU_GRAPH_NODE_TYPE_KERNEL : CU_GRAPH_NODE_TYPE_MEMSET;
  OK;
}
CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS* launch) {
  for (std::string& each : node->arguments) node->addresses.push_back(each.data());
  launch->func = (CUfunction)node, launch->kernelParams = node->addresses.data();
  OK;
}
CUresult cuFuncGetParamInfo(CUfunction function, size_t place, size_t*, size_t* size) {
  if (place >= ((CUgraphNode)function)->arguments.size()) return CUDA_ERROR_INVALID_VALUE;
  *size = ((CUgraphNode)function)->arguments[place].size();
  OK;
}
CUresult cuFuncGetName(char const** name, CUfunction function) { *name = ((CUgraphNode)function)->name; OK; }

int cudaMalloc(void** pointer, size_t size) { return cuMemAlloc((CUdeviceptr*)pointer, size); }
int cudaFree(void* pointer) { return cuMemFree((CUdeviceptr)pointer); }
int cudaMemcpy(void* to, void const* from, size_t size, int) { return cuMemcpyDtoH(to, (CUdeviceptr)from, size); }
int cudaMemsetAsync(void* to, int value, size_t size, void* stream) { return queue(stream, [=] { memset(to, value, size); }); }
int cudaStreamSynchronize(void* stream) { return cuStreamSynchronize((CUstream)stream); }
int cudaDeviceSynchronize() { return cuCtxSynchronize(); }
}
