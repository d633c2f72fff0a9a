"""Instance masks' logits in Numba: first every window and its place in the buffer, then the cells."""

from typing import Any

import numpy as np

from camloom.ops.crop_masks.job import Masking
from camloom.runtime.cpu import ELEMENT, F32, I32, I64, advance, finite, inline, kernel, pointer, spread, widen

_HALF = ELEMENT["float16"]


def crop_masks(job: Masking, dtype: str) -> None:
    cells = min(_windows(job, ELEMENT[dtype]), job.capacity)
    spread(_fill, job.total // max(job.slots, 1), cells * (job.channels if job.has_weights else 1), job, ELEMENT[dtype])


@inline
def _index(job: Any, slot: int) -> int:
    return pointer(job.indices, I64)[slot] if job.indices else slot % job.slots


@inline
def _cell(position: Any, scale: float, margin: int, size: int) -> Any:
    return np.int64(min(max(np.floor(position * np.float32(scale)) + margin, 0), size))


@inline
def _positive(job: Any, plane: Any) -> tuple[int, int, int, int]:
    left, top, right, bottom = job.width, job.height, 0, 0
    for y in range(job.height):
        for x in range(job.width):
            if widen(plane[y * job.plane_row + x * job.plane_column]) > 0:
                left, top, right, bottom = min(left, x - 1), min(top, y - 1), max(right, x + 2), y + 2
    return max(left, 0), max(top, 0), min(right, job.width), min(bottom, job.height)


@kernel
def _windows(job: Any, element: Any) -> int:
    starts, cells = pointer(job.starts, I64), 0
    for slot in range(job.total):
        image, index, box = slot // job.slots, _index(job, slot), advance(pointer(job.boxes, F32), 4 * slot)
        left = top = right = bottom = 0
        is_used = slot % job.slots < pointer(job.counts, I32)[image] and 0 <= index < job.choices
        if is_used and finite(box[0]) and finite(box[1]) and finite(box[2]) and finite(box[3]):
            if job.has_weights:
                left, right = _cell(box[0], job.across, -1, job.width), _cell(box[2], job.across, 2, job.width)
                top, bottom = _cell(box[1], job.down, -1, job.height), _cell(box[3], job.down, 2, job.height)
            else:
                plane = advance(pointer(job.planes, element), image * job.plane_image + index * job.plane_channel)
                left, top, right, bottom = _positive(job, plane)
        if left >= right or top >= bottom:
            left = top = right = bottom = 0
        window = advance(pointer(job.windows, I32), 4 * slot)
        window[0], window[1], window[2], window[3] = left, top, right, bottom
        starts[slot], cells = cells, cells + (right - left) * (bottom - top)
    starts[job.total] = cells
    return cells


@inline
def _add(out: Any, source: Any, step: int, weight: Any, count: int) -> None:
    for x in range(count):
        out[x] += weight * widen(source[x * step])


@kernel
def _fill(start: int, stop: int, job: Any, element: Any) -> None:
    for slot in range(start * job.slots, stop * job.slots):
        image, index, window = slot // job.slots, _index(job, slot), advance(pointer(job.windows, I32), 4 * slot)
        at, width = pointer(job.starts, I64)[slot], np.int64(window[2] - window[0])
        for y in range(window[1], window[3]):
            out, count = advance(pointer(job.logits, F32), at), min(width, job.capacity - at)
            first = image * job.plane_image + y * job.plane_row + window[0] * job.plane_column
            at += width
            for x in range(count):
                out[x] = 0
            for channel in range(0 if job.has_weights else index, job.channels if job.has_weights else index + 1):
                weight, place = np.float32(1), image * job.weight_image + index * job.weight_row
                place += channel * job.weight_channel
                if job.half_weights:
                    weight = widen(pointer(job.weights, _HALF)[place])
                elif job.has_weights:
                    weight = pointer(job.weights, F32)[place]
                source = advance(pointer(job.planes, element), first + channel * job.plane_channel)
                if job.plane_column == 1:  # a literal step gives the compiler a loop that it can vectorise
                    _add(out, source, 1, weight, count)
                else:
                    _add(out, source, job.plane_column, weight, count)
