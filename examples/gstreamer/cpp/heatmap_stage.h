// The GPU's share of the element, as dsexample_lib is dsexample's. It knows nothing of GStreamer.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

struct HeatmapOptions {
  int gpu_id, batch_size, channels, height, width;
  int window, max_peaks;
  float gain, threshold;

  size_t image_bytes() const { return sizeof(float) * channels * height * width; }
};

struct Peak {
  int image, channel, x, y;
  float score;
};

// It allocates once, and throws std::runtime_error.
class HeatmapStage {
 public:
  explicit HeatmapStage(const HeatmapOptions& options);
  ~HeatmapStage();

  // `heatmaps` are float32 [images, channels, height, width], in host or device memory. `pooled` gets as many values
  // and may be the same memory, or null. The peaks come image by image, best first, and last until the next call.
  const std::vector<Peak>& run(const float* heatmaps, int images, float* pooled);

 private:
  struct State;
  std::unique_ptr<State> state_;
};
