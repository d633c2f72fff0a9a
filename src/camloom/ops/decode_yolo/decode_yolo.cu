// Scores every row of a YOLO output and lists those that pass, for camloom_suppress. One thread owns each row.
#pragma once
#include "../nms/candidates.cuh"

namespace camloom {

constexpr int kScanBlock = 128;

struct ScanArgs {
  const void* box_data;  // these three point into the first row; see layouts.py
  const void* score_data;
  const void* objectness_data;
  const float* thresholds;  // for the first `listed` classes
  int* found;
  u64* keys;
  float4* row_boxes;
  i64* row_classes;
  i64 image_step, row_step, column_step;
  int rows, score_count, grid_height, grid_width, listed;
  float other_threshold, lowest_threshold;
};

struct Best {
  float score = -infinity();
  int label = 0;
  float poison = 0;  // becomes NaN once NaN or infinity is seen

  CAMLOOM_INLINE void see(float value, int column) {
    poison = fmaf(value, 0.f, poison);
    if (value > score) score = value, label = column;
  }
};

// Neighbouring threads read neighbouring rows: right when a column is contiguous, as in YOLOv8.
template <class T>
CAMLOOM_INLINE Best best_by_thread(const ScanArgs& a, const T* scores) {
  Best best;
#pragma unroll 16
  for (int column = 0; column < a.score_count; ++column) best.see(widen(scores[column * a.column_step]), column);
  return best;
}

// The warp reads one wanted row at a time: right when a row is contiguous, as in YOLOv5.
template <class T>
CAMLOOM_INLINE Best best_by_warp(const ScanArgs& a, const T* scores, bool wanted) {
  const int lane = threadIdx.x % 32;
  Best mine;
  for (u32 todo = __ballot_sync(kWholeWarp, wanted); todo; todo &= todo - 1) {
    const int owner = __ffs(todo) - 1;
    const T* row = scores + (owner - lane) * a.row_step;
    Best best;
    for (int column = lane; column < a.score_count; column += 32) best.see(widen(row[column]), column);
    if (__any_sync(kWholeWarp, best.poison != 0)) best.poison = 1;
    for (int step = 16; step > 0; step /= 2) {
      const float score = __shfl_xor_sync(kWholeWarp, best.score, step);
      const int label = __shfl_xor_sync(kWholeWarp, best.label, step);
      if (score > best.score || (score == best.score && label < best.label)) best.score = score, best.label = label;
    }
    if (lane == owner) mine = best;
  }
  return mine;
}

// YOLOX gives a centre relative to its grid cell, and the logarithm of a size in cells.
CAMLOOM_INLINE float4 leave_grid(const ScanArgs& a, int row, float4 box) {
  for (int stride = 8;; stride *= 2) {
    const int across = (a.grid_width + stride - 1) / stride, cells = across * ((a.grid_height + stride - 1) / stride);
    if (row < cells)
      return {(box.x + row % across) * stride, (box.y + row / across) * stride, expf(box.z) * stride, expf(box.w) * stride};
    row -= cells;
  }
}

CAMLOOM_INLINE float4 to_corners(float4 box) {
  const float half_width = __fmul_rn(box.z, .5f), half_height = __fmul_rn(box.w, .5f);
  return {box.x - half_width, box.y - half_height, box.x + half_width, box.y + half_height};
}

template <class T>
CAMLOOM_INLINE void scan(const ScanArgs& a) {
  const int tiles = (a.rows + kScanBlock - 1) / kScanBlock;
  const int image = blockIdx.x / tiles, row = blockIdx.x % tiles * kScanBlock + threadIdx.x;
  const i64 at = image * a.image_step + row * a.row_step, step = a.column_step;
  bool wanted = row < a.rows;
  float objectness = 1;
  if (wanted && a.objectness_data) {
    objectness = widen(((const T*)a.objectness_data)[at]);
    wanted = objectness >= a.lowest_threshold;
  }
  const T* scores = (const T*)a.score_data + at;
  Best best;
  if (step == 1 && a.score_count > 4) best = best_by_warp(a, scores, wanted);
  else if (wanted) best = best_by_thread(a, scores);
  if (!wanted || best.poison != 0) return;

  const float score = best.score * objectness;
  const float threshold = best.label < a.listed ? a.thresholds[best.label] : a.other_threshold;
  if (!(score >= threshold) || (a.objectness_data && !(objectness >= threshold))) return;
  const T* fields = (const T*)a.box_data + at;
  float4 box = {widen(fields[0]), widen(fields[step]), widen(fields[2 * step]), widen(fields[3 * step])};
  if (a.grid_width) box = leave_grid(a, row, box);
  offer(a, image, row, score, best.label, to_corners(box));
}

CAMLOOM_KERNEL void __launch_bounds__(kScanBlock) camloom_yolo_scan_f32(const ScanArgs a) { scan<f32>(a); }
CAMLOOM_KERNEL void __launch_bounds__(kScanBlock) camloom_yolo_scan_f16(const ScanArgs a) { scan<f16>(a); }

// Rows that already have one score and one class id.
struct RecordArgs {
  const void* box_data;
  const void* score_data;
  const void* class_data;
  const void* objectness_data;  // these two step like the boxes, and may be null
  const void* count_data;
  const float* thresholds;
  int* found;
  u64* keys;
  float4* row_boxes;
  i64* row_classes;
  i64 box_image, box_row, box_column, score_image, score_row, class_image, class_row;
  int rows, corners, class_count, listed;
  float other_threshold;
};

template <class T>
CAMLOOM_INLINE void scan_record(const RecordArgs& a) {
  const int tiles = (a.rows + kScanBlock - 1) / kScanBlock;
  const int image = blockIdx.x / tiles, row = blockIdx.x % tiles * kScanBlock + threadIdx.x;
  if (row >= a.rows || (a.count_data && !(row + 1 <= widen(((const T*)a.count_data)[image * a.box_image])))) return;
  const float label = widen(((const T*)a.class_data)[image * a.class_image + row * a.class_row]);
  if (!(label >= 0 && label < a.class_count)) return;
  const i64 at = image * a.box_image + row * a.box_row, step = a.box_column;
  const float threshold = int(label) < a.listed ? a.thresholds[int(label)] : a.other_threshold;
  float score = widen(((const T*)a.score_data)[image * a.score_image + row * a.score_row]);
  if (a.objectness_data) {
    const float objectness = widen(((const T*)a.objectness_data)[at]);
    if (!(objectness >= threshold)) return;
    score *= objectness;
  }
  if (!(score >= threshold)) return;
  const T* fields = (const T*)a.box_data + at;
  const float4 box = {widen(fields[0]), widen(fields[step]), widen(fields[2 * step]), widen(fields[3 * step])};
  offer(a, image, row, score, int(label), a.corners ? box : to_corners(box));
}

CAMLOOM_KERNEL void __launch_bounds__(kScanBlock) camloom_yolo_records_f32(const RecordArgs a) { scan_record<f32>(a); }
CAMLOOM_KERNEL void __launch_bounds__(kScanBlock) camloom_yolo_records_f16(const RecordArgs a) { scan_record<f16>(a); }

}  // namespace camloom
