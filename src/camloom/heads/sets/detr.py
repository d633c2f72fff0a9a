"""The DETR families. A query gives one box, which may come again under another class, and nothing is suppressed."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import msgspec
import numpy as np

from camloom.errors import ModelError, one_line
from camloom.graph.walk import stored_value
from camloom.heads import masks
from camloom.heads.arrays import Arrays
from camloom.heads.head import IMAGENET, Limits, Sample, are_fractions, not_scores
from camloom.heads.labels import SPARSE_COCO, names_by_id
from camloom.heads.sets.base import RowHead, SetHead, are_corners, has_operator, named, shaped
from camloom.layers.nodes import attributes_of
from camloom.ops import Detections, decode_yolo, find_peaks

_MOST_QUERIES, _MOST_COLUMNS = 1000, 1300  # LVIS has 1203 classes; a YOLO has more anchors than that
_PATCH_SIDES = (14, 16)


def _has_vit(sample: Sample) -> bool:
    """Whether the picture is cut into patches. Those backbones come from DINO, and keep its normalisation."""
    convolutions = (attributes_of(node) for node in sample.graph.node if node.op_type == "Conv")
    return any(options.get("strides", [1])[0] in _PATCH_SIDES for options in convolutions)


def _wrong_centres(boxes: Any) -> str | None:
    return not_scores(boxes, "centres and sizes, as fractions of the picture,")


class RtDetr(RowHead):
    """RT-DETR, D-FINE and DEIM, as their makers export them."""

    name = "rt-detr"
    needs = "it needs whole labels [batch, boxes], boxes [batch, boxes, 4] and scores [batch, boxes]"

    def __init__(self, sample: Sample, limits: Limits) -> None:
        super().__init__(sample, limits)
        boxes, _, labels = self._outputs(sample)
        self._in_fractions = are_fractions(boxes)
        self.class_count = self.class_count or _ranked_classes(sample, labels)
        if _has_vit(sample):
            self.preprocessing = IMAGENET

    @classmethod
    def _positions(cls, sample: Sample) -> list[int]:
        places, outputs = shaped(sample, ("f", 3, 4), ("f", 2, None), ("i", 2, None)), list(sample.outputs.values())
        return places if len(outputs) == 3 and len({outputs[place].shape[:2] for place in places}) == 1 else []

    @classmethod
    def _wrong(cls, *outputs: Any) -> str | None:
        return cls._wrong_rows(*outputs)

    def _objects(self, arrays: Arrays, /, *outputs: Any) -> Detections:
        found = self._kept(arrays, *outputs)
        if self._in_fractions:
            self._to_pixels(found.boxes)
        return found


def _ranked_classes(sample: Sample, labels: Any) -> int | None:
    """The graph ranks all pairs of a query and a class, and divides a pair's index by the number of classes."""
    indices = [node.output[1:] for node in sample.graph.node if node.op_type == "TopK"][-1:]
    divisors = (
        node.input[1] for node in sample.graph.node if node.op_type in ("Div", "Mod") and node.input[:1] in indices
    )
    count = stored_value(sample.graph, next(divisors, None))
    return int(count.item()) if count is not None and count.size == 1 and count > labels.max(initial=0) else None


class UltralyticsRtDetr(SetHead):
    name = "rt-detr-ultralytics"
    needs = "it needs [batch, queries, 6] or [batch, queries, 4+classes], with centres and sizes as fractions"

    def __init__(self, sample: Sample, limits: Limits) -> None:
        super().__init__(sample, limits)
        (rows,) = self._outputs(sample)
        self._has_ids = self._holds_ids(rows)
        self.class_count = self.class_count if self._has_ids else rows.shape[2] - 4

    @staticmethod
    def _holds_ids(rows: Any) -> bool:
        """Rather than the second of two classes' scores."""
        return rows.shape[2] == 6 and bool((rows[..., 5] == np.floor(rows[..., 5])).all())

    @classmethod
    def _positions(cls, sample: Sample) -> list[int]:
        rows, *others = sample.outputs.values()
        fits = not others and rows.ndim == 3 and rows.dtype.kind == "f" and 4 < rows.shape[2] <= _MOST_COLUMNS
        return [0] if fits and rows.shape[1] <= _MOST_QUERIES and are_fractions(rows[..., :4]) else []

    @classmethod
    def _wrong(cls, *outputs: Any) -> str | None:
        (rows,) = outputs
        if are_corners(rows[rows[..., :4].any(axis=2)]):
            return f"{cls.needs}, and these boxes are corners"
        return _wrong_centres(rows[..., :4]) or not_scores(rows[..., 4 : 5 if cls._holds_ids(rows) else None])

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        """A small YOLO's rows, or a text's steps, have the shape too. Only a DETR picks its best queries."""
        return cls._holds_ids(*cls._outputs(sample)) or has_operator(sample, "TopK")

    @classmethod
    def advice(cls, sample: Sample) -> str | None:
        return None

    def _objects(self, arrays: Arrays, /, *outputs: Any) -> Detections:
        (rows,) = outputs
        rows, layout = (rows, "deepstream-yolo-centers") if self._has_ids else (rows.swapaxes(1, 2), "yolov8")
        found = decode_yolo(rows, layout, **self._limits, stream=arrays.stream)
        self._to_pixels(found.boxes)
        return found


class _Queries(SetHead):
    """Each query has a logit for each class, and a centre and size as fractions."""

    _spare_columns = 0

    def __init__(self, sample: Sample, limits: Limits) -> None:
        super().__init__(sample, limits)
        _, self._pair_count, columns = self._outputs(sample)[0].shape
        self.class_count = columns - self._spare_columns
        if self.class_count == len(SPARSE_COCO):
            self.names = SPARSE_COCO

    @classmethod
    def _positions(cls, sample: Sample) -> list[int]:
        return cls._fitting(sample, named(sample, "logits", "pred_boxes") or named(sample, "pred_logits", "pred_boxes"))

    @staticmethod
    def _fitting(sample: Sample, places: list[int]) -> list[int]:
        outputs = [list(sample.outputs.values())[place] for place in places[:2]]
        are_floats = places and all(array.ndim == 3 and array.dtype.kind == "f" for array in outputs)
        return places if are_floats and outputs[1].shape == (*outputs[0].shape[:2], 4) else []

    @classmethod
    def _wrong(cls, *outputs: Any) -> str | None:
        if outputs[0].min(initial=0) >= 0 and outputs[0].max(initial=0) <= 1:
            return "it needs logits, and these are probabilities"
        return _wrong_centres(outputs[1])

    def _objects(self, arrays: Arrays, /, *outputs: Any) -> Any:
        """The best pairs of a query and a class, by their sigmoid."""
        logits, centres, *planes = outputs
        most, lowest = min(self._pair_count, self._limits["max_detections"]), self._limits["score_threshold"]
        best = find_peaks(
            logits[:, None], threshold=lowest, window=1, max_peaks=most, sigmoid=True, stream=arrays.stream
        )
        kept = arrays.rows(centres, best.y)
        middle, half = kept[..., :2], kept[..., 2:] / 2
        boxes = arrays.of(arrays.xp.concatenate([middle - half, middle + half], 2))
        self._to_pixels(boxes)
        found = SimpleNamespace(counts=best.counts, boxes=boxes, scores=best.scores, class_ids=best.x, indices=best.y)
        if planes:
            found.masks = masks.of_queries(planes[0], best.y, self._size)
        return found


def _may_be_softmax(logits: Any) -> bool:
    """Most queries find nothing in a grey picture, so a column for "no object" would take most of their softmax."""
    shares = np.exp(logits - logits.max(axis=2, keepdims=True), dtype=np.float32)
    return logits.shape[2] > 1 and bool(np.median(shares[..., -1] / shares.sum(axis=2)) > 0.5)


def _may_be_sigmoid(logits: Any) -> bool:
    """For the same reason, every logit of most queries would be negative."""
    return bool(np.median(logits.max(axis=2)) < 0)


class Detr(_Queries):
    """DETR, YOLOS and Table Transformer, as Hugging Face exports them."""

    name = "detr"
    needs = "it needs logits [batch, queries, classes+1] and pred_boxes [batch, queries, 4]"
    preprocessing = replace(IMAGENET, fit="center")
    usual_size = (800, 1333)
    _spare_columns = 1

    @classmethod
    def _wrong(cls, *outputs: Any) -> str | None:
        return super()._wrong(*outputs) if outputs[0].shape[2] > 1 else cls.needs

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        logits = cls._outputs(sample)[0]
        # The DETRs with deformable attention all use a sigmoid.
        return _may_be_softmax(logits) and not (_may_be_sigmoid(logits) and has_operator(sample, "GridSample"))

    def _objects(self, arrays: Arrays, /, *outputs: Any) -> Detections:
        xp, (logits, centres) = arrays.xp, map(arrays.of, outputs)
        shares = xp.exp(logits - xp.amax(logits, 2)[..., None])
        rows = xp.concatenate([centres, shares[..., :-1] / shares.sum(2)[..., None]], 2)
        found = decode_yolo(rows.swapaxes(1, 2), "yolov8", **self._limits, stream=arrays.stream)
        self._to_pixels(found.boxes)
        return found


class SigmoidDetr(_Queries):
    """RT-DETR, D-FINE and Deformable DETR, as Hugging Face exports them."""

    name = "detr-sigmoid"
    needs = "it needs logits [batch, queries, classes] and pred_boxes [batch, queries, 4]"

    def __init__(self, sample: Sample, limits: Limits) -> None:
        super().__init__(sample, limits)
        if self.names or _has_vit(sample):  # COCO's sparse ids mark DETR's descendants, which normalise as it does
            self.preprocessing = IMAGENET

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        return _may_be_sigmoid(cls._outputs(sample)[0])


class _RfDetrMetadata(msgspec.Struct):
    means: tuple[float, float, float] | None = None
    stds: tuple[float, float, float] | None = None
    class_names: list[str] | None = None
    class_id_to_name: dict[int, str] | None = None
    num_select: int | None = None


class RfDetr(_Queries):
    name = "rf-detr"
    needs = "it needs dets [batch, queries, 4] and logits called labels [batch, queries, classes]"
    preprocessing = IMAGENET

    def __init__(self, sample: Sample, limits: Limits) -> None:
        super().__init__(sample, limits)
        try:
            told = msgspec.json.decode(sample.metadata.get("rfdetr_inference", "{}"), type=_RfDetrMetadata)
        except (msgspec.DecodeError, RecursionError) as error:
            raise ModelError(f"the model's rfdetr_inference is damaged ({one_line(error)}); export it again") from None
        self.preprocessing = replace(IMAGENET, mean=told.means or IMAGENET.mean, std=told.stds or IMAGENET.std)
        if min(self.preprocessing.std) <= 0:
            raise ModelError(f"the model's rfdetr_inference has the stds {told.stds}; export it again")
        self._pair_count = max(told.num_select or self._pair_count, 1)
        columns, listed = self.class_count or 0, told.class_names or []
        if told.class_id_to_name:
            self.names = names_by_id(told.class_id_to_name, columns)
        elif listed and not (self.names and len(listed) == sum(map(bool, SPARSE_COCO))):
            self.names = names_by_id(dict(enumerate(listed)), columns)

    @classmethod
    def _positions(cls, sample: Sample) -> list[int]:
        has_masks = np.ndim(sample.outputs.get("masks", 0)) == 4 and sample.given_task != "detect"
        return cls._fitting(sample, named(sample, "labels", "dets", *["masks"] * has_masks))
