"""Rotated NMS in Numba.

Two rectangles' shared area needs no clipped polygon. In the first one's own axes, it is the integral of x dy around
the second, with both coordinates clamped to the first. Each edge adds its part in closed form.
"""

from typing import Any

import numpy as np

from camloom.ops.ranking import key_index, make_heap, make_key, pop
from camloom.runtime.cpu import F32, I32, I64, advance, finite, inline, kernel, pointer, spread

_ARGUMENTS = ("box_data", "score_data", "class_data", "indices", "counts", "rows", "capacity")
_TOUCHING = 1e-5  # an IoU that is only rounding


def rotated_nms(arguments: dict[str, Any]) -> None:
    batch, limits = arguments["batch"], (np.float32(arguments["threshold"]), arguments["iou_threshold"])
    spread(_suppress, batch, batch * arguments["rows"], *map(arguments.get, _ARGUMENTS), *limits)


@kernel
def _suppress(
    start: int, stop: int, box_data: int, score_data: int, class_data: int, indices: int, counts: int, rows: int,
    capacity: int, threshold: Any, limit: float,
) -> None:  # fmt: skip
    heap = np.empty(rows, np.uint64)
    for image in range(start, stop):
        boxes, scores = advance(pointer(box_data, F32), 5 * image * rows), pointer(score_data + 4 * image * rows, F32)
        classes, kept = pointer(class_data + 8 * image * rows, I64), pointer(indices + 4 * image * capacity, I32)
        found = count = np.int64(0)
        for row in range(rows):
            is_wanted = scores[row] >= threshold and finite(scores[row])
            for column in range(5 * is_wanted):
                is_wanted &= finite(boxes[5 * row + column])
            if is_wanted:
                heap[found], found = make_key(scores[row], row), found + 1
        make_heap(heap, found)
        while found > 0 and count < capacity:
            row, found = key_index(pop(heap, found)), found - 1
            for slot in range(count):
                other = np.int64(kept[slot])
                is_alike = not class_data or classes[other] == classes[row]
                if is_alike and _covers(advance(boxes, 5 * other), advance(boxes, 5 * row), limit):
                    break
            else:
                kept[count], count = row, count + 1
        pointer(counts, I32)[image] = count
        for slot in range(count, capacity):
            kept[slot] = -1


@inline
def _covers(a: Any, b: Any, limit: float) -> bool:
    across, down, width, height = max(a[2], 0.0) / 2, max(a[3], 0.0) / 2, max(b[2], 0.0) / 2, max(b[3], 0.0) / 2
    dx, dy = np.float64(b[0] - a[0]), np.float64(b[1] - a[1])
    if dx * dx + dy * dy > (across + down + width + height) ** 2:
        return False
    cosine, sine = np.cos(np.float64(a[4])), np.sin(np.float64(a[4]))
    x, y = dx * cosine + dy * sine, dy * cosine - dx * sine
    cosine, sine = np.cos(np.float64(b[4]) - a[4]), np.sin(np.float64(b[4]) - a[4])
    ux, uy, vx, vy, shared = width * cosine, width * sine, -height * sine, height * cosine, 0.0
    for _ in range(4):
        shared += _beside_edge(x + ux + vx, y + uy + vy, x - ux + vx, y - uy + vy, across, down)
        ux, uy, vx, vy = vx, vy, -ux, -uy
    own, other = 4 * across * down, 4 * width * height
    shared = min(shared, own, other)
    return shared > max(limit, _TOUCHING) * (own + other - shared)


@inline
def _beside_edge(from_x: float, from_y: float, to_x: float, to_y: float, across: float, down: float) -> float:
    y0, y1 = min(max(from_y, -down), down), min(max(to_y, -down), down)
    if y0 == y1:
        return 0.0
    slope = (to_x - from_x) / (to_y - from_y)
    x0, x1 = from_x + slope * (y0 - from_y), from_x + slope * (y1 - from_y)
    low, high = min(x0, x1), max(x0, x1)
    left, right = min(max(low, -across), across), min(max(high, -across), across)
    if low == high:
        return (y1 - y0) * left
    beyond = max(high - max(low, across), 0.0) - max(min(high, -across) - low, 0.0)
    return (y1 - y0) * ((right - left) * (right + left) / 2 + across * beyond) / (high - low)
