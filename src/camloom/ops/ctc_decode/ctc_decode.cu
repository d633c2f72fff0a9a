// Best-path CTC decoding. The first kernel writes each step's class and probability into the result, and the
// second collapses them in place.
#pragma once
#include "../ranking.cuh"

namespace camloom {

struct CtcArgs {
  const void* data;
  int* tokens;
  int* lengths;
  float* scores;
  float* token_scores;
  i64 sample_stride, step_stride, class_stride;
  i64 batch;
  int steps, classes, blank, softmax;
};

// One warp for each step. A step that is passed over gets the class -1.
template <class T>
CAMLOOM_INLINE void ctc_step(const CtcArgs& a) {
  u64 sample = global_thread() / 32;
  const i64 step = split(sample, a.steps);
  if (sample >= a.batch) return;
  const T* row = (const T*)a.data + i64(sample) * a.sample_stride + step * a.step_stride;
  u64 best = 0;
#pragma unroll 4
  for (int i = threadIdx.x % 32; i < a.classes; i += 32) {
    const float value = widen(row[i * a.class_stride]);
    best = max(best, make_key(value == value ? value : infinity(), i));
  }
  best = warp_max(best);
  const int token = is_finite(key_score(best)) ? key_index(best) : -1;
  float score = key_score(best);
  if (a.softmax && token >= 0 && token != a.blank) {
    float total = 0;
#pragma unroll 4
    for (int i = threadIdx.x % 32; i < a.classes; i += 32) total += expf(widen(row[i * a.class_stride]) - score);
    score = 1 / warp_sum(total);
  }
  if (threadIdx.x % 32 == 0) a.tokens[global_thread() / 32] = token, a.token_scores[global_thread() / 32] = score;
}

CAMLOOM_KERNEL void camloom_ctc_step_f32(const CtcArgs a) { ctc_step<f32>(a); }
CAMLOOM_KERNEL void camloom_ctc_step_f16(const CtcArgs a) { ctc_step<f16>(a); }

// One warp for each sample, 32 steps at a time.
CAMLOOM_KERNEL void camloom_ctc_collapse(const CtcArgs a) {
  const i64 sample = global_thread() / 32;
  if (sample >= a.batch) return;
  int* tokens = a.tokens + sample * a.steps;
  float* scores = a.token_scores + sample * a.steps;
  const int lane = threadIdx.x % 32;
  const u32 earlier = (1u << lane) - 1;
  int length = 0, last = a.blank;
  float total = 0;
  for (int first = 0; first < a.steps; first += 32) {
    const bool inside = first + lane < a.steps;
    const int token = inside ? tokens[first + lane] : -1;
    const float score = inside ? scores[first + lane] : 0;
    const u32 sound = __ballot_sync(kWholeWarp, token >= 0);
    const int before = __shfl_sync(kWholeWarp, token, 31 - __clz((sound & earlier) | 1));
    const bool gives = token >= 0 && token != a.blank && token != (sound & earlier ? before : last);
    const u32 giving = __ballot_sync(kWholeWarp, gives);
    __syncwarp();
    if (gives) {
      const int slot = length + __popc(giving & earlier);
      tokens[slot] = token, scores[slot] = score, total += score;
    }
    length += __popc(giving);
    if (sound) last = __shfl_sync(kWholeWarp, token, 31 - __clz(sound));
  }
  total = warp_sum(total);
  for (int slot = length + lane; slot < a.steps; slot += 32) tokens[slot] = -1, scores[slot] = 0;
  if (lane == 0) a.lengths[sample] = length, a.scores[sample] = total / max(length, 1);
}

}  // namespace camloom
