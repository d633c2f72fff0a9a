// One face for the five plugin interfaces. Each method makes the calls that TensorRT makes at that step.
#pragma once
#include "tensorrt.h"

namespace harness {

// A node's tensors, inputs first. For an interface with an implicit batch, the sizes lack that axis.
struct Node {
  int inputs, outputs, batch;
  std::vector<DynamicPluginTensorDesc> ranges;
  std::vector<PluginTensorDesc> descs;
  std::vector<Dims> dims, usual;
  std::vector<DataType> types;

  static Dims takeDims() {
    Dims dims{};
    dims.nbDims = takeNumber();
    for (int axis = 0; axis < dims.nbDims; ++axis) dims.d[axis] = takeNumber();
    return dims;
  }

  Node() : inputs(takeNumber()), outputs(takeNumber()), batch(takeNumber()) {
    for (int i = 0; i < inputs + outputs; ++i) {
      DynamicPluginTensorDesc range{};
      range.desc.type = DataType(takeNumber());
      range.desc.format = TensorFormat::kLINEAR;
      range.desc.scale = 1;
      range.desc.dims = takeDims();
      range.min = takeDims();
      usual.push_back(takeDims());
      range.max = takeDims();
#if HAS_V3
      range.opt = usual.back();
#endif
      ranges.push_back(range);
      descs.push_back(range.desc);
      dims.push_back(range.desc.dims);
      types.push_back(range.desc.type);
    }
  }

  std::vector<DimsExprs> expressions() const {
    std::vector<DimsExprs> all(inputs);
    for (int i = 0; i < inputs; ++i) {
      all[i].nbDims = dims[i].nbDims;
      for (int axis = 0; axis < dims[i].nbDims; ++axis)
        all[i].d[axis] = new Expression(usual[i].d[axis], dims[i].d[axis] >= 0);
    }
    return all;
  }
};
#define IN_AND_OUT(node, list) (node).list.data(), (node).inputs, (node).list.data() + (node).inputs, (node).outputs

static void checkRank(int rank) {
  if (rank < 0 || rank > Dims::MAX_DIMS) throw Fault{"shape", "it gives a shape of " + std::to_string(rank) + " axes"};
}

static void putShape(Dims const& dims) {
  checkRank(dims.nbDims);
  std::vector<int64_t> sizes(dims.d, dims.d + dims.nbDims);
  putBytes(Bytes(reinterpret_cast<char const*>(sizes.data()), 8 * sizes.size()));
}

static void putShape(DimsExprs const& shape) {
  checkRank(shape.nbDims);
  Bytes sizes;
  for (int axis = 0; axis < shape.nbDims; ++axis) {
    if (!shape.d[axis]) throw Fault{"shape", "it leaves axis " + std::to_string(axis) + " of an output unset"};
    sizes.append(reinterpret_cast<char const*>(&Expression::of(*shape.d[axis]).value), 8);
  }
  putBytes(sizes);
}

struct Plugin {
  virtual void putDescription() = 0;  // the interface, the name, the version and the number of outputs
  virtual void putTypes(Node const& node) = 0;
  virtual void putShapes(Node const& node) = 0;
  virtual bool supports(Node const& node, int position) = 0;
  virtual int configure(Node const& node) = 0;  // gives a tactic
  virtual size_t workspace(Node const& node) = 0;
  virtual void initialize() {}
  virtual void terminate() {}
  virtual void putSerialized() = 0;
  virtual Plugin* clone() = 0;
  virtual Plugin* forContext() = 0;
  virtual void attach() {}
  virtual void detach() {}
  virtual void reshape(Node const& node, int tactic) = 0;
  virtual int enqueue(Node const& node, void* const* tensors, void* workspace) = 0;
  virtual void destroy() = 0;
};

static std::vector<void const*> living;

// Each object that a plugin or its creator returns becomes TensorRT's, which destroys it.
template <class T>
static T* adopted(T* object) {
  if (onStack(given(object)))
    throw Fault{"lifetime", "it returns the address of a local variable, which is gone by then; make it with new"};
  for (void const* other : living)
    if (other == object)
      throw Fault{"lifetime", "it returns an object that is already in use, and TensorRT destroys each one that it is "
                              "given; return a new one each time"};
  living.push_back(object);
  return object;
}

static void forget(void const* object) {
  for (void const*& each : living)
    if (each == object) each = nullptr;
}

struct PluginV2 : Plugin {
  enum Level { kPlain, kExt, kIOExt, kDynamic };
  IPluginV2* plain;
  int level;

  explicit PluginV2(IPluginV2* made) : plain(adopted(made)), level(CALL(plain, getTensorRTVersion) >> 24 & 3) {}
  IPluginV2Ext* ext() { return static_cast<IPluginV2Ext*>(plain); }
  IPluginV2IOExt* io() { return static_cast<IPluginV2IOExt*>(plain); }
  IPluginV2DynamicExt* dynamic() { return static_cast<IPluginV2DynamicExt*>(plain); }

  void putDescription() override {
    char const* names[] = {"IPluginV2", "IPluginV2Ext", "IPluginV2IOExt", "IPluginV2DynamicExt"};
    putText(names[level]);
    putText(CALL(plain, getPluginType));
    putText(CALL(plain, getPluginVersion));
    putNumber(CALL(plain, getNbOutputs));
  }

  void putTypes(Node const& node) override {
    for (int i = 0; i < node.outputs; ++i)  // a plain one has no say
      putNumber(int(level == kPlain ? node.types[node.inputs + i]
                                    : CALL(ext(), getOutputDataType, i, node.types.data(), node.inputs)));
  }

  void putShapes(Node const& node) override {
    Expressions builder;
    for (int i = 0; i < node.outputs; ++i) {
      if (level < kDynamic) putShape(CALL(plain, getOutputDimensions, i, node.dims.data(), node.inputs));
      else putShape(CALL(dynamic(), getOutputDimensions, i, node.expressions().data(), node.inputs, builder));
    }
  }

  bool supports(Node const& node, int at) override {
    if (level < kIOExt) return CALL(plain, supportsFormat, node.types[0], TensorFormat::kLINEAR);
    if (level == kIOExt) return CALL(io(), supportsFormatCombination, at, node.descs.data(), node.inputs, node.outputs);
    return CALL(dynamic(), supportsFormatCombination, at, node.descs.data(), node.inputs, node.outputs);
  }

  int configure(Node const& node) override {
    Bytes zeros(node.inputs + node.outputs, '\0');
    auto broadcast = reinterpret_cast<bool const*>(zeros.data());
    DataType const* types = node.types.data();
    auto format = TensorFormat::kLINEAR;
    if (level == kPlain) CALL(plain, configureWithFormat, IN_AND_OUT(node, dims), types[0], format, node.batch);
    if (level == kExt)
      CALL(ext(), configurePlugin, IN_AND_OUT(node, dims), types, types + node.inputs, broadcast, broadcast, format,
           node.batch);
    if (level == kIOExt) CALL(io(), configurePlugin, IN_AND_OUT(node, descs));
    if (level == kDynamic) CALL(dynamic(), configurePlugin, IN_AND_OUT(node, ranges));
    return 0;
  }

  size_t workspace(Node const& node) override {
    if (level < kDynamic) return CALL(plain, getWorkspaceSize, node.batch);
    std::vector<PluginTensorDesc> largest = node.descs;
    for (size_t i = 0; i < largest.size(); ++i) largest[i].dims = node.ranges[i].max;
    return CALL(dynamic(), getWorkspaceSize, largest.data(), node.inputs, largest.data() + node.inputs, node.outputs);
  }

  void initialize() override { succeeds(CALL(plain, initialize)); }
  void terminate() override { CALL(plain, terminate); }

  // Replies with how far serialize wrote, and the bytes. A byte that keeps both of two fillings was not written.
  void putSerialized() override {
    constexpr size_t kSlack = 1 << 16, kLargest = size_t(1) << 31;
    size_t size = CALL(plain, getSerializationSize), written = 0;
    if (size > kLargest) throw Fault{"serialize", "it gives " + std::to_string(size) + " bytes, which is no real size"};
    Fenced buffer(Bytes((size + kSlack + 255) / 256 * 256, '\0'), "overrun");
    for (char filling : {'\x5a', '\0'}) {
      memset(buffer.data, filling, buffer.size);
      CALL(plain, serialize, buffer.data);
      size_t end = buffer.size;
      while (end > written && buffer.data[end - 1] == filling) --end;
      written = end;
    }
    putNumber(written);
    putBytes(Bytes(buffer.data, size));
  }

  Plugin* clone() override { return new PluginV2(CALL(plain, clone)); }
  Plugin* forContext() override { return clone(); }
  void attach() override {
    if (level > kPlain) CALL(ext(), attachToContext, nullptr, nullptr, &allocator);
  }
  void detach() override {
    if (level > kPlain) CALL(ext(), detachFromContext);
  }
  void reshape(Node const& node, int) override {
    if (level == kDynamic) configure(node);
  }

  int enqueue(Node const& node, void* const* tensors, void* workspace) override {
    void* const* outputs = tensors + node.inputs;
    if (level < kDynamic) return CALL(plain, enqueue, node.batch, tensors, outputs, workspace, stream());
    PluginTensorDesc const* descs = node.descs.data();
    return CALL(dynamic(), enqueue, descs, descs + node.inputs, tensors, outputs, workspace, stream());
  }

  void destroy() override {
    forget(plain);
    CALL(plain, destroy);
  }
};

#if HAS_V3
struct PluginV3 : Plugin {
  IPluginV3* plugin;

  explicit PluginV3(IPluginV3* made) : plugin(adopted(made)) {}
  IPluginCapability* capability(PluginCapabilityType type) { return given(CALL(plugin, getCapabilityInterface, type)); }
  IPluginV3OneCore* core() { return static_cast<IPluginV3OneCore*>(capability(PluginCapabilityType::kCORE)); }
  IPluginV3OneBuild* build() { return static_cast<IPluginV3OneBuild*>(capability(PluginCapabilityType::kBUILD)); }
  IPluginV3OneRuntime* runtime() {
    return static_cast<IPluginV3OneRuntime*>(capability(PluginCapabilityType::kRUNTIME));
  }

  // A cast that is left out of getCapabilityInterface gives the wrong base class, whose methods are others.
  void checkCapability(PluginCapabilityType type, char const* kind) {
    if (strncmp(capability(type)->getInterfaceInfo().kind, kind, strlen(kind)))
      throw Fault{"error", std::string("it gives another interface where ") + kind + " is asked for; static_cast "
                           "`this` to the base class of each capability"};
  }

  void putDescription() override {
    checkCapability(PluginCapabilityType::kCORE, "PLUGIN_V3ONE_CORE");
    checkCapability(PluginCapabilityType::kBUILD, "PLUGIN_V3ONE_BUILD");
    checkCapability(PluginCapabilityType::kRUNTIME, "PLUGIN_V3ONE_RUNTIME");
    putText("IPluginV3");
    putText(CALL(core(), getPluginName));
    putText(CALL(core(), getPluginVersion));
    putNumber(CALL(build(), getNbOutputs));
  }

  void putTypes(Node const& node) override {
    std::vector<DataType> types(node.outputs);
    succeeds(CALL(build(), getOutputDataTypes, types.data(), node.outputs, node.types.data(), node.inputs));
    for (DataType type : types) putNumber(int(type));
  }

  void putShapes(Node const& node) override {
    Expressions builder;
    std::vector<DimsExprs> inputs = node.expressions(), outputs(node.outputs);
    succeeds(CALL(build(), getOutputShapes, inputs.data(), node.inputs, nullptr, 0, outputs.data(), node.outputs,
                  builder));
    if (builder.state.dependsOnData) throw Fault{"unrun", "an output's size depends on the data, as no layer's can"};
    for (DimsExprs const& shape : outputs) putShape(shape);
  }

  bool supports(Node const& node, int at) override {
    return CALL(build(), supportsFormatCombination, at, node.ranges.data(), node.inputs, node.outputs);
  }

  int configure(Node const& node) override {
    succeeds(CALL(build(), configurePlugin, IN_AND_OUT(node, ranges)));
    int count = CALL(build(), getNbTactics);
    if (count <= 0) return succeeds(count), 0;
    std::vector<int32_t> tactics(count);
    succeeds(CALL(build(), getValidTactics, tactics.data(), count));
    return tactics[0];
  }

  size_t workspace(Node const& node) override { return CALL(build(), getWorkspaceSize, IN_AND_OUT(node, ranges)); }

  // Replies with each field's name, type, length and bytes.
  void putSerialized() override {
    PluginFieldCollection const* all = given(CALL(runtime(), getFieldsToSerialize));
    Fault local{"lifetime", "what it returns points to local variables, which are gone when TensorRT reads them; "
                            "make the collection, its fields and their data members of the plugin"};
    if (onStack(all) || (all->nbFields && onStack(all->fields))) throw local;
    for (int i = 0; i < all->nbFields; ++i) {
      PluginField const& field = all->fields[i];
      if (onStack(field.data)) throw local;
      size_t const bits[] = {16, 32, 64, 8, 16, 32, 8, 8 * sizeof(Dims), 8, 16, 64, 8, 4, 4};
      if (size_t(field.type) >= sizeof bits / sizeof *bits || field.length < 0)
        throw Fault{"lifetime", "a field's type or length is garbage, as when the list has been freed"};
      size_t size = field.data ? (bits[int(field.type)] * field.length + 7) / 8 : 0;
      putText(field.name);
      putNumber(int(field.type));
      putNumber(field.length);
      putBytes(size ? Bytes(static_cast<char const*>(field.data), size) : Bytes());
    }
  }

  Plugin* clone() override { return new PluginV3(CALL(plugin, clone)); }
  Plugin* forContext() override { return new PluginV3(CALL(runtime(), attachToContext, &resources)); }

  void reshape(Node const& node, int tactic) override {
    succeeds(CALL(runtime(), setTactic, tactic));
    succeeds(CALL(runtime(), onShapeChange, IN_AND_OUT(node, descs)));
  }

  int enqueue(Node const& node, void* const* tensors, void* workspace) override {
    PluginTensorDesc const* descs = node.descs.data();
    return CALL(runtime(), enqueue, descs, descs + node.inputs, tensors, tensors + node.inputs, workspace, stream());
  }

  void destroy() override {
    forget(plugin);
    entering("the destructor");
    delete plugin;
  }
};
#endif

}  // namespace harness
