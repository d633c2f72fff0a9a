"""Letterboxing in Numba, a row at a time: interpolate the three planes, then convert colour over the whole row."""

import ctypes
from typing import Any

import numba
import numpy as np

from camloom.ops.letterbox.geometry import back, covering, fitted
from camloom.ops.letterbox.job import ROW_BYTES, Cut, Target
from camloom.runtime.cpu import (
    ELEMENT,
    F32,
    I32,
    I64,
    U8,
    advance,
    brief,
    finite,
    inline,
    kernel,
    narrow,
    pointer,
    spread,
    untyped,
    widen,
)

_PICTURE = np.dtype(
    [
        ("planes", "i8", 3),
        ("x_strides", "i8", 3),
        ("y_strides", "i8", 3),
        *[(name, "i4") for name in ("left", "top", "width", "height", "source_width", "source_height")],
        *[(name, "i4") for name in ("source_left", "source_top", "shift_x", "shift_y")],
        ("matrix", "f4", 12),
    ]
)
_back, _covering, _fitted = inline(back), inline(covering), inline(fitted)


def letterbox(table: int, count: int, target: Target, dtype: str, levels: tuple[float, ...], nearest: bool) -> None:
    cost = 4 * count * target.height * target.width
    spread(_letterbox, count, cost, table, target, ELEMENT[dtype], np.array(levels, "f4"), nearest)


def cut(table: bytes, job: Cut, dtype: str, round_down: bool = False) -> None:
    ctypes.memmove(job.sources, table, len(table))
    _cut(job, ELEMENT[dtype], round_down)


@inline
def _row(table: int, index: int) -> Any:
    return numba.carray(untyped(table + index * ROW_BYTES), 1, _PICTURE)[0]


@brief
def _cut(job: Any, element: Any, round_down: bool) -> None:
    """Turn each box into a picture. Its place follows `place` in geometry.py, and is empty for a bad box."""
    for index in range(job.total):
        image, step = index // job.per_image, job.side_step
        box = advance(pointer(job.boxes, element), image * job.image_step + index % job.per_image * job.box_step)
        if job.image_ids:
            at = index * job.id_step
            image = pointer(job.image_ids, I64)[at] if job.id_bytes == 8 else pointer(job.image_ids, I32)[at]
        x1, y1, x2, y2 = widen(box[0]), widen(box[step]), widen(box[2 * step]), widen(box[3 * step])
        good = 0 <= image < job.source_count and x1 < x2 and y1 < y2
        good = good and finite(x1) and finite(y1) and finite(x2) and finite(y2)
        left = top = width = height = 0
        if good:
            source = _row(job.sources, image)
            left, top = _clip(np.floor(x1), source.source_width), _clip(np.floor(y1), source.source_height)
            width, height = (
                _clip(np.ceil(x2), source.source_width) - left,
                _clip(np.ceil(y2), source.source_height) - top,
            )
        row = pointer(job.crops + index * ROW_BYTES, U8)
        for byte in range(ROW_BYTES):
            row[byte] = pointer(job.sources + image * ROW_BYTES, U8)[byte] if width and height else 0
        if width and height:
            crop = _row(job.crops, index)
            crop.source_left, crop.source_top, crop.source_width, crop.source_height = left, top, width, height
            across, down = _fitted(width, height, job.width, job.height, round_down)
            crop.width, crop.height = (job.width, job.height) if job.fit == 2 else (across, down)
            crop.left = 0 if job.fit else (job.width - crop.width) // 2
            crop.top = 0 if job.fit else (job.height - crop.height) // 2
            if job.fit == 3:
                crop.left, crop.top, crop.width, crop.height = _covering(width, height, job.width, job.height)


@inline
def _clip(value: Any, size: int) -> int:
    return int(min(max(value, F32), np.float32(size)))


@kernel
def to_source(job: Any) -> None:
    points, mapped = pointer(job.points, F32), pointer(job.mapped, F32)
    for index in range(0, job.total, 2):
        p = _row(job.pictures, index // job.per_picture)
        x, y = np.float64(points[index]), np.float64(points[index + 1])
        mapped[index] = _back(x, p.left, max(p.width, 1), p.source_width) + p.source_left
        mapped[index + 1] = _back(y, p.top, max(p.height, 1), p.source_height) + p.source_top


@inline
def _taps(position: int, size: int, source_start: int, source_size: int, nearest: bool) -> tuple[int, int, Any]:
    """The two source pixels around an output pixel's centre, and the second one's weight."""
    centre = min(max((position + 0.5) * source_size / size - 0.5, 0.0), source_size - 1.0)
    if nearest:
        centre = float((2 * position + 1) * source_size // (2 * size))
    first = int(centre)
    return source_start + first, source_start + min(first + 1, source_size - 1), np.float32(centre - first)


@kernel
def _letterbox(start: int, stop: int, table: int, target: Any, element: Any, levels: Any, nearest: bool) -> None:
    offsets = np.empty((3, 2, target.width), np.int64)
    weights = np.empty(target.width, np.float32)
    planes = np.empty((3, target.width), np.float32)
    for index in range(start, stop):
        picture = _row(table, index)
        hidden, shown = max(-picture.left, 0), min(picture.width, target.width)  # a centre crop overhangs the input
        for x in range(shown):
            left, right, weights[x] = _taps(
                hidden + x, picture.width, picture.source_left, picture.source_width, nearest
            )
            for plane in range(3):
                shift, stride = picture.shift_x if plane else 0, picture.x_strides[plane]
                offsets[plane, 0, x], offsets[plane, 1, x] = (left >> shift) * stride, (right >> shift) * stride
        for y in range(target.height):
            covered = shown if 0 <= y - picture.top < picture.height else 0
            if covered:
                _interpolate(picture, y - picture.top, covered, offsets, weights, planes, nearest)
            for channel in range(target.channels):
                at = index * target.image_step + channel * target.channel_step + y * target.row_step
                row = advance(pointer(target.data, element), at)
                # The literal 1 gives the compiler a contiguous copy of the loops, which it vectorises.
                if target.column_step == 1:
                    _write(row, 1, target.width, picture, covered, channel, planes, levels, element)
                else:
                    _write(row, target.column_step, target.width, picture, covered, channel, planes, levels, element)


@inline
def _interpolate(picture: Any, y: int, covered: int, offsets: Any, weights: Any, planes: Any, nearest: bool) -> None:
    top, bottom, down = _taps(y, picture.height, picture.source_top, picture.source_height, nearest)
    for plane in range(3):
        shift, stride = picture.shift_y if plane else 0, picture.y_strides[plane]
        upper = pointer(picture.planes[plane] + (top >> shift) * stride, U8)
        lower = pointer(picture.planes[plane] + (bottom >> shift) * stride, U8)
        for x in range(covered):
            left, right = offsets[plane, 0, x], offsets[plane, 1, x]
            a, b = np.float32(upper[left]), np.float32(upper[right])
            c, d = np.float32(lower[left]), np.float32(lower[right])
            above, below = a + (b - a) * weights[x], c + (d - c) * weights[x]
            planes[plane, x] = above + (below - above) * down


@inline
def _write(
    row: Any, step: int, width: int, picture: Any, covered: int, channel: int, planes: Any, levels: Any, element: Any
) -> None:
    gain, bias, left = levels[channel], levels[3 + channel], np.int64(max(picture.left, 0))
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
