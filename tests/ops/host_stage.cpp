// heatmap_stage.h on the host, slow and obvious, so that the element's GStreamer half runs without a GPU.
#include <algorithm>
#include <cmath>

#include "heatmap_stage.h"

struct HeatmapStage::State {
  HeatmapOptions options;
  std::vector<Peak> peaks;
};

HeatmapStage::HeatmapStage(const HeatmapOptions& options) : state_(new State{options, {}}) {}
HeatmapStage::~HeatmapStage() = default;

const std::vector<Peak>& HeatmapStage::run(const float* heatmaps, int images, float* pooled) {
  auto& [o, peaks] = *state_;
  std::vector<float> scores(heatmaps, heatmaps + images * o.image_bytes() / sizeof(float));
  for (float& cell : scores) cell = 1 / (1 + std::exp(-o.gain * cell));
  peaks.clear();
  for (int i = 0; i < int(scores.size()); ++i) {
    const int x = i % o.width, y = i / o.width % o.height, map = i / o.width / o.height, radius = o.window / 2;
    pooled[i] = scores[i];
    for (int v = std::max(y - radius, 0); v <= std::min(y + radius, o.height - 1); ++v)
      for (int u = std::max(x - radius, 0); u <= std::min(x + radius, o.width - 1); ++u)
        pooled[i] = std::max(pooled[i], scores[i + (v - y) * o.width + u - x]);
    if (scores[i] == pooled[i] && scores[i] >= o.threshold) peaks.push_back({map / o.channels, map % o.channels, x, y, scores[i]});
  }
  std::sort(peaks.begin(), peaks.end(), [](Peak a, Peak b) { return a.image == b.image ? a.score > b.score : a.image < b.image; });
  return peaks;
}
