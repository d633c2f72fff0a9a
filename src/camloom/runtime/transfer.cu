// Small tables up to the GPU, and zeros. Kernel arguments may total 4096 bytes.
#include "common.cuh"

namespace camloom {

struct UploadArgs {
  int* target;
  int count;
  int words[1020];
};

CAMLOOM_KERNEL void camloom_upload(const __grid_constant__ UploadArgs a) {
  for (int i = threadIdx.x; i < a.count; i += blockDim.x) a.target[i] = a.words[i];
}

struct ClearArgs {
  int* target;
  i64 count;
};

CAMLOOM_KERNEL void camloom_clear(const ClearArgs a) {
  const i64 i = global_thread();
  if (i < a.count) a.target[i] = 0;
}

}  // namespace camloom
