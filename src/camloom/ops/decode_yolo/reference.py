"""YOLO decoding, slow and obvious."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from camloom.ops.nms.reference import nms


def decode_yolo(
    output: Any,
    layout: str,
    *,
    input_size: tuple[int, int] | None = None,
    score_threshold: float = 0.25,
    iou_threshold: float = 0.45,
    max_detections: int = 300,
    class_thresholds: Mapping[int, float] | None = None,
    class_ious: Mapping[int, float] | None = None,
    classes: Iterable[int] | None = None,
    agnostic: bool = False,
    num_classes: int | None = None,
    record_size: int | None = None,
) -> dict[str, Any]:
    with np.errstate(all="ignore"):
        if layout in ("yolov5", "yolov8", "yolox"):
            boxes, scores, class_ids, ceilings = _rows(output.astype(np.float32), layout, input_size, num_classes)
        else:
            boxes, scores, class_ids, ceilings = _records(output, layout, num_classes or 2**24, record_size)
    thresholds = np.full(scores.shape, score_threshold, np.float32)
    for class_id, threshold in (class_thresholds or {}).items():
        thresholds[class_ids == class_id] = threshold
    wanted = (scores >= thresholds) & (ceilings >= thresholds)
    if classes is not None:
        wanted &= np.isin(class_ids, list(classes))
    kept = nms(
        boxes,
        np.where(wanted, scores, np.nan),
        None if agnostic else class_ids,
        iou_threshold=np.inf if layout == "end2end" else iou_threshold,
        max_detections=max_detections,
        class_ious=None if layout == "end2end" else class_ious,
    )
    found = {
        "boxes": np.zeros((len(boxes), max_detections, 4), np.float32),
        "scores": np.zeros((len(boxes), max_detections), np.float32),
        "class_ids": np.full((len(boxes), max_detections), -1, np.int32),
    }
    for image, count in enumerate(kept["counts"]):
        for name, values in (("boxes", boxes), ("scores", scores), ("class_ids", class_ids)):
            found[name][image, :count] = values[image, kept["indices"][image, :count]]
    return found | kept


def _rows(output: Any, layout: str, input_size: Any, num_classes: int | None) -> tuple[Any, Any, Any, Any]:
    """Boxes, scores, class ids, and the objectness that must also reach the threshold."""
    if layout == "yolov8":
        output = output.transpose(0, 2, 1)
        by_class = output[..., 4:][..., :num_classes]
        scores = ceilings = by_class.max(axis=2)
    else:
        by_class, ceilings = output[..., 5:][..., :num_classes], output[..., 4]
        scores = by_class.max(axis=2) * ceilings
    centres, sizes = output[..., :2], output[..., 2:4]
    if layout == "yolox":
        height, width = input_size
        grid = [
            (x // stride, y // stride, stride)
            for stride in (8, 16, 32, 64)
            for y in range(0, height, stride)
            for x in range(0, width, stride)
        ]
        cells = np.array(grid[: output.shape[1]], np.float32)
        centres, sizes = (centres + cells[:, :2]) * cells[:, 2:], np.exp(sizes) * cells[:, 2:]
    boxes = np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=2)
    return boxes, np.where(np.isfinite(by_class).all(axis=2), scores, np.nan), by_class.argmax(axis=2), ceilings


def _records(output: Any, layout: str, num_classes: int, record_size: int | None) -> tuple[Any, Any, Any, Any]:
    corners = layout in ("end2end", "deepstream-yolo", "tensorrtx-yolov8")
    if isinstance(output, list | tuple):
        output, corners = np.dstack(output), False
    table = output.astype(np.float32)
    if layout.startswith("tensorrtx"):
        size = record_size or (table.shape[1] - 1) // {76001: 2000, 27001: 300}.get(table.shape[1], 1000)
        counts = table[:, 0].reshape(-1, 1)
        table = table[:, 1:].reshape(len(table), (table.shape[1] - 1) // size, size)
        table = np.where((np.arange(table.shape[1]) < np.floor(counts))[..., None], table, np.float32(np.nan))
    boxes, scores, labels = table[..., :4], table[..., 4], table[..., 5]
    ceilings = scores
    if layout == "deepstream-yolo-objectness":
        scores, ceilings = scores * table[..., 6], table[..., 6]
    if not corners:
        boxes = np.dstack([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2])
    known = (labels >= 0) & (labels < num_classes)
    return boxes, np.where(known, scores, np.nan), np.where(known, labels, 0).astype(int), ceilings
