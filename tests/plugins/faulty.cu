// One PReLU in each of TensorRT's five plugin interfaces. The field "fault" gives it one fault, and 0 gives it none.
// nvcc compiles it for a GPU. g++ compiles it for the stand-in in driver.cpp.
#include <NvInferRuntime.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "launch.h"

using namespace nvinfer1;

enum Fault {  // as in cases.py
  kNone, kFixedBatch, kConstantBatch, kWritesMore, kWritesLess, kReadsMore, kSwapped, kCloneForgets, kCloneIsThis,
  kCloneShares, kCrash, kHang, kOtherName, kKeepsData, kLocalFields, kHostPointer, kIgnoresStream, kBoth,
  kSmallWorkspace, kNotSaved, kCloneNotReady, kHostReads, kWrongAxis, kWaits, kClearsOffStream
};

__global__ void scale(float const* x, float const* slope, float* scaled, int n, int channels, int plane) {
  EACH(i, n) scaled[i] = x[i] * slope[i / plane % channels];
}
__global__ void choose(float const* x, float const* scaled, float* out, int n, float gain) {
  EACH(i, n) out[i] += gain * (x[i] > 0 ? x[i] : scaled[i]);
}

static int volume(Dims const& dims, int from) {
  int count = 1;
  for (int axis = from; axis < dims.nbDims; ++axis) count *= dims.d[axis];
  return count;
}

struct State {
  struct Header { int fault; float gain; int channels, plane; } h = {0, 1, 0, 0};
  std::vector<float> slope;
  float const* borrowed = nullptr;
  float* onDevice = nullptr;

  bool has(Fault fault) const { return h.fault == fault; }
  float const* slopes() const { return borrowed ? borrowed : slope.data(); }

  void read(PluginFieldCollection const* all) {
    for (int i = 0; i < all->nbFields; ++i) {
      PluginField const& field = all->fields[i];
      auto numbers = static_cast<float const*>(field.data);
      if (!strcmp(field.name, "fault")) h.fault = *static_cast<int const*>(field.data);
      if (!strcmp(field.name, "gain")) h.gain = *numbers;
      if (!strcmp(field.name, "slope")) slope.assign(numbers, numbers + (h.channels = field.length));
    }
  }
  int upload() {
    if (onDevice) return 0;
    if (cudaMalloc(reinterpret_cast<void**>(&onDevice), 4 * h.channels)) return 1;
    return cudaMemcpy(onDevice, slopes(), 4 * h.channels, cudaMemcpyHostToDevice) || cudaDeviceSynchronize();
  }
  void release() {
    if (onDevice) cudaFree(onDevice);
    onDevice = nullptr;
  }
  State copy() const {
    State other = *this;
    other.onDevice = nullptr;
    if (has(kCloneForgets)) other.h.gain = 1;
    if (has(kCloneShares)) other.borrowed = slopes();
    if (onDevice && !has(kCloneNotReady)) other.upload();
    return other;
  }
  size_t workspace(int elements) const { return has(kSmallWorkspace) ? elements : 4 * elements; }

  DimsExprs shape(DimsExprs result, IExprBuilder& builder) const {
    if (has(kFixedBatch)) result.d[0] = builder.constant(10);
    if (has(kConstantBatch)) result.d[0] = builder.constant(result.d[0]->getConstantValue());
    return result;
  }

  int run(int n, int plane, void const* input, void* output, void* workspace, cudaStream_t stream) const {
    auto x = static_cast<float const*>(input);
    auto scaled = static_cast<float*>(workspace), out = static_cast<float*>(output);
    if (has(kHostReads)) printf("%f\n", x[0]);
    if (has(kWaits) && cudaStreamSynchronize(stream)) abort();
    if (has(kIgnoresStream) || has(kBoth)) stream = nullptr;
    float const* weights = has(kHostPointer) || has(kBoth) ? slopes() : onDevice;
    if (!weights) return 2;
    cudaMemsetAsync(out, 0, 4 * n, has(kClearsOffStream) ? nullptr : stream);
    LAUNCH(scale, n, stream, x, weights, scaled, n, h.channels, has(kWrongAxis) ? 1 : plane);
    LAUNCH(choose, n, stream, x, static_cast<float const*>(scaled), out, n, h.gain);
    return 0;
  }
};

static bool isPlain(PluginTensorDesc const& desc) {
  return desc.type == DataType::kFLOAT && desc.format == TensorFormat::kLINEAR;
}

template <class Interface, class Self>
struct Older : Interface {
  State s;

  char const* getPluginType() const noexcept { return s.has(kOtherName) ? "Other" : Self::kName; }
  char const* getPluginVersion() const noexcept { return "1"; }
  int32_t getNbOutputs() const noexcept { return 1; }
  int32_t initialize() noexcept {
    while (s.has(kHang)) pause();
    return s.upload();
  }
  void terminate() noexcept { s.release(); }
  size_t getSerializationSize() const noexcept {
    return sizeof s.h + 4 * s.h.channels + (s.has(kWritesLess) ? 8 : s.has(kWritesMore) ? -4 : 0);
  }
  void serialize(void* buffer) const noexcept {
    State::Header header = s.h;
    if (s.has(kNotSaved)) header.gain = 1;
    memcpy(s.has(kCrash) ? nullptr : buffer, &header, sizeof header);
    memcpy(static_cast<char*>(buffer) + sizeof header, s.slopes(), 4 * s.h.channels);
  }
  void destroy() noexcept { s.release(), delete this; }
  Interface* clone() const noexcept {
    if (s.has(kCloneIsThis)) return const_cast<Older*>(this);
    auto other = new Self;
    other->s = s.copy();
    return other;
  }
  void setPluginNamespace(char const*) noexcept {}
  char const* getPluginNamespace() const noexcept { return ""; }
  DataType getOutputDataType(int32_t, DataType const* types, int32_t) const noexcept { return types[0]; }
};

template <class Interface, class Self>
struct Implicit : Older<Interface, Self> {
  using Older<Interface, Self>::s;
  Dims getOutputDimensions(int32_t, Dims const* in, int32_t) noexcept {
    return s.has(kFixedBatch) ? Dims4(10, in->d[0], in->d[1], in->d[2]) : *in;
  }
  size_t getWorkspaceSize(int32_t batch) const noexcept { return s.workspace(batch * s.h.channels * s.h.plane); }
  int32_t enqueue(int32_t batch, void const* const* in, void* const* out, void* work, cudaStream_t stream) noexcept {
    return s.run(batch * s.h.channels * s.h.plane, s.h.plane, in[0], out[0], work, stream);
  }
  bool isOutputBroadcastAcrossBatch(int32_t, bool const*, int32_t) const noexcept { return false; }
  bool canBroadcastInputAcrossBatch(int32_t) const noexcept { return false; }
};

struct V2 : Implicit<IPluginV2, V2> {
  static constexpr char const* kName = "V2";
  bool supportsFormat(DataType type, PluginFormat) const noexcept { return type == DataType::kFLOAT; }
  void configureWithFormat(Dims const* in, int32_t, Dims const*, int32_t, DataType, PluginFormat, int32_t) noexcept {
    s.h.plane = volume(*in, 1);
  }
};

struct V2Ext : Implicit<IPluginV2Ext, V2Ext> {
  static constexpr char const* kName = "V2Ext";
  bool supportsFormat(DataType type, PluginFormat) const noexcept { return type == DataType::kFLOAT; }
  void configurePlugin(Dims const* in, int32_t, Dims const*, int32_t, DataType const*, DataType const*, bool const*,
                       bool const*, PluginFormat, int32_t) noexcept {
    s.h.plane = volume(*in, 1);
  }
};

struct V2IOExt : Implicit<IPluginV2IOExt, V2IOExt> {
  static constexpr char const* kName = "V2IOExt";
  bool supportsFormatCombination(int32_t at, PluginTensorDesc const* all, int32_t, int32_t) const noexcept {
    return isPlain(all[at]);
  }
  void configurePlugin(PluginTensorDesc const* in, int32_t, PluginTensorDesc const*, int32_t) noexcept {
    s.h.plane = volume(in->dims, 1);
  }
};

struct V2DynamicExt : Older<IPluginV2DynamicExt, V2DynamicExt> {
  static constexpr char const* kName = "V2DynamicExt";
  DimsExprs getOutputDimensions(int32_t, DimsExprs const* in, int32_t, IExprBuilder& builder) noexcept {
    return s.shape(*in, builder);
  }
  bool supportsFormatCombination(int32_t at, PluginTensorDesc const* all, int32_t, int32_t) noexcept {
    return isPlain(all[at]);
  }
  void configurePlugin(DynamicPluginTensorDesc const*, int32_t, DynamicPluginTensorDesc const*, int32_t) noexcept {}
  size_t getWorkspaceSize(PluginTensorDesc const* in, int32_t, PluginTensorDesc const*, int32_t) const noexcept {
    return s.workspace(volume(in->dims, 0));
  }
  int32_t enqueue(PluginTensorDesc const* desc, PluginTensorDesc const*, void const* const* in, void* const* out,
                  void* work, cudaStream_t stream) noexcept {
    return s.run(volume(desc->dims, 0), volume(desc->dims, 2), in[0], out[0], work, stream);
  }
};

static PluginField const kFields[] = {{"fault", nullptr, PluginFieldType::kINT32, 1},
                                      {"gain", nullptr, PluginFieldType::kFLOAT32, 1},
                                      {"slope", nullptr, PluginFieldType::kFLOAT32, 0}};
static PluginFieldCollection const kCollection = {3, kFields};

template <class Plugin>
struct Creator : IPluginCreator {
  char const* getPluginName() const noexcept { return Plugin::kName; }
  char const* getPluginVersion() const noexcept { return "1"; }
  PluginFieldCollection const* getFieldNames() noexcept { return &kCollection; }
  IPluginV2* createPlugin(char const*, PluginFieldCollection const* all) noexcept {
    auto plugin = new Plugin;
    plugin->s.read(all);
    return plugin;
  }
  IPluginV2* deserializePlugin(char const*, void const* data, size_t) noexcept {
    auto plugin = new Plugin;
    State& s = plugin->s;
    memcpy(&s.h, data, sizeof s.h);
    auto numbers = reinterpret_cast<float const*>(static_cast<char const*>(data) + sizeof s.h);
    s.slope.assign(numbers, numbers + s.h.channels + s.has(kReadsMore));
    if (s.has(kSwapped)) std::swap(s.h.gain, s.slope[0]);
    if (s.has(kKeepsData)) s.borrowed = numbers;
    return plugin;
  }
  void setPluginNamespace(char const*) noexcept {}
  char const* getPluginNamespace() const noexcept { return ""; }
};

#define REGISTER(plugin) using plugin##Creator = Creator<plugin>; REGISTER_TENSORRT_PLUGIN(plugin##Creator)
REGISTER(V2);
REGISTER(V2Ext);
REGISTER(V2IOExt);
REGISTER(V2DynamicExt);

#if NV_TENSORRT_MAJOR >= 10
struct V3 : IPluginV3, IPluginV3OneCore, IPluginV3OneBuild, IPluginV3OneRuntime {
  State s;
  PluginField fields[3];
  PluginFieldCollection collection;

  explicit V3(State const& state) : s(state) {}
  ~V3() { s.release(); }
  IPluginCapability* getCapabilityInterface(PluginCapabilityType type) noexcept {
    if (type == PluginCapabilityType::kBUILD) return static_cast<IPluginV3OneBuild*>(this);
    if (type == PluginCapabilityType::kRUNTIME) return static_cast<IPluginV3OneRuntime*>(this);
    return static_cast<IPluginV3OneCore*>(this);
  }
  IPluginV3* clone() noexcept { return s.has(kCloneIsThis) ? this : new V3(s.copy()); }
  IPluginV3* attachToContext(IPluginResourceContext*) noexcept { return clone(); }
  char const* getPluginName() const noexcept { return s.has(kOtherName) ? "Other" : "V3"; }
  char const* getPluginVersion() const noexcept { return "1"; }
  char const* getPluginNamespace() const noexcept { return ""; }
  int32_t getNbOutputs() const noexcept { return 1; }
  int32_t configurePlugin(DynamicPluginTensorDesc const*, int32_t, DynamicPluginTensorDesc const*, int32_t) noexcept {
    return 0;
  }
  int32_t getOutputDataTypes(DataType* out, int32_t, DataType const* in, int32_t) const noexcept {
    return *out = *in, 0;
  }
  int32_t getOutputShapes(DimsExprs const* in, int32_t, DimsExprs const*, int32_t, DimsExprs* out, int32_t,
                          IExprBuilder& builder) noexcept {
    return *out = s.shape(*in, builder), 0;
  }
  bool supportsFormatCombination(int32_t at, DynamicPluginTensorDesc const* all, int32_t, int32_t) noexcept {
    return isPlain(all[at].desc);
  }
  size_t getWorkspaceSize(DynamicPluginTensorDesc const* in, int32_t, DynamicPluginTensorDesc const*,
                          int32_t) const noexcept {
    return s.workspace(volume(in->max, 0));
  }
  int32_t onShapeChange(PluginTensorDesc const*, int32_t, PluginTensorDesc const*, int32_t) noexcept {
    return s.upload();
  }
  int32_t enqueue(PluginTensorDesc const* desc, PluginTensorDesc const*, void const* const* in, void* const* out,
                  void* work, cudaStream_t stream) noexcept {
    return s.run(volume(desc->dims, 0), volume(desc->dims, 2), in[0], out[0], work, stream);
  }
  PluginFieldCollection const* getFieldsToSerialize() noexcept {
    if (s.has(kCrash)) abort();
    float gain = s.h.gain;
    fields[0] = {"fault", &s.h.fault, PluginFieldType::kINT32, 1};
    fields[1] = {"slope", s.slopes(), PluginFieldType::kFLOAT32, s.h.channels};
    fields[2] = {"gain", s.has(kLocalFields) ? &gain : &s.h.gain, PluginFieldType::kFLOAT32, 1};
    collection = {s.has(kNotSaved) ? 2 : 3, fields};
    return &collection;
  }
};

struct V3Creator : IPluginCreatorV3One {
  char const* getPluginName() const noexcept { return "V3"; }
  char const* getPluginVersion() const noexcept { return "1"; }
  char const* getPluginNamespace() const noexcept { return ""; }
  PluginFieldCollection const* getFieldNames() noexcept { return &kCollection; }
  IPluginV3* createPlugin(char const*, PluginFieldCollection const* all, TensorRTPhase phase) noexcept {
    State s;
    s.read(all);
    bool loading = phase == TensorRTPhase::kRUNTIME;
    if (loading && s.has(kSwapped)) std::swap(s.h.gain, s.slope[0]);
    if (loading && s.has(kKeepsData)) s.borrowed = static_cast<float const*>(all->fields[1].data);
    return new V3(s);
  }
};
REGISTER_TENSORRT_PLUGIN(V3Creator);
#endif
