"""What the stand-in does inside: ONNX Runtime for standard nodes, and the documented life cycle for plugins."""

import ctypes
import operator

import numpy as np
import onnx

from camloom.graph.walk import part_of, reads_of
from tests.graph.models import session

OPERATIONS = {"SUM": operator.add, "SUB": operator.sub, "PROD": operator.mul, "FLOOR_DIV": operator.floordiv}


def is_plugin(node):
    return not onnx.defs.has(node.op_type)


class Interpreter:
    def __init__(self, model):
        self._model, self._sessions = model, {}
        self._weights = {x.name: onnx.numpy_helper.to_array(x) for x in model.graph.initializer}

    def run(self, feeds, run_plugin):
        values, waiting = dict(feeds), []
        for node in [*self._model.graph.node, None]:
            if node is not None and not is_plugin(node):
                waiting.append(node)
                continue
            if waiting:
                values |= self._standard(waiting, values)
            if node is not None:
                arrays = [(self._weights | values)[name] for name in node.input]
                values.update(zip(node.output, run_plugin(node, arrays), strict=True))
            waiting = []
        return {value.name: values[value.name] for value in self._model.graph.output}

    def _standard(self, nodes, values):
        graph, key = self._model.graph, nodes[0].output[0]
        feeds = {name: values[name] for node in nodes for name in reads_of(node) if name in values}
        if key not in self._sessions:
            own = {node.output[0] for node in nodes}
            later = {x for node in graph.node if node.output[0] not in own for x in reads_of(node)}
            later.update(value.name for value in graph.output)
            kinds = {name: onnx.helper.np_dtype_to_tensor_dtype(x.dtype) for name, x in feeds.items()}
            inputs = [onnx.helper.make_tensor_value_info(name, kind, None) for name, kind in kinds.items()]
            outputs = [name for node in nodes for name in node.output if name in later]
            self._sessions[key] = outputs, session(part_of(self._model, outputs, nodes, inputs))
        outputs, opened = self._sessions[key]
        return dict(zip(outputs, opened.run(None, feeds), strict=True))


class IDimensionExpr:
    """An integer, ["size", input, axis], or [operation, left, right]."""

    def __init__(self, tree):
        self._tree = tree

    def is_constant(self):
        return isinstance(self._tree, int)

    def get_constant_value(self):
        assert self.is_constant()
        return self._tree


class IExprBuilder:
    def constant(self, value):
        assert type(value) is int
        return IDimensionExpr(value)

    def operation(self, kind, left, right):
        return IDimensionExpr([kind.name, left._tree, right._tree])


class DimsExprs:
    def __init__(self, count):
        self._sizes = [None] * count

    def __len__(self):
        return len(self._sizes)

    def __getitem__(self, axis):
        return self._sizes[axis]

    def __setitem__(self, axis, size):
        assert isinstance(size, IDimensionExpr)
        self._sizes[axis] = size


def sizes_of(trees, arrays):
    def value(tree):
        if isinstance(tree, int):
            return tree
        kind, left, right = tree
        return arrays[left].shape[right] if kind == "size" else OPERATIONS[kind](value(left), value(right))

    return tuple(map(value, trees))


def described(trt, shape, dtype, layout="LINEAR"):
    desc = trt.PluginTensorDesc()
    desc.dims, desc.type = trt.Dims(shape), getattr(trt, np.dtype(dtype).name)
    desc.format = getattr(trt.TensorFormat, layout)
    return desc


def dynamic(trt, desc):
    wrapped = trt.DynamicPluginTensorDesc()
    wrapped.desc = desc
    wrapped.min = wrapped.opt = wrapped.max = desc.dims
    return wrapped


def taken(plugin):
    """TensorRT keeps a reference to each plugin that it is given. The 10.3 bindings crash if Python frees one."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(plugin))
    return plugin


def create(trt, creator, fields, phase):
    """Through the bindings' C++ side, which calls back into Python as it does for TensorRT."""
    encoded = {name: text.encode() for name, text in fields.items()}
    kept = [trt.PluginField(name, data, trt.PluginFieldType.CHAR) for name, data in encoded.items()]
    phase = getattr(trt.TensorRTPhase, phase)
    return trt.IPluginCreatorV3One.create_plugin(creator, "layer", trt.PluginFieldCollection(kept), phase)


def plan_plugin(trt, plugin, arrays, smaller):
    """The build phase. An axis is free if it has another size in `smaller`. Gives what a plan keeps."""
    for kind in trt.PluginCapabilityType.__members__.values():
        assert plugin.get_capability_interface(kind) is plugin
        if not trt.real.__version__.startswith("10."):  # in 10.3 the base class's method calls nothing
            assert trt.IPluginV3.get_capability_interface(plugin, kind) is plugin
    kinds = plugin.get_output_data_types([getattr(trt, x.dtype.name) for x in arrays])
    original, plugin = plugin, taken(plugin.clone())
    assert plugin is not original and plugin.num_outputs == len(kinds)
    inputs = [DimsExprs(x.ndim) for x in arrays]
    for index, (array, other) in enumerate(zip(arrays, smaller, strict=True)):
        for axis, size in enumerate(array.shape):
            inputs[index][axis] = IDimensionExpr(size if size == other.shape[axis] else ["size", index, axis])
    trees = [[size._tree for size in dims] for dims in plugin.get_output_shapes(inputs, [], IExprBuilder())]
    dtypes = [np.dtype(trt.nptype(kind)).name for kind in kinds]
    tensors = [(x.shape, x.dtype) for x in arrays] + [
        (sizes_of(x, arrays), y) for x, y in zip(trees, dtypes, strict=True)
    ]
    descs = [dynamic(trt, described(trt, *tensor)) for tensor in tensors]
    for position, (shape, dtype) in enumerate(tensors):
        unfilled = [dynamic(trt, described(trt, (), "int8", "CHW32"))] * (len(descs) - position - 1)
        for offer, fits in [((dtype,), True), ((dtype, "CHW4"), False), (("int8",), False)]:
            offers = [*descs[:position], dynamic(trt, described(trt, shape, *offer)), *unfilled]
            assert plugin.supports_format_combination(position, offers, len(arrays)) is fits
    plugin.configure_plugin(descs[: len(arrays)], descs[len(arrays) :])
    fields = {x.name: x.data.tobytes().decode() for x in plugin.get_fields_to_serialize()}
    return {"name": plugin.plugin_name, "fields": fields, "trees": trees, "dtypes": dtypes}


def blank_results(record, arrays):
    return [np.full(sizes_of(x, arrays), 77, y) for x, y in zip(record["trees"], record["dtypes"], strict=True)]


def run_plugin(trt, plugin, record, arrays, memory, stream):
    results = blank_results(record, arrays)
    descs = [[described(trt, x.shape, x.dtype) for x in side] for side in (arrays, results)]
    held = [[memory.hold(np.zeros_like(x), stream) for x in arrays], [memory.hold(x, stream) for x in results]]
    inputs, outputs = ([address for _, address in side] for side in held)
    for address, array in zip(inputs, arrays, strict=True):
        memory.write(address, array, stream)
    plugin.set_tactic(0)
    plugin.on_shape_change(*descs)
    assert plugin.enqueue(*descs, inputs, outputs, 0, stream) is None
    return [memory.read(address, x.shape, x.dtype, stream) for address, x in zip(outputs, results, strict=True)]
