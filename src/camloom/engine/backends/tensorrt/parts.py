"""A model as TensorRT gets it: in its precision, with its layers as plugins or cut out, and every size bounded."""

from typing import Any, NamedTuple

import onnx
from onnx import numpy_helper

from camloom.engine.backends.base import Plan
from camloom.engine.backends.tensorrt.building import Piece, Sizes
from camloom.engine.backends.tensorrt.comparison import samples
from camloom.engine.backends.tensorrt.plugin import plugin_node
from camloom.errors import ModelError
from camloom.graph.inference import declared, dtype_of, infer_types, shape_of
from camloom.graph.precision import to_float16, to_float32
from camloom.graph.runtime import CpuSession, RunFailure
from camloom.graph.walk import in_running_order, part_of
from camloom.layers import registry
from camloom.layers.nodes import custom_nodes
from camloom.layers.sizes import Size

# `Chain` cuts at every custom node. It takes this domain for a standard one, so its nodes stay inside a piece.
_UNCUT = "ai.onnx.uncut"


class _Range(NamedTuple):
    dtype: Any
    shapes: tuple[Sizes, ...]  # at the min, opt and max batch


class Parts:
    """Give `model` to `Chain`, and each of its pieces to `piece`."""

    def __init__(self, plan: Plan, has_plugins: bool) -> None:
        for index, spec in enumerate(plan.inputs):
            if None in plan.shape(index, 1):
                raise ModelError(
                    f"the input {spec} has a free size besides the batch, but the tensorrt back end needs them fixed; "
                    "give input_size=(height, width)"
                )
        self.precision = "fp16" if plan.precision == "auto" else plan.precision
        self._plan, self._whole = plan, (to_float16 if self.precision == "fp16" else to_float32)(plan.model)
        _cast_byte_weights(self._whole.graph)
        self._types = infer_types(self._whole)
        self.model = onnx.ModelProto()
        self.model.CopyFrom(self._whole)
        self.plugins: set[str] = set()  # layers that run inside a plan
        self.between: set[str] = set()  # layers that run between plans
        self.foreign: set[str] = set()  # operators that are left to the user's plugins
        self._inside: dict[str, onnx.NodeProto] = {}
        for node in custom_nodes(self.model):
            if node.op_type not in registry.known():
                inside, names = onnx.NodeProto.FromString(node.SerializeToString()), self.foreign
            elif has_plugins and (made := plugin_node(node, self._types)):
                inside, names = made, self.plugins
            else:
                self.between.add(node.op_type)
                continue
            names.add(node.op_type)
            self._inside[node.output[0]] = inside
            node.domain = _UNCUT

    def piece(self, part: onnx.ModelProto) -> Piece:
        inputs, outputs = [x.name for x in part.graph.input], [x.name for x in part.graph.output]
        ranges = {name: found for name in inputs if (found := self._inferred(name))}
        dtypes = {name: dtype_of(self._types.get(name)) for name in outputs}
        if unknown := [name for name in inputs if name not in ranges] + [x for x in outputs if not dtypes[x]]:
            ranges |= self._measured(unknown)
        model = onnx.ModelProto(ir_version=part.ir_version, opset_import=part.opset_import)
        graph = model.graph
        graph.node.extend(self._inside.get(node.output[0], node) for node in in_running_order(part.graph.node))
        graph.initializer.extend(part.graph.initializer)
        graph.sparse_initializer.extend(part.graph.sparse_initializer)
        for name in inputs:
            sizes = [self._declared(each) for each in zip(*ranges[name].shapes, strict=True)]
            graph.input.append(declared(name, ranges[name].dtype, sizes))
        graph.output.extend(declared(name, dtypes[name] or ranges[name].dtype) for name in outputs)
        return Piece(model.SerializeToString(deterministic=True), {x: ranges[x].shapes for x in inputs}, outputs)

    def _declared(self, sizes: Sizes) -> int | str | None:
        """TensorRT takes sizes of one name to be equal, which lets it fuse more."""
        return sizes[0] if len(set(sizes)) == 1 else "batch" if sizes == self._plan.batch else None

    def _inferred(self, name: str) -> _Range | None:
        plan, kind = self._plan, self._types.get(name)
        for index in (index for index, spec in enumerate(plan.inputs) if spec.name == name):
            return _Range(dtype_of(kind), tuple(plan.shape(index, batch) for batch in plan.batch))
        shape = shape_of(name, kind)
        if shape is None or any(isinstance(size, Size) and size != Size("batch") for size in shape):
            return None
        return _Range(dtype_of(kind), tuple(tuple(n if isinstance(x, Size) else x for x in shape) for n in plan.batch))

    def _measured(self, names: list[str]) -> dict[str, _Range]:
        """By running the model at small batches. Only if a size is not linear in them, at the large ones too."""
        profile = self._plan.batch
        subject = f'the shape of "{names[0]}", where the model is cut at a layer, cannot be inferred'
        part = part_of(self._whole, names)
        for node in (node for node in custom_nodes(part) if node.op_type in self.foreign):
            raise ModelError(f"{subject} past the plugin {node.op_type}; declare that node's outputs in the model")
        dtypes: dict[str, Any] = {}

        def measure(batches: Any) -> dict[int, dict[str, Sizes]]:
            found = {}
            for batch in batches:
                feeds = samples(part, batch)
                results = session.run(feeds)
                dtypes.update((name, array.dtype) for name, array in results.items())
                found[batch] = {name: array.shape for name, array in results.items()}
            return found

        def line(name: str, batch: int) -> Sizes:
            first, second = (known[size][name] for size in (profile.min, min(profile.min + 1, profile.max)))
            return tuple(a + (b - a) * (batch - profile.min) for a, b in zip(first, second, strict=True))

        try:
            session = CpuSession(part)
            known = measure(range(profile.min, min(profile.min + 2, profile.max) + 1))
            if any(known[batch][name] != line(name, batch) for batch in known for name in names):
                known |= measure(set(profile) - set(known))
        except RunFailure as failure:
            raise ModelError(f"{subject} or measured: {failure}; use the torch back end") from None
        ranges = {}
        for name in names:
            shapes = tuple(known[batch][name] if batch in known else line(name, batch) for batch in profile)
            if any(list(sizes) != sorted(sizes) for sizes in zip(*shapes, strict=True)):
                raise ModelError(f"{subject}, and does not grow with the batch; use the torch back end")
            ranges[name] = _Range(dtypes[name], shapes)
        return ranges


def _cast_byte_weights(graph: onnx.GraphProto) -> None:
    """TensorRT takes 8-bit weights only in front of DequantizeLinear, but some models dequantise them with Cast."""
    weights = {x.name: x for x in graph.initializer if x.data_type in (onnx.TensorProto.INT8, onnx.TensorProto.UINT8)}
    for index, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "Cast" and node.input[0] in weights:
            dtype = onnx.helper.tensor_dtype_to_np_dtype(onnx.helper.get_node_attr_value(node, "to"))
            array = numpy_helper.to_array(weights[node.input[0]]).astype(dtype)
            graph.initializer.append(numpy_helper.from_array(array, node.output[0]))
            del graph.node[index]
