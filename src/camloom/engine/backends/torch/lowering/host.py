"""Shape arithmetic, kept on the host as Python numbers.

On the device it would need a synchronisation before every Reshape, which neither Dynamo nor a CUDA graph allows.
"""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import has_static_value

from camloom.engine.backends.torch.lowering.builder import Folder, widened
from camloom.engine.backends.torch.lowering.registry import OPERATORS, Node
from camloom.engine.backends.torch.lowering.values import (
    FxTensor,
    Host,
    Value,
    compute,
    dtype_of,
    from_items,
    items_of,
    onnx_dtype,
)

# Each element costs an fx node. Anything longer than this is data, such as a grid scaled by the picture's size.
_MOST_ITEMS = 32
_MOVES = {"Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Tile"}
_MOVES |= {"Transpose", "Unsqueeze"}


def on_host(node: Node) -> list[Value] | None:
    """The results of a node that only computes with sizes, or None if it belongs on the device."""
    if any(isinstance(v, FxTensor) or (v.items if isinstance(v, Host) else v).size > _MOST_ITEMS for v in node.given):
        return None
    if node.op in _MOVES:
        return _move(node)
    if node.op in ("Cast", "CastLike"):
        node.ignore("saturate", "round_mode")
        dtype = widened(onnx_dtype(node.attr("to")) if node.op == "Cast" else dtype_of(node[1]))
        if dtype == torch.bool:
            return [_each(operator.ne, [node[0], np.array(0)], dtype)]
        if dtype_of(node[0]) == torch.bool:
            return [_each(_choose, [node[0], np.array(1), np.array(0)], dtype)]
        if dtype in (torch.uint8, torch.int8, torch.int16):
            return None  # These wrap around, which Python's ints do not.
        return [_each(float, [node[0]], dtype) if dtype.is_floating_point else _each(int, [node[0]], dtype)]
    if node.op == "ReduceProd" and node[0].ndim == 1 and not node.attr("noop_with_empty_axes", 0):
        node.ignore("axes")
        product = math.prod(items_of(node[0]).flat)
        return [from_items([product] if node.attr("keepdims", 1) else product, dtype_of(node[0]))]
    if node.op in _TESTS:
        return [_each(_TESTS[node.op], node.given, torch.bool)]
    if node.op == "Where":
        return [_each(_choose, node.given, dtype_of(node[1]))]
    dtype = widened(dtype_of(node[0]))
    function = (_FLOAT if dtype.is_floating_point else _INTEGER).get(node.op)
    if function is None or node.attr("fmod", 0):
        return None
    if node.op in ("Min", "Max"):
        return [reduce(lambda a, b: _each(function, [a, b], dtype), node.given)]
    result = _each(function, node.given, dtype)
    return [_each(to_float32, [result], dtype) if dtype == torch.float32 else result]


def _move(node: Node) -> list[Value] | None:
    """Run the ordinary operator on the positions of the items, then look the items up."""
    count = len(node.inputs) if node.op == "Concat" else 1
    if any(isinstance(value, Host) for value in node.inputs[count:]):
        return None
    dtype = dtype_of(node[0])
    items: list[Any] = []
    for index in range(count):
        array = items_of(node[index])
        node.inputs[index] = np.arange(len(items), len(items) + array.size).reshape(array.shape)
        items.extend(array.flat)
    table = np.array(items, dtype=object)
    return [from_items(table[items_of(positions).astype(int)], dtype) for positions in fold(node)]


def fold(node: Node) -> list[Value]:
    """The results of a node whose inputs are all constant."""
    results = OPERATORS[node.op](Folder(), node)
    values = [results] if isinstance(results, np.ndarray | Host | FxTensor) else results
    return [value.ref.numpy() if isinstance(value, FxTensor) else value for value in values]


def _each(function: Callable[..., Any], operands: list[Value], dtype: torch.dtype) -> Value:
    apply = np.frompyfunc(lambda *numbers: compute(function, *numbers), len(operands), 1)
    return from_items(apply(*map(items_of, operands)), dtype)


def _choose(condition: bool, a: float, b: float) -> float:
    return a if condition else b


def _divide_towards_zero(a: int, b: int) -> int:
    return a // b if a * b >= 0 else -(-a // b)


def _floor(x: float) -> float:
    return float(math.floor(x))


def _ceil(x: float) -> float:
    return float(math.ceil(x))


def to_float32(x: float) -> float:
    """Round as the model expects: floor(10 * 0.7) is 7 in float32, and 6 with the same 0.7 in Python's float64."""
    if not has_static_value(x):
        return x
    # Veltkamp's splitting keeps 24 bits with plain arithmetic, which Dynamo folds.
    scaled = x * (2.0**29 + 1)
    return scaled - (scaled - x)


_TESTS: dict[str, Callable[..., Any]] = {
    "Equal": operator.eq,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Not": operator.not_,
    "And": operator.and_,
    "Or": operator.or_,
}
_ANY: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Abs": operator.abs,
    "Min": min,
    "Max": max,
}
_INTEGER: dict[str, Callable[..., Any]] = _ANY | {"Div": _divide_towards_zero, "Mod": operator.mod}
_FLOAT: dict[str, Callable[..., Any]] = _ANY | {
    "Div": operator.truediv,
    "Floor": _floor,
    "Ceil": _ceil,
    "Sqrt": math.sqrt,
    "Pow": operator.pow,
}
