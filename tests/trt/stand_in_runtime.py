"""The half of the stand-in that loads and runs a plan."""

import base64
import json
import threading

import numpy as np
import onnx

from camloom.errors import CamloomError
from camloom.graph.walk import needed_for
from tests.trt import arithmetic
from tests.trt.arithmetic import Interpreter

MARKS = {False: b"ftrt", True: b"vtrt"}  # by whether it is TensorRT-RTX


class Strict:
    def __setattr__(self, name, value):
        assert name.startswith("_") or hasattr(type(self), name), name
        super().__setattr__(name, value)


class Runtime(Strict):
    def __init__(self, trt):
        self._trt = trt

    def deserialize_cuda_engine(self, data):
        trt = self._trt
        trt.refuse_loads -= 1
        if trt.refuse_loads >= 0 or data[:4] != MARKS[trt.is_rtx] or json.loads(data[4:])["version"] != trt.__version__:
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
        return getattr(self._trt, declared_dtype(self._values[name]).name)

    def get_tensor_shape(self, name):
        assert name in self._shapes
        return self._trt.Dims(declared_shape(self._values[name]))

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
        self._plugins = {
            key: arithmetic.taken(plugin.attach_to_context(None)) for key, plugin in engine._plugins.items()
        }
        assert all(self._plugins[key] is not plugin for key, plugin in engine._plugins.items())

    def set_input_shape(self, name, shape):
        low, _, high = self._engine._shapes[name]
        if fits := len(shape) == len(low) and all(a <= b <= c for a, b, c in zip(low, shape, high, strict=True)):
            self._shapes[name] = tuple(self._trt.Dims(shape))
        return fits

    def get_tensor_shape(self, name):
        engine, key = self._engine, repr(self._shapes)
        if key not in self._blanks:
            feeds = {x: np.zeros(self._shapes[x], declared_dtype(engine._values[x])) for x in engine._shapes}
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
        trt, dtypes = self._trt, {name: declared_dtype(value) for name, value in self._engine._values.items()}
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


def declared_shape(value):
    return [dim.dim_value or -1 for dim in value.type.tensor_type.shape.dim]


def declared_dtype(value):
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))
