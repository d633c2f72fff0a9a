"""Comparing two models across operators that turn a rounding error into another answer.

TopK orders two near-equal scores one way at batch 1 and the other way at batch 3, though nothing is wrong. So both
models are cut in front of such operators: what flows into the cut is compared within the tolerance, and the
operator itself is handed the very same values in both.
"""

from collections.abc import Sequence
from math import prod

import onnx

from camloom.graph.dynamic.layout import Layouts
from camloom.graph.dynamic.trace import Trace
from camloom.graph.inference import declared
from camloom.graph.runtime import Feeds
from camloom.layers.nodes import is_custom

_ORDERING = {"ArgMax", "ArgMin", "Equal", "Greater", "GreaterOrEqual", "Hardmax", "Less", "LessOrEqual", "TopK"}
_ROUNDING = {"Ceil", "Floor", "QuantizeLinear", "Round", "Sign"}
_FLOATS = {onnx.TensorProto.BFLOAT16, onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE}
_MOST_PINNED_ELEMENTS = 2**23


def tensors_to_pin(model: onnx.ModelProto, trace: Trace, layouts: Layouts) -> list[str]:
    names = dict.fromkeys(name for node in model.graph.node if jumps(node) for name in node.input if name in layouts)
    pins, elements = [], 0
    for name in reversed(names):
        elements += prod(trace.shapes[name])
        if elements <= _MOST_PINNED_ELEMENTS:
            pins.append(name)
    return pins


def cut_at_pins(model: onnx.ModelProto, values: Feeds) -> None:
    """Makes each pinned tensor an output, and gives the operators that jump a new input in its place."""
    for node in filter(jumps, model.graph.node):
        for index, name in enumerate(node.input):
            if name in values:
                node.input[index] = _stand_in(name)
    outputs = {value.name for value in model.graph.output}
    for name, array in values.items():
        model.graph.input.append(declared(_stand_in(name), array.dtype))
        if name not in outputs:
            model.graph.output.add(name=name)


def pinned_feeds(values: Sequence[Feeds], layouts: Layouts, *, for_original: bool) -> Feeds:
    """The new inputs for a batch, from the pinned values of each of its samples."""
    return {
        _stand_in(name): first
        if for_original and layouts[name].added
        else layouts[name].join([v[name] for v in values])
        for name, first in values[0].items()
    }


def jumps(node: onnx.NodeProto) -> bool:
    if node.op_type == "Cast":
        return any(attribute.name == "to" and attribute.i not in _FLOATS for attribute in node.attribute)
    return node.op_type in _ORDERING | _ROUNDING or is_custom(node)  # a layer may well pick the best of something


def _stand_in(name: str) -> str:
    return f"{name}::pinned"
