// Loads a plugin library and calls it as camloom asks. It judges little: lifecycle.py and running.py do that.
// A request is read whole before the plugin is called.
#include <sys/prctl.h>
#include <sys/resource.h>

#include "plugins.h"

namespace harness {

static std::vector<Plugin*> plugins;
static std::vector<Fenced> lastFields;

static void putPlugin(Plugin* plugin) {
  putNumber(plugins.size());
  plugins.push_back(plugin);
}

// Replies with why there is no GPU, or with no text.
static void findGpu() {
  int count = 0, status = tryCuda("cuInit", 0u);
  if (!status) status = tryCuda("cuDeviceGetCount", &count);
  putBytes(!driver() ? "NVIDIA's driver is not installed" : status ? errorName(status) : count ? "" : "there is none");
}

// Replies with the loader's error or no text, and then each creator's name and version.
static void load() {
  Bytes path = takeBytes();
  hasGpu = takeNumber();
  entering("the library's static constructors");
  void* library = dlopen(path.c_str(), RTLD_LAZY);
  putText(library ? "" : dlerror());
  if (!library) return;
  if (void* function = dlsym(library, "setLoggerFinder"))
    reinterpret_cast<void (*)(LoggerFinder*)>(entering("setLoggerFinder", function))(&loggerFinder);
  for (char const* name : {"getCreators", "getPluginCreators"}) {
    void* function = registry.all.empty() ? dlsym(library, name) : nullptr;
    if (!function) continue;
    int32_t count = 0;
    auto creators = reinterpret_cast<AnyCreator* const* (*)(int32_t&)>(entering(name, function))(count);
    for (int i = 0; i < count; ++i) registry.add(creators[i]);
  }
  if (void* function = registry.all.empty() ? dlsym(library, "initLibNvInferPlugins") : nullptr) {
    Dl_info home;  // It may be that of NVIDIA's own plugins, which this library is merely linked to.
    if (dladdr(function, &home) && path == home.dli_fname)
      reinterpret_cast<bool (*)(void*, char const*)>(entering("initLibNvInferPlugins", function))(&logger, "");
  }
  for (AnyCreator* creator : registry.all) {
    putText(ASK(creator, getPluginName));
    putText(ASK(creator, getPluginVersion));
  }
}

static void putFieldNames(AnyCreator* creator) {
  PluginFieldCollection const* all = ASK(creator, getFieldNames);
  for (int i = 0; all && i < all->nbFields; ++i) {
    putText(all->fields[i].name);
    putNumber(int(all->fields[i].type));
  }
}

static Plugin* inNamespace(IPluginV2* made) {
  PluginV2* plugin = new PluginV2(made);
  CALL(plugin->plain, setPluginNamespace, "");
  return plugin;
}

// An engine's fields are released at once. A network's stay, as the caller of TensorRT's API may keep them.
static void create(AnyCreator* creator) {
  bool fromEngine = takeNumber();
  auto& fields = *new std::vector<PluginField>(takeNumber());
  lastFields.clear();
  for (PluginField& field : fields) {
    field.name = strdup(takeBytes().c_str());
    field.type = PluginFieldType(takeNumber());
    field.length = takeNumber();
    lastFields.emplace_back(takeBytes(), "field");
    field.data = lastFields.back().size ? lastFields.back().data : nullptr;
  }
  auto all = new PluginFieldCollection{int32_t(fields.size()), fields.data()};
#if HAS_V3
  if (isV3(creator)) {
    TensorRTPhase phase = fromEngine ? TensorRTPhase::kRUNTIME : TensorRTPhase::kBUILD;
    putPlugin(new PluginV3(CALL(static_cast<IPluginCreatorV3One*>(creator), createPlugin, "layer", all, phase)));
    if (fromEngine)
      for (Fenced& field : lastFields) field.release();
    return;
  }
#endif
  putPlugin(inNamespace(CALL(static_cast<IPluginCreator*>(creator), createPlugin, "layer", all)));
}

static void deserialize(AnyCreator* creator) {
  Fenced data(takeBytes(), "serialized");
  putPlugin(inNamespace(CALL(static_cast<IPluginCreator*>(creator), deserializePlugin, "layer", data.data, data.size)));
  data.release();
}

static void invertLastFields() {
  for (Fenced& field : lastFields)
    for (size_t i = 0; i < field.size; ++i) field.data[i] = ~field.data[i];
}

// One call of enqueue. The tensors come in one block of memory, with their guard bands, and that block is the reply.
struct Run {
  enum Mode { kIdle, kBusy, kCaptured };
  Node node;
  int mode = takeNumber(), tactic = takeNumber();
  size_t workspaceSize = takeNumber(), band = takeNumber();
  unsigned char filling = takeNumber();
  Bytes block = takeBytes();
  std::vector<size_t> offsets;

  Run() {
    for (int i = 0; i < node.inputs + node.outputs; ++i) offsets.push_back(takeNumber());
  }

  void operator()(Plugin* plugin) {
    stream();
    plugin->reshape(node, tactic);
    settle();
    // On a busy stream, a second copy of the block waits to be copied in, and then receives the results.
    size_t size = block.size(), staged = mode == kBusy ? size : 0;
    DeviceMemory memory(staged + size), workspace(workspaceSize + 2 * band);
    memory.fill(0);
    workspace.fill(filling);
    settle();
    cuda("cuMemcpyHtoD_v2", Address(memory.start + staged), block.data(), size);
    settle();
    std::vector<void*> tensors;
    for (size_t offset : offsets) tensors.push_back(memory.at(offset));

    constexpr int kRelaxed = 2;
    if (mode == kCaptured) cuda("cuStreamBeginCapture_v2", stream(), kRelaxed);
    if (mode == kBusy) Gate::close(), memory.copyOnStream(0, staged, size);
    int status = plugin->enqueue(node, tensors.data(), workspace.at(band));
    if (mode == kBusy) {
      tryCuda("cuMemcpyDtoDAsync_v2", Address(memory.start + staged), memory.start, size, stream());
      Gate::open();
    }
    if (mode == kCaptured) return putCaptured(memory, status);
    settle();
    succeeds(status);
    putBytes(memory.read(staged, size));
    putNumber(touched(workspace.read(band + workspaceSize, band)));
    putNumber(touched(workspace.read(0, band)));
  }

  // While a stream is captured, its work is only recorded. So whatever has happened was done on another stream.
  // Replies with whether anything has, and then with the host pointers.
  void putCaptured(DeviceMemory const& memory, int status) {
    void* graph = nullptr;
    int ended = tryCuda("cuStreamEndCapture", stream(), &graph);
    constexpr int kIllegalAddress = 700;
    int failed = tryCuda("cuCtxSynchronize");
    if (ended && failed != kIllegalAddress) throw Fault{"unrun", errorName(ended)};
    if (!failed) succeeds(status);
    putNumber(failed || memory.read(0, block.size()) != block);
    if (failed) putNumber(0);
    else putHostPointers(graph);
  }

  size_t touched(Bytes const& bytes) const { return bytes.find_last_not_of(char(filling)) + 1; }
};

static void serve(Bytes const& request) {
  if (request == "gpu") return findGpu();
  if (request == "load") return load();
  if (request == "invert") return invertLastFields();
  size_t index = takeNumber();
  if (request == "fields") return putFieldNames(registry.all[index]);
  if (request == "create") return create(registry.all[index]);
  if (request == "deserialize") return deserialize(registry.all[index]);
  Plugin* plugin = plugins[index];
  if (request == "describe") return plugin->putDescription();
  if (request == "initialize") return plugin->initialize();
  if (request == "terminate") return plugin->terminate();
  if (request == "serialize") return plugin->putSerialized();
  if (request == "clone") return putPlugin(plugin->clone());
  if (request == "detach") return plugin->detach();
  if (request == "destroy") return plugin->destroy();
  if (request == "enqueue") return Run()(plugin);
  if (request == "context" || request == "attach") {
    if (hasGpu) stream();  // for the allocator
    return request == "attach" ? plugin->attach() : putPlugin(plugin->forContext());
  }
  Node node;
  if (request == "types") return plugin->putTypes(node);
  if (request == "shapes") return plugin->putShapes(node);
  if (request == "configure") return putNumber(plugin->configure(node));
  if (request == "workspace") return putNumber(plugin->workspace(node));
  if (request == "reshape") return plugin->reshape(node, takeNumber());
  bool supported = true;
  for (int at = 0; supported && at < node.inputs + node.outputs; ++at) supported = plugin->supports(node, at);
  putNumber(supported);
}

}  // namespace harness

int main(int, char** arguments) {
  using namespace harness;
  requests = atoi(arguments[1]);
  replies = atoi(arguments[2]);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  rlimit noCore = {0, 0};
  setrlimit(RLIMIT_CORE, &noCore);
  setvbuf(stdout, nullptr, _IONBF, 0);
  watchAddresses();
  while (true) {
    try {
      serve(takeBytes());
    } catch (Fault const& fault) {
      Bytes text = fault.kind + (':' + fault.text);
      frame(kFault, text.size(), text.data());
    }
    frame(kEnd, 0);
  }
}
