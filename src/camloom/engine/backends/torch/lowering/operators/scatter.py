"""Operators that write elements by position, into a copy."""

import operator
from functools import reduce

import torch

from camloom.engine.backends.torch.lowering.builder import Builder, widened
from camloom.engine.backends.torch.lowering.operators.indexing import from_start
from camloom.engine.backends.torch.lowering.precision import selection_dtype
from camloom.engine.backends.torch.lowering.registry import Node, lowers
from camloom.engine.backends.torch.lowering.values import Tensor, Value, dtype_of

_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}


@lowers("ScatterElements", "Scatter")
def scatter_elements(g: Builder, node: Node) -> Value:
    (x, updates, reduction), axis = _operands(g, node), node.axis(0)
    indices = from_start(g, g.tensor(node[1], torch.int64), g.size(x, axis))
    return g.call(_scatter, x, axis, indices, updates, reduction)


@lowers("ScatterND")
def scatter_nd(g: Builder, node: Node) -> Value:
    x, updates, reduction = _operands(g, node)
    table, sizes = g.tensor(node[1], torch.int64), g.shape(x)
    width = x.ndim + table.ndim - 1 - updates.ndim
    # The indexed axes become one. index_put would do without that, but it has only sums.
    columns = [from_start(g, g.call(torch.select, table, -1, k, ndim=table.ndim - 1), sizes[k]) for k in range(width)]
    rows = columns[0]
    for column, size in zip(columns[1:], sizes[1:], strict=False):
        rows = g.call(torch.add, g.call(torch.mul, rows, size), column)
    length = reduce(operator.mul, sizes[width:], 1)
    updates = g.reshape(updates, [-1, length])
    indices = g.call("expand_as", g.reshape(rows, [-1, 1]), updates)
    return g.reshape(g.call(_scatter, g.reshape(x, [-1, length]), 0, indices, updates, reduction), sizes)


def _operands(g: Builder, node: Node) -> tuple[Tensor, Tensor, str | None]:
    reduction = _REDUCTIONS.get(node.choice("reduction", "none", *_REDUCTIONS))
    dtype = widened(dtype_of(node[0])) if reduction else selection_dtype(g, node, [node[0], node[2]])
    return g.tensor(node[0], dtype), g.tensor(node[2], dtype), reduction


def _scatter(
    x: torch.Tensor, axis: int, indices: torch.Tensor, updates: torch.Tensor, reduction: str | None
) -> torch.Tensor:
    return (
        x.scatter(axis, indices, updates) if reduction is None else x.scatter_reduce(axis, indices, updates, reduction)
    )
