// Max pooling: kernels for any window and strides, and kernels at copy speed for the usual windows.
#pragma once
#include "../../runtime/common.cuh"

namespace camloom {

constexpr int kPoolBlock = 256;
constexpr int kStripRows = 8;

struct PoolArgs {
  const void* data;
  void* out;
  i64* indices;  // or null
  i64 image_step, channel_step, row_step, column_step;
  i64 batch, channels;
  int height, width, out_height, out_width;
  int kernel_y, kernel_x, stride_y, stride_x, pad_y, pad_x, dilation_y, dilation_x;
  int channels_last;  // of the results
};

// A thread makes one result in each of a pack's worth of channels, which share the work of placing the window.
// With kPacked, those channels are one aligned pack in the input and in the results.
template <class T, bool kPacked, bool kIndices>
CAMLOOM_INLINE void pool_channels(const PoolArgs& a) {
  constexpr int kSize = Pack<T>::kSize;
  const i64 groups = (a.channels + kSize - 1) / kSize, area = i64(a.out_height) * a.out_width;
  u64 rest = global_thread();
  i64 channel = a.channels_last ? split(rest, groups) * kSize : 0;
  const int out_x = split(rest, a.out_width), out_y = split(rest, a.out_height);
  if (!a.channels_last) channel = split(rest, groups) * kSize;
  if (rest >= a.batch) return;
  const int count = kPacked ? kSize : int(min(a.channels - channel, i64(kSize)));
  const T* planes = (const T*)a.data + i64(rest) * a.image_step + channel * a.channel_step;
  int top = out_y * a.stride_y - a.pad_y, left = out_x * a.stride_x - a.pad_x;
  const int bottom = min(top + (a.kernel_y - 1) * a.dilation_y + 1, a.height);
  const int right = min(left + (a.kernel_x - 1) * a.dilation_x + 1, a.width);
  while (top < 0) top += a.dilation_y;
  while (left < 0) left += a.dilation_x;

  float best[kSize];
  int best_tap[kSize];  // the window's row above its column, in 16 bits each
#pragma unroll
  for (int i = 0; i < kSize; ++i) best[i] = -infinity(), best_tap[i] = 0;
#pragma unroll 1
  for (int y = top, row = 0; y < bottom; y += a.dilation_y, ++row) {
    const T* cell = planes + y * a.row_step + left * a.column_step;
#pragma unroll 1
    for (int x = left, tap = row << 16; x < right; x += a.dilation_x, ++tap, cell += a.dilation_x * a.column_step) {
      Pack<T> pack = kPacked ? Pack<T>::load(cell) : Pack<T>{};
#pragma unroll
      for (int i = 0; i < kSize; ++i)
        if (!kPacked && i < count) pack.at[i] = cell[i * a.channel_step];
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        const float value = widen(pack.at[i]);
        if (!kIndices) best[i] = max_or_nan(best[i], value);
        else if (value > best[i] || value != value) best[i] = value, best_tap[i] = tap;
      }
    }
  }

  const i64 pixel = i64(out_y) * a.out_width + out_x, step = a.channels_last ? 1 : area;
  const i64 first = i64(rest) * a.channels * area + channel * step + (a.channels_last ? pixel * a.channels : pixel);
  Pack<T> pack;
#pragma unroll
  for (int i = 0; i < kSize; ++i) {
    store(pack.at[i], best[i]);
    if (!kPacked && i < count) ((T*)a.out)[first + i * step] = pack.at[i];
    const int y = top + (best_tap[i] >> 16) * a.dilation_y, x = left + (best_tap[i] & 0xffff) * a.dilation_x;
    if (kIndices && i < count) a.indices[first + i * step] = top < bottom && left < right ? i64(y) * a.width + x : -1;
  }
  if (kPacked) pack.save((T*)a.out + first);
}

template <class T, bool kPacked>
CAMLOOM_INLINE void pool_any(const PoolArgs& a) {
  a.indices ? pool_channels<T, kPacked, true>(a) : pool_channels<T, kPacked, false>(a);
}

// The maxima across one input row, for the pack of results whose first input column is `x`. Positions outside
// the picture are clamped to its edge, which is in the same window and so changes no maximum.
template <class T, int kKernel, int kStride>
CAMLOOM_INLINE void pool_row(const T* row, int x, int width, float (&maxima)[Pack<T>::kSize]) {
  constexpr int kSize = Pack<T>::kSize, kPad = (kKernel - 1) / 2, kSpan = (kSize - 1) * kStride + kKernel;
  float cells[kSpan];
#pragma unroll
  for (int part = 0; part < kStride; ++part) {
    const auto pack = Pack<T>::load(row + x + part * kSize);
#pragma unroll
    for (int i = 0; i < kSize; ++i) cells[kPad + part * kSize + i] = widen(pack.at[i]);
  }
#pragma unroll
  for (int i = 0; i < kSpan; ++i)
    if (i < kPad || i >= kPad + kStride * kSize) cells[i] = widen(row[min(max(x + i - kPad, 0), width - 1)]);
#pragma unroll
  for (int i = 0; i < kSize; ++i) {
    maxima[i] = cells[i * kStride];
#pragma unroll
    for (int tap = 1; tap < kKernel; ++tap) maxima[i] = max_or_nan(maxima[i], cells[i * kStride + tap]);
  }
}

// A thread makes a strip of results, one pack wide and kStripRows high, and keeps its rows' maxima in registers.
// The window is square and padded by (kKernel - 1) / 2, and rows are whole, aligned packs.
template <class T, int kKernel, int kStride>
CAMLOOM_INLINE void pool_strip(const PoolArgs& a) {
  constexpr int kSize = Pack<T>::kSize, kPad = (kKernel - 1) / 2, kRows = (kStripRows - 1) * kStride + kKernel;
  u64 rest = global_thread();
  const int x = int(split(rest, a.out_width / kSize)) * kSize;
  const int y = int(split(rest, (a.out_height + kStripRows - 1) / kStripRows)) * kStripRows;
  T* out = (T*)a.out + (i64(rest) * a.out_height + y) * a.out_width + x;
  const i64 channel = split(rest, a.channels);
  if (rest >= a.batch) return;
  const T* plane = (const T*)a.data + i64(rest) * a.image_step + channel * a.channel_step;
  float rows[kRows][kSize];
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    const int line = min(max(y * kStride + i - kPad, 0), a.height - 1);
    pool_row<T, kKernel, kStride>(plane + line * a.row_step, x * kStride, a.width, rows[i]);
  }
#pragma unroll
  for (int i = 0; i < kStripRows; ++i) {
    Pack<T> pack;
#pragma unroll
    for (int j = 0; j < kSize; ++j) {
      float best = rows[i * kStride][j];
#pragma unroll
      for (int tap = 1; tap < kKernel; ++tap) best = max_or_nan(best, rows[i * kStride + tap][j]);
      store(pack.at[j], best);
    }
    if (y + i < a.out_height) pack.save(out + i64(i) * a.out_width);
  }
}

#define CAMLOOM_POOL(name, ...) \
  CAMLOOM_KERNEL void __launch_bounds__(kPoolBlock) camloom_pool_##name(const PoolArgs a) { __VA_ARGS__(a); }

CAMLOOM_POOL(any_f32, pool_any<f32, false>)
CAMLOOM_POOL(any_f16, pool_any<f16, false>)
CAMLOOM_POOL(last_f32, pool_any<f32, true>)
CAMLOOM_POOL(last_f16, pool_any<f16, true>)
CAMLOOM_POOL(k3s1_f32, pool_strip<f32, 3, 1>)
CAMLOOM_POOL(k3s1_f16, pool_strip<f16, 3, 1>)
CAMLOOM_POOL(k5s1_f32, pool_strip<f32, 5, 1>)
CAMLOOM_POOL(k5s1_f16, pool_strip<f16, 5, 1>)
CAMLOOM_POOL(k2s2_f32, pool_strip<f32, 2, 2>)
CAMLOOM_POOL(k2s2_f16, pool_strip<f16, 2, 2>)
CAMLOOM_POOL(k3s2_f32, pool_strip<f32, 3, 2>)
CAMLOOM_POOL(k3s2_f16, pool_strip<f16, 3, 2>)

}  // namespace camloom
