/* camloom's pooling, peak and YOLO kernels, for C and C++. Build camloom_ops.cu with nvcc and link it in.
 *
 * Every pointer is to contiguous device memory that the caller owns. A call only queues work on `stream`: it does
 * not wait or allocate, so a CUDA graph can capture it. It returns cudaSuccess, the error of a launch, or
 * cudaErrorInvalidValue for a bad argument, in which case nothing was queued and camloom_last_error() says why.
 * The results follow the same rules as the Python operators; see docs/operators.md.
 */
#ifndef CAMLOOM_OPS_H
#define CAMLOOM_OPS_H

#include <cuda_runtime_api.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum { CAMLOOM_FLOAT32, CAMLOOM_FLOAT16 } camloom_dtype;

/* What was wrong with this thread's last refused call. */
const char* camloom_last_error(void);

typedef struct {
  const void* data;
  camloom_dtype dtype;
  int batch, channels, height, width;
} camloom_maps;

/* Pooling. Each pair is height, then width. */
typedef struct {
  int kernel[2], stride[2], padding[2], dilation[2];
  int ceil_mode;
} camloom_window;

cudaError_t camloom_max_pool2d_size(camloom_maps x, camloom_window window, int* out_height, int* out_width);
/* `out` has x's dtype. `indices` may be null. */
cudaError_t camloom_max_pool2d(camloom_maps x, camloom_window window, void* out, int64_t* indices, cudaStream_t stream);

/* Peaks. */
typedef struct {
  float threshold; /* a probability, if `sigmoid` */
  int window, max_peaks;
  int whole_plateaus, sigmoid, refine;
} camloom_peak_options;

typedef struct {
  void *x, *y; /* int32_t [batch, max_peaks]; float with `refine` */
  int32_t* channels;
  float* scores;
  int32_t* counts; /* [batch] */
} camloom_peaks;

/* Bytes of working memory, which must be aligned to 16. 0 for bad arguments. */
size_t camloom_find_peaks_workspace(camloom_maps heatmaps, camloom_peak_options options);
cudaError_t camloom_find_peaks(camloom_maps heatmaps, camloom_peak_options options, camloom_peaks out, void* workspace,
                               size_t workspace_bytes, cudaStream_t stream);

/* YOLO decoding and NMS. */
typedef enum {
  CAMLOOM_YOLOV5,                     /* [batch, rows, columns] */
  CAMLOOM_YOLOV8,                     /* [batch, columns, rows] */
  CAMLOOM_YOLOX,                      /* [batch, rows, columns] */
  CAMLOOM_END2END,                    /* [batch, rows, 6] */
  CAMLOOM_DEEPSTREAM_YOLO,            /* [batch, rows, 6] */
  CAMLOOM_DEEPSTREAM_YOLO_CENTERS,    /* [batch, rows, 6] */
  CAMLOOM_DEEPSTREAM_YOLO_OBJECTNESS, /* [batch, rows, 7] */
  CAMLOOM_TENSORRTX,                  /* [batch, 1 + rows * columns] */
  CAMLOOM_TENSORRTX_YOLOV8            /* [batch, 1 + rows * columns] */
} camloom_layout;

typedef struct {
  const void* data;
  camloom_dtype dtype;
  camloom_layout layout;
  int batch, rows, columns;
  int input_height, input_width; /* only for CAMLOOM_YOLOX */
  int num_classes;               /* or 0, for all */
} camloom_yolo_output;

typedef struct {
  float score_threshold, iou_threshold;
  int max_detections, agnostic;
} camloom_yolo_options;

typedef struct {
  float* boxes;  /* [batch, max_detections, 4] */
  float* scores; /* [batch, max_detections], like the next two */
  int32_t *class_ids, *indices;
  int32_t* counts; /* [batch] */
} camloom_detections;

/* Bytes of working memory, which must be aligned to 16. 0 for bad arguments. */
size_t camloom_decode_yolo_workspace(camloom_yolo_output output, camloom_yolo_options options);
cudaError_t camloom_decode_yolo(camloom_yolo_output output, camloom_yolo_options options, camloom_detections out,
                                void* workspace, size_t workspace_bytes, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
#endif
