// The k best peaks of each image, in one read of it.
//
// The first kernel finds the best peak of each tile of 1024 cells. That is nearly always the tile's highest cell,
// so a tile costs a maximum and one look at a window, whatever the threshold. The k best peaks then all lie in
// the k best tiles, and are no worse than the k-th of those. The second kernel reads only these tiles again.
#pragma once
#include "../_core/ranking.cuh"

namespace camloom {

constexpr int kTileCells = 1024;  // 32 for each lane of a warp
constexpr int kTileBlock = 128;

struct PeakArgs {
  const void* data;
  void* x;  // int, or float if `refine`
  void* y;
  int* peak_channels;
  float* scores;
  int* counts;
  u64* tile_keys;  // [batch, tiles]; 0 for a tile without a peak
  u64* list;       // [batch, list_size], which is min(capacity, tiles) * kTileCells and at least `tiles`
  i64 image_step, channel_step, row_step, column_step;
  i64 batch;
  int channels, height, width, tiles, list_size;
  int radius, capacity, whole_plateaus, sigmoid, refine;
  int channels_last, packed;  // the order of cells in tiles, and whether an image has no gaps in it
  float threshold;
};

struct Cell {
  int channel, y, x;
};

template <class T>
struct Heatmap {
  const PeakArgs& a;
  const T* data;

  CAMLOOM_INLINE Heatmap(const PeakArgs& a, i64 image) : a(a), data((const T*)a.data + image * a.image_step) {}
  CAMLOOM_INLINE u32 cells() const { return u32(a.channels) * a.height * a.width; }

  // A cell's index counts in row order, and settles ties. Its position counts in the order of the tiles.
  CAMLOOM_INLINE u32 index(Cell c) const { return (c.channel * a.height + c.y) * a.width + c.x; }
  CAMLOOM_INLINE u32 position(Cell c) const {
    return a.channels_last ? (c.y * a.width + c.x) * a.channels + c.channel : index(c);
  }
  CAMLOOM_INLINE Cell at_index(u32 index) const {
    const u32 line = index / a.width, channel = line / a.height;
    return {int(channel), int(line - channel * a.height), int(index - line * a.width)};
  }
  CAMLOOM_INLINE Cell at_position(u32 position) const {
    if (!a.channels_last) return at_index(position);
    const u32 pixel = position / a.channels, y = pixel / a.width;
    return {int(position - pixel * a.channels), int(y), int(pixel - y * a.width)};
  }

  // -inf outside the map, and for NaN or infinity.
  CAMLOOM_INLINE float read(Cell c, int down = 0, int across = 0) const {
    const int y = c.y + down, x = c.x + across;
    float value = -infinity();
    if (u32(y) < u32(a.height) && u32(x) < u32(a.width))
      value = widen(data[c.channel * a.channel_step + y * a.row_step + x * a.column_step]);
    return value < infinity() ? value : -infinity();
  }

  CAMLOOM_INLINE bool is_beaten(Cell c, float value, int down, int across) const {
    const float other = read(c, down, across);
    return other > value || (other == value && !a.whole_plateaus && (down < 0 || (down == 0 && across < 0)));
  }

  CAMLOOM_INLINE bool is_peak(Cell c, float value) const {
    bool beaten = value == -infinity();
    if (a.radius) {  // the nearest cells first and all at once, since they settle most cases
#pragma unroll
      for (int i = 0; i < 9; ++i)
        if (i != 4) beaten |= is_beaten(c, value, i / 3 - 1, i % 3 - 1);
    }
    for (int down = -a.radius; a.radius > 1 && down <= a.radius && !beaten; ++down)
      for (int across = -a.radius; across <= a.radius; ++across) beaten |= is_beaten(c, value, down, across);
    return !beaten;
  }
};

// One lane's 32 cells of a tile.
template <class T>
struct Tile {
  static constexpr int kSize = Pack<T>::kSize;
  const Heatmap<T>& map;
  u32 first;
  float values[32];

  CAMLOOM_INLINE u32 position(int i) const { return first + i / kSize * 32 * kSize + i % kSize; }

  CAMLOOM_INLINE Tile(const Heatmap<T>& map, u32 tile) : map(map), first(tile * kTileCells + threadIdx.x % 32 * kSize) {
    const float missing = infinity() - infinity();  // NaN reaches no threshold
    if (map.a.packed && u64(map.data) % 16 == 0 && (tile + 1) * kTileCells <= map.cells()) {
#pragma unroll
      for (int i = 0; i < 32; i += kSize) {
        const auto pack = Pack<T>::load(map.data + position(i));
#pragma unroll
        for (int j = 0; j < kSize; ++j) values[i + j] = widen(pack.at[j]);
      }
    } else if (map.a.packed) {
#pragma unroll
      for (int i = 0; i < 32; ++i) values[i] = position(i) < map.cells() ? widen(map.data[position(i)]) : missing;
    } else {
#pragma unroll
      for (int i = 0; i < 32; ++i) values[i] = position(i) < map.cells() ? map.read(map.at_position(position(i))) : missing;
    }
  }

  CAMLOOM_INLINE float highest() const {
    float top = -infinity();
#pragma unroll
    for (int i = 0; i < 32; ++i) top = fmaxf(top, values[i]);
    return warp_max(top);
  }

  CAMLOOM_INLINE u32 reaching(float floor) const {
    u32 mask = 0;
#pragma unroll
    for (int i = 0; i < 32; ++i) mask |= u32(values[i] >= floor) << i;
    return mask;
  }

  // Calls `take(key)` for each peak among the cells of `mask` whose key reaches `floor`, which `take` may raise.
  template <class Take>
  CAMLOOM_INLINE void for_peaks(u32 mask, const u64& floor, Take take) const {
    for (; mask; mask &= mask - 1) {
      const Cell cell = map.at_position(position(__ffs(mask) - 1));
      const float value = map.read(cell);
      const u64 key = make_key(value, map.index(cell));
      if (key >= floor && map.is_peak(cell, value)) take(key);
    }
  }
};

// One warp for each tile.
template <class T>
CAMLOOM_INLINE void survey_tiles(const PeakArgs& a) {
  u64 image = global_thread() / 32, best = 0;
  const u32 number = split(image, a.tiles);
  if (image >= a.batch) return;
  const Heatmap<T> map(a, image);
  const Tile<T> tile(map, number);
  const float top = tile.highest();
  if (top >= a.threshold) {
    const u32 highest = tile.reaching(top), others = tile.reaching(a.threshold) & ~highest;
#pragma unroll 1
    for (int turn = 0; turn < 2 && !best; ++turn) {
      tile.for_peaks(turn ? others : highest, best, [&](u64 key) { best = key; });
      best = warp_max(best);
    }
  }
  if (threadIdx.x % 32 == 0) a.tile_keys[global_thread() / 32] = best;
}

// Where a parabola through three cells has its top, relative to the middle one.
CAMLOOM_INLINE float vertex(float before, float centre, float after) {
  const float rise = centre - before, fall = centre - after;
  if (!(is_finite(rise + fall) && rise + fall > 0)) return 0;
  return fminf(fmaxf((rise - fall) / (rise + fall) * .5f, -.5f), .5f);
}

// A key of 0 marks the slot as unused.
template <class T>
CAMLOOM_INLINE void report_peak(const Heatmap<T>& map, int slot, u64 key) {
  const PeakArgs& a = map.a;
  const i64 at = i64(blockIdx.x) * a.capacity + slot;
  const Cell cell = key ? map.at_index(key_index(key)) : Cell{-1, -1, -1};
  const float value = key ? key_score(key) : 0;
  a.peak_channels[at] = cell.channel;
  a.scores[at] = key && a.sigmoid ? float(1 / (1 + exp(-double(value)))) : value;
  if (a.refine) {
    ((float*)a.x)[at] = cell.x + (key ? vertex(map.read(cell, 0, -1), value, map.read(cell, 0, 1)) : 0);
    ((float*)a.y)[at] = cell.y + (key ? vertex(map.read(cell, -1, 0), value, map.read(cell, 1, 0)) : 0);
  } else {
    ((int*)a.x)[at] = cell.x, ((int*)a.y)[at] = cell.y;
  }
}

// Calls `take(rank, key)` for the `wanted` best of a list, and returns how many there were.
template <class Take>
CAMLOOM_INLINE int for_best(Ranking& ranking, const u64* keys, int count, int wanted, Take take) {
  int done = 0;
  for (Walk walk(keys, count); walk.left > 0 && done < wanted;) {
    u64 key;
    const int taken = min(walk.next(ranking, key, min(wanted - done, kChunk / 2)), wanted - done);
    if (threadIdx.x < taken) take(done + threadIdx.x, key);
    done += taken;
  }
  return done;
}

// One block for each image.
template <class T>
CAMLOOM_INLINE void pick_peaks(const PeakArgs& a) {
  __shared__ Ranking ranking;
  __shared__ int with_peaks, found;
  const Heatmap<T> map(a, blockIdx.x);
  u64* tiles = a.tile_keys + i64(blockIdx.x) * a.tiles;
  u64* list = a.list + i64(blockIdx.x) * a.list_size;
  if (threadIdx.x == 0) with_peaks = found = 0;
  __syncthreads();
  for (int i = threadIdx.x; i < a.tiles; i += kChunk)
    if (tiles[i]) list[atomicAdd(&with_peaks, 1)] = tiles[i];
  __syncthreads();
  const int chosen = for_best(ranking, list, with_peaks, a.capacity, [&](int rank, u64 key) { tiles[rank] = key; });
  __syncthreads();

  const u64 floor = chosen && chosen == a.capacity ? tiles[chosen - 1] : 0;
  for (int i = threadIdx.x / 32; i < chosen; i += kChunk / 32) {
    const Tile<T> tile(map, map.position(map.at_index(key_index(tiles[i]))) / kTileCells);
    const u32 mask = tile.reaching(floor ? key_score(floor) : a.threshold);
    tile.for_peaks(mask, floor, [&](u64 key) { list[atomicAdd(&found, 1)] = key; });
  }
  __syncthreads();

  const int count = for_best(ranking, list, found, a.capacity, [&](int rank, u64 key) { report_peak(map, rank, key); });
  if (threadIdx.x == 0) a.counts[blockIdx.x] = count;
  for (int slot = count + threadIdx.x; slot < a.capacity; slot += kChunk) report_peak(map, slot, 0);
}

#define CAMLOOM_PEAKS(name, threads, ...) \
  CAMLOOM_KERNEL void __launch_bounds__(threads) camloom_peaks_##name(const __grid_constant__ PeakArgs a) { __VA_ARGS__(a); }

CAMLOOM_PEAKS(survey_f32, kTileBlock, survey_tiles<f32>)
CAMLOOM_PEAKS(survey_f16, kTileBlock, survey_tiles<f16>)
CAMLOOM_PEAKS(pick_f32, kChunk, pick_peaks<f32>)
CAMLOOM_PEAKS(pick_f16, kChunk, pick_peaks<f16>)

}  // namespace camloom
