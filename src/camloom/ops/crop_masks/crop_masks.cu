// Instance masks' logits: a warp finds each slot's window, one block gives each its place, and a thread fills each cell.
#include "../../runtime/common.cuh"

namespace camloom {

constexpr int kMaskBlock = 256;
constexpr int kMaskScanBlock = 1024;

struct MaskArgs {
  const void* planes;
  const void* weights;
  const float* boxes;
  const int* counts;
  const i64* indices;
  int* windows;
  i64* starts;
  float* logits;
  i64 plane_image, plane_channel, plane_row, plane_column;
  i64 weight_image, weight_row, weight_channel;
  i64 capacity, total, slots, choices;
  int channels, height, width, has_weights, half_weights;
  float across, down;
};

CAMLOOM_INLINE i64 mask_index(const MaskArgs& a, i64 slot) { return a.indices ? a.indices[slot] : slot % a.slots; }

CAMLOOM_INLINE int mask_cell(float position, float scale, int margin, int size) {
  return int(fminf(fmaxf(floorf(position * scale) + margin, 0.f), float(size)));
}

CAMLOOM_INLINE int mask_area(const MaskArgs& a, i64 slot) {
  const int* window = a.windows + 4 * slot;
  return (window[2] - window[0]) * (window[3] - window[1]);
}

// All of a warp's threads have the same slot, and so take the same branches.
template <class T>
CAMLOOM_INLINE void mask_windows(const MaskArgs& a) {
  const i64 slot = global_thread() / 32;
  if (slot >= a.total) return;
  const int lane = threadIdx.x % 32;
  const i64 image = slot / a.slots, index = mask_index(a, slot);
  const float* box = a.boxes + 4 * slot;
  int left = 0, top = 0, right = 0, bottom = 0;
  const bool is_used = slot % a.slots < a.counts[image] && index >= 0 && index < a.choices;
  if (is_used && is_finite(box[0]) && is_finite(box[1]) && is_finite(box[2]) && is_finite(box[3])) {
    if (a.has_weights) {
      left = mask_cell(box[0], a.across, -1, a.width), right = mask_cell(box[2], a.across, 2, a.width);
      top = mask_cell(box[1], a.down, -1, a.height), bottom = mask_cell(box[3], a.down, 2, a.height);
    } else {
      const T* plane = (const T*)a.planes + image * a.plane_image + index * a.plane_channel;
      left = a.width, top = a.height;
#pragma unroll 8
      for (int cell = lane; cell < a.height * a.width; cell += 32) {
        const int y = cell / a.width, x = cell - y * a.width;
        if (widen(plane[y * a.plane_row + x * a.plane_column]) > 0.f) {
          left = min(left, x - 1), top = min(top, y - 1), right = max(right, x + 2), bottom = max(bottom, y + 2);
        }
      }
      left = max(-warp_max(-left), 0), top = max(-warp_max(-top), 0);
      right = min(warp_max(right), a.width), bottom = min(warp_max(bottom), a.height);
    }
  }
  if (left >= right || top >= bottom) left = top = right = bottom = 0;
  if (lane < 4) a.windows[4 * slot + lane] = lane == 0 ? left : lane == 1 ? top : lane == 2 ? right : bottom;
}

// Each thread sums a stretch of slots, and the block sums those sums.
CAMLOOM_KERNEL void __launch_bounds__(kMaskScanBlock) camloom_mask_starts(const MaskArgs a) {
  __shared__ i64 sums[kMaskScanBlock];
  const int thread = threadIdx.x;
  const i64 first = a.total * thread / kMaskScanBlock, last = a.total * (thread + 1) / kMaskScanBlock;
  i64 own = 0;
  for (i64 slot = first; slot < last; ++slot) own += mask_area(a, slot);
  sums[thread] = own;
  __syncthreads();
  for (int step = 1; step < kMaskScanBlock; step *= 2) {
    const i64 earlier = thread >= step ? sums[thread - step] : 0;
    __syncthreads();
    sums[thread] += earlier;
    __syncthreads();
  }
  i64 at = sums[thread] - own;
  for (i64 slot = first; slot < last; ++slot) {
    a.starts[slot] = at;
    at += mask_area(a, slot);
  }
  if (thread == kMaskScanBlock - 1) a.starts[a.total] = at;
}

// Neighbouring threads write neighbouring cells, once each, so `logits` may be pinned memory of the host.
template <class T>
CAMLOOM_INLINE void mask_fill(const MaskArgs& a) {
  const i64 cells = min(a.starts[a.total], a.capacity);
  for (i64 cell = global_thread(); cell < cells; cell += i64(gridDim.x) * blockDim.x) {
    i64 slot = 0, beyond = a.total;  // starts[slot] <= cell < starts[beyond]
    while (beyond - slot > 1) {
      const i64 middle = (slot + beyond) / 2;
      if (a.starts[middle] <= cell) slot = middle;
      else beyond = middle;
    }
    const int* window = a.windows + 4 * slot;
    const int within = int(cell - a.starts[slot]), width = window[2] - window[0];
    const int y = window[1] + within / width, x = window[0] + within % width;
    const i64 image = slot / a.slots, index = mask_index(a, slot);
    const T* source = (const T*)a.planes + image * a.plane_image + y * a.plane_row + x * a.plane_column;
    float sum = 0.f;
    if (a.has_weights) {
      const i64 row = image * a.weight_image + index * a.weight_row;
#pragma unroll 8
      for (int channel = 0; channel < a.channels; ++channel) {
        const i64 at = row + channel * a.weight_channel;
        const float weight = a.half_weights ? widen(((const f16*)a.weights)[at]) : ((const f32*)a.weights)[at];
        sum += weight * widen(source[channel * a.plane_channel]);
      }
    } else {
      sum = widen(source[index * a.plane_channel]);
    }
    a.logits[cell] = sum;
  }
}

CAMLOOM_KERNEL void camloom_mask_windows_f32(const MaskArgs a) { mask_windows<f32>(a); }
CAMLOOM_KERNEL void camloom_mask_windows_f16(const MaskArgs a) { mask_windows<f16>(a); }
CAMLOOM_KERNEL void camloom_mask_fill_f32(const MaskArgs a) { mask_fill<f32>(a); }
CAMLOOM_KERNEL void camloom_mask_fill_f16(const MaskArgs a) { mask_fill<f16>(a); }

}  // namespace camloom
