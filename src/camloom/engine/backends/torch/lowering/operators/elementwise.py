"""Arithmetic, comparisons and casts, with NumPy's broadcasting.

Among the casts are QuantizeLinear and DequantizeLinear, which leave a float operator between each pair. Their rounding
is reproduced, and the operators between run in floats: the results are the quantised model's, and the speed is no
better than the float model's. Quantised weights are constant, and so are folded into floats.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.nn import functional as F

from camloom.engine.backends.torch.lowering.builder import Builder, widened
from camloom.engine.backends.torch.lowering.precision import arithmetic_dtype, selection_dtype, wide
from camloom.engine.backends.torch.lowering.registry import Node, lowers
from camloom.engine.backends.torch.lowering.values import (
    FxTensor,
    Value,
    dtype_of,
    items_of,
    onnx_dtype,
)

Function = Callable[..., Any]

_UNARY: dict[str, Function] = {
    "Abs": torch.abs,
    "Neg": torch.neg,
    "Sign": torch.sign,
    "Floor": torch.floor,
    "Ceil": torch.ceil,
    "Round": torch.round,
    "Sqrt": torch.sqrt,
    "Erf": torch.erf,
    "Log": torch.log,
    "Sin": torch.sin,
    "Cos": torch.cos,
    "Asin": torch.asin,
    "Acos": torch.acos,
    "Atan": torch.atan,
    "Asinh": torch.asinh,
    "Acosh": torch.acosh,
    "Atanh": torch.atanh,
    "Not": torch.logical_not,
    "BitwiseNot": torch.bitwise_not,
}
_OVERFLOWING: dict[str, Function] = {
    "Exp": torch.exp,
    "Reciprocal": torch.reciprocal,
    "Tan": torch.tan,
    "Sinh": torch.sinh,
    "Cosh": torch.cosh,
}
_TESTS: dict[str, Function] = {
    "Equal": torch.eq,
    "Less": torch.lt,
    "LessOrEqual": torch.le,
    "Greater": torch.gt,
    "GreaterOrEqual": torch.ge,
    "And": torch.logical_and,
    "Or": torch.logical_or,
    "Xor": torch.logical_xor,
}
_BITWISE: dict[str, Function] = {
    "BitwiseAnd": torch.bitwise_and,
    "BitwiseOr": torch.bitwise_or,
    "BitwiseXor": torch.bitwise_xor,
}
_GATED: dict[Any, Function] = {torch.sigmoid: F.silu, F.hardsigmoid: F.hardswish}


@lowers(*_UNARY)
def unary(g: Builder, node: Node) -> Value:
    return g.call(_UNARY[node.op], g.tensor(node[0]))


@lowers(*_OVERFLOWING)
def overflowing(g: Builder, node: Node) -> Value:
    return g.call(_OVERFLOWING[node.op], wide(g, node[0]))


@lowers("Add", "Sum", "Mean")
def add(g: Builder, node: Node) -> Value:
    total = reduce(lambda a, b: _commutative(g, node, torch.add, a, b), node.given)
    return g.call(torch.div, g.tensor(total), len(node.given)) if node.op == "Mean" else total


@lowers("Sub")
def sub(g: Builder, node: Node) -> Value:
    return _binary(g, torch.sub, node[0], node[1], arithmetic_dtype(node, node.given))


@lowers("Mul")
def mul(g: Builder, node: Node) -> Value:
    a, b = node[0], node[1]
    if a is b:
        return g.call(torch.square, wide(g, a))
    for x, gate in ((a, b), (b, a)):
        made = gate.ref if isinstance(gate, FxTensor) else None
        if isinstance(x, FxTensor) and isinstance(made, fx.Node) and made.target in _GATED and made.args[0] is x.ref:
            return g.call(_GATED[made.target], x)
    return _commutative(g, node, torch.mul, a, b)


@lowers("Div")
def div(g: Builder, node: Node) -> Value:
    dtype = arithmetic_dtype(node, node.given)
    rounding = {} if dtype.is_floating_point else {"rounding_mode": "trunc"}
    return _binary(g, torch.div, node[0], node[1], dtype, **rounding)


@lowers("Mod")
def mod(g: Builder, node: Node) -> Value:
    function = torch.fmod if node.attr("fmod", 0) else torch.remainder
    return _binary(g, function, node[0], node[1], widened(dtype_of(node[0])))


@lowers(*_BITWISE)
def bitwise(g: Builder, node: Node) -> Value:
    return _binary(g, _BITWISE[node.op], node[0], node[1], dtype_of(node[0]))


@lowers("Pow")
def power(g: Builder, node: Node) -> Value:
    dtype = widened(dtype_of(node[0]))
    # The exponent may be of another type than the base, and the result has the base's.
    mixed = dtype_of(node[1]).is_floating_point and not dtype.is_floating_point
    return g.tensor(_binary(g, torch.pow, node[0], node[1], torch.float64 if mixed else dtype), dtype)


@lowers("Min", "Max")
def extreme(g: Builder, node: Node) -> Value:
    function = torch.minimum if node.op == "Min" else torch.maximum
    dtype = selection_dtype(g, node, node.given)
    operands = [g.tensor(value, dtype) for value in node.given]
    return reduce(lambda a, b: g.call(function, a, b, ndim=max(a.ndim, b.ndim)), operands)


@lowers(*_TESTS)
def compare(g: Builder, node: Node) -> Value:
    a, b = wide(g, node[0]), wide(g, node[1])
    return g.call(_TESTS[node.op], a, b, ndim=max(a.ndim, b.ndim), gives=torch.bool)


@lowers("IsNaN")
def is_nan(g: Builder, node: Node) -> Value:
    return g.call(torch.isnan, g.tensor(node[0]), gives=torch.bool)


@lowers("IsInf")
def is_inf(g: Builder, node: Node) -> Value:
    x = g.tensor(node[0])
    signs = bool(node.attr("detect_negative", 1)), bool(node.attr("detect_positive", 1))
    if not any(signs):
        return g.call(torch.zeros_like, x, dtype=torch.bool, gives=torch.bool)
    return g.call(torch.isinf if all(signs) else torch.isneginf if signs[0] else torch.isposinf, x, gives=torch.bool)


@lowers("Where")
def where(g: Builder, node: Node) -> Value:
    dtype = selection_dtype(g, node, [node[1], node[2]])
    operands = g.tensor(node[0]), g.tensor(node[1], dtype), g.tensor(node[2], dtype)
    return g.call(torch.where, *operands, ndim=max(x.ndim for x in operands), gives=dtype)


@lowers("Clip")
def clip(g: Builder, node: Node) -> Value:
    bounds: list[Value | None] = []
    for index, name in ((1, "min"), (2, "max")):
        old = node.attr(name)
        bound = node.optional(index) if old is None else np.array(old, np.float32)
        # Exporters write the largest float32 for "no bound", which would push the backbone out of float16.
        no_bound = np.finfo(np.float32).min if name == "min" else np.finfo(np.float32).max
        unbounded = isinstance(bound, np.ndarray) and bound.dtype == np.float32 and bound.item() == no_bound
        bounds.append(None if unbounded else bound)
    given = [bound for bound in bounds if bound is not None]
    if not given:
        return node[0]
    x = g.tensor(node[0], arithmetic_dtype(node, [node[0], *given]))
    if all(isinstance(bound, np.ndarray) for bound in given):
        return g.call(torch.clamp, x, *[None if bound is None else items_of(bound).item() for bound in bounds])
    return g.call(torch.clamp, x, *[None if b is None else g.reshape(g.tensor(b, x.dtype), []) for b in bounds])


@lowers("Cast", "CastLike")
def cast(g: Builder, node: Node) -> Value:
    node.ignore("saturate", "round_mode")  # They concern only the 8-bit floats, which are refused.
    dtype = widened(onnx_dtype(node.attr("to")) if node.op == "Cast" else dtype_of(node[1]))
    fits_half = dtype_of(node[0]) in (torch.float16, torch.uint8, torch.int8, torch.bool)
    return g.tensor(node[0], torch.float16 if g.half and node.inner and fits_half and dtype == torch.float32 else dtype)


def _commutative(g: Builder, node: Node, function: Function, a: Value, b: Value) -> FxTensor:
    if not isinstance(a, FxTensor) and isinstance(b, FxTensor):
        a, b = b, a
    return _binary(g, function, a, b, arithmetic_dtype(node, [a, b]))


def _binary(g: Builder, function: Function, a: Value, b: Value, dtype: torch.dtype, **options: Any) -> FxTensor:
    """A single number on the right goes in as a Python number: no buffer, and Inductor folds it into the kernel."""
    single = not isinstance(b, FxTensor) and b.ndim <= a.ndim and all(size == 1 for size in g.shape(b))
    right = items_of(b).item() if single else g.tensor(b, dtype)
    return g.call(function, g.tensor(a, dtype), right, ndim=max(a.ndim, b.ndim), **options)


@lowers("QuantizeLinear")
def quantise(g: Builder, node: Node) -> Value:
    node.ignore("saturate")  # It concerns only the 8-bit floats, which are refused.
    node.choice("precision", 0, 1)
    dtype = onnx_dtype(node.attr("output_dtype")) if node.attr("output_dtype") else torch.uint8
    x = g.tensor(node[0], torch.float32)
    steps = g.call(torch.round, g.call(torch.div, x, _spread(g, node, 1, x)))
    if node.optional(2) is not None:
        steps, dtype = g.call(torch.add, steps, _spread(g, node, 2, x)), dtype_of(node[2])
    return g.tensor(g.call(torch.clamp, steps, torch.iinfo(dtype).min, torch.iinfo(dtype).max), dtype)


@lowers("DequantizeLinear")
def dequantise(g: Builder, node: Node) -> Value:
    node.choice("output_dtype", 0, 1, 10)  # float32 or float16, which are both computed in float32
    dtype_of(node[0])  # Refuses the types that PyTorch lacks.
    x = g.tensor(node[0], torch.float32)
    if node.optional(2) is not None:
        x = g.call(torch.sub, x, _spread(g, node, 2, x))
    return g.call(torch.mul, x, _spread(g, node, 1, x))


def _spread(g: Builder, node: Node, index: int, x: FxTensor) -> FxTensor:
    """A scale or a zero point for the whole tensor, for each slice or for each block, made to broadcast with it."""
    node.ignore("axis")
    dtype_of(node[index])
    value, block = g.tensor(node[index], torch.float32), node.attr("block_size", 0)
    if block:
        axis = node.axis(1)
        return g.call(torch.narrow, g.call(torch.repeat_interleave, value, block, axis), axis, 0, g.size(x, axis))
    if value.ndim == 0 or x.ndim == 0:
        return g.reshape(value, [])
    # Quantisers give a bias one scale as a vector of one, and leave the axis at 1, which the bias does not have.
    return value if x.ndim == 1 else g.reshape(value, [-1, *[1] * (x.ndim - 1 - node.axis(1))])
