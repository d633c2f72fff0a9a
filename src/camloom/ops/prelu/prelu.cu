// PReLU. The result is packed, and element i of it is in channel i / inner % channels.
#pragma once
#include "../../runtime/common.cuh"

namespace camloom {

constexpr int kPreluBlock = 128;
constexpr int kPreluPacks = 2;  // for each thread

struct PreluArgs {
  const void* data;
  void* out;
  const void* slopes;  // or null, for `slope`
  i64 total, inner, channels, slope_step;
  int half_slopes, axes;
  float slope;
  i64 sizes[32], steps[32];  // of the input, fastest first
};

CAMLOOM_INLINE float slope_of(const PreluArgs& a, i64 channel) {
  if (!a.slopes) return a.slope;
  const i64 at = channel * a.slope_step;
  return a.half_slopes ? widen(((const f16*)a.slopes)[at]) : ((const f32*)a.slopes)[at];
}

template <class T>
CAMLOOM_INLINE void activate(T& target, T source, float slope) {
  const float value = widen(source);
  store(target, value > 0 ? value : value * slope);
}

// One thread for each element.
template <class T>
CAMLOOM_INLINE void prelu_any(const PreluArgs& a) {
  if (global_thread() >= a.total) return;
  u64 rest = global_thread(), run = rest;
  i64 at = 0;
  for (int axis = 0; axis < a.axes; ++axis) at += i64(split(rest, a.sizes[axis])) * a.steps[axis];
  split(run, a.inner);
  activate(((T*)a.out)[global_thread()], ((const T*)a.data)[at], slope_of(a, split(run, a.channels)));
}

// The input is packed like the result, and both are aligned.
template <class T>
CAMLOOM_INLINE void prelu_packed(const PreluArgs& a) {
  constexpr int kSize = Pack<T>::kSize, kJump = kPreluBlock * kSize;
  const i64 first = i64(blockIdx.x) * kPreluPacks * kJump + threadIdx.x * kSize;
  Pack<T> packs[kPreluPacks];
#pragma unroll
  for (int part = 0; part < kPreluPacks; ++part)
    if (first + part * kJump + kSize <= a.total) packs[part] = Pack<T>::load((const T*)a.data + first + part * kJump);
#pragma unroll
  for (int part = 0; part < kPreluPacks; ++part) {
    const i64 at = first + part * kJump;
    if (at >= a.total) return;
    u64 run = at;
    i64 left = a.inner - split(run, a.inner), channel = split(run, a.channels);
    float slope = slope_of(a, channel);
    const auto next_slope = [&] {
      if (left-- == 0) left = a.inner - 1, channel = channel + 1 < a.channels ? channel + 1 : 0, slope = slope_of(a, channel);
      return slope;
    };
    if (at + kSize > a.total) {
      for (i64 i = at; i < a.total; ++i) activate(((T*)a.out)[i], ((const T*)a.data)[i], next_slope());
      return;
    }
    if (left >= kSize) {
#pragma unroll
      for (int i = 0; i < kSize; ++i) activate(packs[part].at[i], packs[part].at[i], slope);
    } else {
#pragma unroll
      for (int i = 0; i < kSize; ++i) activate(packs[part].at[i], packs[part].at[i], next_slope());
    }
    packs[part].save((T*)a.out + at);
  }
}

#define CAMLOOM_PRELU(name, ...) \
  CAMLOOM_KERNEL void __launch_bounds__(kPreluBlock) camloom_prelu_##name(const __grid_constant__ PreluArgs a) { __VA_ARGS__(a); }

CAMLOOM_PRELU(any_f32, prelu_any<f32>)
CAMLOOM_PRELU(any_f16, prelu_any<f16>)
CAMLOOM_PRELU(packed_f32, prelu_packed<f32>)
CAMLOOM_PRELU(packed_f16, prelu_packed<f16>)

}  // namespace camloom
