"""Reductions and rankings."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional as F

from camloom.engine.backends.torch.lowering.builder import Builder
from camloom.engine.backends.torch.lowering.precision import wide
from camloom.engine.backends.torch.lowering.registry import Node, lowers, positive
from camloom.engine.backends.torch.lowering.values import Value

# What is done to each element, the reduction, and what is done to its result.
_Step = Callable[..., Any]
_WIDE: dict[str, tuple[_Step | None, _Step, _Step | None]] = {
    "ReduceSum": (None, torch.sum, None),
    "ReduceL1": (torch.abs, torch.sum, None),
    "ReduceL2": (torch.square, torch.sum, torch.sqrt),
    "ReduceSumSquare": (torch.square, torch.sum, None),
    "ReduceLogSum": (None, torch.sum, torch.log),
    "ReduceLogSumExp": (None, torch.logsumexp, None),
}
# These stay within their input's range, and PyTorch accumulates a float16 mean in float32.
_BOUNDED: dict[str, _Step] = {"ReduceMean": torch.mean, "ReduceMax": torch.amax, "ReduceMin": torch.amin}
_FRACTIONAL = {"ReduceMean", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp"}


@lowers(*_WIDE, *_BOUNDED)
def reduction(g: Builder, node: Node) -> Value:
    before, function, after = _WIDE.get(node.op) or (None, _BOUNDED[node.op], None)
    x = wide(g, node[0]) if node.op in _WIDE else g.tensor(node[0])
    dtype, (axes, keep) = x.dtype, _axes(node)
    if not dtype.is_floating_point and node.op in _FRACTIONAL:
        x = g.tensor(x, torch.float64)
    x = g.call(before, x) if before else x
    if axes:
        options = {"dtype": x.dtype} if function is torch.sum else {}
        x = g.call(function, x, axes, keep, ndim=x.ndim if keep else x.ndim - len(axes), **options)
    return g.tensor(g.call(after, x) if after else x, dtype)


@lowers("ReduceProd")
def product(g: Builder, node: Node) -> Value:
    x, (axes, keep) = wide(g, node[0]), _axes(node)
    for axis in reversed(axes):
        x = g.call(torch.prod, x, axis, keep, dtype=x.dtype, ndim=x.ndim if keep else x.ndim - 1)
    return x


@lowers("CumSum")
def cumulative_sum(g: Builder, node: Node) -> Value:
    x = wide(g, node[0])
    axis, reverse = positive(node.constant(1).item(), x.ndim), node.attr("reverse", 0)
    x = g.call(torch.flip, x, [axis]) if reverse else x
    y = g.call(torch.cumsum, x, axis, dtype=x.dtype)
    if node.attr("exclusive", 0):
        y = g.call(F.pad, y, [0, 0] * (x.ndim - 1 - axis) + [1, -1])
    return g.call(torch.flip, y, [axis]) if reverse else y


@lowers("ArgMax", "ArgMin")
def arg_extreme(g: Builder, node: Node) -> Value:
    x, axis, keep = g.tensor(node[0]), node.axis(0), bool(node.attr("keepdims", 1))
    last = node.attr("select_last_index", 0)
    function = torch.argmax if node.op == "ArgMax" else torch.argmin
    source = g.call(torch.flip, x, [axis]) if last else x
    index = g.call(function, source, axis, keep, ndim=x.ndim if keep else x.ndim - 1, gives=torch.int64)
    return g.call(operator.sub, g.size(x, axis) - 1, index) if last else index


@lowers("TopK")
def top_k(g: Builder, node: Node) -> list[Value]:
    node.ignore("sorted")  # Without it any order will do.
    x, axis, (count,) = g.tensor(node[0]), node.axis(-1), node.numbers(1, "k")
    # ONNX gives ties to the lower index. torch.topk does not, and float16 scores tie often.
    ranked = g.emit(torch.sort, x, dim=axis, descending=bool(node.attr("largest", 1)), stable=True)
    both = g.unpack(ranked, (x.ndim, x.dtype), (x.ndim, torch.int64))
    return [g.call(torch.narrow, part, axis, 0, count) for part in both]


def _axes(node: Node) -> tuple[list[int], bool]:
    axes, none_means_none = sorted(set(node.axes(1))), node.attr("noop_with_empty_axes", 0)
    return axes if axes or none_means_none else list(range(node[0].ndim)), bool(node.attr("keepdims", 1))
