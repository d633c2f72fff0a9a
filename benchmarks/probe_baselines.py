"""The probe benchmarks' input, and its decoding frame by frame. This runs on Python 3.8 with NumPy alone."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import numpy as np

BATCH, CANDIDATES, SCORE, IOU = 16, 100, 0.25, 0.45
_OFFSET, _LIMIT = np.float32([0, 140] * 2), np.float32([1920, 1080] * 2)  # 1920 by 1080, centred in 640 by 640


def outputs(objects: int, seed: int = 0) -> Any:
    """Every candidate passes the threshold, and they cluster on `objects` objects."""
    rng, output = np.random.default_rng(seed), np.zeros((BATCH, 6001), np.float32)
    for row in output:
        truth = rng.uniform((60, 200, 20, 20, 0, 0), (580, 440, 100, 100, 1, 80), (objects, 6))
        records = truth[rng.permutation(CANDIDATES) % objects]
        records[:, :4] += rng.normal(0, 1, (CANDIDATES, 4))
        records[:, 4], records[:, 5] = rng.uniform(0.3, 1, CANDIDATES), records[:, 5] // 1
        row[0], row[1 : 1 + records.size] = CANDIDATES, records.ravel()
    return output


def by_matrix(boxes: Any, scores: Any, classes: Any) -> list[int]:
    """All overlaps at once, and then one step for each box that is kept."""
    x1, y1, x2, y2 = np.ascontiguousarray(boxes.T)
    width = np.minimum(x2[:, None], x2) - np.maximum(x1[:, None], x1)
    height = np.minimum(y2[:, None], y2) - np.maximum(y1[:, None], y1)
    shared, areas = np.maximum(width, 0) * np.maximum(height, 0), (x2 - x1) * (y2 - y1)
    covers = (shared > IOU * (areas[:, None] + areas - shared)) & (classes[:, None] == classes)
    gone, kept = np.zeros(len(boxes), bool), []
    for index in range(len(boxes)):
        if not gone[index]:
            kept.append(index)
            gone |= covers[index]
    return kept


def by_rounds(boxes: Any, scores: Any, classes: Any) -> list[int]:
    """The usual way: the best box against all that are left."""
    areas, left, kept = (boxes[:, 2:] - boxes[:, :2]).prod(1), np.arange(len(boxes)), []
    while len(left):
        kept.append(best := left[0])
        rest = boxes[(left := left[1:])]
        sides = np.maximum(np.minimum(rest[:, 2:], boxes[best, 2:]) - np.maximum(rest[:, :2], boxes[best, :2]), 0)
        shared = sides[:, 0] * sides[:, 1]
        left = left[(shared <= IOU * (areas[left] + areas[best] - shared)) | (classes[left] != classes[best])]
    return kept


def frame_by_frame(frames: list[Any], nms: Callable[..., Any]) -> list[tuple[Any, Any, Any]]:
    """It is handed arrays, so unlike the probe it pays nothing to view an address."""
    results = []
    for output in frames:
        rows = output[1:].reshape(-1, 6)[: min(int(output[0]), 1000)]
        rows = rows[rows[:, 4] >= SCORE]
        rows = rows[np.argsort(-rows[:, 4], kind="stable")]
        half = rows[:, 2:4] / 2
        boxes = np.concatenate([rows[:, :2] - half, rows[:, :2] + half], 1)
        kept = np.asarray(nms(boxes, rows[:, 4], rows[:, 5]), int)
        results.append((np.minimum(np.maximum((boxes[kept] - _OFFSET) * 3, 0), _LIMIT), rows[kept, 4], rows[kept, 5]))
    return results


def cpu_us(work: Callable[[], Any], calls: int) -> float:
    start = time.process_time()
    for _ in range(calls):
        work()
    return 1e6 * (time.process_time() - start) / calls
