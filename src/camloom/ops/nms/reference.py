"""Non-maximum suppression, slow and obvious."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def nms(
    boxes: Any,
    scores: Any,
    class_ids: Any = None,
    *,
    iou_threshold: float,
    score_threshold: float | None = None,
    max_detections: int = 300,
    class_ious: Mapping[int, float] | None = None,
) -> dict[str, Any]:
    boxes, scores = boxes.astype(np.float32), scores.astype(np.float32)
    class_ids = np.zeros(scores.shape) if class_ids is None else class_ids
    indices = np.full((len(boxes), max_detections), -1, np.int32)
    for image in range(len(boxes)):
        corners = boxes[image].T.copy()  # a row each for x1, y1, x2 and y2
        alive = np.isfinite(corners).all(axis=0) & np.isfinite(scores[image])
        if score_threshold is not None:
            alive &= scores[image] >= np.float32(score_threshold)
        for slot in range(max_detections):
            if not alive.any():
                break
            best = np.argmax(np.where(alive, scores[image], -np.inf))
            indices[image, slot] = best
            alive[best] = False
            limit = (class_ious or {}).get(class_ids[image, best], iou_threshold)
            overlapping = _iou(corners[:, [best]], corners) > np.float32(limit)
            alive &= ~(overlapping & (class_ids[image] == class_ids[image, best]))
    return {"indices": indices, "counts": (indices >= 0).sum(axis=1).astype(np.int32)}


def _iou(box: Any, others: Any) -> Any:
    with np.errstate(all="ignore"):
        sides = np.maximum(np.minimum(box[2:], others[2:]) - np.maximum(box[:2], others[:2]), np.float32(0))
        shared = sides.prod(axis=0)
        return shared / ((box[2:] - box[:2]).prod() + (others[2:] - others[:2]).prod(axis=0) - shared)
