"""Operators that pick or write elements by position: slices, gathers, padding, and scatters into a copy."""

import math
import operator
from functools import reduce

import torch
from torch.nn import functional as F

from camloom.engine.backends.torch.lowering.builder import Builder, widened
from camloom.engine.backends.torch.lowering.precision import selection_dtype, wide
from camloom.engine.backends.torch.lowering.registry import Node, lowers
from camloom.engine.backends.torch.lowering.values import Dim, FxTensor, Refusal, Value, compute, dtype_of, items_of
from camloom.engine.backends.torch.lowering.windows import pad_list

# Exporters write "to the end" as the largest int32 or int64. Comparing a dynamic size with it would add a guard.
_ENDLESS = 2**31 - 1
_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}


@lowers("Slice")
def slice_(g: Builder, node: Node) -> Value:
    x, starts, ends = g.tensor(node[0]), node.numbers(1, "starts"), node.numbers(2, "ends")
    axes, steps = node.axes(3) or list(range(len(starts))), node.constants(4) or [1] * len(starts)
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        start, end = (min(max(n, -_ENDLESS - 1), _ENDLESS) if isinstance(n, int) else n for n in (start, end))
        if step < 0:
            # PyTorch has no negative steps. In the flipped tensor, position i is at -1 - i.
            x = g.call(torch.flip, x, [axis])
            start, end, step = compute(min, -1 - start, g.size(x, axis) - 1), -1 - end, -step
        index[axis] = slice(
            None if start == 0 else start, None if end == _ENDLESS else end, None if step == 1 else step
        )
    return g.call(operator.getitem, x, tuple(index))


@lowers("Gather")
def gather(g: Builder, node: Node) -> Value:
    x, axis, indices = g.tensor(node[0]), node.axis(0), node[1]
    if indices.ndim == 0 and not isinstance(indices, FxTensor):
        return g.call(torch.select, x, axis, items_of(indices).item(), ndim=x.ndim - 1)
    positions = g.tensor(indices, torch.int64)
    if indices.ndim == 0:
        # PyTorch would read a rank-0 index on the host.
        return g.call("squeeze", _take(g, x, axis, g.reshape(positions, [1])), axis, ndim=x.ndim - 1)
    return _take(g, x, axis, positions)


@lowers("GatherElements")
def gather_elements(g: Builder, node: Node) -> Value:
    x, axis = g.tensor(node[0]), node.axis(0)
    return g.call(torch.gather, x, axis, from_start(g, g.tensor(node[1], torch.int64), g.size(x, axis)))


@lowers("GatherND")
def gather_nd(g: Builder, node: Node) -> Value:
    x, table, shared = g.tensor(node[0]), g.tensor(node[1], torch.int64), node.attr("batch_dims", 0)
    width = node.settled_size(node[1], -1)
    index = []
    for axis in range(shared):
        places = g.create(torch.arange, g.size(x, axis), ndim=1, dtype=torch.int64)
        index.append(g.reshape(places, [-1, *[1] * (table.ndim - 2 - axis)]))
    # Each keeps its last axis for now, since PyTorch would read a rank-0 index on the host.
    index = [g.call("unsqueeze", places, -1, ndim=places.ndim + 1) for places in index]
    index += [g.call(torch.narrow, table, -1, column, 1) for column in range(width)]
    picked = g.call(operator.getitem, x, tuple(index), ndim=table.ndim + x.ndim - len(index))
    return g.call("squeeze", picked, table.ndim - 1, ndim=picked.ndim - 1)


@lowers("Trilu")
def triangle(g: Builder, node: Node) -> Value:
    x, upper = g.tensor(node[0]), node.attr("upper", 1)
    rows, columns = (g.create(torch.arange, size, ndim=1, dtype=torch.int64) for size in g.shape(x)[-2:])
    # A mask, because torch.triu wants its offset on the host.
    diagonal = g.reshape(rows, [-1, 1])
    if node.optional(1) is not None:
        diagonal = g.call(torch.add, diagonal, g.reshape(g.tensor(node[1]), []))
    outside = g.call(torch.gt if upper else torch.lt, diagonal, columns, gives=torch.bool)
    return g.call("masked_fill", x, outside, 0)


@lowers("CenterCropPad")
def centre_crop_pad(g: Builder, node: Node) -> Value:
    x = g.tensor(node[0])
    before: list[Dim] = [0] * x.ndim
    after: list[Dim] = [0] * x.ndim
    for axis, size in zip(node.attr("axes", range(x.ndim)), node.numbers(1), strict=True):
        # The odd cell is added to the end, or taken from it. A negative pad crops.
        growth = size - g.size(x, axis)
        before[axis] = (growth + compute(min, compute(max, 0 - growth, 0), 1)) // 2
        after[axis] = growth - before[axis]
    return g.call(F.pad, x, pad_list(before, after))


@lowers("Pad")
def pad(g: Builder, node: Node) -> Value:
    mode = node.choice("mode", "constant", "reflect", "edge", "wrap")
    x, pads = g.tensor(node[0]), node.numbers(1, "pads")
    axes = node.axes(3) or list(range(x.ndim))
    before: list[Dim] = [0] * x.ndim
    after: list[Dim] = [0] * x.ndim
    for axis, first, last in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        before[axis], after[axis] = first, last
    padded = [axis for axis in range(x.ndim) if (before[axis], after[axis]) != (0, 0)]
    (fill,) = node.constants(2, "value") or [0]
    if mode == "constant" and padded:
        if x.dtype == torch.float16 and abs(fill) > torch.finfo(x.dtype).max and math.isfinite(fill):
            x = wide(g, x)
        return g.call(F.pad, x, pad_list(before[padded[0] :], after[padded[0] :]), value=fill)
    for axis in padded:
        if any(isinstance(amount, int) and amount < 0 for amount in (before[axis], after[axis])):
            raise Refusal(f"negative pads with mode={mode}")
        x = _take(g, x, axis, _folded_positions(g, mode, g.size(x, axis), before[axis], after[axis]))
    return x


def from_start(g: Builder, indices: FxTensor, size: Dim) -> FxTensor:
    """ONNX counts negative indices from the end, which torch.gather and torch.scatter do not."""
    negative = g.call(torch.lt, indices, 0, gives=torch.bool)
    return g.call(torch.where, negative, g.call(torch.add, indices, size), indices, gives=torch.int64)


def _take(g: Builder, x: FxTensor, axis: int, positions: FxTensor) -> FxTensor:
    return g.call(operator.getitem, x, (*[slice(None)] * axis, positions), ndim=x.ndim - 1 + positions.ndim)


def _folded_positions(g: Builder, mode: str, size: Dim, before: Dim, after: Dim) -> FxTensor:
    """Where each padded position reads from. F.pad has these modes only for the last axes and for short pads."""
    positions = g.create(torch.arange, 0 - before, size + after, ndim=1, dtype=torch.int64)
    last = size - 1
    if mode == "edge":
        return g.call(torch.clamp, positions, 0, last)
    if mode == "wrap":
        return g.call(torch.remainder, positions, size)
    in_period = g.call(torch.remainder, positions, compute(max, 2 * last, 1))
    return g.call(operator.sub, last, g.call(torch.abs, g.call(torch.sub, in_period, last)))


@lowers("ScatterElements", "Scatter")
def scatter_elements(g: Builder, node: Node) -> Value:
    (x, updates, reduction), axis = _scatter_operands(g, node), node.axis(0)
    indices = from_start(g, g.tensor(node[1], torch.int64), g.size(x, axis))
    return g.call(_scatter, x, axis, indices, updates, reduction)


@lowers("ScatterND")
def scatter_nd(g: Builder, node: Node) -> Value:
    x, updates, reduction = _scatter_operands(g, node)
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


def _scatter_operands(g: Builder, node: Node) -> tuple[FxTensor, FxTensor, str | None]:
    reduction = _REDUCTIONS.get(node.choice("reduction", "none", *_REDUCTIONS))
    dtype = widened(dtype_of(node[0])) if reduction else selection_dtype(g, node, [node[0], node[2]])
    return g.tensor(node[0], dtype), g.tensor(node[2], dtype), reduction


def _scatter(
    x: torch.Tensor, axis: int, indices: torch.Tensor, updates: torch.Tensor, reduction: str | None
) -> torch.Tensor:
    return (
        x.scatter(axis, indices, updates) if reduction is None else x.scatter_reduce(axis, indices, updates, reduction)
    )
