"""Exports that have already picked each row's class. Their shapes are alike, so their values tell them apart."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from camloom.errors import ArgumentError
from camloom.heads.arrays import Arrays
from camloom.heads.head import ABOVE_PADDING, OWN_HEAD, Head, Limits, Sample, are_fractions, not_scores
from camloom.heads.labels import names_in
from camloom.heads.yolo.tasks import Extras, rotated, task_shown_by
from camloom.ops import Detections, decode_yolo
from camloom.ops.decode_yolo.layouts import describe, grid_cells, usual_record_size
from camloom.ops.letterbox.batch import Preprocessing
from camloom.runtime.arrays import Place, borrow

_MOST_FINAL_ROWS = 1000  # a model that has done its own NMS keeps no more
_MANY_ROWS = 100  # of which some have a centre beyond their size, unless they hold corners


class _Records(Head):
    preprocessing = Preprocessing("rgb", "center", scale=1 / 255)
    takes_class_ious = True
    columns: ClassVar[int] = 6
    corners: ClassVar[bool] = True  # rather than centre and size
    layout: ClassVar[str | None] = None  # of `decode_yolo`, if that is not the head's name

    def __init__(self, sample: Sample, limits: Limits) -> None:
        self._indices, self._limits = self._positions(sample), limits
        self.class_count = len(names_in(sample.metadata)) or None
        self.has_shown_boxes = len(self._filled(sample)) >= _MANY_ROWS
        self._record_size = self._width(sample)

    @classmethod
    def _positions(cls, sample: Sample) -> list[int]:
        """Which outputs to decode."""
        return [index for index, array in enumerate(sample.outputs.values()) if array.shape[2:] == (cls.columns,)][:1]

    @classmethod
    def _arrays(cls, sample: Sample) -> list[Any]:
        return [list(sample.outputs.values())[index] for index in cls._positions(sample)]

    @classmethod
    def _table(cls, sample: Sample) -> Any:
        return np.dstack(cls._arrays(sample))[0]

    @classmethod
    def _filled(cls, sample: Sample) -> Any:
        """The rows that are not padding."""
        table = cls._table(sample)
        return table[table[:, :4].any(axis=1) & (table[:, 5] >= 0)]

    @classmethod
    def _width(cls, sample: Sample) -> int | None:
        """Of a record with further columns."""
        return None

    @classmethod
    def _has_shape(cls, sample: Sample) -> bool:
        try:
            nothing = [np.atleast_1d(array)[:0] for array in cls._arrays(sample)]
            describe(nothing, cls.layout or cls.name, None, None, cls._width(sample), None)
        except ArgumentError:
            return False
        return True

    @classmethod
    def misfit(cls, sample: Sample) -> str | None:
        if not cls._has_shape(sample):
            return cls.needs
        table = cls._filled(sample)
        if (table[:, 5] != np.floor(table[:, 5])).any():
            return f"{cls.needs}, and these classes are fractions"
        if seen := not_scores(table[:, [4, 6] if cls.columns == 7 and not cls.takes_rotated else 4]):
            return seen
        if are_fractions(table[:, :4]):
            return "it needs boxes in pixels, and these are fractions of the picture"
        wants_corners = cls.corners and len(cls._positions(sample)) == 1
        if cls.takes_rotated and sample.task == "obb":
            return None
        if wants_corners != cls._has_corners(sample) and (wants_corners or len(table) >= _MANY_ROWS):
            return f"{cls.needs}, and these boxes are {'centres and sizes' if wants_corners else 'corners'}"
        return None

    @classmethod
    def _has_corners(cls, sample: Sample) -> bool:
        table = cls._filled(sample)
        return 10 * (table[:, 2:4] < table[:, :2]).any(axis=1).sum() <= len(table)

    @classmethod
    def _has_every_anchor(cls, sample: Sample) -> bool:
        rows, cells = len(cls._table(sample)), [grid_cells(*sample.input_size, levels) for levels in (3, 4)]
        return rows > _MOST_FINAL_ROWS or any(rows in (count, 3 * count) for count in cells)

    def decode(self, outputs: list[Any], stream: int | None) -> Any:
        return decode_yolo(
            [outputs[index] for index in self._indices],
            self.layout or self.name,
            **self._limits.of_decoding(),
            class_ious=self.class_ious,
            num_classes=self.class_count,
            record_size=self._record_size,
            stream=stream,
        )


class End2End(_Records):
    name = "end2end"
    needs = "it needs [batch, boxes, 6] as x1, y1, x2, y2, score, class"

    def __init__(self, sample: Sample, limits: Limits) -> None:
        super().__init__(sample, limits)
        self._extras = Extras(sample, self._task(sample), self._table(sample), self.columns)
        self._add_fields(limits, **self._extras.fields)

    @classmethod
    def _task(cls, sample: Sample) -> str | None:
        if sample.task or sample.has_prototypes:
            return sample.task or "segment"
        rows = next(iter(sample.outputs.values()))
        is_wide = rows.ndim == 3 and rows.dtype.kind == "f" and rows.shape[2] > 7
        return task_shown_by(rows[0, :, cls.columns :]) if is_wide else None

    def decode(self, outputs: list[Any], stream: int | None) -> Any:
        found, rows = super().decode(outputs, stream), outputs[self._indices[0]]
        if not self._extras:
            return found
        arrays = Arrays(rows, stream)
        with arrays.place.current():
            return self._extras.added(arrays, found, rows, outputs)

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        return not cls._has_every_anchor(sample) and cls._has_corners(sample)

    @classmethod
    def _positions(cls, sample: Sample) -> list[int]:
        """Mask coefficients or keypoints may follow the class."""
        widths = [array.shape[2] if array.ndim == 3 else 0 for array in sample.outputs.values()]
        has_more = cls._task(sample) in ("segment", "pose") or sample.has_prototypes
        return super()._positions(sample) or [index for index, x in enumerate(widths) if has_more and x > 7][:1]

    @classmethod
    def _width(cls, sample: Sample) -> int | None:
        return next((array.shape[2] for array in cls._arrays(sample)), None)

    @classmethod
    def advice(cls, sample: Sample) -> str | None:
        if cls._has_shape(sample):
            return f"read as {cls.name}, {cls.misfit(sample)}; {OWN_HEAD}"
        if cls.misfit(posed := replace(sample, given_task="pose")) or not cls.recognises(posed):
            return None
        further = (cls._width(posed) or 0) - cls.columns
        what, task = ("mask coefficients", "segment") if further == 32 else ("keypoints", "pose")
        return f"the last {further} columns look like {what}, so pass --task {task}"


class End2EndRotated(_Records):
    name = "end2end-obb"
    needs = "it needs [batch, boxes, 7] as centre, size, score, class, angle"
    columns, corners, layout = 7, False, "deepstream-yolo-objectness"
    takes_rotated, takes_class_ious = True, False

    def __init__(self, sample: Sample, limits: Limits) -> None:
        super().__init__(sample, replace(limits, score=max(limits.score, ABOVE_PADDING), iou=1))
        self._add_fields(limits, corners=8)

    @classmethod
    def misfit(cls, sample: Sample) -> str | None:
        return super().misfit(sample) or (cls.needs if cls._has_every_anchor(sample) else None)

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        return sample.task == "obb" or len(cls._filled(sample)) >= _MANY_ROWS

    def decode(self, outputs: list[Any], stream: int | None) -> Any:
        arrays = Arrays(rows := outputs[self._indices[0]], stream)
        with arrays.place.current():
            return rotated(arrays, rows[..., :4], rows[..., 6], rows[..., 4], rows[..., 5], self._limits.of_decoding())


class DeepStreamYolo(_Records):
    name = "deepstream-yolo"
    needs = "it needs [batch, boxes, 6] as x1, y1, x2, y2, score, class, or the outputs boxes, scores and classes"

    @classmethod
    def _positions(cls, sample: Sample) -> list[int]:
        names, three = list(sample.outputs), ("boxes", "scores", "classes")
        return [names.index(name) for name in three] if set(three) <= set(names) else super()._positions(sample)

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        return len(cls._positions(sample)) == 3 or (cls._has_every_anchor(sample) and cls._has_corners(sample))


class DeepStreamYoloCenters(_Records):
    name = "deepstream-yolo-centers"
    needs = "it needs [batch, boxes, 6] as centre, size, score, class"
    corners = False

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        return cls._has_every_anchor(sample) and not cls._has_corners(sample)


class DeepStreamYoloObjectness(_Records):
    name = "deepstream-yolo-objectness"
    needs = "it needs [batch, boxes, 7] as centre, size, class score, class, objectness"
    columns, corners = 7, False

    @classmethod
    def misfit(cls, sample: Sample) -> str | None:
        """Seven columns in a few rows are rotated boxes, or begin with the picture's index."""
        return super().misfit(sample) or (None if cls.recognises(sample) else f"{cls.needs}, for every anchor")

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        return cls._has_every_anchor(sample)


class Tensorrtx(_Records):
    """YOLOv5's buffer. Later models' have the same lengths but hold corners, and only the output's name tells."""

    name = "tensorrtx"
    needs = "it needs a count and 1000 records of centre and size, as [batch, 6001] or [batch, 38001]"
    preprocessing = Preprocessing("rgb", "center", pad=128, scale=1 / 255)
    corners = False
    lengths: ClassVar[tuple[int, ...]] = (6001, 38001)

    @classmethod
    def _positions(cls, sample: Sample) -> list[int]:
        return [0]  # a segmentation model's prototypes come second

    @classmethod
    def _length(cls, sample: Sample) -> int:
        return cls._arrays(sample)[0].shape[1]

    @classmethod
    def _table(cls, sample: Sample) -> Any:
        """Records beyond the count are stale, and tell nothing."""
        buffer = cls._arrays(sample)[0][0].ravel()
        records = buffer[1:].reshape(-1, usual_record_size(len(buffer)) or 6)
        return records[np.arange(len(records)) + 1 <= buffer[0], :6]

    @classmethod
    def misfit(cls, sample: Sample) -> str | None:
        if not cls._has_shape(sample):
            return cls.needs
        name, is_shared = next(iter(sample.outputs)), cls._length(sample) in Tensorrtx.lengths
        if cls.corners and is_shared and name == "prob":
            return 'it reads corners, and an output called "prob" holds the centres and sizes of YOLOv5'
        is_later = name == "output" if is_shared else cls._length(sample) in TENSORRTX_LENGTHS
        if not cls.corners and is_later and cls._has_corners(sample):
            return 'it reads centres and sizes, as in YOLOv5\'s output "prob", and the later models write corners'
        return super().misfit(sample)

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        return cls._length(sample) in cls.lengths

    @classmethod
    def advice(cls, sample: Sample) -> str | None:
        is_ours = cls._has_shape(sample) and cls.recognises(sample)
        return f"read as {cls.name}, {cls.misfit(sample)}; {OWN_HEAD}" if is_ours else None


class TensorrtxYolov8(Tensorrtx):
    name = "tensorrtx-yolov8"
    needs = "it needs a count and records of corners, as [batch, 90001], [batch, 76001] or [batch, 6001]"
    layout, corners = "tensorrtx-yolov8", True
    lengths: ClassVar[tuple[int, ...]] = (6001, 38001, 76001, 90001)


class TensorrtxYolov10(TensorrtxYolov8):
    """It needs no NMS. Nothing tells its buffer from YOLOv13's, which does, so it is only ever chosen by name."""

    name = "tensorrtx-yolov10"
    needs = "it needs a count and 1000 records of corners, as [batch, 6001]"
    takes_class_ious = False
    lengths: ClassVar[tuple[int, ...]] = ()

    def __init__(self, sample: Sample, limits: Limits) -> None:
        super().__init__(sample, replace(limits, iou=1))


class TensorrtxYolo26(TensorrtxYolov10):
    name = "tensorrtx-yolo26"
    needs = "it needs a count and 300 records of corners, as [batch, 27001]"
    lengths = (27001,)
    takes_batches = False  # its plugin fills only the first picture's buffer


TENSORRTX_LENGTHS = (*TensorrtxYolov8.lengths, *TensorrtxYolo26.lengths)


_RESULTS = ("boxes", "scores", "class_ids", "indices", "counts")


class Decoded(Head):
    """A model to which the `decode_yolo` layer has been appended, so that the engine has done the head's work."""

    name = "decoded"
    needs = "it needs the results of camloom.layers.decode_yolo as its outputs"
    preprocessing = Preprocessing("rgb", "center", scale=1 / 255)
    has_shown_boxes = False

    def __init__(self, sample: Sample, limits: Limits) -> None:
        self._places, self._limits = self._positions(sample), limits
        self.class_count = len(names_in(sample.metadata)) or sample.decoded_classes

    @classmethod
    def _positions(cls, sample: Sample) -> list[int]:
        found = [[i for i, name in enumerate(sample.outputs) if name.endswith(result)] for result in _RESULTS]
        return [places[-1] for places in found] if all(found) else []

    @classmethod
    def misfit(cls, sample: Sample) -> str | None:
        shapes = [list(sample.outputs.values())[place].shape for place in cls._positions(sample)]
        return None if shapes and shapes[:3] == [(*shapes[1], 4), shapes[1], shapes[1]] else cls.needs

    def fault(self, sample: Sample) -> str | None:
        seen = not_scores(list(sample.outputs.values())[self._places[1]])
        return seen and f"{seen}; check the decode_yolo layer's layout and num_classes"

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        return True

    def decode(self, outputs: list[Any], stream: int | None) -> Detections:
        """The run's own limits can only narrow those that are in the engine."""
        arrays = [outputs[place][:, : self._limits.max_detections] for place in self._places[:4]]
        place = Place(borrow("boxes", arrays[0]), stream)
        with place.current():
            counts = ((arrays[1] >= self._limits.score) & (arrays[2] >= 0)).sum(1)
        kinds = zip([*arrays, counts], ("float32", "float32", "int32", "int32", "int32"), strict=True)
        return Detections(*(place.convert(borrow("", array), dtype).native for array, dtype in kinds))
