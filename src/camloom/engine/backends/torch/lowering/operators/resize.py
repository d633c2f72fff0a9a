"""Resize and Upsample.

Which kernel fits depends on the input's size, so the choice is made at run time, where Dynamo resolves it while it
traces. Source positions are exact fractions: in floats, a GPU would put some on the wrong side of a pixel's edge.
"""

import math
import operator
from fractions import Fraction

import numpy as np
import torch
from torch.nn import functional as F

from camloom.engine.backends.torch.lowering.builder import Builder
from camloom.engine.backends.torch.lowering.host import to_float32
from camloom.engine.backends.torch.lowering.registry import Node, lowers, positive
from camloom.engine.backends.torch.lowering.values import Dim, Refusal, Value, compute

_TRANSFORMS = (
    "half_pixel",
    "pytorch_half_pixel",
    "asymmetric",
    "align_corners",
    "tf_half_pixel_for_nn",
    "half_pixel_symmetric",
)
_NATIVE = ("half_pixel", "pytorch_half_pixel", "align_corners")
_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")

# An axis, its new size, and the scale as a numerator and a denominator.
_Step = tuple[int, int, int, int]


@lowers("Resize", "Upsample")
def resize(g: Builder, node: Node) -> Value:
    x, old = g.tensor(node[0]), node.opset < 11
    mode = node.choice("mode", "nearest", "linear", "cubic")
    transform = "asymmetric" if old else node.choice("coordinate_transformation_mode", *_TRANSFORMS)
    rounding = "old" if old else node.choice("nearest_mode", *_ROUNDINGS)
    antialias = bool(node.attr("antialias", 0)) and mode != "nearest"
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    node.ignore("extrapolation_value")  # It concerns only tf_crop_and_resize.
    cubic = node.attr("cubic_coeff_a", -0.75), bool(node.attr("exclude_outside", 0))
    axes = [positive(axis, x.ndim) for axis in node.attr("axes", range(x.ndim))]
    steps: list[tuple[Dim, ...]] = []
    if sizes := node.numbers(3):
        steps = [(axis, size, size, g.size(x, axis)) for axis, size in zip(axes, sizes, strict=True)]
    else:
        for axis, scale in zip(axes, node.constants(1 if old else 2, "scales"), strict=True):
            if scale != 1:
                steps.append((axis, _scaled(g.size(x, axis), scale), *_fraction(scale)))
    if mode != "nearest" and not x.dtype.is_floating_point:
        raise Refusal(f"mode={mode} on integers")
    fitted = g.emit(_keep_aspect, steps, policy == "not_larger") if sizes and policy != "stretch" else steps
    return g.call(resample, x, fitted, mode, transform, rounding, cubic, antialias)


def _keep_aspect(steps: list[_Step], smallest: bool) -> list[_Step]:
    """Give every axis the smallest of the scales, or the largest."""
    _, _, above, below = steps[0]
    for _, _, top, bottom in steps[1:]:
        if (top * below < above * bottom) == smallest:
            above, below = top, bottom
    return [(axis, (2 * old * above + below) // (2 * below), above, below) for axis, _, _, old in steps]


def _scaled(size: Dim, scale: float) -> Dim:
    if scale == int(scale):
        return size * int(scale)
    return compute(math.floor, compute(to_float32, compute(operator.mul, size, scale)))


def _fraction(scale: float) -> tuple[int, int]:
    """The simple fraction that a float32 stands for, such as 3/5 for 0.60000002."""
    simple = Fraction(scale).limit_denominator(10_000)
    return (simple if np.float32(float(simple)) == np.float32(scale) else Fraction(scale)).as_integer_ratio()


def resample(
    x: torch.Tensor,
    steps: list[_Step],
    mode: str,
    transform: str,
    rounding: str,
    cubic: tuple[float, bool],
    antialias: bool,
) -> torch.Tensor:
    steps = [step for step in steps if step[2] != step[3]]
    exact = all(size * below == x.shape[axis] * above for axis, size, above, below in steps)
    if x.ndim == 4 and steps and exact and not antialias and all(step[0] >= 2 for step in steps):
        sizes = {step[0]: step[1] for step in steps}
        height, width = sizes.get(2, x.shape[2]), sizes.get(3, x.shape[3])
        whole = height % x.shape[2] == 0 and width % x.shape[3] == 0
        if mode == "nearest" and whole and _repeats(transform, rounding):
            return _repeat_pixels(x, height // x.shape[2], width // x.shape[3])
        if mode == "linear" and transform in _NATIVE and min(height, width) > 1:
            return F.interpolate(x, (height, width), mode="bilinear", align_corners=transform == "align_corners")
    y = x if mode == "nearest" or x.dtype == torch.float64 else x.float()
    for step in steps:
        top, bottom = _positions(x, step, transform)
        if mode == "nearest":
            y = _pick(y, step[0], _rounded(top, bottom, rounding, step[2] < step[3]))
        elif antialias and step[2] < step[3]:
            y = _smooth(y, step, top, bottom, mode, cubic)
        else:
            y = _blend(y, step[0], top, bottom, cubic if mode == "cubic" else None)
    return y.to(x.dtype)


def _repeats(transform: str, rounding: str) -> bool:
    """Whether enlarging by a whole factor simply repeats each pixel."""
    if transform in ("asymmetric", "tf_half_pixel_for_nn"):
        return rounding in ("floor", "old")
    return transform != "align_corners" and rounding in ("round_prefer_floor", "round_prefer_ceil")


def _repeat_pixels(x: torch.Tensor, down: int, across: int) -> torch.Tensor:
    # A broadcast has no index tensor, so Inductor fuses it into its reader. NHWC order keeps it channels-last.
    batch, channels, height, width = x.shape
    cells = x.permute(0, 2, 3, 1)[:, :, None, :, None].expand(-1, -1, down, -1, across, -1)
    return cells.reshape(batch, height * down, width * across, channels).permute(0, 3, 1, 2)


def _positions(x: torch.Tensor, step: _Step, transform: str) -> tuple[torch.Tensor, int]:
    """Where each output cell lies in the input, as numerators and their common denominator."""
    axis, size, above, below = step
    cells = torch.arange(size, device=x.device)
    if transform == "asymmetric":
        return cells * below, above
    if transform == "tf_half_pixel_for_nn":
        return (2 * cells + 1) * below, 2 * above
    if transform == "half_pixel_symmetric":
        return (2 * cells + 1 - size) * below + (x.shape[axis] - 1) * above, 2 * above
    if transform != "half_pixel" and size == 1:
        return cells, 1
    if transform == "align_corners":
        return cells * (x.shape[axis] - 1), size - 1
    return (2 * cells + 1) * below - above, 2 * above


def _rounded(top: torch.Tensor, bottom: int, rounding: str, shrinks: bool) -> torch.Tensor:
    if rounding == "old":  # Opset 10 does not say, and this is what ONNX Runtime does.
        rounding = "ceil" if shrinks else "floor"
    if rounding == "floor":
        return top // bottom
    if rounding == "ceil":
        return (top + bottom - 1) // bottom
    return (2 * top + bottom - int(rounding == "round_prefer_floor")) // (2 * bottom)


def _pick(x: torch.Tensor, axis: int, cells: torch.Tensor) -> torch.Tensor:
    index: list[slice | torch.Tensor] = [slice(None)] * axis
    return x[(*index, cells.clamp(0, x.shape[axis] - 1))]


def _blend(
    x: torch.Tensor, axis: int, top: torch.Tensor, bottom: int, cubic: tuple[float, bool] | None
) -> torch.Tensor:
    """Interpolate along one axis: linearly, or with Keys's cubic of that coefficient."""
    left = top // bottom
    along = [-1] + [1] * (x.ndim - 1 - axis)
    offset = ((top - left * bottom).to(x.dtype) / bottom).reshape(along)
    if cubic is None:
        return torch.lerp(_pick(x, axis, left), _pick(x, axis, left + 1), offset)
    a, exclude_outside = cubic
    terms, weights = [], []
    for tap in (-1, 0, 1, 2):
        d = (offset - tap).abs()
        weight = ((a + 2) * d - (a + 3)) * d * d + 1 if tap in (0, 1) else a * (((d - 5) * d + 8) * d - 4)
        if exclude_outside:
            weight = weight * ((left + tap >= 0) & (left + tap < x.shape[axis])).reshape(along)
        terms.append(_pick(x, axis, left + tap) * weight)
        weights.append(weight)
    return (terms[0] + terms[1] + terms[2] + terms[3]) / (weights[0] + weights[1] + weights[2] + weights[3])


def _smooth(
    x: torch.Tensor, step: _Step, top: torch.Tensor, bottom: int, mode: str, cubic: tuple[float, bool]
) -> torch.Tensor:
    """Shrink one axis with the filter stretched by as much, so that every cell of the input counts."""
    (axis, _, above, below), (a, exclude_outside) = step, cubic
    reach = ((2 if mode == "cubic" else 1) * below + above - 1) // above
    cells = (top // bottom)[:, None] + torch.arange(1 - reach, reach + 1, device=x.device)
    d = (cells * bottom - top[:, None]).abs().to(x.dtype) * (above / (below * bottom))
    if mode == "cubic":
        d = d.clamp(max=2)
        weights = torch.where(d < 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))
    else:
        weights = (1 - d).clamp(min=0)
    if exclude_outside:
        weights = weights * ((cells >= 0) & (cells < x.shape[axis]))
    weights = weights / weights.sum(1, keepdim=True)
    return (_pick(x, axis, cells) * weights.reshape([*cells.shape] + [1] * (x.ndim - 1 - axis))).sum(axis + 1)
