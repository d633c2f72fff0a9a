// Colour conversion, resizing, padding, normalising and casting, for many pictures in one launch.
#pragma once
#include "../../runtime/common.cuh"

namespace camloom {

struct Picture {
  const u8* planes[3];
  i64 x_strides[3], y_strides[3];
  int left, top, width, height;  // its place in the output
  int source_width, source_height, source_left, source_top;  // the part of the planes that is read
  int shift_x, shift_y;
  float matrix[12];  // from the planes' values and a 1 to each output channel
};

struct LetterboxArgs {
  const Picture* pictures;
  void* data;
  i64 image_step, channel_step, row_step, column_step;
  int first, channels, height, width, nearest;
  float levels[7];  // three gains, three biases, and the padding's pixel value
};

// The two source pixels around an output pixel's centre, and the second one's weight.
struct Taps {
  int first, second;
  float weight;

  // Whole numbers keep the weight exact far from the origin. Sides are at most 32768, so nothing overflows.
  CAMLOOM_INLINE Taps(int position, int size, int source_start, int source_size, bool nearest) {
    const u32 exact = u32(2 * position + 1) * source_size;  // in units of 1 / (2 * size), from the picture's edge
    const u32 centre = nearest ? exact : max(exact, u32(size)) - size;
    first = centre / (2 * size);
    second = min(first + 1, source_size - 1);
    weight = nearest ? 0.f : __fdividef(centre - u32(first) * 2 * size, 2 * size);
    first += source_start, second += source_start;
  }
};

CAMLOOM_INLINE float interpolate(const Picture& picture, int plane, const Taps& x, const Taps& y) {
  const int shift_x = plane ? picture.shift_x : 0, shift_y = plane ? picture.shift_y : 0;
  const u8* upper = picture.planes[plane] + (y.first >> shift_y) * picture.y_strides[plane];
  const u8* lower = picture.planes[plane] + (y.second >> shift_y) * picture.y_strides[plane];
  const i64 left = (x.first >> shift_x) * picture.x_strides[plane], right = (x.second >> shift_x) * picture.x_strides[plane];
  const float a = __ldg(upper + left), b = __ldg(upper + right), c = __ldg(lower + left), d = __ldg(lower + right);
  const float above = a + (b - a) * x.weight, below = c + (d - c) * x.weight;
  return above + (below - above) * y.weight;
}

// A block of 32 x 4 threads writes a tile of 32 x 32 pixels, so that a thread's set-up serves eight of them.
template <class T>
CAMLOOM_INLINE void letterbox(const LetterboxArgs& a) {
  const int x = blockIdx.x * 32 + threadIdx.x;
  if (x >= a.width) return;
  const Picture picture = a.pictures[blockIdx.z];
  const bool in_columns = u32(x - picture.left) < u32(picture.width);
  const Taps across(in_columns ? x - picture.left : 0, max(picture.width, 1), picture.source_left, picture.source_width, a.nearest);
  T* column = (T*)a.data + (a.first + i64(blockIdx.z)) * a.image_step + x * a.column_step;
  for (int y = blockIdx.y * 32 + threadIdx.y; y < min(int(blockIdx.y + 1) * 32, a.height); y += 4) {
    float pixel[3] = {a.levels[6], a.levels[6], a.levels[6]};
    if (in_columns && u32(y - picture.top) < u32(picture.height)) {
      const Taps down(y - picture.top, picture.height, picture.source_top, picture.source_height, a.nearest);
      const float p = interpolate(picture, 0, across, down), q = interpolate(picture, 1, across, down);
      const float r = interpolate(picture, 2, across, down);
#pragma unroll
      for (int channel = 0; channel < 3; ++channel) {
        const float* m = picture.matrix + 4 * channel;
        pixel[channel] = fminf(fmaxf(m[0] * p + m[1] * q + m[2] * r + m[3], 0.f), 255.f);
      }
    }
#pragma unroll
    for (int channel = 0; channel < 3; ++channel)
      if (channel < a.channels)  // not fused, so that a pixel at the mean is exactly 0, as on the CPU
        store(column[y * a.row_step + channel * a.channel_step],
              __fadd_rn(__fmul_rn(pixel[channel], a.levels[channel]), a.levels[3 + channel]));
  }
}

CAMLOOM_KERNEL void camloom_letterbox_f32(const LetterboxArgs a) { letterbox<f32>(a); }
CAMLOOM_KERNEL void camloom_letterbox_f16(const LetterboxArgs a) { letterbox<f16>(a); }
CAMLOOM_KERNEL void camloom_letterbox_u8(const LetterboxArgs a) { letterbox<u8>(a); }

struct CutArgs {
  Picture* crops;
  const Picture* sources;
  const void* boxes;
  const void* image_ids;  // or null, for `per_image` boxes from each source in turn
  i64 image_step, box_step, side_step, id_step, total, per_image, source_count;
  int id_bytes, height, width;
  int fit;  // center, corner, stretch, crop
};

// One thread turns one box into a Picture. Its place follows `place` in geometry.py, and is empty for a bad box.
template <class T>
CAMLOOM_INLINE void cut(const CutArgs& a) {
  const i64 index = global_thread();
  if (index >= a.total) return;
  i64 image = index / a.per_image;
  const T* box = (const T*)a.boxes + image * a.image_step + index % a.per_image * a.box_step;
  if (a.image_ids) image = a.id_bytes == 8 ? ((const i64*)a.image_ids)[index * a.id_step] : ((const int*)a.image_ids)[index * a.id_step];
  const float x1 = widen(box[0]), y1 = widen(box[a.side_step]), x2 = widen(box[2 * a.side_step]), y2 = widen(box[3 * a.side_step]);
  a.crops[index] = Picture{};
  if (!(u64(image) < a.source_count && is_finite(x1) && is_finite(y1) && is_finite(x2) && is_finite(y2) && x1 < x2 && y1 < y2)) return;
  Picture crop = a.sources[image];
  const auto clip = [](float value, int size) { return int(fminf(fmaxf(value, 0.f), size)); };
  crop.source_left = clip(floorf(x1), crop.source_width), crop.source_top = clip(floorf(y1), crop.source_height);
  crop.source_width = clip(ceilf(x2), crop.source_width) - crop.source_left;
  crop.source_height = clip(ceilf(y2), crop.source_height) - crop.source_top;
  if (!crop.source_width || !crop.source_height) return;
  const double ratio = fmin(double(a.width) / crop.source_width, double(a.height) / crop.source_height);
  crop.width = a.fit == 2 ? a.width : max(int(rint(crop.source_width * ratio)), 1);
  crop.height = a.fit == 2 ? a.height : max(int(rint(crop.source_height * ratio)), 1);
  crop.left = a.fit ? 0 : (a.width - crop.width) / 2, crop.top = a.fit ? 0 : (a.height - crop.height) / 2;
  if (a.fit == 3) {  // follows `covering`
    crop.width = min(max(a.width, a.height * crop.source_width / crop.source_height), 1 << 15);
    crop.height = min(max(a.height, a.width * crop.source_height / crop.source_width), 1 << 15);
    crop.left = int(rint((a.width - crop.width) / 2.0)), crop.top = int(rint((a.height - crop.height) / 2.0));
  }
  a.crops[index] = crop;
}

CAMLOOM_KERNEL void camloom_cut_f32(const CutArgs a) { cut<f32>(a); }
CAMLOOM_KERNEL void camloom_cut_f16(const CutArgs a) { cut<f16>(a); }

struct MapArgs {
  const Picture* pictures;
  const float* points;
  float* mapped;
  i64 total, per_picture;
};

// Follows `back` in geometry.py.
CAMLOOM_KERNEL void camloom_to_source(const MapArgs a) {
  const i64 index = global_thread();
  if (index >= a.total) return;
  const Picture& p = a.pictures[index / a.per_picture];
  const bool y = index % 2;
  const double source_size = y ? p.source_height : p.source_width;
  const double scaled = (double(a.points[index]) - (y ? p.top : p.left)) * source_size / max(y ? p.height : p.width, 1);
  a.mapped[index] = (scaled < 0 ? 0 : scaled > source_size ? source_size : scaled) + (y ? p.source_top : p.source_left);
}

}  // namespace camloom
