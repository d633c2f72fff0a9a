// Walking a list of candidates best first, a block-sized chunk at a time, without sorting all of it.
//
// A candidate is a 64-bit key: its score, mapped to an unsigned integer of the same order, above its inverted
// index. Keys are unique and a larger one is better, so ties go to the lower index whatever the list's order.
#pragma once
#include "../runtime/common.cuh"

namespace camloom {

constexpr int kChunk = 1024;  // also the size of a block that ranks
constexpr int kDigitBits = 10;  // one histogram bin for each thread

CAMLOOM_INLINE u32 ordered_bits(float score) {
  const u32 bits = __float_as_uint(__fadd_rn(score, 0.f));  // -0 becomes +0
  return bits ^ (bits >> 31 ? 0xffffffffu : 0x80000000u);
}
CAMLOOM_INLINE float ordered_score(u32 bits) { return __uint_as_float(bits ^ (bits >> 31 ? 0x80000000u : 0xffffffffu)); }
CAMLOOM_INLINE u64 make_key(float score, u32 index) { return u64(ordered_bits(score)) << 32 | u32(~index); }
CAMLOOM_INLINE float key_score(u64 key) { return ordered_score(u32(key >> 32)); }
CAMLOOM_INLINE u32 key_index(u64 key) { return ~u32(key); }

struct Ranking {
  u64 keys[kChunk];
  int bins[kChunk];
  int warp_sums[32];
  int count, digit, above;
};

// The sum of `value` over this thread and all before it.
CAMLOOM_INLINE int running_sum(Ranking& shared, int value) {
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  for (int step = 1; step < 32; step *= 2) {
    const int earlier = __shfl_up_sync(kWholeWarp, value, step);
    if (lane >= step) value += earlier;
  }
  if (lane == 31) shared.warp_sums[warp] = value;
  __syncthreads();
  for (int i = 0; i < warp; ++i) value += shared.warp_sums[i];
  return value;
}

// A floor such that between `enough` and kChunk keys lie in [floor, ceiling). More than kChunk are below ceiling.
CAMLOOM_INLINE u64 find_floor(Ranking& shared, const u64* keys, int count, u64 ceiling, int enough) {
  u64 prefix = 0;
  int taken = 0;
  for (int known = 64;;) {  // the bits from `known` upwards are settled
    const int shift = max(known - kDigitBits, 0);
    shared.bins[threadIdx.x] = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += kChunk) {
      const u64 key = keys[i];
      if (key < ceiling && (known == 64 || (key ^ prefix) >> known == 0))
        atomicAdd(&shared.bins[(key ^ prefix) >> shift], 1);
    }
    __syncthreads();
    const int digit = kChunk - 1 - threadIdx.x, mine = shared.bins[digit];
    const int with_mine = taken + running_sum(shared, mine);
    if (with_mine > kChunk && with_mine - mine <= kChunk) shared.digit = digit, shared.above = with_mine - mine;
    __syncthreads();
    prefix |= u64(shared.digit) << shift;  // the bin that overflows the chunk
    taken = shared.above;
    if (taken >= enough || shift == 0) return prefix + (u64(1) << shift);
    known = shift;
  }
}

// Bitonic sort of the first `count` threads' keys, descending. The other threads hold 0.
CAMLOOM_INLINE u64 sort_keys(Ranking& shared, u64 key, int count) {
  for (int run = 2; run < 2 * count; run *= 2) {
    for (int step = run / 2; step > 0; step /= 2) {
      u64 other;
      if (step >= 32) {
        __syncthreads();
        shared.keys[threadIdx.x] = key;
        __syncthreads();
        other = shared.keys[threadIdx.x ^ step];
      } else {
        other = __shfl_xor_sync(kWholeWarp, key, step);
      }
      const bool wants_larger = ((threadIdx.x & run) == 0) == ((threadIdx.x & step) == 0);
      if ((other > key) == wants_larger) key = other;
    }
  }
  return key;
}

// Hands a list out to the kChunk threads of a block, in order. All threads make the same calls.
struct Walk {
  const u64* keys;
  int count, left;
  u64 ceiling;

  CAMLOOM_INLINE Walk(const u64* keys, int count) : keys(keys), count(count), left(count), ceiling(~u64(0)) {}

  // Gives thread i the i-th best key not yet seen, and returns how many threads got one.
  CAMLOOM_INLINE int next(Ranking& shared, u64& key, int enough = kChunk / 2) {
    __syncthreads();
    const u64 floor = left > kChunk ? find_floor(shared, keys, count, ceiling, enough) : 0;
    if (threadIdx.x == 0) shared.count = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += kChunk) {
      const u64 candidate = keys[i];
      if (candidate >= floor && candidate < ceiling) shared.keys[atomicAdd(&shared.count, 1)] = candidate;
    }
    __syncthreads();
    const int taken = shared.count;
    key = sort_keys(shared, threadIdx.x < taken ? shared.keys[threadIdx.x] : 0, taken);
    ceiling = floor;
    left -= taken;
    return taken;
  }
};

}  // namespace camloom
