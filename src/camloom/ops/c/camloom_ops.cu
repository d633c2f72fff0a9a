// The host side of camloom_ops.h: it checks arguments and launches the kernels that the Python operators launch.
#include "../decode_yolo/decode_yolo.cu"
#include "../find_peaks/find_peaks.cu"
#include "../max_pool2d/max_pool2d.cu"
#include "../nms/nms.cu"

#ifndef __CUDACC_RTC__
#include <algorithm>
#include <cmath>
#include <cstring>

#include <camloom_ops.h>

namespace camloom {
namespace {

constexpr int kMaxSize = 1 << 30, kMaxStep = 1 << 14, kMaxResults = 1 << 24, kMaxClasses = 1 << 24;
thread_local const char* last_error = "";

#define CAMLOOM_REQUIRE(condition, message) \
  if (!(condition)) return last_error = message, cudaErrorInvalidValue

bool within(double value, double low, double high) { return value >= low && value <= high; }
i64 blocks(i64 count, i64 each) { return (count + each - 1) / each; }
int item_bytes(camloom_dtype dtype) { return dtype == CAMLOOM_FLOAT16 ? 2 : 4; }
bool usable(const void* pointer, size_t alignment, bool needed = true) { return pointer ? u64(pointer) % alignment == 0 : !needed; }

template <class Args>
cudaError_t launch(void (*kernel)(Args), i64 grid, int block, cudaStream_t stream, Args arguments) {
  CAMLOOM_REQUIRE(grid <= INT32_MAX, "the batch is too large for one launch");
  void* pointers[] = {&arguments};
  return grid ? cudaLaunchKernel((const void*)kernel, u32(grid), block, pointers, 0, stream) : cudaSuccess;
}

// Hands out aligned parts of a workspace, or only adds up their sizes.
struct Workspace {
  u64 start;
  size_t used = 0;

  template <class T>
  void take(T*& part, i64 count) {
    part = (T*)(start + used);
    used += blocks(std::max<i64>(count, 1) * sizeof(T), 16) * 16;
  }
};

cudaError_t check_maps(const camloom_maps& x) {
  CAMLOOM_REQUIRE(x.dtype == CAMLOOM_FLOAT32 || x.dtype == CAMLOOM_FLOAT16, "dtype must be CAMLOOM_FLOAT32 or CAMLOOM_FLOAT16");
  CAMLOOM_REQUIRE(x.batch >= 0 && x.channels > 0 && x.height > 0 && x.width > 0, "batch must be 0 or more, and the other sizes 1 or more");
  CAMLOOM_REQUIRE(double(x.channels) * x.height * x.width <= kMaxSize, "an image may have up to 2^30 cells");
  return cudaSuccess;
}

float lowest_logit(float probability) {
  const auto logit = [](i64 rank) {
    const u32 bits = u32(std::llabs(rank)) | (rank < 0 ? 0x80000000u : 0);
    float value;
    return std::memcpy(&value, &bits, 4), value;
  };
  i64 low = -0x7f7fffff, high = 0x7f7fffff;  // the finite floats, in order
  while (low < high) {
    const i64 middle = low + (high - low) / 2;
    if (float(1 / (1 + std::exp(-double(logit(middle))))) >= probability) high = middle;
    else low = middle + 1;
  }
  return logit(low);
}

cudaError_t plan_peaks(const camloom_maps& x, const camloom_peak_options& o, Workspace& workspace, PeakArgs& a) {
  if (const cudaError_t error = check_maps(x)) return error;
  CAMLOOM_REQUIRE(within(o.window, 1, 255) && o.window % 2, "window must be odd, from 1 to 255");
  CAMLOOM_REQUIRE(within(o.max_peaks, 1, kMaxResults), "max_peaks must be from 1 to 2^24");
  CAMLOOM_REQUIRE(o.sigmoid ? within(o.threshold, 0, 1) : !std::isnan(o.threshold), "threshold must be a number, and from 0 to 1 with sigmoid");
  a.data = x.data, a.batch = x.batch, a.channels = x.channels, a.height = x.height, a.width = x.width;
  a.column_step = 1, a.row_step = x.width, a.channel_step = a.row_step * x.height, a.image_step = a.channel_step * x.channels;
  a.packed = 1, a.radius = o.window / 2, a.capacity = o.max_peaks;
  a.whole_plateaus = o.whole_plateaus, a.sigmoid = o.sigmoid, a.refine = o.refine;
  a.threshold = o.sigmoid ? lowest_logit(o.threshold) : o.threshold;
  a.tiles = blocks(a.image_step, kTileCells), a.list_size = std::max(std::min(a.capacity, a.tiles) * kTileCells, a.tiles);
  workspace.take(a.tile_keys, a.batch * a.tiles), workspace.take(a.list, a.batch * a.list_size);
  return cudaSuccess;
}

bool is_raw(camloom_layout layout) { return layout <= CAMLOOM_YOLOX; }
int leading_columns(camloom_layout layout) { return layout == CAMLOOM_YOLOV8 ? 4 : 5; }

i64 grid_cells(const camloom_yolo_output& x, int levels) {
  return levels ? blocks(x.input_height, 4 << levels) * blocks(x.input_width, 4 << levels) + grid_cells(x, levels - 1) : 0;
}

struct Lists {
  int* found;
  u64* keys;
  float4* row_boxes;
  i64* row_classes;
  Candidate* kept;

  template <class Args>
  void lend(Args& a, int rows) const {
    a.found = found, a.keys = keys, a.row_boxes = row_boxes, a.row_classes = row_classes, a.rows = rows;
  }
};

cudaError_t plan_yolo(const camloom_yolo_output& x, const camloom_yolo_options& o, Workspace& workspace, Lists& lists) {
  CAMLOOM_REQUIRE(x.dtype == CAMLOOM_FLOAT32 || x.dtype == CAMLOOM_FLOAT16, "dtype must be CAMLOOM_FLOAT32 or CAMLOOM_FLOAT16");
  CAMLOOM_REQUIRE(within(x.layout, CAMLOOM_YOLOV5, CAMLOOM_TENSORRTX_YOLOV8), "layout must be a camloom_layout");
  CAMLOOM_REQUIRE(x.batch >= 0 && within(x.rows, 1, kMaxSize) && double(x.batch) * x.rows <= 1e11, "batch must be 0 or more, and rows from 1 to 2^30");
  const int classes = is_raw(x.layout) ? x.columns - leading_columns(x.layout) : kMaxClasses;
  const int table_columns = x.layout == CAMLOOM_DEEPSTREAM_YOLO_OBJECTNESS ? 7 : 6;
  CAMLOOM_REQUIRE(is_raw(x.layout) ? classes > 0 : x.layout >= CAMLOOM_TENSORRTX ? x.columns >= 6 : x.columns == table_columns, "columns does not fit the layout");
  CAMLOOM_REQUIRE(within(x.num_classes, 0, classes), "num_classes must be 0, or at most the number of classes in a row");
  if (x.layout == CAMLOOM_YOLOX) {
    const bool sized = within(x.input_height, 1, 1 << 15) && within(x.input_width, 1, 1 << 15);
    CAMLOOM_REQUIRE(sized && (x.rows == grid_cells(x, 3) || x.rows == grid_cells(x, 4)), "input_height and input_width do not give that number of rows");
  }
  CAMLOOM_REQUIRE(!std::isnan(o.score_threshold) && within(o.iou_threshold, 0, 1), "score_threshold must be a number, and iou_threshold from 0 to 1");
  CAMLOOM_REQUIRE(within(o.max_detections, 1, kMaxResults), "max_detections must be from 1 to 2^24");
  const i64 rows = i64(x.batch) * x.rows;
  workspace.take(lists.found, x.batch), workspace.take(lists.keys, rows), workspace.take(lists.row_boxes, rows);
  workspace.take(lists.row_classes, rows), workspace.take(lists.kept, i64(x.batch) * std::min(x.rows, o.max_detections));
  return cudaSuccess;
}

cudaError_t scan_rows(const camloom_yolo_output& x, float threshold, const Lists& lists, cudaStream_t stream) {
  ScanArgs a = {};
  const bool by_column = x.layout == CAMLOOM_YOLOV8;
  lists.lend(a, x.rows);
  a.image_step = i64(x.rows) * x.columns, a.row_step = by_column ? 1 : x.columns, a.column_step = by_column ? x.rows : 1;
  const auto column = [&](int index) { return (const u8*)x.data + index * a.column_step * item_bytes(x.dtype); };
  a.box_data = x.data, a.score_data = column(leading_columns(x.layout)), a.objectness_data = by_column ? nullptr : column(4);
  a.score_count = x.num_classes ? x.num_classes : x.columns - leading_columns(x.layout);
  if (x.layout == CAMLOOM_YOLOX) a.grid_height = x.input_height, a.grid_width = x.input_width;
  a.other_threshold = a.lowest_threshold = threshold;
  const auto kernel = x.dtype == CAMLOOM_FLOAT16 ? camloom_yolo_scan_f16 : camloom_yolo_scan_f32;
  return launch(kernel, x.batch * blocks(x.rows, kScanBlock), kScanBlock, stream, a);
}

cudaError_t scan_records(const camloom_yolo_output& x, float threshold, const Lists& lists, cudaStream_t stream) {
  RecordArgs a = {};
  const bool counted = x.layout >= CAMLOOM_TENSORRTX;
  lists.lend(a, x.rows);
  const auto column = [&](int index) { return (const u8*)x.data + (counted + index) * item_bytes(x.dtype); };
  a.box_data = column(0), a.score_data = column(4), a.class_data = column(5), a.count_data = counted ? x.data : nullptr;
  if (x.layout == CAMLOOM_DEEPSTREAM_YOLO_OBJECTNESS) a.objectness_data = column(6);
  a.box_image = a.score_image = a.class_image = i64(x.rows) * x.columns + counted;
  a.box_row = a.score_row = a.class_row = x.columns, a.box_column = 1;
  a.corners = x.layout == CAMLOOM_END2END || x.layout == CAMLOOM_DEEPSTREAM_YOLO || x.layout == CAMLOOM_TENSORRTX_YOLOV8;
  a.class_count = x.num_classes ? x.num_classes : kMaxClasses, a.other_threshold = threshold;
  const auto kernel = x.dtype == CAMLOOM_FLOAT16 ? camloom_yolo_records_f16 : camloom_yolo_records_f32;
  return launch(kernel, x.batch * blocks(x.rows, kScanBlock), kScanBlock, stream, a);
}

}  // namespace
}  // namespace camloom

using namespace camloom;

const char* camloom_last_error(void) { return last_error; }

cudaError_t camloom_max_pool2d_size(camloom_maps x, camloom_window w, int* out_height, int* out_width) {
  if (const cudaError_t error = check_maps(x)) return error;
  CAMLOOM_REQUIRE(out_height && out_width, "out_height and out_width must not be null");
  for (int axis = 0; axis < 2; ++axis) {
    const int size = axis ? x.width : x.height, stride = w.stride[axis], padding = w.padding[axis];
    CAMLOOM_REQUIRE(within(w.kernel[axis], 1, kMaxStep) && within(stride, 1, kMaxStep) && within(w.dilation[axis], 1, kMaxStep), "kernel, stride and dilation must be from 1 to 16384");
    CAMLOOM_REQUIRE(within(padding, 0, w.kernel[axis] / 2), "padding must be from 0 to half of the kernel");
    const int room = size + 2 * padding - w.dilation[axis] * (w.kernel[axis] - 1) - 1 + (w.ceil_mode ? stride - 1 : 0);
    CAMLOOM_REQUIRE(room >= 0, "the window must fit in the padded input");
    *(axis ? out_width : out_height) = room / stride + 1 - (w.ceil_mode && room / stride * stride >= size + padding);
  }
  return cudaSuccess;
}

cudaError_t camloom_max_pool2d(camloom_maps x, camloom_window w, void* out, int64_t* indices, cudaStream_t stream) {
  PoolArgs a = {x.data, out, (i64*)indices, 0, 0, x.width, 1, x.batch, x.channels, x.height, x.width, 0, 0,
                w.kernel[0], w.kernel[1], w.stride[0], w.stride[1], w.padding[0], w.padding[1], w.dilation[0], w.dilation[1]};
  if (const cudaError_t error = camloom_max_pool2d_size(x, w, &a.out_height, &a.out_width)) return error;
  const int bytes = item_bytes(x.dtype), pack = 16 / bytes, half = x.dtype == CAMLOOM_FLOAT16;
  CAMLOOM_REQUIRE(usable(x.data, bytes, x.batch) && usable(out, bytes, x.batch) && usable(indices, 8, false), "data or out is null, or a pointer is not aligned");
  a.channel_step = a.row_step * x.height, a.image_step = a.channel_step * x.channels;
  const struct {
    int kernel, stride;
    void (*by_dtype[2])(PoolArgs);
  } strips[] = {{3, 1, {camloom_pool_k3s1_f32, camloom_pool_k3s1_f16}}, {5, 1, {camloom_pool_k5s1_f32, camloom_pool_k5s1_f16}},
                {2, 2, {camloom_pool_k2s2_f32, camloom_pool_k2s2_f16}}, {3, 2, {camloom_pool_k3s2_f32, camloom_pool_k3s2_f16}}};
  for (const auto& strip : strips) {
    bool fits = !indices && (u64(x.data) | u64(out)) % 16 == 0 && a.out_width % pack == 0 && a.out_width * strip.stride == x.width;
    for (int axis = 0; axis < 2; ++axis)
      fits &= w.kernel[axis] == strip.kernel && w.stride[axis] == strip.stride && w.padding[axis] == (strip.kernel - 1) / 2 && w.dilation[axis] == 1;
    const i64 threads = a.batch * a.channels * blocks(a.out_height, kStripRows) * (a.out_width / pack);
    if (fits) return launch(strip.by_dtype[half], blocks(threads, kPoolBlock), kPoolBlock, stream, a);
  }
  const i64 threads = a.batch * blocks(a.channels, pack) * a.out_height * a.out_width;
  return launch(half ? camloom_pool_any_f16 : camloom_pool_any_f32, blocks(threads, kPoolBlock), kPoolBlock, stream, a);
}

size_t camloom_find_peaks_workspace(camloom_maps heatmaps, camloom_peak_options options) {
  Workspace workspace = {0};
  PeakArgs a = {};
  return plan_peaks(heatmaps, options, workspace, a) ? 0 : workspace.used;
}

cudaError_t camloom_find_peaks(camloom_maps x, camloom_peak_options options, camloom_peaks out, void* memory, size_t bytes, cudaStream_t stream) {
  Workspace workspace = {u64(memory)};
  PeakArgs a = {};
  if (const cudaError_t error = plan_peaks(x, options, workspace, a)) return error;
  if (!x.batch) return cudaSuccess;
  CAMLOOM_REQUIRE(usable(memory, 16) && bytes >= workspace.used, "the workspace is too small, or not aligned to 16");
  CAMLOOM_REQUIRE(usable(x.data, item_bytes(x.dtype)) && usable(out.x, 4) && usable(out.y, 4) && usable(out.channels, 4) && usable(out.scores, 4) && usable(out.counts, 4), "a pointer is null or not aligned");
  a.x = out.x, a.y = out.y, a.peak_channels = out.channels, a.scores = out.scores, a.counts = out.counts;
  const bool half = x.dtype == CAMLOOM_FLOAT16;
  const i64 grid = blocks(32 * a.batch * a.tiles, kTileBlock);
  if (const cudaError_t error = launch(half ? camloom_peaks_survey_f16 : camloom_peaks_survey_f32, grid, kTileBlock, stream, a)) return error;
  return launch(half ? camloom_peaks_pick_f16 : camloom_peaks_pick_f32, a.batch, kChunk, stream, a);
}

size_t camloom_decode_yolo_workspace(camloom_yolo_output output, camloom_yolo_options options) {
  Workspace workspace = {0};
  Lists lists;
  return plan_yolo(output, options, workspace, lists) ? 0 : workspace.used;
}

cudaError_t camloom_decode_yolo(camloom_yolo_output x, camloom_yolo_options o, camloom_detections out, void* memory, size_t bytes, cudaStream_t stream) {
  Workspace workspace = {u64(memory)};
  Lists lists;
  if (const cudaError_t error = plan_yolo(x, o, workspace, lists)) return error;
  if (!x.batch) return cudaSuccess;
  CAMLOOM_REQUIRE(usable(memory, 16) && bytes >= workspace.used, "the workspace is too small, or not aligned to 16");
  CAMLOOM_REQUIRE(usable(x.data, item_bytes(x.dtype)) && usable(out.boxes, 4) && usable(out.scores, 4) && usable(out.class_ids, 4) && usable(out.indices, 4) && usable(out.counts, 4), "a pointer is null or not aligned");
  if (const cudaError_t error = cudaMemsetAsync(lists.found, 0, sizeof(int) * x.batch, stream)) return error;
  if (const cudaError_t error = (is_raw(x.layout) ? scan_rows : scan_records)(x, o.score_threshold, lists, stream)) return error;
  SuppressArgs a = {};
  lists.lend(a, x.rows);
  a.kept = lists.kept, a.indices = out.indices, a.counts = out.counts, a.boxes = out.boxes, a.scores = out.scores, a.class_ids = out.class_ids;
  a.capacity = o.max_detections, a.agnostic = o.agnostic, a.iou_threshold = x.layout == CAMLOOM_END2END ? INFINITY : o.iou_threshold;
  return launch(camloom_suppress, x.batch, kChunk, stream, a);
}
#endif
