"""What the exporters of PaddleDetection, MMDeploy, YOLO-NAS and YOLOv7 give, mostly after an NMS in the graph."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from camloom.heads.arrays import Arrays
from camloom.heads.head import IMAGENET, Limits, Sample, are_fractions, not_scores
from camloom.heads.sets.base import STRETCHED, RowHead, are_corners, has_operator, named, shaped
from camloom.ops import Detections

log = logging.getLogger("camloom")
_LETTERBOXED = replace(STRETCHED, fit="center")


class MmDeploy(RowHead):
    name = "mmdeploy"
    needs = "it needs dets [batch, boxes, 5] as x1, y1, x2, y2, score, and labels [batch, boxes]"
    preprocessing = replace(IMAGENET, fit="corner")

    def __init__(self, sample: Sample, limits: Limits) -> None:
        super().__init__(sample, limits)
        log.info("MMDeploy's files do not hold their preprocessing, so the defaults are MMDetection's usual ones")

    @classmethod
    def _positions(cls, sample: Sample) -> list[int]:
        places, outputs = named(sample, "dets", "labels"), sample.outputs
        fits = places and outputs["labels"].ndim == 2 and outputs["dets"].shape == (*outputs["labels"].shape, 5)
        return places if fits else []

    @classmethod
    def _wrong(cls, *outputs: Any) -> str | None:
        return cls._wrong_rows(outputs[0][..., :4], outputs[0][..., 4], outputs[1])

    def _objects(self, arrays: Arrays, /, *outputs: Any) -> Detections:
        return self._kept(arrays, outputs[0][..., :4], outputs[0][..., 4], outputs[1])


class EfficientNms(RowHead):
    """The four outputs of TensorRT's plugin, which YOLO-NAS gives without it too."""

    name = "efficient-nms"
    needs = "it needs a whole count [batch, 1], boxes [batch, boxes, 4], and scores and classes [batch, boxes]"
    preprocessing = _LETTERBOXED

    @classmethod
    def _positions(cls, sample: Sample) -> list[int]:
        if len(sample.outputs) != 4:
            return []
        counts, boxes, scores, classes = sample.outputs.values()
        is_count = counts.dtype.kind == "i" and counts.shape in ((sample.batch,), (sample.batch, 1))
        fits = is_count and boxes.shape == (*scores.shape, 4) and scores.shape == classes.shape and scores.ndim == 2
        return [0, 1, 2, 3] if fits and scores.dtype.kind == "f" else []

    @classmethod
    def _wrong(cls, *outputs: Any) -> str | None:
        counts, boxes, scores, classes = outputs
        return cls._wrong_rows(boxes, np.where(np.arange(scores.shape[1]) < counts.reshape(-1, 1), scores, 0), classes)

    def _objects(self, arrays: Arrays, /, *outputs: Any) -> Detections:
        counts, boxes, scores, classes = outputs
        return self._kept(arrays, boxes, scores * (arrays.range(scores.shape[1]) < counts.reshape(-1, 1)), classes)


class _Listed(RowHead):
    """All pictures' objects are in one list. Each picture sees all of it, with a score of 0 for the others' rows."""

    def _split(self, arrays: Arrays, is_own: Any, boxes: Any, scores: Any, classes: Any) -> Detections:
        boxes, classes = (arrays.xp.broadcast_to(x, (len(is_own), *x.shape)) for x in (boxes, classes))
        return self._kept(arrays, boxes, scores * is_own, classes)


class Paddle(_Listed):
    name = "paddle"
    needs = "it needs [boxes, 6] as class, score, x1, y1, x2, y2, and a whole count for each picture"

    @classmethod
    def _positions(cls, sample: Sample) -> list[int]:
        return shaped(sample, ("f", 2, 6), ("i", 1, sample.batch))

    @classmethod
    def _wrong(cls, *outputs: Any) -> str | None:
        rows = outputs[0][: outputs[1].sum()]
        return cls._wrong_rows(rows[:, 2:], rows[:, 1], rows[:, 0])

    def _objects(self, arrays: Arrays, /, *outputs: Any) -> Detections:
        rows, counts = arrays.of(outputs[0]), outputs[1][:, None]
        places, ends = arrays.range(len(rows)), counts.cumsum(0)
        return self._split(arrays, (places >= ends - counts) & (places < ends), rows[:, 2:], rows[:, 1], rows[:, 0])


class FlatNms(_Listed):
    """YOLOv7 puts the class before the score, and YOLO-NAS after it."""

    name = "flat-nms"
    needs = "it needs [boxes, 7] as the picture's index, x1, y1, x2, y2, and a class and a score"
    preprocessing = _LETTERBOXED

    def __init__(self, sample: Sample, limits: Limits) -> None:
        super().__init__(sample, limits)
        self._is_score_first = "predictions" in next(iter(sample.outputs))

    @classmethod
    def _positions(cls, sample: Sample) -> list[int]:
        return shaped(sample, ("f", 2, 7)) if len(sample.outputs) == 1 else []

    @classmethod
    def _wrong(cls, *outputs: Any) -> str | None:
        (rows,) = outputs
        if (rows[:, 0] != np.floor(rows[:, 0])).any():
            return f"{cls.needs}, and these indices are fractions"
        rows = rows[rows[:, 0] >= 0]
        return cls._wrong_rows(rows[:, 1:5], *_scores_and_classes(np, rows[:, 6], rows[:, 5]))

    @classmethod
    def misfit(cls, sample: Sample) -> str | None:
        """A classifier of seven classes has the shape too."""
        has_nms = has_operator(sample, "NonMaxSuppression")
        is_list = any(len(rows) != sample.batch for rows in cls._outputs(sample))
        return super().misfit(sample) if has_nms or is_list else cls.needs

    @classmethod
    def advice(cls, sample: Sample) -> str | None:
        return None

    def _objects(self, arrays: Arrays, /, *outputs: Any) -> Detections:
        rows = arrays.of(outputs[0])
        usual = (rows[:, 5], rows[:, 6]) if self._is_score_first else (rows[:, 6], rows[:, 5])
        is_own = rows[:, 0] == arrays.range(self.largest_batch)[:, None]
        return self._split(arrays, is_own, rows[:, 1:5], *_scores_and_classes(arrays.xp, *usual))


def _scores_and_classes(xp: Any, scores: Any, classes: Any) -> tuple[Any, Any]:
    """A grey picture gives no rows to tell the order by, so each row is asked: a class is whole, and may exceed 1."""
    is_swapped = (classes != xp.floor(classes)) | (scores > 1)
    return xp.where(is_swapped, classes, scores), xp.where(is_swapped, scores, classes)


class YoloNas(RowHead):
    """Exported without its post-processing, so NMS is still to do."""

    name = "yolo-nas"
    needs = "it needs corners in pixels [batch, boxes, 4] and then probabilities [batch, boxes, classes]"
    preprocessing = _LETTERBOXED
    takes_class_ious = True

    def __init__(self, sample: Sample, limits: Limits) -> None:
        super().__init__(sample, limits)
        self._limits["iou_threshold"], self.class_count = limits.iou, self._outputs(sample)[1].shape[2]

    @classmethod
    def _positions(cls, sample: Sample) -> list[int]:
        shapes = [array.shape for array in sample.outputs.values() if array.ndim == 3 and array.dtype.kind == "f"]
        fits = len(shapes) == len(sample.outputs) == 2 and shapes[0] == (*shapes[1][:2], 4)
        boxes = next(iter(sample.outputs.values()))
        return [0, 1] if fits and not are_fractions(boxes) and "pred_boxes" not in list(sample.outputs)[1:] else []

    @classmethod
    def _wrong(cls, *outputs: Any) -> str | None:
        return not_scores(outputs[1]) or (None if are_corners(outputs[0]) else "its boxes are centres and sizes")

    def _objects(self, arrays: Arrays, /, *outputs: Any) -> Detections:
        boxes, scores = outputs
        best = arrays.xp.amax(scores, 2), scores.argmax(2)
        return arrays.objects(boxes, *best, **self._limits, class_ious=self.class_ious)
