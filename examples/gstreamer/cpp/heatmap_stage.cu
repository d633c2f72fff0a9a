#include "heatmap_stage.h"

#include <camloom_ops.h>

#include <stdexcept>
#include <string>

namespace {

// Your own arithmetic goes here.
__global__ void score_cells(float* cells, size_t count, float gain) {
  const size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < count) cells[i] = 1 / (1 + expf(-gain * cells[i]));
}

void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  const bool is_refusal = error == cudaErrorInvalidValue && *camloom_last_error();
  throw std::runtime_error(is_refusal ? camloom_last_error() : std::string("CUDA: ") + cudaGetErrorString(error));
}

}  // namespace

struct HeatmapStage::State {
  HeatmapOptions options;
  camloom_peak_options peak_options;
  cudaStream_t stream;
  float *scores, *pooled;
  void* workspace;
  size_t workspace_bytes, slots;
  int32_t *results, *host_results;  // x, y, channels and scores of `slots` each, and the counts, for one copy
  std::vector<Peak> peaks;

  size_t result_bytes() const { return 4 * (4 * slots + options.batch_size); }
  camloom_maps maps(int images) const { return {scores, CAMLOOM_FLOAT32, images, options.channels, options.height, options.width}; }
  camloom_peaks columns(int32_t* at) const { return {at, at + slots, at + 2 * slots, (float*)(at + 3 * slots), at + 4 * slots}; }

  ~State() {
    cudaFree(scores), cudaFree(pooled), cudaFree(workspace), cudaFree(results), cudaFreeHost(host_results);
    if (stream) cudaStreamDestroy(stream);
  }
};

HeatmapStage::HeatmapStage(const HeatmapOptions& options) : state_(new State{options}) {
  State& s = *state_;
  s.peak_options = {options.threshold, options.window, options.max_peaks};
  s.workspace_bytes = camloom_find_peaks_workspace(s.maps(options.batch_size), s.peak_options);
  if (!s.workspace_bytes) check(cudaErrorInvalidValue);
  s.slots = size_t(options.batch_size) * options.max_peaks;
  s.peaks.reserve(s.slots);
  check(cudaSetDevice(options.gpu_id));
  check(cudaStreamCreateWithFlags(&s.stream, cudaStreamNonBlocking));
  check(cudaMalloc(&s.scores, options.batch_size * options.image_bytes()));
  check(cudaMalloc(&s.pooled, options.batch_size * options.image_bytes()));
  check(cudaMalloc(&s.workspace, s.workspace_bytes));
  check(cudaMalloc(&s.results, s.result_bytes()));
  check(cudaMallocHost(&s.host_results, s.result_bytes()));
}

HeatmapStage::~HeatmapStage() = default;

const std::vector<Peak>& HeatmapStage::run(const float* heatmaps, int images, float* pooled) {
  State& s = *state_;
  const HeatmapOptions& o = s.options;
  if (images < 1 || images > o.batch_size) throw std::runtime_error("the number of images must be from 1 to the batch size");
  const size_t bytes = images * o.image_bytes(), count = bytes / sizeof(float);
  const camloom_maps maps = s.maps(images);
  const camloom_window window = {{o.window, o.window}, {1, 1}, {o.window / 2, o.window / 2}, {1, 1}, 0};

  check(cudaSetDevice(o.gpu_id));  // the streaming thread may change
  check(cudaMemcpyAsync(s.scores, heatmaps, bytes, cudaMemcpyDefault, s.stream));
  score_cells<<<(count + 255) / 256, 256, 0, s.stream>>>(s.scores, count, o.gain);
  check(cudaGetLastError());
  if (pooled) {
    check(camloom_max_pool2d(maps, window, s.pooled, nullptr, s.stream));
    check(cudaMemcpyAsync(pooled, s.pooled, bytes, cudaMemcpyDefault, s.stream));
  }
  check(camloom_find_peaks(maps, s.peak_options, s.columns(s.results), s.workspace, s.workspace_bytes, s.stream));
  check(cudaMemcpyAsync(s.host_results, s.results, s.result_bytes(), cudaMemcpyDeviceToHost, s.stream));
  check(cudaStreamSynchronize(s.stream));  // the only wait for a batch

  const camloom_peaks found = s.columns(s.host_results);
  s.peaks.clear();
  for (int image = 0; image < images; ++image)
    for (size_t first = size_t(image) * o.max_peaks, i = first; i < first + found.counts[image]; ++i)
      s.peaks.push_back({image, found.channels[i], ((int32_t*)found.x)[i], ((int32_t*)found.y)[i], found.scores[i]});
  return s.peaks;
}
