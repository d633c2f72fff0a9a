"""A strict stand-in for TensorRT's builder and runtime. Enums, the logger and the plugin classes stay the real ones.

Each class has the name of the one that it stands for, and test_stand_in.py holds its members against that.
"""

import base64
import enum
import json

import numpy as np
import onnx

from tests.trt import arithmetic
from tests.trt.arithmetic import Interpreter, is_plugin
from tests.trt.stand_in_runtime import MARKS, Runtime, Strict, declared_dtype, declared_shape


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
            declared = declared_shape(value)
            shapes[value.name] = config._shapes[value.name] if -1 in declared else [declared] * 3
            assert all(a in (-1, b) for shape in shapes[value.name] for a, b in zip(declared, shape, strict=True))

        def plan(node, arrays):
            if node.op_type in trt.foreign:
                return [trt.foreign[node.op_type](*arrays)]
            key = node.output[0]
            records[key] = arithmetic.plan_plugin(trt, network._plugins[key], arrays, smaller.setdefault(key, arrays))
            return arithmetic.blank_results(records[key], arrays)

        for end in (0, 2) if network._plugins else ():
            Interpreter(model).run(
                {x.name: np.zeros(shapes[x.name][end], declared_dtype(x)) for x in model.graph.input}, plan
            )
        trt.built.append(model)
        graph = base64.b64encode(model.SerializeToString()).decode()
        contents = {"version": trt.__version__, "graph": graph, "shapes": shapes, "plugins": records}
        return memoryview(MARKS[trt.is_rtx] + json.dumps(contents).encode())
