// Each peak's box and keypoints, from the maps of CenterNet's family.
#pragma once
#include "../../runtime/common.cuh"

namespace camloom {

struct GatherArgs {
  const void* sizes;
  const void* offsets;
  const void* points;
  i64 size_image, size_channel, size_row, size_column;
  i64 offset_image, offset_channel, offset_row, offset_column;
  i64 point_image, point_channel, point_row, point_column;
  const int* peak_x;
  const int* peak_y;
  const int* peak_channels;
  const float* peak_scores;
  const int* order;  // each slot's peak; or null, for all the peaks in turn
  float* boxes;
  float* scores;
  int* class_ids;
  float* keypoints;
  i64 batch, peaks, slots;
  int point_count, is_face;
  float stride_x, stride_y;
};

// One thread for each slot.
template <class T>
CAMLOOM_INLINE void gather_centers(const GatherArgs& a) {
  const i64 index = global_thread();
  if (index >= a.batch * a.slots) return;
  const i64 image = index / a.slots, peak = a.order ? a.order[index] : index % a.slots, at = image * a.peaks + peak;
  float *box = a.boxes + 4 * index, *keypoints = a.keypoints + 2 * a.point_count * index;
  if ((a.class_ids[index] = peak >= 0 ? a.peak_channels[at] : -1) < 0) {
    a.scores[index] = a.order ? 0 : -infinity();  // before NMS, a score that it ignores at any threshold
    for (int side = 0; side < 4; ++side) box[side] = 0;
    for (int value = 0; value < 2 * a.point_count; ++value) keypoints[value] = 0;
    return;
  }
  a.scores[index] = a.peak_scores[at];
  const int x = a.peak_x[at], y = a.peak_y[at];
  const T* sizes = (const T*)a.sizes + image * a.size_image + y * a.size_row + x * a.size_column;
  const T* offsets = (const T*)a.offsets + image * a.offset_image + y * a.offset_row + x * a.offset_column;
  const T* points = (const T*)a.points + image * a.point_image + y * a.point_row + x * a.point_column;
  for (int axis = 0; axis < 2; ++axis) {
    const int channel = axis ^ a.is_face;
    const float cell = axis ? y : x, stride = axis ? a.stride_y : a.stride_x;
    const float stored = widen(sizes[channel * a.size_channel]), size = (a.is_face ? expf(stored) : stored) * stride;
    const float low = (cell + widen(offsets[channel * a.offset_channel]) + 0.5f * a.is_face) * stride - size * 0.5f;
    box[axis] = low, box[2 + axis] = low + size;
    for (int point = 0; point < a.point_count; ++point) {
      const float shift = widen(points[(2 * point + channel) * a.point_channel]);
      keypoints[2 * point + axis] = a.is_face ? low + shift * size : (cell + shift) * stride;
    }
  }
}

CAMLOOM_KERNEL void camloom_gather_centers_f32(const GatherArgs a) { gather_centers<f32>(a); }
CAMLOOM_KERNEL void camloom_gather_centers_f16(const GatherArgs a) { gather_centers<f16>(a); }

}  // namespace camloom
