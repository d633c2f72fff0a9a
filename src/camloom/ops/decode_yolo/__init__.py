"""From a YOLO model's raw output to boxes, for a whole batch."""

import math
from array import array
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from camloom.errors import ArgumentError, quoted
from camloom.ops.decode_yolo.layouts import describe
from camloom.ops.nms import suppression_areas, suppression_limits
from camloom.runtime import checks
from camloom.runtime.results import Result, result, scratch

MAX_CLASS_ID = 65535


@dataclass(eq=False, repr=False)
class Detections(Result):
    """Each image's objects, best score first. Unused slots hold 0, and -1 as class and index."""

    boxes: Any  # float32 [B, max_detections, 4]: x1, y1, x2, y2 in the network's pixels
    scores: Any  # float32 [B, max_detections]
    class_ids: Any  # int32 [B, max_detections]
    indices: Any  # int32 [B, max_detections]: rows of the output, to gather masks or keypoints with
    counts: Any  # int32 [B]


def decode_yolo(
    output: Any,
    layout: str,
    *,
    input_size: int | tuple[int, int] | None = None,
    score_threshold: float = 0.25,
    iou_threshold: float = 0.45,
    max_detections: int = 300,
    class_thresholds: Mapping[int, float] | None = None,
    class_ious: Mapping[int, float] | None = None,
    classes: Iterable[int] | None = None,
    agnostic: bool = False,
    num_classes: int | None = None,
    record_size: int | None = None,
    out: Detections | None = None,
    stream: Any = None,
) -> Detections:
    """Score, decode and suppress every row of `output`, by the rules of `nms`.

    A row takes its best class, the first of equals. Where it has an objectness, its score is the product, and
    both must reach the threshold. `class_thresholds` and `class_ious` override the two thresholds for some
    classes, `classes` keeps only those, and `agnostic` lets different classes suppress each other. `num_classes` is
    for outputs with mask or keypoint columns after the classes; where rows carry a class id, it drops those beyond
    it. Only `yolox` needs `input_size`, as (height, width). `end2end` is not suppressed again.
    The caller owns the result, and may pass it as `out` to a later call of the same sizes.
    """
    place, tensors, rows = describe(output, layout, input_size, num_classes, record_size, stream)
    batch, dtype = tensors[0].shape[0], tensors[0].dtype
    limits = suppression_limits(rows.rows, iou_threshold, max_detections, agnostic)
    if class_ious and agnostic:
        raise ArgumentError("class_ious and agnostic are both set; choose one")
    ious = _table(_by_class("class_ious", class_ious, 0, 1), limits["iou_threshold"])
    if layout == "end2end":
        limits["iou_threshold"], ious = math.inf, ious[:0]
    table, other = _thresholds(score_threshold, class_thresholds, classes)
    slots = (batch, limits["capacity"])
    detections, outputs = result(
        place,
        Detections,
        out,
        boxes=((*slots, 4), "float32"),
        scores=(slots, "float32"),
        class_ids=(slots, "int32"),
        indices=(slots, "int32"),
        counts=((batch,), "int32"),
    )
    tables = (table + ious).tobytes()
    areas = scratch(place, detections, **suppression_areas(batch, rows.rows, slots[1]), thresholds=len(tables))
    arguments = {**limits, **areas, **outputs, "batch": batch}
    arguments.update(listed=len(table), other_threshold=other, lowest_threshold=min((other, *table)))
    arguments.update(ious=areas["thresholds"] + 4 * len(table), listed_ious=len(ious))
    if place.gpu is None:
        from camloom.ops.decode_yolo import cpu

        cpu.decode_yolo(rows, dtype, tables, arguments)
    else:
        from camloom.ops.decode_yolo import cuda

        cuda.decode_yolo(place.gpu, place.stream, rows, dtype, tables, arguments)
    return detections


def _thresholds(score_threshold: Any, by_class: Any, classes: Any) -> "tuple[array[float], float]":
    """A threshold for each of the first classes, and one for all others. An unwanted class gets infinity."""
    usual = checks.number("score_threshold", score_threshold)
    if by_class is None and classes is None:
        return array("f"), usual
    if not isinstance(classes := checks.plain(classes), Iterable | None):
        raise ArgumentError(f"classes is {quoted(classes)}; it must be a list of class ids")
    values, other = _by_class("class_thresholds", by_class), usual
    if classes is not None:
        wanted = [checks.integer("an entry of classes", key, 0, MAX_CLASS_ID) for key in classes]
        values, other = {key: values.get(key, usual) for key in wanted}, math.inf
    return _table(values, other), other


def _by_class(name: str, given: Any, *bounds: float) -> dict[int, float]:
    if not isinstance(given, Mapping | None):
        raise ArgumentError(f"{name} is {quoted(given)}; it must map class ids to thresholds, as in {{0: 0.5}}")
    return {
        checks.integer(f"a key of {name}", key, 0, MAX_CLASS_ID): checks.number(f"{name}[{key}]", value, *bounds)
        for key, value in (given or {}).items()
    }


def _table(values: dict[int, float], other: float) -> "array[float]":
    return array("f", [values.get(key, other) for key in range(max(values, default=-1) + 1)])
