/* Pooling, peaks and YOLO decoding from C, as a GStreamer plugin would call them on its own stream.
 *
 *   OPS=$(python -c 'from camloom import ops; print(ops.get_include())')
 *   nvcc -O2 -std=c++17 -arch=native -I"$OPS" "$OPS/camloom_ops.cu" postprocess.c -o postprocess
 */
#include <camloom_ops.h>
#include <stdio.h>
#include <stdlib.h>

enum { SIDE = 16, ROWS = 3, CLASSES = 2, MOST = 10 };

static void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  fprintf(stderr, "%s %s\n", cudaGetErrorString(error), camloom_last_error());
  exit(1);
}

static void* allocate(size_t bytes) {
  void* memory;
  check(cudaMalloc(&memory, bytes));
  return memory;
}

/* One value at a time keeps the example short. A plugin would queue one copy of each array. */
static int fetch_int(const int* from) {
  int value;
  check(cudaMemcpy(&value, from, sizeof value, cudaMemcpyDeviceToHost));
  return value;
}

static float fetch_float(const float* from) {
  float value;
  check(cudaMemcpy(&value, from, sizeof value, cudaMemcpyDeviceToHost));
  return value;
}

int main(void) {
  cudaStream_t stream;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));

  /* Stand-ins for a network's outputs: a heatmap with two spots, and three boxes of which two overlap. */
  const float spots[SIDE][SIDE] = {[3][5] = 0.9f, [3][6] = 0.6f, [12][9] = 0.7f};
  const float columns[4 + CLASSES][ROWS] = {{50, 52, 200}, {50, 50, 90}, {40, 40, 20}, {60, 60, 20}, {0.8f, 0.7f, 0}, {0, 0, 0.5f}};
  float *heat = allocate(sizeof spots), *raw = allocate(sizeof columns);
  check(cudaMemcpyAsync(heat, spots, sizeof spots, cudaMemcpyHostToDevice, stream));
  check(cudaMemcpyAsync(raw, columns, sizeof columns, cudaMemcpyHostToDevice, stream));

  /* Once, at start-up: the results and the working memory. */
  const camloom_maps maps = {heat, CAMLOOM_FLOAT32, 1, 1, SIDE, SIDE};
  const camloom_window window = {.kernel = {3, 3}, .stride = {1, 1}, .padding = {1, 1}, .dilation = {1, 1}};
  int height, width;
  check(camloom_max_pool2d_size(maps, window, &height, &width));
  float* pooled = allocate(height * width * sizeof(float));

  const camloom_peak_options peak_options = {.threshold = 0.5f, .window = 3, .max_peaks = MOST};
  const camloom_peaks peaks = {allocate(4 * MOST), allocate(4 * MOST), allocate(4 * MOST), allocate(4 * MOST), allocate(4)};
  const size_t peak_bytes = camloom_find_peaks_workspace(maps, peak_options);
  void* peak_memory = allocate(peak_bytes);

  const camloom_yolo_output output = {raw, CAMLOOM_FLOAT32, CAMLOOM_YOLOV8, .batch = 1, .rows = ROWS, .columns = 4 + CLASSES};
  const camloom_yolo_options yolo_options = {.score_threshold = 0.25f, .iou_threshold = 0.45f, .max_detections = MOST};
  const camloom_detections found = {allocate(16 * MOST), allocate(4 * MOST), allocate(4 * MOST), allocate(4 * MOST), allocate(4)};
  const size_t yolo_bytes = camloom_decode_yolo_workspace(output, yolo_options);
  void* yolo_memory = allocate(yolo_bytes);

  /* For each batch. */
  check(camloom_max_pool2d(maps, window, pooled, NULL, stream));
  check(camloom_find_peaks(maps, peak_options, peaks, peak_memory, peak_bytes, stream));
  check(camloom_decode_yolo(output, yolo_options, found, yolo_memory, yolo_bytes, stream));
  check(cudaStreamSynchronize(stream));

  printf("pooled %.1f beside the first spot\n", fetch_float(pooled + 2 * width + 4));
  for (int i = 0; i < fetch_int(peaks.counts); ++i)
    printf("peak %.1f at %d, %d\n", fetch_float(peaks.scores + i), fetch_int((int*)peaks.x + i), fetch_int((int*)peaks.y + i));
  for (int i = 0; i < fetch_int(found.counts); ++i) {
    float box[4];
    check(cudaMemcpy(box, found.boxes + 4 * i, sizeof box, cudaMemcpyDeviceToHost));
    printf("class %d, %.1f, in %g, %g, %g, %g\n", fetch_int(found.class_ids + i), fetch_float(found.scores + i), box[0], box[1], box[2], box[3]);
  }
  return 0;
}
