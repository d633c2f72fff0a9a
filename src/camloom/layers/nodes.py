"""Layers as ONNX nodes. The operator's name is the layer's; its inputs are the layer's inputs and then its weights."""

from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from camloom.errors import LayerError, quoted
from camloom.layers import registry
from camloom.layers.call import Call

DOMAIN = "camloom"
STANDARD_DOMAINS = ("", "ai.onnx")
# ONNX has dropped these, or never had them, but ONNX Runtime runs them.
_LEGACY = (
    "Affine",
    "Crop",
    "DynamicSlice",
    "ImageScaler",
    "ParametricSoftplus",
    "Scale",
    "ScaledTanh",
    "SimplifiedLayerNormalization",
)
_FOR_TENSORRT = ("plugin_version", "plugin_namespace")


def is_custom(node: onnx.NodeProto) -> bool:
    """Whether no runtime knows its operator."""
    if node.domain in STANDARD_DOMAINS:
        return not onnx.defs.has(node.op_type) and (node.op_type not in _LEGACY or node.op_type in registry.known())
    return not node.domain.startswith(("ai.onnx.", "com.microsoft"))


def custom_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    own = {(function.domain, function.name) for function in model.functions}
    return [node for node in model.graph.node if is_custom(node) and (node.domain, node.op_type) not in own]


def missing_layer(name: str, module: str | None = None) -> LayerError:
    where = f" (it was in {quoted(module)})" if module else ""
    if module == "__main__":
        where = " (it was in the script that saved the engine; move it to a module)"
    return LayerError(
        f"the model needs the layer {quoted(name)}, which is not registered; import the module that defines it{where} "
        f"with @camloom.layer(name={quoted(name)}) first, or pass --layers FILE.py"
    )


def call_of(node: onnx.NodeProto) -> Call:
    layer = registry.known().get(node.op_type)
    if layer is None:
        raise missing_layer(node.op_type)
    tensors, subject = layer.parameters.tensors, f'the {node.op_type} node with output "{node.output[0]}"'
    if len(node.input) != len(tensors) or "" in node.input or len(node.output) != len(layer.outputs):
        raise LayerError(
            f"{subject} has {len(node.input)} inputs and {len(node.output)} outputs, "
            f"but the layer takes {', '.join(tensors)} and gives {', '.join(layer.outputs)}"
        )
    attributes = attributes_of(node)
    try:
        return Call(layer, layer.parameters.settle(attributes, strict=False))
    except LayerError as error:
        lacking = {name: x for name, x in attributes.items() if name not in layer.parameters.attributes}
        advice = f"; add {', '.join(_declared(lacking))} to its reference's parameters" if lacking else ""
        raise LayerError(f"{subject}: {error}{advice}") from None


def signature_for(node: onnx.NodeProto, constants: Container[str]) -> str:
    """The parameters of a reference that would serve this node. Constants at the end of its inputs are weights."""
    count = max((index + 1 for index, name in enumerate(node.input) if name not in constants), default=1)
    inputs = [f"x{index or ''}" for index in range(count)]
    named = [f"weight{index or ''}: np.ndarray" for index in range(len(node.input) - count)]
    named += _declared(attributes_of(node))
    return f"({', '.join([*inputs, *['*'] * bool(named), *named])})"


def _declared(attributes: Mapping[str, Any]) -> list[str]:
    return [f"{name}: {type(value).__name__}" for name, value in attributes.items()]


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    named = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    return {name: _from_onnx(value) for name, value in named.items() if name not in _FOR_TENSORRT}


def _from_onnx(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_from_onnx, value))
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    if isinstance(value, float):
        return float(str(np.float32(value)))  # 0.1 again, not 0.10000000149
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def make_node(
    op_type: str, inputs: Sequence[str], outputs: Sequence[str], attributes: Mapping[str, Any], domain: str = ""
) -> onnx.NodeProto:
    node = onnx.helper.make_node(op_type, inputs, outputs, outputs[0], domain=domain or None)
    for name, value in attributes.items():
        if isinstance(value, np.ndarray):
            value = onnx.numpy_helper.from_array(value)
        if value is not None:
            is_empty = isinstance(value, list | tuple) and not value
            kind = onnx.AttributeProto.INTS if is_empty else None
            node.attribute.append(onnx.helper.make_attribute(name, value, attr_type=kind))
    return node
