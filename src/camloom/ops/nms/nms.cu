// Exact greedy NMS, one block for each image.
//
// Candidates come best first in chunks of one for each thread. A candidate meets only boxes that were kept, so
// the work is candidates x max_detections at worst, with no N x N mask, and it stops when the result is full.
#pragma once
#include "candidates.cuh"

namespace camloom {

struct GatherArgs {
  const void* box_data;
  const void* score_data;
  const void* class_data;  // or null
  int* found;
  u64* keys;
  float4* row_boxes;
  i64* row_classes;
  i64 box_image, box_row, box_column, score_image, score_row, class_image, class_row;  // strides
  i64 batch;
  int rows, class_bytes;
  float threshold;
};

template <class T>
CAMLOOM_INLINE void gather(const GatherArgs& a) {
  if (global_thread() >= a.batch * a.rows) return;
  const i64 image = global_thread() / a.rows, row = global_thread() % a.rows;
  const float score = widen(((const T*)a.score_data)[image * a.score_image + row * a.score_row]);
  if (!(score >= a.threshold)) return;
  const T* box = (const T*)a.box_data + image * a.box_image + row * a.box_row;
  const i64 at = image * a.class_image + row * a.class_row, step = a.box_column;
  const i64 label = !a.class_data ? 0 : a.class_bytes == 8 ? ((const i64*)a.class_data)[at] : ((const int*)a.class_data)[at];
  offer(a, image, row, score, label, {widen(box[0]), widen(box[step]), widen(box[2 * step]), widen(box[3 * step])});
}

CAMLOOM_KERNEL void camloom_nms_gather_f32(const GatherArgs a) { gather<f32>(a); }
CAMLOOM_KERNEL void camloom_nms_gather_f16(const GatherArgs a) { gather<f16>(a); }

struct Candidate {
  float4 box;
  i64 group;
};

struct SuppressArgs {
  const int* found;
  const u64* keys;
  const float4* row_boxes;
  const i64* row_classes;
  Candidate* kept;  // [batch, min(rows, capacity)]
  int* indices;
  int* counts;
  float* boxes;  // null if only indices are wanted
  float* scores;
  int* class_ids;
  const float* ious;  // for the first `listed_ious` classes
  int listed_ious, rows, capacity, agnostic;
  float iou_threshold;
};

// The _rn intrinsics are never fused into multiply-adds, so the CPU gets the very same IoU.
CAMLOOM_INLINE float area(float4 box) { return __fmul_rn(box.z - box.x, box.w - box.y); }

CAMLOOM_INLINE bool covers(float4 a, float4 b, float limit) {
  const float width = fminf(a.z, b.z) - fmaxf(a.x, b.x), height = fminf(a.w, b.w) - fmaxf(a.y, b.y);
  if (!(width > 0 && height > 0)) return false;
  const float shared = __fmul_rn(width, height);
  return __fdiv_rn(shared, __fsub_rn(__fadd_rn(area(a), area(b)), shared)) > limit;
}

CAMLOOM_INLINE void report(const SuppressArgs& a, int slot, int row, float score, int label, float4 box) {
  const i64 at = i64(blockIdx.x) * a.capacity + slot;
  a.indices[at] = row;
  if (!a.boxes) return;
  a.scores[at] = score;
  a.class_ids[at] = label;
  a.boxes[4 * at] = box.x, a.boxes[4 * at + 1] = box.y, a.boxes[4 * at + 2] = box.z, a.boxes[4 * at + 3] = box.w;
}

// Which lanes of a warp survive each other. `rivals` marks the earlier lanes that cover this lane's box.
CAMLOOM_INLINE u32 settle_warp(bool alive, u32 rivals) {
  u32 survivors = __ballot_sync(kWholeWarp, alive);
  for (u32 open = __ballot_sync(kWholeWarp, alive && (rivals & survivors)); open; open &= open - 1) {
    const int lane = __ffs(open) - 1;
    if (__shfl_sync(kWholeWarp, rivals, lane) & survivors) survivors &= ~(1u << lane);
  }
  return survivors;
}

struct Chunk {
  float4 boxes[kChunk];
  i64 groups[kChunk];
  u32 survivors[kChunk / 32];

  // Which of the 32 entries from `first` on, among those in `wanted`, cover a candidate.
  CAMLOOM_INLINE u32 covering(int first, u32 wanted, const Candidate& mine, float limit) const {
    u32 alike = 0, found = 0;
#pragma unroll
    for (int i = 0; i < 32; ++i) alike |= u32(groups[first + i] == mine.group) << i;
    for (alike &= wanted; alike; alike &= alike - 1) {
      const int i = __ffs(alike) - 1;
      found |= u32(covers(boxes[first + i], mine.box, limit)) << i;
    }
    return found;
  }

  CAMLOOM_INLINE void hold(const Candidate& candidate) {
    __syncthreads();
    boxes[threadIdx.x] = candidate.box, groups[threadIdx.x] = candidate.group;
    __syncthreads();
  }
};

CAMLOOM_KERNEL void __launch_bounds__(kChunk) camloom_suppress(const SuppressArgs a) {
  __shared__ Ranking ranking;
  __shared__ Chunk chunk;
  const int thread = threadIdx.x, lane = thread % 32, warp = thread / 32;
  const i64 first = i64(blockIdx.x) * a.rows;
  Candidate* kept = a.kept + i64(blockIdx.x) * min(a.rows, a.capacity);
  int count = 0;
  for (Walk walk(a.keys + first, a.found[blockIdx.x]); walk.left > 0 && count < a.capacity;) {
    u64 key;
    const int taken = walk.next(ranking, key);
    bool alive = thread < taken;
    const i64 label = alive ? a.row_classes[first + key_index(key)] : 0;
    const Candidate mine = {alive ? a.row_boxes[first + key_index(key)] : float4{}, a.agnostic ? 0 : label};
    const float limit = u64(label) < u64(a.listed_ious) ? a.ious[label] : a.iou_threshold;

    for (int start = 0; start < count; start += kChunk) {  // the boxes kept from earlier chunks
      const int held = min(count - start, kChunk);
      chunk.hold(thread < held ? kept[start + thread] : Candidate{});
      for (int i = 0; i < held && alive; i += 32) alive = !chunk.covering(i, kWholeWarp, mine, limit);
    }

    chunk.hold(mine);
    const u32 earlier = (1u << lane) - 1;
    const u32 rivals = alive ? chunk.covering(32 * warp, earlier, mine, limit) : 0;
    int slot = -1;
    for (int turn = 0; 32 * turn < taken && count < a.capacity; ++turn) {
      if (warp == turn) {
        const u32 survivors = settle_warp(alive, rivals);
        if (survivors >> lane & 1) slot = count + __popc(survivors & earlier);
        if (lane == 0) chunk.survivors[turn] = survivors;
      }
      __syncthreads();
      const u32 survivors = chunk.survivors[turn];
      if (warp > turn && alive && survivors) alive = !chunk.covering(32 * turn, survivors, mine, limit);
      count += __popc(survivors);
    }
    if (slot >= 0 && slot < a.capacity) {
      kept[slot] = mine;
      report(a, slot, key_index(key), key_score(key), label, mine.box);
    }
  }
  count = min(count, a.capacity);
  if (thread == 0) a.counts[blockIdx.x] = count;
  for (int slot = count + thread; slot < a.capacity; slot += kChunk) report(a, slot, -1, 0.f, -1, float4{});
}

}  // namespace camloom
