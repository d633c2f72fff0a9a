"""The type and shape of every value: ONNX's own inference, carried across layers by their shape rules."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx

from camloom.errors import LayerError
from camloom.graph.opsets import import_domains
from camloom.graph.walk import in_running_order
from camloom.layers.nodes import call_of, custom_nodes
from camloom.layers.sizes import Dim, Shape, Size

Types = dict[str, onnx.TypeProto]
SMALL_ELEMENTS = 1024  # a larger constant is a weight, whose values decide no shape


def infer_types(model: onnx.ModelProto) -> Types:
    """What cannot be inferred is left out. So is what follows a custom node without a layer, unless it is declared."""
    light, waiting = _without_weights(model), custom_nodes(model)
    while True:
        with suppress(onnx.shape_inference.InferenceError):
            light = onnx.shape_inference.infer_shapes(light, data_prop=True)
        graph = light.graph
        types = {x.name: x.type for x in (*graph.input, *graph.output, *graph.value_info) if dtype_of(x.type)}
        types.update((x.name, onnx.helper.make_tensor_type_proto(x.data_type, x.dims)) for x in graph.initializer)
        pending = _downstream({name for node in waiting for name in node.output}, graph.node)
        ready = [node for node in waiting if pending.isdisjoint(node.input)]
        if not ready:
            return types
        waiting = [node for node in waiting if not pending.isdisjoint(node.input)]
        for node in ready:
            found = _layer_types(node, types)
            kept = [value for value in graph.value_info if value.name not in found]
            kept = onnx.GraphProto(value_info=kept).value_info[:]
            del graph.value_info[:]
            graph.value_info.extend(kept + [onnx.helper.make_value_info(*item) for item in found.items()])
            for value in graph.output:
                if value.name in found and found[value.name].tensor_type.HasField("shape"):
                    value.type.CopyFrom(found[value.name])


def _layer_types(node: onnx.NodeProto, types: Types) -> Types:
    try:
        call, dtype = call_of(node), dtype_of(types[node.input[0]])
    except (KeyError, LayerError):
        return {}
    shapes: list[Any] = [shape_of(name, types.get(name)) for name in node.input]
    results = [shape_of(name, types.get(name)) for name in node.output]
    with suppress(LayerError):  # the rule may need sizes that only a run will show, and is applied again then
        results = results if None in shapes else list(call.shapes(shapes))
    return dict(zip(node.output, map(make_type, call.dtypes(dtype), results), strict=True))


def _downstream(names: set[str], nodes: Iterable[onnx.NodeProto]) -> set[str]:
    for node in nodes:
        if not names.isdisjoint(node.input):
            names.update(filter(None, node.output))
    return names


def _without_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    source = model.graph
    light = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions)
    nodes = in_running_order(source.node)
    light.graph.CopyFrom(
        onnx.GraphProto(node=nodes, input=source.input, output=source.output, value_info=source.value_info)
    )
    import_domains(light)
    for weight in source.initializer:
        if math.prod(weight.dims) <= SMALL_ELEMENTS:
            light.graph.initializer.append(weight)
        else:
            light.graph.input.append(onnx.helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims))
    return light


def dtype_of(kind: onnx.TypeProto | None) -> str | None:
    element = kind.tensor_type.elem_type if kind else 0
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element)).name if element else None


def shape_of(name: str, kind: onnx.TypeProto | None) -> Shape | None:
    """None if not even the rank is known. Some exporters write -1 or 0 for a free size."""
    if kind is None or not kind.tensor_type.HasField("shape"):
        return None
    return tuple(
        dim.dim_value if dim.dim_value > 0 else Size(dim.dim_param.strip("?") or f"{name}[{axis}]")
        for axis, dim in enumerate(kind.tensor_type.shape.dim)
    )


def declared(name: str, dtype: Any, shape: Sequence[Dim | str | None] | None = None) -> onnx.ValueInfoProto:
    return onnx.helper.make_value_info(name, make_type(dtype, shape))


def make_type(dtype: Any, shape: Sequence[Dim | str | None] | None) -> onnx.TypeProto:
    sizes = None if shape is None else [size if size is None or isinstance(size, int) else str(size) for size in shape]
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), sizes)
