"""Layers inside a plan. One IPluginV3 serves them all, and its one field says which layer it is, with its attributes.

TensorRT-RTX must never see such a node: its parser aborts the process.
"""

import base64
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import onnx

from camloom.engine.backends.tensorrt import gpu
from camloom.engine.backends.tensorrt.library import Library
from camloom.errors import DeviceError, LayerError
from camloom.graph.inference import Types, dtype_of, shape_of
from camloom.layers import registry
from camloom.layers.call import Call
from camloom.layers.nodes import call_of
from camloom.layers.sizes import Dim, Size, evaluate

NAME, VERSION, FIELD = "CamloomLayer", "1", "node"
_DTYPES = {"float32", "float16", "int32", "int64"}  # those that every TensorRT passes to a plugin
_OPERATIONS = {"+": "SUM", "-": "SUB", "*": "PROD", "//": "FLOOR_DIV"}
_CREATING = threading.RLock()


def plugin_node(node: onnx.NodeProto, types: Types) -> onnx.NodeProto | None:
    """What stands for a layer's node inside a plan, or None if it has to run outside."""
    call, shapes = call_of(node), [shape_of(name, types.get(name)) for name in node.input]
    dtypes = [dtype_of(types.get(name)) for name in (*node.input, *node.output)]
    if call.layer.cuda is None or None in shapes or not _DTYPES.issuperset(dtypes):
        return None
    try:  # as TensorRT will ask, which does not say that two free sizes are equal
        results = call.shapes(
            [
                tuple(_free(index, axis) if isinstance(size, Size) else size for axis, size in enumerate(shape or ()))
                for index, shape in enumerate(shapes)
            ]
        )
    except LayerError:
        return None
    text = base64.b64encode(node.SerializeToString(deterministic=True))  # the parser takes a string as text
    attributes: dict[str, Any] = {FIELD: text, "plugin_version": VERSION, "plugin_namespace": ""}
    # A plan fixes these shapes and types. As a part of the graph, they give a changed layer a new plan.
    return onnx.helper.make_node(NAME, node.input, node.output, node.name, f"{results} {dtypes}", **attributes)


def _free(index: int, axis: int) -> Size:
    return Size(f"input{index}[{axis}]")


@contextmanager
def serving(library: Library) -> Iterator[None]:
    """While a plan is built or loaded, its plugins find the caller's layers, on whichever thread they are made."""
    if not library.has_plugins:
        yield
        return
    with _CREATING:
        creator = registered_creator(library)
        before, creator.layers = creator.layers, registry.known()
        try:
            yield
        finally:
            creator.layers = before


@cache  # which also keeps it alive, as TensorRT's registry does not
def registered_creator(library: Library) -> Any:
    trt, plugin_class = library.trt, _plugin_class(library)

    class Creator(trt.IPluginCreatorV3One):  # type: ignore[misc, name-defined]
        def __init__(self) -> None:
            trt.IPluginCreatorV3One.__init__(self)
            self.name, self.plugin_version, self.plugin_namespace = NAME, VERSION, ""
            self._fields = _Fields(trt, b"")
            self.field_names = self._fields.collection
            self.layers: dict[str, Any] = {}

        def create_plugin(self, name: str, fields: Any, phase: Any) -> Any:
            with library.callback(), registry.preferring(self.layers):
                (text,) = (x.data.tobytes().rstrip(b"\0") for x in fields if x.name == FIELD)
                call = call_of(onnx.NodeProto.FromString(base64.b64decode(text)))
                if call.layer.cuda is None:
                    raise LayerError(f"the plan runs {call.layer} on the GPU, but it has no cuda version; give it one")
                return plugin_class(call, text, ())

    creator = Creator()
    if not trt.get_plugin_registry().register_creator(creator, ""):
        raise DeviceError(f'{library} has another plugin called "{NAME}"; rename that one')
    return creator


class _Fields:
    """A collection holds only pointers to its fields, and they to their bytes."""

    def __init__(self, trt: Any, text: bytes) -> None:
        self.text, self._field = text, trt.PluginField(FIELD, text, trt.PluginFieldType.CHAR)
        self.collection = trt.PluginFieldCollection([self._field])


def _plugin_class(library: Library) -> Any:
    trt = library.trt
    bases = (trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuild, trt.IPluginV3OneRuntime)

    class Plugin(*bases):  # type: ignore[misc]
        def __init__(self, call: Call, text: bytes, input_types: Sequence[Any]) -> None:
            for base in bases:
                base.__init__(self)
            self.plugin_name, self.plugin_version, self.plugin_namespace = NAME, VERSION, ""
            self.num_outputs = len(call.layer.outputs)
            self._call, self._fields, self._input_types = call, _Fields(trt, text), input_types

        def get_capability_interface(self, kind: Any) -> Any:
            return self

        def clone(self) -> Any:
            return Plugin(self._call, self._fields.text, self._input_types)

        def attach_to_context(self, context: Any) -> Any:
            return self.clone()  # TensorRT will own it, and destroy it

        def get_fields_to_serialize(self) -> Any:
            return self._fields.collection

        def get_output_data_types(self, input_types: Sequence[Any]) -> list[Any]:
            self._input_types = list(input_types)
            return self._output_types(input_types[0])

        def _output_types(self, first: Any) -> list[Any]:
            with library.callback():
                return list(map(library.data_type, self._call.dtypes(library.dtype(first))))

        def get_output_shapes(self, inputs: Sequence[Any], shape_inputs: Sequence[Any], builder: Any) -> list[Any]:
            with library.callback():
                return _output_shapes(trt, self._call, inputs, builder)

        def supports_format_combination(self, position: int, tensors: Sequence[Any], input_count: int) -> bool:
            """Only the network's own types, in linear order. Entries after `position` are not filled in yet."""
            offered = tensors[position].desc
            if position < input_count:
                wanted = self._input_types[position] if self._input_types else offered.type
            else:
                wanted = self._output_types(tensors[0].desc.type)[position - input_count]
            return bool(offered.format == trt.TensorFormat.LINEAR and offered.type == wanted)

        # The bindings need these three, though `enqueue` is told all that they are.
        def configure_plugin(self, inputs: Any, outputs: Any) -> None: ...

        def on_shape_change(self, inputs: Any, outputs: Any) -> None: ...

        def set_tactic(self, tactic: int) -> None: ...

        def enqueue(
            self, input_descs: Any, output_descs: Any, inputs: Any, outputs: Any, workspace: int, stream: int
        ) -> None:
            with library.callback():
                sources, results = _views(library, input_descs, inputs), _views(library, output_descs, outputs)
                for result, spec in zip(results, self._call.specs(sources), strict=True):
                    if (result.shape, result.dtype) != spec:  # the kernel would write outside TensorRT's buffer
                        raise LayerError(
                            f"{self._call.layer} gives {spec.dtype}{list(spec.shape)}, but the plan has room for "
                            f"{result.dtype}{list(result.shape)}; build the plan again"
                        )
                self._call.on_gpu(sources, results, gpu.current_index(), stream)

    return Plugin


def _views(library: Library, descs: Sequence[Any], addresses: Sequence[int]) -> list[Any]:
    return [gpu.view(at, tuple(x.dims), library.dtype(x.type)) for x, at in zip(descs, addresses, strict=True)]


def _output_shapes(trt: Any, call: Call, inputs: Sequence[Any], builder: Any) -> list[Any]:
    """The layer's shape rule, run on named sizes and replayed on TensorRT's expressions."""
    free: dict[Dim, Any] = {}

    def size_of(index: int, axis: int) -> Dim:
        expression = inputs[index][axis]
        if expression.is_constant():
            return expression.get_constant_value()
        free[_free(index, axis)] = expression
        return _free(index, axis)

    def leaf(size: Dim) -> Any:
        return free[size] if isinstance(size, Size) else builder.constant(size)

    def apply(sign: str, left: Any, right: Any) -> Any:
        return builder.operation(getattr(trt.DimensionOperation, _OPERATIONS[sign]), left, right)

    shapes = [tuple(size_of(index, axis) for axis in range(len(dims))) for index, dims in enumerate(inputs)]
    results = []
    for shape in call.shapes(shapes):
        results.append(trt.DimsExprs(len(shape)))
        for axis, size in enumerate(shape):
            results[-1][axis] = evaluate(size, leaf, apply)
    return results
