// The element's CUDA half without GStreamer: run_stage IN OUT host|device. It takes batches as the element does.
#include <cuda_runtime_api.h>

#include <cstdio>
#include <string>

#include "heatmap_stage.h"

int main(int, char** arguments) {
  const HeatmapOptions options = {0, 2, 3, 20, 24, 5, 100, 0.5f, 0.7f};
  HeatmapStage stage(options);
  std::vector<float> batch(options.batch_size * options.image_bytes() / sizeof(float));
  FILE *in = fopen(arguments[1], "rb"), *out = fopen(arguments[2], "wb");
  void* place = batch.data();
  const bool on_device = std::string(arguments[3]) == "device";
  if (on_device && cudaMalloc(&place, batch.size() * sizeof(float))) return 1;
  while (const size_t images = fread(batch.data(), options.image_bytes(), options.batch_size, in)) {
    const size_t bytes = images * options.image_bytes();
    if (on_device && (cudaMemcpy(place, batch.data(), bytes, cudaMemcpyDefault) || cudaDeviceSynchronize())) return 1;
    for (const Peak& peak : stage.run((float*)place, images, (float*)place))
      printf("peak image=%d channel=%d x=%d y=%d score=%.7f\n", peak.image, peak.channel, peak.x, peak.y, peak.score);
    if (on_device && cudaMemcpy(batch.data(), place, bytes, cudaMemcpyDefault)) return 1;
    fwrite(batch.data(), 1, bytes, out);
  }
  return fclose(out);
}
