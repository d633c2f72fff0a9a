"""Operators that read a picture between its pixels. Positions are float32 always: float16 has 11 bits for them."""

import torch
from torch.nn import functional as F

from camloom.engine.backends.torch.lowering.builder import Builder
from camloom.engine.backends.torch.lowering.precision import float_product_dtype, wide
from camloom.engine.backends.torch.lowering.registry import Node, lowers
from camloom.engine.backends.torch.lowering.values import Refusal, Value
from camloom.engine.backends.torch.lowering.windows import Window

# Opset 20 dropped the "bi", and PyTorch keeps it whatever the rank.
_MODES = {"linear": "bilinear", "bilinear": "bilinear", "nearest": "nearest", "cubic": "bicubic", "bicubic": "bicubic"}


@lowers("GridSample")
def grid_sample(g: Builder, node: Node) -> Value:
    x, mode = g.tensor(node[0]), _MODES[node.choice("mode", *_MODES)]
    if x.ndim != 4 and (x.ndim != 5 or mode == "bicubic"):
        raise Refusal(f"mode={mode} over {x.ndim - 2} axes")
    padding, corners = node.choice("padding_mode", "zeros", "border", "reflection"), bool(node.attr("align_corners", 0))
    # PyTorch wants one dtype for the picture and the grid.
    dtype = torch.float64 if x.dtype == torch.float64 else torch.float32
    y = g.call(F.grid_sample, g.tensor(x, dtype), g.tensor(node[1], dtype), mode, padding, corners)
    return g.tensor(y, x.dtype) if node.inner or not x.dtype.is_floating_point else y


@lowers("AffineGrid")
def affine_grid(g: Builder, node: Node) -> Value:
    sides = node.numbers(1)[2:]
    return g.call(_affine_grid, wide(g, node[0]), sides, bool(node.attr("align_corners", 0)), ndim=len(sides) + 2)


@lowers("RoiAlign")
def roi_align(g: Builder, node: Node) -> Value:
    x, samples = g.tensor(node[0]), node.attr("sampling_ratio", 0)
    if samples < 1:
        raise Refusal("sampling_ratio=0, where each box's size sets its number of samples", "export it with 1 or more")
    centred = node.choice("coordinate_transformation_mode", "half_pixel", "output_half_pixel") == "half_pixel"
    boxes_xyxy = g.call(torch.mul, wide(g, node[1]), node.attr("spatial_scale", 1.0))
    bins = node.attr("output_height", 1), node.attr("output_width", 1)
    settings = bins, samples, centred and node.opset >= 16, node.choice("mode", "avg", "max") == "max"
    y = g.call(_roi_align, x, boxes_xyxy, g.tensor(node[2], torch.int64), *settings, gives=boxes_xyxy.dtype)
    return g.tensor(y, x.dtype) if node.inner else y


@lowers("DeformConv")
def deform_conv(g: Builder, node: Node) -> Value:
    """Every tap is sampled into a channel of its own, and a 1x1 convolution does the rest."""
    if node[0].ndim != 4:
        raise Refusal(f"windows over {node[0].ndim - 2} axes")
    window, dtype = Window.of(node), float_product_dtype(g, node, [node[0], node[1]])
    geometry = window.kernel, window.strides, window.dilations, window.before, node.attr("offset_group", 1)
    mask = None if node.optional(4) is None else wide(g, node[4])
    taps = g.tensor(g.call(_deformed_taps, wide(g, node[0]), wide(g, node[2]), mask, *geometry), dtype)
    weight = g.reshape(g.tensor(node[1], dtype), [g.size(node[1], 0), -1, 1, 1])
    bias = None if node.optional(3) is None else g.tensor(node[3], dtype)
    return g.call(F.conv2d, taps, weight, bias, groups=node.attr("group", 1))


def _affine_grid(theta: torch.Tensor, sides: list[int], corners: bool) -> torch.Tensor:
    # As a sum, not F.affine_grid's matrix product, so that Inductor can fuse it into the sampling.
    rank = len(sides)
    terms = theta.reshape([-1] + [1] * rank + [rank, rank + 1])
    grid = terms[..., rank]
    for axis, side in enumerate(sides):
        cells = torch.arange(side, device=theta.device, dtype=theta.dtype)
        places = 2 * cells / max(side - 1, 1) - 1 if corners else (2 * cells + 1) / side - 1
        grid = grid + terms[..., rank - 1 - axis] * places.reshape([-1] + [1] * (rank - axis))
    return grid


def _roi_align(
    x: torch.Tensor,
    boxes_xyxy: torch.Tensor,
    pictures: torch.Tensor,
    bins: tuple[int, int],
    samples: int,
    centred: bool,
    largest: bool,
) -> torch.Tensor:
    rows = _neighbours(boxes_xyxy[:, 1], boxes_xyxy[:, 3], bins[0] * samples, x.shape[2], centred)
    columns = _neighbours(boxes_xyxy[:, 0], boxes_xyxy[:, 2], bins[1] * samples, x.shape[3], centred)
    pixels = x.permute(0, 2, 3, 1)
    a, b, c, d = [
        pixels[pictures[:, None, None], row[:, :, None], column[:, None]]
        * (down[:, :, None] * across[:, None])[..., None]
        for row, down in rows
        for column, across in columns
    ]
    # ONNX's maximum is over the four weighted pixels, not over their sum.
    points = a.maximum(b).maximum(c).maximum(d) if largest else a + b + c + d
    cells = points.unflatten(2, (bins[1], samples)).unflatten(1, (bins[0], samples))
    return (cells.amax((2, 4)) if largest else cells.mean((2, 4))).permute(0, 3, 1, 2)


def _neighbours(
    start: torch.Tensor, end: torch.Tensor, count: int, size: int, centred: bool
) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """The pixel before and the pixel after each of a box's samples along one axis, with their weights."""
    start, length = (start - 0.5, end - start) if centred else (start, (end - start).clamp(min=1))
    places = start[:, None] + length[:, None] * (torch.arange(count, device=start.device) + 0.5) / count
    inside = (places >= -1) & (places <= size)
    places = places.clamp(0, size - 1)
    # Clamped again as integers, since an index made from a NaN would take the whole CUDA context down.
    before = places.long().clamp(0, size - 1)
    share = places - before
    return [(before, (1 - share) * inside), ((before + 1).clamp(max=size - 1), share * inside)]


def _deformed_taps(
    x: torch.Tensor,
    offsets: torch.Tensor,
    mask: torch.Tensor | None,
    kernel: list[int],
    strides: list[int],
    dilations: list[int],
    before: list[int],
    groups: int,
) -> torch.Tensor:
    batch, channels, height, width = x.shape
    rows, columns = offsets.shape[2:]
    moves = offsets.reshape(batch * groups, kernel[0], kernel[1], 2, rows, columns)
    places = []
    for axis, cells, side in ((1, columns, width), (0, rows, height)):
        taps = torch.arange(kernel[axis], device=x.device) * dilations[axis] - before[axis]
        starts = torch.arange(cells, device=x.device) * strides[axis]
        resting = taps[:, None, None] + starts if axis else taps[:, None, None, None] + starts[:, None]
        places.append((2 * (moves[:, :, :, axis] + resting) + 1) / side - 1)
    grid = torch.stack(places, -1).reshape(batch * groups, -1, columns, 2)
    y = F.grid_sample(x.reshape(batch * groups, channels // groups, height, width), grid, align_corners=False)
    if mask is not None:
        y = y * mask.reshape(batch * groups, 1, -1, columns)
    return y.reshape(batch, channels * kernel[0] * kernel[1], rows, columns)
