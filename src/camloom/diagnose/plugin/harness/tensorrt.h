// What a plugin expects of TensorRT: a registry, a logger, an allocator and shape expressions.
// Methods lack `override` because these classes hold the methods of every version from 8 on.
#pragma once
#include <NvInferRuntime.h>

#include <limits>

#include "gpu.h"

#define HAS_V3 (NV_TENSORRT_MAJOR >= 10)

namespace harness {
using namespace nvinfer1;

#if HAS_V3
using AnyCreator = IPluginCreatorInterface;
using Extent = int64_t;
static bool isV3(AnyCreator* creator) { return !strcmp(CALL(creator, getInterfaceInfo).kind, "PLUGIN CREATOR_V3ONE"); }
#define ASK(creator, method)                                                 \
  (isV3(creator) ? CALL(static_cast<IPluginCreatorV3One*>(creator), method) \
                 : CALL(static_cast<IPluginCreator*>(creator), method))
#else
using AnyCreator = IPluginCreator;
using Extent = int32_t;
static bool isV3(AnyCreator*) { return false; }
#define ASK(creator, method) CALL(creator, method)
#endif

struct Registry : IPluginRegistry {
  std::vector<AnyCreator*> all;

  bool add(AnyCreator* creator) {
    for (AnyCreator* known : all)
      if (known == creator) return false;
    all.push_back(creator);
    return true;
  }
  AnyCreator* find(char const* name, char const* version) {
    for (AnyCreator* each : all)
      if (!strcmp(ASK(each, getPluginName), name) && !strcmp(ASK(each, getPluginVersion), version)) return each;
    return nullptr;
  }

  bool registerCreator(IPluginCreator& creator, char const*) noexcept { return add(&creator); }
  bool deregisterCreator(IPluginCreator const&) noexcept { return true; }
  IPluginCreator* const* getPluginCreatorList(int32_t* count) const noexcept {
    static std::vector<IPluginCreator*> older;
    older.clear();
    for (AnyCreator* each : all)
      if (!isV3(each)) older.push_back(static_cast<IPluginCreator*>(each));
    *count = older.size();
    return older.data();
  }
  IPluginCreator* getPluginCreator(char const* name, char const* version, char const*) noexcept {
    AnyCreator* found = find(name, version);
    return found && !isV3(found) ? static_cast<IPluginCreator*>(found) : nullptr;
  }
  void setErrorRecorder(IErrorRecorder*) noexcept {}
  IErrorRecorder* getErrorRecorder() const noexcept { return nullptr; }
  bool isParentSearchEnabled() const { return false; }
  void setParentSearchEnabled(bool) {}
  void* loadLibrary(char const*) noexcept { return nullptr; }
  void deregisterLibrary(void*) noexcept {}
#if HAS_V3
  struct Shared {
    std::string key;
    IPluginResource* resource;
    int users;
  };
  std::vector<Shared> shared;

  bool registerCreator(AnyCreator& creator, char const*) noexcept { return add(&creator); }
  bool deregisterCreator(AnyCreator const&) noexcept { return true; }
  AnyCreator* const* getAllCreators(int32_t* count) const noexcept { return *count = all.size(), all.data(); }
  AnyCreator* const* getAllCreatorsRecursive(int32_t* count) noexcept { return getAllCreators(count); }
  AnyCreator* getCreator(char const* name, char const* version, char const*) noexcept { return find(name, version); }
  IPluginResource* acquirePluginResource(char const* key, IPluginResource* resource) noexcept {
    for (Shared& each : shared)
      if (each.users && each.key == key) return ++each.users, each.resource;
    if (!resource) return nullptr;
    shared.push_back({key, resource->clone(), 1});
    return shared.back().resource;
  }
  int32_t releasePluginResource(char const* key) noexcept {
    for (Shared& each : shared) {
      if (!each.users || each.key != key) continue;
      if (--each.users) return 0;
      int32_t status = each.resource->release();
      delete each.resource;
      return status;
    }
    return -1;
  }
#endif
};
static Registry registry;

struct Logger : ILogger {
  void log(Severity severity, char const* text) noexcept {
    if (severity <= Severity::kWARNING) fprintf(stderr, "%s\n", text);
  }
};
static Logger logger;

#if NV_TENSORRT_MAJOR * 100 + NV_TENSORRT_MINOR >= 806
struct LoggerFinder : ILoggerFinder {
  ILogger* findLogger() { return &logger; }
};
#else
struct LoggerFinder {};
#endif
static LoggerFinder loggerFinder;

struct Allocator : IGpuAllocator {
  void* allocate(uint64_t size, uint64_t, AllocatorFlags) noexcept {
    if (!hasGpu) return calloc(size, 1);
    Address address = 0;
    tryCuda("cuMemAlloc_v2", &address, size_t(size));
    return reinterpret_cast<void*>(address);
  }
  bool deallocate(void* memory) noexcept {
    if (hasGpu) return !memory || !tryCuda("cuMemFree_v2", reinterpret_cast<Address>(memory));
    return ::free(memory), true;
  }
  void free(void* memory) noexcept { deallocate(memory); }
};
static Allocator allocator;

#if HAS_V3
struct Resources : IPluginResourceContext {
  IGpuAllocator* getGpuAllocator() const noexcept { return &allocator; }
  IErrorRecorder* getErrorRecorder() const noexcept { return nullptr; }
};
static Resources resources;
#endif

// A size, with its value for one batch. As in TensorRT, the plugin can read the value only if it is a constant.
struct Expression : IDimensionExpr {
  struct State : apiv::VDimensionExpr {
    int64_t value;
    bool constant;
    bool isConstant() const { return constant; }
    Extent getConstantValue() const { return constant ? value : std::numeric_limits<Extent>::min(); }
    bool isSizeTensor() const { return false; }
  } state;

  Expression(int64_t value, bool constant) {
    state.value = value;
    state.constant = constant;
    mImpl = &state;
  }
  static State const& of(IDimensionExpr const& size) { return static_cast<Expression const&>(size).state; }
};

struct Expressions : IExprBuilder {
  struct State : apiv::VExprBuilder {
    bool dependsOnData = false;

    IDimensionExpr const* constant(Extent value) { return new Expression(value, true); }
    IDimensionExpr const* operation(DimensionOperation kind, IDimensionExpr const& left, IDimensionExpr const& right) {
      auto const &a = Expression::of(left), &b = Expression::of(right);
      return new Expression(apply(kind, a.value, b.value), a.constant && b.constant);
    }
    IDimensionExpr const* declareSizeTensor(int32_t, IDimensionExpr const&, IDimensionExpr const& upper) {
      dependsOnData = true;
      return new Expression(Expression::of(upper).value, false);
    }
  } state;

  Expressions() { mImpl = &state; }

  static int64_t floorDiv(int64_t a, int64_t b) {
    if (b == 0 || b == -1) return uint64_t(a) * b;
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
  }
  static int64_t apply(DimensionOperation kind, int64_t a, int64_t b) {
    switch (kind) {
      case DimensionOperation::kSUM: return uint64_t(a) + b;
      case DimensionOperation::kPROD: return uint64_t(a) * b;
      case DimensionOperation::kMAX: return a > b ? a : b;
      case DimensionOperation::kMIN: return a < b ? a : b;
      case DimensionOperation::kSUB: return uint64_t(a) - b;
      case DimensionOperation::kEQUAL: return a == b;
      case DimensionOperation::kLESS: return a < b;
      case DimensionOperation::kFLOOR_DIV: return floorDiv(a, b);
      default: return -uint64_t(floorDiv(-uint64_t(a), b));
    }
  }
};

}  // namespace harness

// The executable's definitions come before those of any libnvinfer that the plugin is linked to.
extern "C" {
nvinfer1::IPluginRegistry* getPluginRegistry() noexcept { return &harness::registry; }
nvinfer1::IPluginRegistry* getBuilderPluginRegistry(nvinfer1::EngineCapability) noexcept { return &harness::registry; }
nvinfer1::ILogger* getLogger() noexcept { return &harness::logger; }
int32_t getInferLibVersion() noexcept { return NV_TENSORRT_VERSION; }
}
