// Running enqueue on a GPU. The driver is loaded by name, so the plugin may bring any version of CUDA's runtime.
#pragma once
#include <cuda_runtime_api.h>
#include <cxxabi.h>
#include <dlfcn.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "wire.h"

namespace harness {

using Address = unsigned long long;
static bool hasGpu;

static void* driver() {
  static void* library = dlopen("libcuda.so.1", RTLD_NOW);
  return library;
}

// The arguments must have exactly the types that the driver declares. Gives a CUresult.
template <class... Arguments>
static int tryCuda(char const* name, Arguments... arguments) {
  constexpr int kNotFound = 500;
  void* function = driver() ? dlsym(driver(), name) : nullptr;
  return function ? reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) : kNotFound;
}

static std::string errorName(int status) {
  char const* name = nullptr;
  tryCuda("cuGetErrorName", status, &name);
  return name ? name : "CUDA error " + std::to_string(status);
}

template <class... Arguments>
static void cuda(char const* name, Arguments... arguments) {
  if (int status = tryCuda(name, arguments...)) throw Fault{"unrun", std::string(name) + " gives " + errorName(status)};
}

// Waits for the GPU. An error that shows now comes from the plugin's work.
static void settle() {
  if (int status = tryCuda("cuCtxSynchronize")) throw Fault{"address", errorName(status)};
}

// A stream in the primary context, which the runtime uses too. The default stream does not wait for it.
static cudaStream_t stream() {
  static cudaStream_t made;
  if (made) return made;
  constexpr unsigned kNonBlocking = 1;
  int device;
  void* context;
  cuda("cuInit", 0u);
  cuda("cuDeviceGet", &device, 0);
  cuda("cuDevicePrimaryCtxRetain", &context, device);
  cuda("cuCtxSetCurrent", context);
  cuda("cuStreamCreate", &made, kNonBlocking);
  return made;
}

struct DeviceMemory {
  Address start = 0;
  size_t size;

  explicit DeviceMemory(size_t bytes) : size(bytes) {
    cuda("cuMemAlloc_v2", &start, size);
    forbidden.push_back({uintptr_t(start), size, "device"});
  }
  DeviceMemory(DeviceMemory const&) = delete;
  ~DeviceMemory() { tryCuda("cuMemFree_v2", start); }

  void* at(size_t offset) const { return reinterpret_cast<void*>(start + offset); }
  void fill(unsigned char value) { cuda("cuMemsetD8_v2", start, value, size); }
  void copyOnStream(size_t to, size_t from, size_t bytes) {
    cuda("cuMemcpyDtoDAsync_v2", Address(start + to), Address(start + from), bytes, stream());
  }
  Bytes read(size_t offset, size_t count) const {
    Bytes bytes(count, '\0');
    cuda("cuMemcpyDtoH_v2", &bytes[0], Address(start + offset), count);
    return bytes;
  }
};

// Holds the stream up until `open`. It gives way after a while, since enqueue may itself wait for the stream.
struct Gate {
  static std::atomic<bool>& isOpen() {
    static std::atomic<bool> flag;
    return flag;
  }
  static void wait(void*) {
    for (int ms = 0; ms < 300 && !isOpen(); ++ms) usleep(1000);
  }
  static void close() {
    isOpen() = false;
    cuda("cuLaunchHostFunc", stream(), &Gate::wait, static_cast<void*>(nullptr));
  }
  static void open() {  // once the work that went to other streams has had its turn
    tryCuda("cuStreamSynchronize", cudaStream_t(nullptr));
    usleep(10000);
    isOpen() = true;
  }
};

// Ordinary memory of this process, which CUDA knows nothing of.
static bool isPageable(Address address) {
  constexpr int kMemoryType = 2;
  uint64_t type = 0;
  if (address >> 32 == 0 || (!tryCuda("cuPointerGetAttribute", &type, kMemoryType, address) && type)) return false;
  FILE* maps = fopen("/proc/self/maps", "r");
  if (!maps) return false;
  bool found = false;
  char line[4400], access[5];
  for (Address low, high; !found && fgets(line, sizeof line, maps);)
    found = sscanf(line, "%llx-%llx %4s", &low, &high, access) == 3 && low <= address && address < high &&
            access[0] == 'r' && !strstr(line, "/dev/");
  fclose(maps);
  return found;
}

struct KernelNode {  // CUDA_KERNEL_NODE_PARAMS_v2
  void* function;
  unsigned grid[3], block[3], sharedBytes;
  void **arguments, **extra;
  void *kernel, *context;
};

// Replies with how many kernels could be read, and then the name and place of each host pointer among their arguments.
// On a system with HMM or ATS a kernel can read host memory, so running it would not show this fault.
static void putHostPointers(void* graph) {
  size_t count = 0;
  tryCuda("cuGraphGetNodes", graph, static_cast<void**>(nullptr), &count);
  std::vector<void*> nodes(count);
  if (count && tryCuda("cuGraphGetNodes", graph, nodes.data(), &count)) nodes.clear();
  std::vector<std::string> names;
  std::vector<size_t> places;
  int read = 0;
  for (void* node : nodes) {
    constexpr int kKernel = 0;
    int type = -1;
    KernelNode launch = {};
    if (tryCuda("cuGraphNodeGetType", node, &type) || type != kKernel) continue;
    if (tryCuda("cuGraphKernelNodeGetParams_v2", node, &launch) || !launch.arguments) continue;
    size_t offset, size, place = 0;
    bool isFunction = launch.function && !tryCuda("cuFuncGetParamInfo", launch.function, place, &offset, &size);
    void* handle = isFunction || !launch.kernel ? launch.function : launch.kernel;
    char const* describe = isFunction ? "cuFuncGetParamInfo" : "cuKernelGetParamInfo";
    for (; handle && !tryCuda(describe, handle, place, &offset, &size); ++place) {
      Address value = 0;
      if (size == sizeof value) memcpy(&value, launch.arguments[place], size);
      if (!isPageable(value)) continue;
      char const* name = nullptr;
      tryCuda(isFunction ? "cuFuncGetName" : "cuKernelGetName", &name, handle);
      names.push_back(name ? name : "");
      places.push_back(place);
    }
    read += place > 0;
  }
  putNumber(read);
  for (size_t i = 0; i < names.size(); ++i) {
    char* plain = abi::__cxa_demangle(names[i].c_str(), nullptr, nullptr, nullptr);
    putText(plain ? plain : names[i].c_str());
    putNumber(places[i]);
    free(plain);
  }
}

}  // namespace harness
