// A PReLU plugin whose kernel is right and whose enqueue has two common bugs, for `camloom check` to find.
// -DMENDED leaves the bugs out. prelu.py has the reference and the commands.
#include <NvInferRuntime.h>

#include <cstring>
#include <string>
#include <vector>

using namespace nvinfer1;

__global__ void prelu(float const* x, float const* slope, float* y, int n, int channels, int plane) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = x[i] > 0 ? x[i] : x[i] * slope[i / plane % channels];
}

class PRelu : public IPluginV2DynamicExt {
 public:
  PRelu(void const* slope, size_t count) : mSlope(count) { std::memcpy(mSlope.data(), slope, count * sizeof(float)); }

  int32_t enqueue(PluginTensorDesc const* desc, PluginTensorDesc const*, void const* const* inputs,
                  void* const* outputs, void*, cudaStream_t stream) noexcept override {
    Dims const& dims = desc[0].dims;
    int channels = dims.d[1], plane = 1;
    for (int axis = 2; axis < dims.nbDims; ++axis) plane *= dims.d[axis];
    int n = dims.d[0] * channels * plane, blocks = (n + 255) / 256;
    auto x = static_cast<float const*>(inputs[0]);
    auto y = static_cast<float*>(outputs[0]);
#ifdef MENDED
    prelu<<<blocks, 256, 0, stream>>>(x, mSlopeOnGpu, y, n, channels, plane);
#else
    prelu<<<blocks, 256>>>(x, mSlope.data(), y, n, channels, plane);
#endif
    return cudaGetLastError() != cudaSuccess;
  }

  int32_t initialize() noexcept override {
    if (mSlopeOnGpu) return 0;
    if (cudaMalloc(&mSlopeOnGpu, bytes()) != cudaSuccess) return 1;
    return cudaMemcpy(mSlopeOnGpu, mSlope.data(), bytes(), cudaMemcpyHostToDevice) != cudaSuccess;
  }
  void terminate() noexcept override {
    if (mSlopeOnGpu) cudaFree(mSlopeOnGpu);
    mSlopeOnGpu = nullptr;
  }
  IPluginV2DynamicExt* clone() const noexcept override {
    auto other = new PRelu(mSlope.data(), mSlope.size());
    other->mNamespace = mNamespace;
    if (mSlopeOnGpu) other->initialize();  // TensorRT does not initialize a context's clone.
    return other;
  }
  void destroy() noexcept override {
    terminate();
    delete this;
  }

  size_t getSerializationSize() const noexcept override { return bytes(); }
  void serialize(void* buffer) const noexcept override { std::memcpy(buffer, mSlope.data(), bytes()); }

  int32_t getNbOutputs() const noexcept override { return 1; }
  DataType getOutputDataType(int32_t, DataType const* types, int32_t) const noexcept override { return types[0]; }
  DimsExprs getOutputDimensions(int32_t, DimsExprs const* inputs, int32_t, IExprBuilder&) noexcept override {
    return inputs[0];
  }
  bool supportsFormatCombination(int32_t at, PluginTensorDesc const* all, int32_t, int32_t) noexcept override {
    return all[at].type == DataType::kFLOAT && all[at].format == TensorFormat::kLINEAR;
  }
  void configurePlugin(DynamicPluginTensorDesc const*, int32_t, DynamicPluginTensorDesc const*,
                       int32_t) noexcept override {}
  size_t getWorkspaceSize(PluginTensorDesc const*, int32_t, PluginTensorDesc const*, int32_t) const noexcept override {
    return 0;
  }
  char const* getPluginType() const noexcept override { return "PReLU_TRT"; }
  char const* getPluginVersion() const noexcept override { return "1"; }
  void setPluginNamespace(char const* name) noexcept override { mNamespace = name; }
  char const* getPluginNamespace() const noexcept override { return mNamespace.c_str(); }

 private:
  size_t bytes() const { return mSlope.size() * sizeof(float); }

  std::vector<float> mSlope;
  float* mSlopeOnGpu = nullptr;
  std::string mNamespace;
};

class PReluCreator : public IPluginCreator {
 public:
  char const* getPluginName() const noexcept override { return "PReLU_TRT"; }
  char const* getPluginVersion() const noexcept override { return "1"; }
  PluginFieldCollection const* getFieldNames() noexcept override { return &mFields; }
  IPluginV2* createPlugin(char const*, PluginFieldCollection const* given) noexcept override {
    return given->nbFields == 1 ? new PRelu(given->fields[0].data, given->fields[0].length) : nullptr;
  }
  IPluginV2* deserializePlugin(char const*, void const* data, size_t size) noexcept override {
    return new PRelu(data, size / sizeof(float));
  }
  void setPluginNamespace(char const* name) noexcept override { mNamespace = name; }
  char const* getPluginNamespace() const noexcept override { return mNamespace.c_str(); }

 private:
  PluginField mSlope{"slope", nullptr, PluginFieldType::kFLOAT32, 0};
  PluginFieldCollection mFields{1, &mSlope};
  std::string mNamespace;
};

REGISTER_TENSORRT_PLUGIN(PReluCreator);
