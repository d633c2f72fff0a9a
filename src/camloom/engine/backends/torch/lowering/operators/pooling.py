"""Pooling. PyTorch pads both ends alike and by at most half a kernel; anything else is padded here first."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch.nn import functional as F

from camloom.engine.backends.torch.lowering.builder import Builder
from camloom.engine.backends.torch.lowering.precision import wide
from camloom.engine.backends.torch.lowering.registry import Node, lowers
from camloom.engine.backends.torch.lowering.values import Dim, FxTensor, Refusal, Value, compute
from camloom.engine.backends.torch.lowering.windows import Window, pad_list

_MAX: dict[int, Callable[..., Any]] = {3: torch.max_pool1d, 4: torch.max_pool2d, 5: torch.max_pool3d}
_MAX_AND_PLACE: dict[int, Callable[..., Any]] = {
    3: F.max_pool1d_with_indices,
    4: F.max_pool2d_with_indices,
    5: F.max_pool3d_with_indices,
}
_AVERAGE: dict[int, Callable[..., Any]] = {3: F.avg_pool1d, 4: F.avg_pool2d, 5: F.avg_pool3d}


@lowers("MaxPool")
def max_pool(g: Builder, node: Node) -> list[Value]:
    by_rows = not node.attr("storage_order", 0)
    source = g.tensor(node[0])
    x = source if source.dtype.is_floating_point else g.tensor(source, torch.float32)
    window, ceil_mode = _window(g, node)
    padding = window.before
    if not _native(window):
        beyond = _beyond(g, x, window, ceil_mode)
        after = [pad + more for pad, more in zip(window.after, beyond, strict=True)]
        x = g.call(F.pad, x, pad_list(window.before, after), value=-math.inf)
        padding, ceil_mode = [0] * len(padding), False
    settings = window.kernel, window.strides, padding, window.dilations, ceil_mode
    if not (node.gives(1) and by_rows and _native(window)):
        return [g.tensor(g.call(_MAX[x.ndim], x, *settings), source.dtype)]
    y, cells = g.unpack(g.emit(_MAX_AND_PLACE[x.ndim], x, *settings), (x.ndim, x.dtype), (x.ndim, torch.int64))
    # PyTorch counts within each channel, and ONNX through the whole tensor.
    batch, channels, *sides = g.shape(x)
    planes = g.create(torch.arange, batch * channels, ndim=1, dtype=torch.int64)
    starts = g.reshape(g.call(torch.mul, planes, reduce(operator.mul, sides)), [batch, channels, *[1] * len(sides)])
    return [g.tensor(y, source.dtype), g.call(torch.add, cells, starts)]


@lowers("MaxUnpool")
def max_unpool(g: Builder, node: Node) -> Value:
    x, window = g.tensor(node[0]), Window.of(node)
    sizes = g.shape(x)
    for axis, (span, stride) in enumerate(zip(window.spans, window.strides, strict=True)):
        sizes[axis + 2] = (sizes[axis + 2] - 1) * stride + span - window.before[axis] - window.after[axis]
    sizes = node.numbers(2) or sizes
    zeros = g.create(torch.zeros, [reduce(operator.mul, sizes)], ndim=1, dtype=x.dtype)
    cells = g.reshape(g.tensor(node[1], torch.int64), [-1])
    return g.reshape(g.call(torch.scatter, zeros, 0, cells, g.reshape(x, [-1])), sizes)


@lowers("AveragePool")
def average_pool(g: Builder, node: Node) -> Value:
    x = g.tensor(node[0])
    window, ceil_mode = _window(g, node)
    if set(window.dilations) != {1}:
        raise Refusal(f"dilations={window.dilations}")
    pool, count_padding = _AVERAGE[x.ndim], bool(node.attr("count_include_pad", 0))
    if _native(window):
        return g.call(pool, x, window.kernel, window.strides, window.before, ceil_mode, count_padding)
    pads = pad_list(window.before, window.after)
    beyond = pad_list([0] * len(window.kernel), _beyond(g, x, window, ceil_mode))
    padded = g.call(F.pad, x, [pad + more for pad, more in zip(pads, beyond, strict=True)])
    # Pooling a mask in the same way gives the share of each window that counts.
    mask = g.create(torch.ones, [1, 1, *g.shape(x)[2:]], ndim=x.ndim, dtype=x.dtype)
    mask = g.call(F.pad, g.call(F.pad, mask, pads, value=float(count_padding)), beyond)
    return g.call(torch.div, *[g.call(pool, source, window.kernel, window.strides) for source in (padded, mask)])


@lowers("GlobalAveragePool", "GlobalMaxPool")
def global_pool(g: Builder, node: Node) -> Value:
    x = g.tensor(node[0])
    return g.call(torch.amax if node.op == "GlobalMaxPool" else torch.mean, x, list(range(2, x.ndim)), True)


@lowers("GlobalLpPool")
def global_lp_pool(g: Builder, node: Node) -> Value:
    x = wide(g, node[0])
    return g.call(torch.linalg.vector_norm, x, node.attr("p", 2), list(range(2, x.ndim)), True)


def _window(g: Builder, node: Node) -> tuple[Window, bool]:
    window = Window.of(node).fit(g, node[0])
    return window, bool(node.attr("ceil_mode", 0)) and not window.same


def _native(window: Window) -> bool:
    pairs = zip(window.before, window.kernel, strict=True)
    return window.symmetric and all(isinstance(pad, int) and pad <= size // 2 for pad, size in pairs)


def _beyond(g: Builder, x: FxTensor, window: Window, ceil_mode: bool) -> list[Dim]:
    """How far the last window reaches past the padding. It counts only if it starts before the input ends."""
    if not ceil_mode:
        return [0] * len(window.kernel)
    reach: list[Dim] = []
    for axis, (span, stride) in enumerate(zip(window.spans, window.strides, strict=True)):
        end = g.size(x, axis + 2) + window.before[axis]
        room = end + window.after[axis] - span
        last = compute(min, (room + stride - 1) // stride, (end - 1) // stride)
        reach.append(last * stride - room)
    return reach
