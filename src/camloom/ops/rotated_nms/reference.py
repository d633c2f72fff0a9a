"""Rotated NMS, slow and obvious: one polygon is cut by each side of the other."""

from typing import Any

import numpy as np


def rotated_nms(
    boxes: Any,
    scores: Any,
    class_ids: Any = None,
    *,
    iou_threshold: float,
    score_threshold: float = -np.inf,
    max_detections: int = 300,
) -> dict[str, Any]:
    boxes, scores = boxes.astype(np.float64), scores.astype(np.float32)
    class_ids = np.zeros(scores.shape) if class_ids is None else class_ids
    indices = np.full((len(boxes), max_detections), -1, np.int32)
    for image, (shapes, values, classes) in enumerate(zip(boxes, scores, class_ids, strict=True)):
        is_wanted = np.isfinite(shapes).all(1) & np.isfinite(values) & (values >= np.float32(score_threshold))
        kept: list[int] = []
        for row in sorted(np.flatnonzero(is_wanted), key=lambda row: -values[row]):
            rivals = (shapes[other] for other in kept if classes[other] == classes[row])
            if len(kept) < max_detections and all(iou(rival, shapes[row]) <= iou_threshold for rival in rivals):
                kept.append(int(row))
        indices[image, : len(kept)] = kept
    return {"indices": indices, "counts": (indices >= 0).sum(axis=1).astype(np.int32)}


def iou(a: Any, b: Any) -> float:
    """Points are complex numbers."""
    if min(*a[2:4], *b[2:4]) <= 0:
        return 0.0
    polygon = _corners(b)
    for start, end in _sides(_corners(a)):
        cut = []
        for point, following in _sides(polygon):
            here, there = (((x - start) / (end - start)).imag for x in (point, following))
            cut += [point] * (here >= 0)
            if here * there < 0:
                cut.append(point + (following - point) * here / (here - there))
        polygon = cut
    shared = sum((point.conjugate() * following).imag for point, following in _sides(polygon)) / 2
    return float(shared / (a[2] * a[3] + b[2] * b[3] - shared))


def _corners(box: Any) -> list[complex]:
    turn, signs = np.exp(1j * box[4]), ((1, 1), (-1, 1), (-1, -1), (1, -1))
    return [complex(complex(*box[:2]) + turn * complex(x * box[2], y * box[3]) / 2) for x, y in signs]


def _sides(polygon: list[complex]) -> Any:
    return zip(polygon, polygon[1:] + polygon[:1], strict=True)
