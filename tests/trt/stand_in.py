"""A strict stand-in for TensorRT's builder and runtime. Enums, the logger and the plugin classes stay the real ones.

Each class has the name of the one that it stands for, and test_stand_in.py holds its members against that.
"""

import base64
import enum
import json
import threading

import numpy as np
import onnx

from camloom.errors import CamloomError
from camloom.graph.walk import needed_for
from tests.trt import arithmetic
from tests.trt.arithmetic import Interpreter, is_plugin

MARK = b"ftrt"


class Package:
    """What `import tensorrt` would give. Tests steer it, and read its counts, through the lower-case attributes."""

    DimsExprs = arithmetic.DimsExprs
    ComputeCapability = enum.Enum("ComputeCapability", "SM75 SM86 SM120")

    def __init__(self, real, memory, is_rtx):
        self.real, self.memory, self.is_rtx = real, memory, is_rtx
        self.__version__, self.registry = "1.7.1" if is_rtx else "11.4.0", IPluginRegistry()
        self.built = []  # the graph of each plan
        self.foreign = {}  # functions, for the operators of a user's plugins
        self.spoil = lambda name, array: array
        self.refuse_loads, self.failure = 0, None

    def __getattr__(self, name):
        return getattr(self.real, name)

    def init_libnvinfer_plugins(self, logger, namespace):
        self.logger = logger

    def get_plugin_registry(self):
        return self.registry

    def Builder(self, logger):
        assert logger is self.logger
        return Builder(self)

    def OnnxParser(self, network, logger):
        assert logger is self.logger
        return OnnxParser(self, network)

    def Runtime(self, logger):
        assert logger is self.logger
        return Runtime(self)

    def complain(self, message):
        self.logger.log(self.real.ILogger.ERROR, message)


class Strict:
    def __setattr__(self, name, value):
        assert name.startswith("_") or hasattr(type(self), name), name
        super().__setattr__(name, value)


class IPluginRegistry(Strict):
    def __init__(self):
        self._creators, self._libraries = {}, []

    def register_creator(self, creator, namespace):
        return self._creators.setdefault((creator.name, creator.plugin_version, namespace), creator) is creator

    def load_library(self, path):
        self._libraries.append(path)
        return path


class ITensor(Strict):
    name, is_shape_tensor = "", False


class INetworkDefinition(Strict):
    num_inputs = 0

    def get_input(self, index):
        tensor = ITensor()
        tensor.name = self._model.graph.input[index].name
        return tensor


class OnnxParser(Strict):
    num_errors = 0

    def __init__(self, trt, network):
        self._trt, self._network = trt, network

    def parse(self, data):
        trt, network, model = self._trt, self._network, onnx.ModelProto.FromString(data)
        network._model, network.num_inputs, network._plugins = model, len(model.graph.input), {}
        assert all(value.type.tensor_type.elem_type for value in model.graph.output)
        for node in (node for node in model.graph.node if is_plugin(node) and node.op_type not in trt.foreign):
            assert not trt.is_rtx, "TensorRT-RTX would abort the process"
            given = {x.name: x.s.decode() for x in node.attribute}
            creator = trt.registry._creators[node.op_type, given["plugin_version"], given["plugin_namespace"]]
            fields = {x.name: given[x.name] + "\0" for x in creator.field_names}  # some parsers count the end mark
            network._plugins[node.output[0]] = arithmetic.create(trt, creator, fields, "BUILD")
        return True


class IOptimizationProfile(Strict):
    def __init__(self):
        self._shapes = {}

    def set_shape(self, name, low, best, high):
        assert all(0 <= a <= b <= c for a, b, c in zip(low, best, high, strict=True))
        self._shapes[name] = [low, best, high]


class IBuilderConfig(Strict):
    num_compute_capabilities = 0

    def __init__(self):
        self._shapes, self._cleared = {}, []

    def clear_flag(self, flag):
        self._cleared.append(flag.name)

    def set_compute_capability(self, capability, index):
        assert index < self.num_compute_capabilities

    def add_optimization_profile(self, profile):
        self._shapes = dict(profile._shapes)


class Builder(Strict):
    def __init__(self, trt):
        self._trt = trt

    def create_network(self, flags):
        assert flags == 1 << int(self._trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        return INetworkDefinition()

    def create_builder_config(self):
        return IBuilderConfig()

    def create_optimization_profile(self):
        return IOptimizationProfile()

    def build_serialized_network(self, network, config):
        trt, model, shapes, records, smaller = self._trt, network._model, {}, {}, {}
        assert config._cleared == ["TF32"]
        for value in model.graph.input:
            declared = _declared(value)
            shapes[value.name] = config._shapes[value.name] if -1 in declared else [declared] * 3
            assert all(a in (-1, b) for shape in shapes[value.name] for a, b in zip(declared, shape, strict=True))

        def plan(node, arrays):
            if node.op_type in trt.foreign:
                return [trt.foreign[node.op_type](*arrays)]
            key = node.output[0]
            records[key] = arithmetic.plan_plugin(trt, network._plugins[key], arrays, smaller.setdefault(key, arrays))
            return arithmetic.blank_results(records[key], arrays)

        for end in (0, 2) if network._plugins else ():
            Interpreter(model).run({x.name: np.zeros(shapes[x.name][end], _dtype(x)) for x in model.graph.input}, plan)
        trt.built.append(model)
        graph = base64.b64encode(model.SerializeToString()).decode()
        contents = {"version": trt.__version__, "graph": graph, "shapes": shapes, "plugins": records}
        return memoryview(MARK + json.dumps(contents).encode())


class Runtime(Strict):
    def __init__(self, trt):
        self._trt = trt

    def deserialize_cuda_engine(self, data):
        trt = self._trt
        trt.refuse_loads -= 1
        if trt.refuse_loads >= 0 or data[:4] != MARK or json.loads(data[4:])["version"] != trt.__version__:
            return trt.complain("Serialization assertion failed. Version tag does not match")
        engine = ICudaEngine(trt, json.loads(data[4:]))
        return trt.complain("Cannot create a plugin") if None in engine._plugins.values() else engine


class ICudaEngine(Strict):
    num_io_tensors = 0

    def __init__(self, trt, contents):
        self._trt, self._shapes, self._records = trt, contents["shapes"], contents["plugins"]
        self._model = model = onnx.ModelProto.FromString(base64.b64decode(contents["graph"]))
        self._values = {x.name: x for x in (*model.graph.output, *model.graph.input)}  # no order is promised
        self.num_io_tensors = len(self._values)
        self._plugins = {
            key: arithmetic.create(trt, trt.registry._creators[x["name"], "1", ""], x["fields"], "RUNTIME")
            for key, x in self._records.items()
        }

    def get_tensor_name(self, index):
        return sorted(self._values, reverse=True)[index]

    def get_tensor_mode(self, name):
        return self._trt.TensorIOMode.INPUT if name in self._shapes else self._trt.TensorIOMode.OUTPUT

    def get_tensor_location(self, name):
        return self._trt.TensorLocation.DEVICE

    def get_tensor_format(self, name):
        return self._trt.TensorFormat.LINEAR

    def get_tensor_dtype(self, name):
        return getattr(self._trt, _dtype(self._values[name]).name)

    def get_tensor_shape(self, name):
        assert name in self._shapes
        return self._trt.Dims(_declared(self._values[name]))

    def get_tensor_profile_shape(self, name, profile):
        assert profile == 0
        return list(map(self._trt.Dims, self._shapes[name]))

    def create_execution_context(self):
        return IExecutionContext(self)


class IExecutionContext(Strict):
    def __init__(self, engine):
        self._engine, self._trt, self._busy = engine, engine._trt, threading.Lock()
        self._interpreter, self._addresses, self._allocators, self._blanks = Interpreter(engine._model), {}, {}, {}
        self._shapes = {name: tuple(low) for name, (low, _, high) in engine._shapes.items() if low == high}
        self._plugins = {key: plugin.attach_to_context(None) for key, plugin in engine._plugins.items()}
        assert all(self._plugins[key] is not plugin for key, plugin in engine._plugins.items())

    def set_input_shape(self, name, shape):
        low, _, high = self._engine._shapes[name]
        if fits := len(shape) == len(low) and all(a <= b <= c for a, b, c in zip(low, shape, high, strict=True)):
            self._shapes[name] = tuple(self._trt.Dims(shape))
        return fits

    def get_tensor_shape(self, name):
        engine, key = self._engine, repr(self._shapes)
        if key not in self._blanks:
            feeds = {x: np.zeros(self._shapes[x], _dtype(engine._values[x])) for x in engine._shapes}
            self._blanks[key] = self._interpreter.run(feeds, self._plugin)
        shape = self._blanks[key][name].shape
        varies = any(node.op_type == "NonZero" for node in needed_for([name], engine._model.graph.node))
        return self._trt.Dims((*shape[:-1], -1) if varies else shape)

    def set_tensor_address(self, name, address):
        assert name in self._engine._values and address and address % self._trt.memory.alignment == 0
        self._addresses[name] = address
        return True

    def set_output_allocator(self, name, allocator):
        assert isinstance(allocator, self._trt.IOutputAllocator)
        self._allocators[name] = allocator
        return True

    def execute_async_v3(self, stream):
        assert stream > 2, "a default stream makes TensorRT wait for the whole device"
        assert self._busy.acquire(blocking=False), "a context serves one thread at a time"
        try:
            if self._trt.failure:
                self._trt.complain(self._trt.failure)
                return False
            self._execute(stream)
        except CamloomError:  # a plugin's, which the bindings print and drop
            self._trt.complain("Error Code 2: Internal Error (Assertion pluginUtils::isSuccess(status) failed)")
            return False
        finally:
            self._addresses.clear()  # stricter than TensorRT: the memory behind an old address may be gone
            self._busy.release()
        return True

    def _execute(self, stream):
        trt, dtypes = self._trt, {name: _dtype(value) for name, value in self._engine._values.items()}
        feeds = {x: trt.memory.read(self._addresses[x], y, dtypes[x], stream) for x, y in self._shapes.items()}
        for name, array in self._interpreter.run(feeds, lambda *given: self._plugin(*given, stream)).items():
            assert array.dtype == dtypes[name]
            if allocator := self._allocators.get(name):
                self._addresses[name] = allocator.reallocate_output_async(name, 0, array.nbytes + 64, 256, stream)
                allocator.notify_shape(name, trt.Dims(array.shape))
            trt.memory.write(self._addresses[name], trt.spoil(name, array).astype(array.dtype), stream)

    def _plugin(self, node, arrays, stream=None):
        trt, key = self._trt, node.output[0]
        if node.op_type in trt.foreign:
            return [trt.foreign[node.op_type](*arrays)]
        if stream is None:
            return arithmetic.blank_results(self._engine._records[key], arrays)
        return arithmetic.run_plugin(trt, self._plugins[key], self._engine._records[key], arrays, trt.memory, stream)


def _declared(value):
    return [dim.dim_value or -1 for dim in value.type.tensor_type.shape.dim]


def _dtype(value):
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))
