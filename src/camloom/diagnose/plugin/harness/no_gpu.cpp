// Preloaded where there is no GPU. A plugin's constructor may copy its weights to the device, so CUDA's memory calls
// use the host's memory. That reaches only a plugin that links CUDA's runtime as a shared library. For any other call
// the runtime looks for the driver, and that is reported, so that what fails afterwards is not blamed on the plugin.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern "C" {

void* dlopen(char const* name, int flags) noexcept {
  if (name && strstr(name, "libcuda.so")) {
    fputs("camloom: the plugin needs a GPU\n", stderr);
    name = "/dev/null/libcuda.so";  // so that it fails in the usual way
  }
  return reinterpret_cast<void* (*)(char const*, int)>(dlsym(RTLD_NEXT, "dlopen"))(name, flags);
}

int cudaMalloc(void** pointer, size_t size) { return (*pointer = calloc(size + 1, 1)) ? 0 : 2; }
int cudaMallocHost(void** pointer, size_t size) { return cudaMalloc(pointer, size); }
int cudaHostAlloc(void** pointer, size_t size, unsigned) { return cudaMalloc(pointer, size); }
int cudaMallocManaged(void** pointer, size_t size, unsigned) { return cudaMalloc(pointer, size); }
int cudaFree(void* pointer) { return free(pointer), 0; }
int cudaFreeHost(void* pointer) { return cudaFree(pointer); }
int cudaMemcpy(void* to, void const* from, size_t size, int) {
  return to && from ? (memmove(to, from, size), 0) : !!size;
}
int cudaMemcpyAsync(void* to, void const* from, size_t size, int, void*) { return cudaMemcpy(to, from, size, 0); }
int cudaMemset(void* to, int value, size_t size) { return to ? (memset(to, value, size), 0) : !!size; }
int cudaMemsetAsync(void* to, int value, size_t size, void*) { return cudaMemset(to, value, size); }
int cudaDeviceSynchronize() { return 0; }
int cudaDeviceReset() { return 0; }  // NVIDIA's assertions call it before they abort
int cudaStreamSynchronize(void*) { return 0; }
int cudaGetLastError() { return 0; }
int cudaPeekAtLastError() { return 0; }
}
