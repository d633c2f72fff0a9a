// Small tables up to the GPU, and many copies within it. Kernel arguments may total 4096 bytes.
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

struct CopyArgs {
  i64 copies[480];  // source, target and size in bytes; blockIdx.y picks one
};

CAMLOOM_KERNEL void camloom_copy_many(const __grid_constant__ CopyArgs a) {
  const i64 source = a.copies[3 * blockIdx.y], target = a.copies[3 * blockIdx.y + 1];
  const i64 size = a.copies[3 * blockIdx.y + 2], step = i64(gridDim.x) * blockDim.x;
  const i64 vectors = (source | target) % 16 ? 0 : size / 16;
  for (i64 i = global_thread(); i < vectors; i += step) ((uint4*)target)[i] = ((const uint4*)source)[i];
  for (i64 i = vectors * 16 + global_thread(); i < size; i += step) ((u8*)target)[i] = ((const u8*)source)[i];
}

}  // namespace camloom
