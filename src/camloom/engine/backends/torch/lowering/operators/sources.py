"""Operators that make a value from attributes or sizes, and those that pass one through."""

import operator
from functools import reduce

import numpy as np
import torch

from camloom.engine.backends.torch.lowering.builder import Builder, widened
from camloom.engine.backends.torch.lowering.registry import Node, lowers
from camloom.engine.backends.torch.lowering.values import (
    HostSize,
    Refusal,
    Value,
    compute,
    dtype_of,
    from_items,
    onnx_dtype,
)

_LITERALS = {"value_float": np.float32, "value_floats": np.float32, "value_int": np.int64, "value_ints": np.int64}


@lowers("Constant")
def constant(g: Builder, node: Node) -> Value:
    name = node.proto.attribute[0].name
    if name != "value" and name not in _LITERALS:
        raise Refusal(f"the attribute {name}")
    return np.asarray(node.attr(name), _LITERALS.get(name))


@lowers("ConstantOfShape")
def constant_of_shape(g: Builder, node: Node) -> Value:
    fill, sizes = node.attr("value", np.zeros(1, np.float32)), node.numbers(0)
    return g.create(torch.full, sizes, fill.item(), ndim=len(sizes), dtype=widened(dtype_of(fill)))


@lowers("Range")
def arange(g: Builder, node: Node) -> Value:
    node.choice("stash_type", 1)
    (start,), (limit,), (step,) = (node.numbers(index) for index in range(3))
    # torch.arange refuses a limit on the wrong side of the start, where ONNX gives no elements.
    if not isinstance(step, HostSize):
        limit = compute(max if step > 0 else min, limit, start)
    return g.create(torch.arange, start, limit, step, ndim=1, dtype=widened(dtype_of(node[0])))


@lowers("EyeLike")
def eye_like(g: Builder, node: Node) -> Value:
    rows, columns = (g.create(torch.arange, size, ndim=1, dtype=torch.int64) for size in g.shape(node[0]))
    diagonal = g.reshape(g.call(torch.add, rows, node.attr("k", 0)), [-1, 1])
    dtype = onnx_dtype(node.attr("dtype")) if node.attr("dtype") else dtype_of(node[0])
    return g.tensor(g.call(torch.eq, diagonal, columns, gives=torch.bool), widened(dtype))


@lowers("OneHot")
def one_hot(g: Builder, node: Node) -> Value:
    indices, depth = g.tensor(node[0], torch.int64), compute(int, *node.numbers(1))
    axis, values = node.axis(-1, indices.ndim + 1), g.tensor(node[2])
    classes = g.create(torch.arange, depth, ndim=1, dtype=torch.int64)
    classes = g.reshape(classes, [-1, *[1] * (indices.ndim - axis)])
    indices = g.call("unsqueeze", indices, axis, ndim=indices.ndim + 1)
    hit = g.call(torch.eq, indices, classes, gives=torch.bool)
    if node.opset >= 11:
        hit = g.call(
            torch.logical_or, hit, g.call(torch.eq, indices, g.call(torch.sub, classes, depth), gives=hit.dtype)
        )
    off, on = (g.call(torch.select, values, 0, index, ndim=0) for index in range(2))
    return g.call(torch.where, hit, on, off, gives=values.dtype)


@lowers("Shape")
def shape(g: Builder, node: Node) -> Value:
    return from_items(g.shape(node[0])[node.attr("start", 0) : node.attr("end")], torch.int64)


@lowers("Size")
def size(g: Builder, node: Node) -> Value:
    return from_items(reduce(operator.mul, g.shape(node[0]), 1), torch.int64)


@lowers("Identity")
def identity(g: Builder, node: Node) -> Value:
    return node[0]


@lowers("Dropout")
def dropout(g: Builder, node: Node) -> list[Value]:
    node.ignore("ratio", "seed")
    if any(node.constants(2)):
        raise Refusal("training_mode=1")
    if not node.gives(1) or node.opset < 10:  # The mask was not boolean before.
        return [node[0]]
    return [node[0], g.create(torch.ones, g.shape(node[0]), ndim=node[0].ndim, dtype=torch.bool)]
