"""Non-maximum suppression of rotated boxes, for a whole batch."""

import math
from typing import Any

from camloom.ops.nms import Kept, suppression_areas, suppression_limits
from camloom.runtime import checks
from camloom.runtime.arrays import FLOATS, Place, borrow
from camloom.runtime.results import result, scratch


def rotated_nms(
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
    """Like `nms`, for `boxes` [B,N,5]: the centre, the width, the height, and radians from +x towards +y.

    The IoU is that of the rectangles themselves. Devices may differ where it is within rounding of the threshold.
    Inputs that are not contiguous float32, and class ids that are not int64, are copied.
    """
    given = borrow("boxes", boxes, FLOATS, "B,N,5")
    place, (batch, rows, _) = Place(given, stream), given.shape
    shapes = place.convert(given, "float32")
    values = place.convert(place.borrow("scores", scores, FLOATS, f"{batch},{rows}"), "float32")
    classes = None
    if class_ids is not None:
        classes = place.convert(place.borrow("class_ids", class_ids, None, f"{batch},{rows}"), "int64")
    limits = suppression_limits(rows, iou_threshold, max_detections)
    threshold = -math.inf if score_threshold is None else checks.number("score_threshold", score_threshold)

    kept, outputs = result(place, Kept, out, indices=((batch, limits["capacity"]), "int32"), counts=((batch,), "int32"))
    arguments = {**limits, **outputs, "batch": batch, "threshold": threshold}
    arguments.update(box_data=shapes.address, score_data=values.address, class_data=classes.address if classes else 0)
    if place.gpu is None:
        from camloom.ops.rotated_nms import cpu

        cpu.rotated_nms(arguments)
    else:
        from camloom.ops.rotated_nms import cuda

        sizes = suppression_areas(batch, rows, 0)
        areas = scratch(place, kept, found=sizes["found"], keys=sizes["keys"])
        cuda.rotated_nms(place.gpu, place.stream, arguments | areas)
    return kept
