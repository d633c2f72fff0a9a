"""Max pooling in Numba. Without indices, every inner loop runs along memory and is vectorised."""

from typing import Any

import numpy as np

from camloom.ops.max_pool2d.job import Pooling
from camloom.runtime.cpu import ELEMENT, I64, advance, inline, kernel, narrow, pointer, spread, widen

_LOWEST = np.float32(-np.inf)


def max_pool2d(job: Pooling, dtype: str) -> None:
    cost = job.batch * job.channels * job.out_height * job.out_width * (job.kernel_y + job.kernel_x)
    if job.indices:
        spread(_with_indices, job.batch * job.channels, 4 * cost, job, ELEMENT[dtype])
    elif job.channels_last:
        spread(_by_pixel, job.batch * job.out_height, cost, job, ELEMENT[dtype])
    else:
        spread(_by_row, job.batch * job.channels, cost // 4, job, ELEMENT[dtype])


@inline
def _inside(start: int, step: int, count: int, size: int) -> tuple[int, int]:
    """The range of i below `count` for which start + i * step lies in [0, size)."""
    if step == 1:
        return max(-start, 0), min(count, size - start)
    return max((step - 1 - start) // step, 0), min(count, (size - start + step - 1) // step)


@inline
def _raise_to(best: Any, source: Any, step: int, count: int) -> None:
    for i in range(count):
        value, held = widen(source[i * step]), best[i]
        best[i] = value if (value > held) | (value != value) else held


@inline
def _take(best: Any, source: Any, step: int, count: int) -> None:
    # A literal step gives the compiler a copy of the loop that it can vectorise.
    if step == 1:
        _raise_to(best, source, 1, count)
    elif step == 2:
        _raise_to(best, source, 2, count)
    else:
        _raise_to(best, source, step, count)


@inline
def _floats(array: Any) -> Any:
    return pointer(np.int64(array.ctypes.data), _LOWEST)


@kernel
def _by_row(start: int, stop: int, job: Any, element: Any) -> int:
    """Down the window's rows first, and then across the result."""
    room = np.empty(job.width + job.out_width, np.float32)
    columns, best = _floats(room), advance(_floats(room), job.width)
    for plane in range(start, stop):
        at = plane // job.channels * job.image_step + plane % job.channels * job.channel_step
        for y in range(job.out_height):
            for x in range(job.width + job.out_width):
                columns[x] = _LOWEST
            top = y * job.stride_y - job.pad_y
            first, end = _inside(top, job.dilation_y, job.kernel_y, job.height)
            for tap in range(first, end):
                row = advance(pointer(job.data, element), at + (top + tap * job.dilation_y) * job.row_step)
                _take(columns, row, job.column_step, job.width)
            for tap in range(job.kernel_x):
                left = tap * job.dilation_x - job.pad_x
                first, end = _inside(left, job.stride_x, job.out_width, job.width)
                _take(advance(best, first), advance(columns, left + first * job.stride_x), job.stride_x, end - first)
            out = advance(pointer(job.out, element), (plane * job.out_height + y) * job.out_width)
            for x in range(job.out_width):
                out[x] = narrow(best[x], element)
    return len(room)  # keeps it alive until here


@kernel
def _by_pixel(start: int, stop: int, job: Any, element: Any) -> int:
    room = np.empty(job.channels, np.float32)
    best = _floats(room)
    for line in range(start, stop):
        image = advance(pointer(job.data, element), line // job.out_height * job.image_step)
        top = line % job.out_height * job.stride_y - job.pad_y
        first_row, end_row = _inside(top, job.dilation_y, job.kernel_y, job.height)
        for x in range(job.out_width):
            left = x * job.stride_x - job.pad_x
            first, end = _inside(left, job.dilation_x, job.kernel_x, job.width)
            for channel in range(job.channels):
                best[channel] = _LOWEST
            for i in range(first_row, end_row):
                for j in range(first, end):
                    at = (top + i * job.dilation_y) * job.row_step + (left + j * job.dilation_x) * job.column_step
                    _raise_to(best, advance(image, at), 1, job.channels)
            out = advance(pointer(job.out, element), (line * job.out_width + x) * job.channels)
            for channel in range(job.channels):
                out[channel] = narrow(best[channel], element)
    return len(room)  # keeps it alive until here


@kernel
def _with_indices(start: int, stop: int, job: Any, element: Any) -> None:
    cells = job.out_height * job.out_width
    for plane in range(start, stop):
        image, channel = plane // job.channels, plane % job.channels
        source = advance(pointer(job.data, element), image * job.image_step + channel * job.channel_step)
        at, step = (image * cells * job.channels + channel, job.channels) if job.channels_last else (plane * cells, 1)
        for y in range(job.out_height):
            top = y * job.stride_y - job.pad_y
            first_row, end_row = _inside(top, job.dilation_y, job.kernel_y, job.height)
            for x in range(job.out_width):
                left = x * job.stride_x - job.pad_x
                first, end = _inside(left, job.dilation_x, job.kernel_x, job.width)
                best, index = _LOWEST, -1
                for i in range(first_row, end_row):
                    for j in range(first, end):
                        row, column = top + i * job.dilation_y, left + j * job.dilation_x
                        value = widen(source[row * job.row_step + column * job.column_step])
                        wins = (value > best) | (value != value) | (index < 0)
                        best, index = value if wins else best, row * job.width + column if wins else index
                pointer(job.out, element)[at] = narrow(best, element)
                pointer(job.indices, I64)[at] = index
                at += step
