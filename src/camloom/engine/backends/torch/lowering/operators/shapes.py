"""Operators that rearrange a tensor's elements."""

import operator
from functools import reduce

import numpy as np
import torch
from torch.nn import functional as F

from camloom.engine.backends.torch.lowering.builder import Builder
from camloom.engine.backends.torch.lowering.precision import selection_dtype, wide
from camloom.engine.backends.torch.lowering.registry import Node, lowers
from camloom.engine.backends.torch.lowering.values import Refusal, Value, compute


@lowers("Reshape")
def reshape(g: Builder, node: Node) -> Value:
    x, zero_copies = g.tensor(node[0]), not node.attr("allowzero", 0)
    sizes = node.numbers(1, "shape")
    return g.reshape(x, [g.size(x, axis) if zero_copies and size == 0 else size for axis, size in enumerate(sizes)])


@lowers("Flatten")
def flatten(g: Builder, node: Node) -> Value:
    x, axis = g.tensor(node[0]), node.attr("axis", 1)
    sizes = g.shape(x)
    return g.reshape(x, [reduce(operator.mul, part, 1) for part in (sizes[:axis], sizes[axis:])])


@lowers("Transpose")
def transpose(g: Builder, node: Node) -> Value:
    return g.call("permute", g.tensor(node[0]), node.attr("perm", list(range(node[0].ndim))[::-1]))


@lowers("Squeeze")
def squeeze(g: Builder, node: Node) -> Value:
    x, axes = g.tensor(node[0]), node.axes(1)
    if not axes:
        sizes = node[0].shape if isinstance(node[0], np.ndarray) else node.declared_shape(node.proto.input[0])
        if sizes is None or -1 in sizes:
            raise Refusal("the form without axes on a dynamic shape, whose rank would change with the sizes")
        axes = [axis for axis, size in enumerate(sizes) if size == 1]
    # Unlike squeeze, a reshape fails if the axis turns out not to be 1.
    return g.reshape(x, [size for axis, size in enumerate(g.shape(x)) if axis not in axes])


@lowers("Unsqueeze")
def unsqueeze(g: Builder, node: Node) -> Value:
    x = g.tensor(node[0])
    for axis in sorted(node.axes(1, x.ndim + len(node.constants(1, "axes")))):
        x = g.call("unsqueeze", x, axis, ndim=x.ndim + 1)
    return x


@lowers("Concat")
def concat(g: Builder, node: Node) -> Value:
    dtype = selection_dtype(g, node, node.given)
    parts = [g.tensor(value, dtype) for value in node.given]
    return g.call(torch.cat, parts, node.axis(1), ndim=parts[0].ndim, gives=dtype)


@lowers("Split")
def split(g: Builder, node: Node) -> list[Value]:
    node.ignore("num_outputs")
    x, axis, count = g.tensor(node[0]), node.axis(0), len(node.proto.output)
    sizes = node.numbers(1, "split")
    if not sizes:
        total = g.size(x, axis)
        each = (total + count - 1) // count
        sizes = [each] * (count - 1) + [total - each * (count - 1)]
    parts = g.emit("split", x, sizes, axis)
    return [g.call(operator.getitem, parts, index, ndim=x.ndim, gives=x.dtype) for index in range(count)]


@lowers("Expand")
def expand(g: Builder, node: Node) -> Value:
    x, sizes = g.tensor(node[0]), node.numbers(1)
    sizes = [1] * (x.ndim - len(sizes)) + sizes
    new = len(sizes) - x.ndim
    return g.call("expand", x, sizes[:new] + [compute(_keep_if_one, size) for size in sizes[new:]], ndim=len(sizes))


@lowers("Tile")
def tile(g: Builder, node: Node) -> Value:
    return g.call("repeat", g.tensor(node[0]), node.numbers(1))


@lowers("DepthToSpace")
def depth_to_space(g: Builder, node: Node) -> Value:
    x, block = g.tensor(node[0]), node.attr("blocksize")
    batch, _, height, width = g.shape(x)
    # The one copy is made in NHWC order, so that the result is channels-last.
    if node.choice("mode", "DCR", "CRD") == "DCR":
        cells = g.call("permute", g.call("unflatten", x, 1, [block, block, -1], ndim=6), [0, 4, 1, 5, 2, 3])
    else:
        cells = g.call("permute", g.call("unflatten", x, 1, [-1, block, block], ndim=6), [0, 4, 2, 5, 3, 1])
    return g.call("permute", g.reshape(cells, [batch, height * block, width * block, g.size(cells, 5)]), [0, 3, 1, 2])


@lowers("SpaceToDepth")
def space_to_depth(g: Builder, node: Node) -> Value:
    x, block = g.tensor(node[0]), node.attr("blocksize")
    batch, channels, height, width = g.shape(x)
    cells = g.reshape(x, [batch, channels, height // block, block, width // block, block])
    order = [0, 2, 4, 3, 5, 1] if node.choice("mode", "DCR", "CRD") == "DCR" else [0, 2, 4, 1, 3, 5]
    return g.call("permute", g.call("flatten", g.call("permute", cells, order), 3, ndim=4), [0, 3, 1, 2])


@lowers("Col2Im")
def columns_to_image(g: Builder, node: Node) -> Value:
    sides, block = node.numbers(1), node.numbers(2)
    if len(sides) != 2:
        raise Refusal(f"windows over {len(sides)} axes")
    top, left, bottom, right = node.attr("pads", [0] * 4)
    # F.fold pads both ends alike, so the padding is cropped afterwards. Blocks that overlap are summed, hence `wide`.
    padded = [sides[0] + top + bottom, sides[1] + left + right]
    y = g.call(F.fold, wide(g, node[0]), padded, block, node.attr("dilations", 1), 0, node.attr("strides", 1), ndim=4)
    return g.call(F.pad, y, [-left, -right, -top, -bottom])


def _keep_if_one(size: int) -> int:
    """ONNX broadcasts both ways, so a wanted size of 1 keeps the input's, which PyTorch writes as -1."""
    return -1 if size == 1 else size
