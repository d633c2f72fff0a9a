// Element types and small helpers. No CUDA header is included, so NVRTC needs no toolkit beside it.
#pragma once

#define CAMLOOM_KERNEL extern "C" __global__
#define CAMLOOM_INLINE __device__ __forceinline__

namespace camloom {

typedef unsigned char u8;
typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;
typedef float f32;
struct f16 {
  unsigned short bits;
};

constexpr u32 kWholeWarp = 0xffffffffu;

CAMLOOM_INLINE i64 global_thread() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }
CAMLOOM_INLINE float infinity() { return __int_as_float(0x7f800000); }
CAMLOOM_INLINE bool is_finite(float value) { return fabsf(value) < infinity(); }

CAMLOOM_INLINE float widen(f32 value) { return value; }
CAMLOOM_INLINE float widen(u8 value) { return value; }
CAMLOOM_INLINE float widen(f16 value) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
}

// Rounds to nearest even.
CAMLOOM_INLINE void store(f32& target, float value) { target = value; }
CAMLOOM_INLINE void store(u8& target, float value) { target = u8(fminf(fmaxf(rintf(value), 0.f), 255.f)); }
CAMLOOM_INLINE void store(f16& target, float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  target.bits = bits;
}

// The remainder of `rest` by `size`. The quotient stays in `rest`.
CAMLOOM_INLINE u64 split(u64& rest, u64 size) {
  const u64 quotient = (rest | size) >> 32 ? rest / size : u32(rest) / u32(size), remainder = rest - quotient * size;
  rest = quotient;
  return remainder;
}

// The widest load or store that a thread can make.
template <class T>
struct alignas(16) Pack {
  static constexpr int kSize = 16 / sizeof(T);
  T at[kSize];

  CAMLOOM_INLINE static Pack load(const T* from) {
    const uint4 bits = *(const uint4*)from;
    Pack pack;
    memcpy(&pack, &bits, 16);
    return pack;
  }
  CAMLOOM_INLINE void save(T* to) const {
    uint4 bits;
    memcpy(&bits, this, 16);
    *(uint4*)to = bits;
  }
};

// Unlike fmaxf, this passes NaN on.
CAMLOOM_INLINE float max_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  float larger;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(larger) : "f"(a), "f"(b));
  return larger;
#else
  return b > a || b != b ? b : a;
#endif
}

template <class T>
CAMLOOM_INLINE T warp_max(T value) {
  for (int step = 16; step > 0; step /= 2) value = max(value, __shfl_xor_sync(kWholeWarp, value, step));
  return value;
}

CAMLOOM_INLINE float warp_sum(float value) {
  for (int step = 16; step > 0; step /= 2) value += __shfl_xor_sync(kWholeWarp, value, step);
  return value;
}

}  // namespace camloom
