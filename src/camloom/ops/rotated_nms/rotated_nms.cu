// Exact greedy NMS of rotated boxes, one block for each image. cpu.py says how the shared area is found.
#include "../ranking.cuh"

namespace camloom {

struct RotatedArgs {
  const float* box_data;
  const float* score_data;
  const i64* class_data;  // or null
  int* found;
  u64* keys;
  int* indices;
  int* counts;
  i64 batch;
  int rows, capacity;
  float threshold, iou_threshold;
};

CAMLOOM_KERNEL void camloom_rotated_gather(const RotatedArgs a) {
  const i64 at = global_thread();
  if (at >= a.batch * a.rows) return;
  const float score = a.score_data[at];
  bool is_wanted = score >= a.threshold && is_finite(score);
  for (int i = 0; i < 5 && is_wanted; ++i) is_wanted = is_finite(a.box_data[5 * at + i]);
  if (is_wanted) a.keys[at - at % a.rows + atomicAdd(&a.found[at / a.rows], 1)] = make_key(score, at % a.rows);
}

struct Rotated {
  float x, y, half_width, half_height, cosine, sine;
  i64 group;
};

CAMLOOM_INLINE Rotated rotated_at(const RotatedArgs& a, i64 at) {
  const float* box = a.box_data + 5 * at;
  Rotated rotated = {box[0], box[1], fmaxf(box[2], 0.f) / 2, fmaxf(box[3], 0.f) / 2};
  sincospif(box[4] * 0.318309886f, &rotated.sine, &rotated.cosine);
  rotated.group = a.class_data ? a.class_data[at] : 0;
  return rotated;
}

CAMLOOM_INLINE float within(float value, float limit) { return fminf(fmaxf(value, -limit), limit); }

CAMLOOM_INLINE float beside_edge(float2 from, float2 to, float across, float down) {
  const float y0 = within(from.y, down), y1 = within(to.y, down);
  if (y0 == y1) return 0.f;
  const float slope = (to.x - from.x) / (to.y - from.y);
  const float x0 = from.x + slope * (y0 - from.y), x1 = from.x + slope * (y1 - from.y);
  const float low = fminf(x0, x1), high = fmaxf(x0, x1), left = within(low, across), right = within(high, across);
  if (low == high) return (y1 - y0) * left;
  const float beyond = fmaxf(high - fmaxf(low, across), 0.f) - fmaxf(fminf(high, -across) - low, 0.f);
  return (y1 - y0) * ((right - left) * (right + left) / 2 + across * beyond) / (high - low);
}

CAMLOOM_INLINE bool covers(const Rotated& a, const Rotated& b, float limit) {
  const float dx = b.x - a.x, dy = b.y - a.y, reach = a.half_width + a.half_height + b.half_width + b.half_height;
  if (a.group != b.group || dx * dx + dy * dy > reach * reach) return false;
  const float x = dx * a.cosine + dy * a.sine, y = dy * a.cosine - dx * a.sine;
  const float cosine = b.cosine * a.cosine + b.sine * a.sine, sine = b.sine * a.cosine - b.cosine * a.sine;
  const float2 u = {b.half_width * cosine, b.half_width * sine}, v = {-b.half_height * sine, b.half_height * cosine};
  const float2 corners[4] = {{x + u.x + v.x, y + u.y + v.y}, {x - u.x + v.x, y - u.y + v.y},
                             {x - u.x - v.x, y - u.y - v.y}, {x + u.x - v.x, y + u.y - v.y}};
  float shared = 0.f;
#pragma unroll
  for (int i = 0; i < 4; ++i) shared += beside_edge(corners[i], corners[(i + 1) % 4], a.half_width, a.half_height);
  const float own = 4 * a.half_width * a.half_height, other = 4 * b.half_width * b.half_height;
  shared = fminf(shared, fminf(own, other));
  return shared > fmaxf(limit, 1e-5f) * (own + other - shared);
}

CAMLOOM_KERNEL void __launch_bounds__(kChunk) camloom_rotated_suppress(const RotatedArgs a) {
  __shared__ Ranking ranking;
  __shared__ Rotated winner;
  __shared__ u32 living[kChunk / 32];
  const int thread = threadIdx.x;
  const i64 first = i64(blockIdx.x) * a.rows;
  int* kept = a.indices + i64(blockIdx.x) * a.capacity;
  int count = 0;

  for (Walk walk(a.keys + first, a.found[blockIdx.x]); walk.left > 0 && count < a.capacity;) {
    u64 key;
    bool alive = thread < walk.next(ranking, key);
    const Rotated mine = alive ? rotated_at(a, first + key_index(key)) : Rotated{};
    for (int slot = 0; slot < count && alive; ++slot) alive = !covers(rotated_at(a, first + kept[slot]), mine, a.iou_threshold);

    while (count < a.capacity) {
      const u32 lanes = __ballot_sync(kWholeWarp, alive);
      if (thread % 32 == 0) living[thread / 32] = lanes;
      __syncthreads();
      const u32 warps = __ballot_sync(kWholeWarp, living[thread % 32] != 0);
      if (!warps) break;
      const int warp = __ffs(warps) - 1;
      if (thread == 32 * warp + __ffs(living[warp]) - 1) winner = mine, kept[count] = key_index(key), alive = false;
      __syncthreads();
      ++count;
      alive = alive && !covers(winner, mine, a.iou_threshold);
    }
  }
  if (thread == 0) a.counts[blockIdx.x] = count;
  for (int slot = count + thread; slot < a.capacity; slot += kChunk) kept[slot] = -1;
}

}  // namespace camloom
