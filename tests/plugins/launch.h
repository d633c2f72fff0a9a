// A kernel's launch: a real one under nvcc, and otherwise a loop on the host, queued with driver.cpp.
#pragma once
#include <cuda_runtime_api.h>

#ifdef __CUDACC__
#define EACH(i, n) for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i = n)
#define LAUNCH(kernel, n, stream, ...) kernel<<<(n + 255) / 256, 256, 0, stream>>>(__VA_ARGS__)
#else
#include <functional>
#include <string>
#include <vector>

void queueKernel(void* stream, char const* name, std::vector<std::string> arguments, std::function<void()> work);

template <class... Arguments>
void launchOnHost(char const* name, void (*kernel)(Arguments...), void* stream, Arguments... arguments) {
  queueKernel(stream, name, {std::string(reinterpret_cast<char*>(&arguments), sizeof arguments)...},
              [=] { kernel(arguments...); });
}
#undef __global__
#define __global__
#define EACH(i, n) for (int i = 0; i < n; ++i)
#define LAUNCH(kernel, n, stream, ...) launchOnHost(#kernel, kernel, stream, __VA_ARGS__)
#endif
