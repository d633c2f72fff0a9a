"""Peak finding in Numba.

The best peaks so far are kept in a heap, and its worst becomes the threshold. A vectorised test then passes over
nearly every line, and only cells that could enter the heap look at their windows.
"""

import math
from typing import Any

import numpy as np

from camloom.ops.find_peaks.job import Search
from camloom.ops.ranking import key_index, key_score, make_heap, make_key, pop, sift
from camloom.runtime.cpu import ELEMENT, F32, I32, advance, finite, inline, kernel, pointer, spread, widen

_HALF = np.float32(0.5)
_ABSENT = np.float32(-np.inf)


def find_peaks(job: Search, dtype: str) -> None:
    spread(_find, job.batch, job.batch * job.channels * job.height * job.width // 2, job, ELEMENT[dtype])


@kernel
def _find(start: int, stop: int, job: Any, element: Any) -> None:
    # Keys are stored inverted, which puts the worst on top.
    heap = np.empty(min(job.capacity, job.channels * job.height * job.width), np.uint64)
    for image in range(start, stop):
        maps = advance(pointer(job.data, element), image * job.image_step)
        count = _search(job, maps, heap) if len(heap) else 0
        make_heap(heap, count)
        pointer(job.counts, I32)[image] = count
        for slot in range(count - 1, -1, -1):
            _report(job, maps, image * job.capacity + slot, ~pop(heap, slot + 1))
        for slot in range(image * job.capacity + count, (image + 1) * job.capacity):
            _write(job, slot, (-1, -1, -1), F32, F32, F32)


@inline
def _reaching(line: Any, step: int, count: int, floor: Any) -> Any:
    found = np.int32(0)
    for i in range(count):
        found = np.int32(found | (widen(line[i * step]) >= floor))
    return found


@inline
def _search(job: Any, maps: Any, heap: Any) -> Any:
    sizes, steps = (job.channels, job.height, job.width), (job.channel_step, job.row_step, job.column_step)
    if job.channels_last:
        sizes, steps = (sizes[1], sizes[2], sizes[0]), (steps[1], steps[2], steps[0])
    floor, count, step = np.float32(job.threshold), np.int64(0), steps[2]
    for i in range(sizes[0]):
        for j in range(sizes[1]):
            line = advance(maps, i * steps[0] + j * steps[1])
            if not (_reaching(line, 1, sizes[2], floor) if step == 1 else _reaching(line, step, sizes[2], floor)):
                continue
            for k in range(sizes[2]):
                value = widen(line[k * step])
                if not value >= floor:
                    continue
                channel, y, x = (k, i, j) if job.channels_last else (i, j, k)
                key = ~make_key(value, (channel * job.height + y) * job.width + x)
                if (count < len(heap) or key < heap[0]) and _is_peak(job, maps, value, channel, y, x):
                    count = _admit(heap, count, key)
                    floor = key_score(~heap[0]) if count == len(heap) else floor
    return count


@inline
def _admit(heap: Any, count: int, key: Any) -> int:
    if count == len(heap):
        sift(heap, count, np.int64(0), key)
        return count
    heap[count] = key
    if count + 1 == len(heap):
        make_heap(heap, count + 1)
    return count + 1


@inline
def _cell(job: Any, maps: Any, channel: int, y: int, x: int) -> Any:
    if not (0 <= y < job.height and 0 <= x < job.width):
        return _ABSENT
    value = widen(maps[channel * job.channel_step + y * job.row_step + x * job.column_step])
    return value if finite(value) else _ABSENT


@inline
def _is_peak(job: Any, maps: Any, value: Any, channel: int, y: int, x: int) -> bool:
    for row in range(max(y - job.radius, 0), min(y + job.radius + 1, job.height)):
        for column in range(max(x - job.radius, 0), min(x + job.radius + 1, job.width)):
            other = _cell(job, maps, channel, row, column)
            if other > value or (other == value and not job.whole_plateaus and (row < y or (row == y and column < x))):
                return False
    return finite(value)


@inline
def _vertex(before: Any, centre: Any, after: Any) -> Any:
    rise, fall = centre - before, centre - after
    if not (finite(rise + fall) and rise + fall > 0):
        return F32
    return min(max((rise - fall) / (rise + fall) * _HALF, -_HALF), _HALF)


@inline
def _report(job: Any, maps: Any, slot: int, key: Any) -> None:
    index, value = key_index(key), key_score(key)
    channel, y, x = index // (job.height * job.width), index // job.width % job.height, index % job.width
    across = _vertex(_cell(job, maps, channel, y, x - 1), value, _cell(job, maps, channel, y, x + 1))
    down = _vertex(_cell(job, maps, channel, y - 1, x), value, _cell(job, maps, channel, y + 1, x))
    score = np.float32(1 / (1 + math.exp(-np.float64(value)))) if job.sigmoid else value
    _write(job, slot, (channel, y, x), down, across, score)


@inline
def _write(job: Any, slot: int, cell: Any, down: Any, across: Any, score: Any) -> None:
    pointer(job.peak_channels, I32)[slot], pointer(job.scores, F32)[slot] = cell[0], score
    if job.refine:
        pointer(job.y, F32)[slot], pointer(job.x, F32)[slot] = np.float32(cell[1]) + down, np.float32(cell[2]) + across
    else:
        pointer(job.y, I32)[slot], pointer(job.x, I32)[slot] = cell[1], cell[2]
