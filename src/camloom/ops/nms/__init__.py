"""Non-maximum suppression for a whole batch."""

import math
from dataclasses import dataclass
from typing import Any

from camloom.errors import ArgumentError
from camloom.runtime import checks
from camloom.runtime.arrays import FLOATS, Place, Tensor, borrow
from camloom.runtime.results import Result, result, scratch

MAX_ROWS = 1 << 30
MAX_DETECTIONS = 1 << 24
_CLASS_DTYPES = ("int64", "int32", "int16", "int8", "uint8", *FLOATS)


@dataclass(eq=False, repr=False)
class Kept(Result):
    """The boxes that survive, best score first."""

    indices: Any  # int32 [B, max_detections]; -1 where unused
    counts: Any  # int32 [B]


def nms(
    boxes: Any,
    scores: Any,
    class_ids: Any = None,
    *,
    iou_threshold: float,
    score_threshold: float | None = None,
    max_detections: int = 300,
    out: Kept | None = None,
    stream: Any = None,
) -> Kept:
    """Greedy suppression of `boxes` [B,N,4] (x1, y1, x2, y2) by `scores` [B,N], within each of `class_ids` [B,N].

    A score at the threshold is kept, and only an IoU above `iou_threshold` suppresses. Ties go to the lower
    index. Rows with NaN or infinity are ignored. Every device gives the same indices, for any number of boxes.
    The caller owns the result, and may pass it as `out` to a later call of the same sizes.
    """
    corners = borrow("boxes", boxes, FLOATS, "B,N,4")
    place = Place(corners, stream)
    batch, rows, _ = corners.shape
    values = _per_box(place, "scores", scores, FLOATS, corners)
    classes = None if class_ids is None else _per_box(place, "class_ids", class_ids, _CLASS_DTYPES, corners)
    if values.dtype != corners.dtype:
        corners, values = (t if t.dtype == "float32" else place.convert(t, "float32") for t in (corners, values))
    if classes is not None and classes.dtype not in ("int64", "int32"):
        classes = place.convert(classes, "int64")
    limits = suppression_limits(rows, iou_threshold, max_detections)
    threshold = -math.inf if score_threshold is None else checks.number("score_threshold", score_threshold)
    kept, outputs = result(place, Kept, out, indices=((batch, limits["capacity"]), "int32"), counts=((batch,), "int32"))
    areas = scratch(place, kept, **suppression_areas(batch, rows, limits["capacity"]))
    arguments = {**limits, **areas, **outputs, "batch": batch, "boxes": 0, "scores": 0, "class_ids": 0}
    if place.gpu is None:
        from camloom.ops.nms import cpu

        cpu.nms(corners, values, classes, threshold, arguments)
    else:
        from camloom.ops.nms import cuda

        cuda.nms(place.gpu, place.stream, corners, values, classes, threshold, arguments)
    return kept


def _per_box(place: Place, name: str, array: Any, dtypes: tuple[str, ...], boxes: Tensor) -> Tensor:
    tensor = place.borrow(name, array, dtypes)
    if tensor.shape != boxes.shape[:2]:
        raise ArgumentError(f"{name} is {tensor}; its shape must be {list(boxes.shape[:2])}, one for each box")
    return tensor


def suppression_limits(rows: int, iou_threshold: Any, max_detections: Any, agnostic: bool = False) -> dict[str, Any]:
    """The checked scalar arguments of the suppression kernels."""
    return {
        "rows": checks.integer("the number of boxes in an image", rows, 0, MAX_ROWS),
        "iou_threshold": checks.number("iou_threshold", iou_threshold, 0, 1),
        "capacity": checks.integer("max_detections", max_detections, 0, MAX_DETECTIONS),
        "agnostic": bool(agnostic),
        "ious": 0,
        "listed_ious": 0,
    }


def suppression_areas(batch: int, rows: int, capacity: int) -> dict[str, int]:
    """Working memory in bytes, with room for every row to be a candidate."""
    return {
        "found": 4 * batch,
        "keys": 8 * batch * rows,
        "row_boxes": 16 * batch * rows,
        "row_classes": 8 * batch * rows,
        "kept": 32 * batch * min(rows, capacity),
    }
