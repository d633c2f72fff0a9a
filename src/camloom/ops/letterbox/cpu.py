"""Letterboxing in Numba, a row at a time: interpolate the three planes, then convert colour over the whole row."""

from typing import Any

import numpy as np

from camloom.ops._core.cpu import ELEMENT, U8, advance, inline, kernel, narrow, pointer, spread
from camloom.ops.letterbox.batch import Target

_PICTURE = np.dtype(
    [
        ("planes", "i8", 3),
        ("x_strides", "i8", 3),
        ("y_strides", "i8", 3),
        *[(name, "i4") for name in ("left", "top", "width", "height", "source_width", "source_height")],
        ("shift_x", "i4"),
        ("shift_y", "i4"),
        ("matrix", "f4", 12),
    ]
)


def letterbox(table: bytes, count: int, target: Target, dtype: str, levels: tuple[float, ...]) -> None:
    cost = 4 * count * target.height * target.width
    spread(_letterbox, count, cost, np.frombuffer(table, _PICTURE), target, ELEMENT[dtype], np.array(levels, "f4"))


@inline
def _taps(position: int, size: int, source_size: int) -> tuple[int, int, Any]:
    """The two source pixels around an output pixel's centre, and the second one's weight."""
    centre = min(max((position + 0.5) * source_size / size - 0.5, 0.0), source_size - 1.0)
    first = int(centre)
    return first, min(first + 1, source_size - 1), np.float32(centre - first)


@kernel
def _letterbox(start: int, stop: int, pictures: Any, target: Any, element: Any, levels: Any) -> None:
    offsets = np.empty((3, 2, target.width), np.int64)
    weights = np.empty(target.width, np.float32)
    planes = np.empty((3, target.width), np.float32)
    for index in range(start, stop):
        picture = pictures[index]
        for x in range(picture.width):
            left, right, weights[x] = _taps(x, picture.width, picture.source_width)
            for plane in range(3):
                shift, stride = picture.shift_x if plane else 0, picture.x_strides[plane]
                offsets[plane, 0, x], offsets[plane, 1, x] = (left >> shift) * stride, (right >> shift) * stride
        for y in range(target.height):
            covered = picture.width if 0 <= y - picture.top < picture.height else 0
            if covered:
                _interpolate(picture, y - picture.top, offsets, weights, planes)
            for channel in range(target.channels):
                at = index * target.image_step + channel * target.channel_step + y * target.row_step
                row = advance(pointer(target.data, element), at)
                # The literal 1 gives the compiler a contiguous copy of the loops, which it vectorises.
                if target.column_step == 1:
                    _write(row, 1, target.width, picture, covered, channel, planes, levels, element)
                else:
                    _write(row, target.column_step, target.width, picture, covered, channel, planes, levels, element)


@inline
def _interpolate(picture: Any, y: int, offsets: Any, weights: Any, planes: Any) -> None:
    top, bottom, down = _taps(y, picture.height, picture.source_height)
    for plane in range(3):
        shift, stride = picture.shift_y if plane else 0, picture.y_strides[plane]
        upper = pointer(picture.planes[plane] + (top >> shift) * stride, U8)
        lower = pointer(picture.planes[plane] + (bottom >> shift) * stride, U8)
        for x in range(picture.width):
            left, right = offsets[plane, 0, x], offsets[plane, 1, x]
            a, b = np.float32(upper[left]), np.float32(upper[right])
            c, d = np.float32(lower[left]), np.float32(lower[right])
            above, below = a + (b - a) * weights[x], c + (d - c) * weights[x]
            planes[plane, x] = above + (below - above) * down


@inline
def _write(
    row: Any, step: int, width: int, picture: Any, covered: int, channel: int, planes: Any, levels: Any, element: Any
) -> None:
    gain, bias, left = levels[channel], levels[3 + channel], np.int64(picture.left)
    padding = narrow(levels[6] * gain + bias, element)
    for x in range(left):
        row[x * step] = padding
    first, second, third = picture.matrix[4 * channel], picture.matrix[4 * channel + 1], picture.matrix[4 * channel + 2]
    constant = picture.matrix[4 * channel + 3]
    for x in range(covered):
        value = first * planes[0, x] + second * planes[1, x] + third * planes[2, x] + constant
        row[(left + x) * step] = narrow(min(max(value, np.float32(0)), np.float32(255)) * gain + bias, element)
    for x in range(left + covered, width):
        row[x * step] = padding
