// The k best peaks of each image, in one read of it.
//
// The first kernel finds the best peak of each tile of 1024 cells. That is nearly always the tile's highest cell,
// so a tile costs a maximum and one look at a window, whatever the threshold. The k best peaks then all lie in
// the k best tiles, and are no worse than the k-th of those. The second kernel reads only these tiles again.
#pragma once
#include "../ranking.cuh"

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
  float values[32];

  CAMLOOM_INLINE static u32 position(u32 tile, int lane, int i) {
    return tile * kTileCells + (i / kSize * 32 + lane) * kSize + i % kSize;
  }

  CAMLOOM_INLINE Tile(const Heatmap<T>& map, u32 tile) {
    const float missing = infinity() - infinity();  // NaN reaches no threshold
    const auto at = [=](int i) { return position(tile, threadIdx.x % 32, i); };
    if (map.a.packed && u64(map.data) % 16 == 0 && (tile + 1) * kTileCells <= map.cells()) {
#pragma unroll
      for (int i = 0; i < 32; i += kSize) {
        const auto pack = Pack<T>::load(map.data + at(i));
#pragma unroll
        for (int j = 0; j < kSize; ++j) values[i + j] = widen(pack.at[j]);
      }
    } else if (map.a.packed) {
#pragma unroll
      for (int i = 0; i < 32; ++i) values[i] = at(i) < map.cells() ? widen(map.data[at(i)]) : missing;
    } else {
#pragma unroll
      for (int i = 0; i < 32; ++i) values[i] = at(i) < map.cells() ? map.read(map.at_position(at(i))) : missing;
    }
  }

  CAMLOOM_INLINE float highest() const {
    float top = -infinity();
#pragma unroll
    for (int i = 0; i < 32; ++i) top = fmaxf(top, values[i]);
    return warp_max(top);
  }

  // The cells that reach `floor`, dealt out across the warp: bit i stands for cell i of lane (this one ^ i).
  // A spot's cells lie in one or two lanes, which would otherwise check them one after another.
  CAMLOOM_INLINE u32 reaching(float floor) const {
    u32 mask = 0;
#pragma unroll
    for (int i = 0; i < 32; ++i) mask |= u32(values[i] >= floor) << i;
#pragma unroll
    for (int step = 1; step < 32; step *= 2) {
      const u32 stay = kWholeWarp / ((1u << step) + 1);  // the bits i with i & step == 0
      mask = (mask & stay) | (__shfl_xor_sync(kWholeWarp, mask, step) & ~stay);
    }
    return mask;
  }
};

// Takes one cell off a mask. Gives its key if it is a peak that reaches `floor`, and else 0.
template <class T>
CAMLOOM_INLINE u64 check_next(const Heatmap<T>& map, u32 tile, u32& mask, u64 floor) {
  if (!mask) return 0;
  const int i = __ffs(mask) - 1;
  mask &= mask - 1;
  const Cell cell = map.at_position(Tile<T>::position(tile, threadIdx.x % 32 ^ i, i));
  const float value = map.read(cell);
  const u64 key = make_key(value, map.index(cell));
  return key >= floor && map.is_peak(cell, value) ? key : 0;
}

// The best peak among the cells that were not checked. Each peak found rules out the cells below it. Reading the
// tile again for that is cheaper than keeping it in registers, since few tiles come here.
template <class T>
CAMLOOM_INLINE u64 search_tile(const Heatmap<T>& map, u32 tile, u32 checked) {
  u64 best = 0;
  for (u32 mask = ~checked;;) {
    mask &= Tile<T>(map, tile).reaching(best ? key_score(best) : map.a.threshold);
    u64 better = 0;
    while (!better && __any_sync(kWholeWarp, mask)) better = warp_max(check_next(map, tile, mask, best));
    if (!better) return best;
    best = better;
  }
}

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
    const u32 highest = tile.reaching(top);
    for (u32 mask = highest; mask;) best = max(best, check_next(map, number, mask, best));
    best = warp_max(best);
    if (!best) best = search_tile(map, number, highest);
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
    const u32 tile = map.position(map.at_index(key_index(tiles[i]))) / kTileCells;
    for (u32 mask = Tile<T>(map, tile).reaching(floor ? key_score(floor) : a.threshold); mask;)
      if (const u64 key = check_next(map, tile, mask, floor)) list[atomicAdd(&found, 1)] = key;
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
