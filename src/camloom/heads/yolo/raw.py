"""The YOLO families, told apart by how their number of rows follows from the input size."""

from typing import Any, ClassVar

import numpy as np

from camloom.heads.arrays import Arrays, to_pixels
from camloom.heads.head import OWN_HEAD, SLACK, Head, Limits, Sample, are_fractions, not_scores
from camloom.heads.labels import names_in
from camloom.heads.yolo.tasks import Extras, rotated, task_shown_by
from camloom.ops import decode_yolo
from camloom.ops.decode_yolo.layouts import grid_cells
from camloom.ops.letterbox.batch import Preprocessing

_MASK_COEFFICIENTS = 32
# Most of a picture's cells hold no object, so the median of a class's scores lies below the first of these.
# That of a column of angles or keypoints lies above the second.
_QUIET, _LOUD = 0.005, 0.05
_MEDIAN_ROWS = 256


class _Yolo(Head):
    preprocessing = Preprocessing("rgb", "center", scale=1 / 255)
    plain = takes_class_ious = True
    leading: ClassVar[int] = 5  # columns before the class scores
    anchors: ClassVar[int] = 1  # rows for each grid cell

    def __init__(self, sample: Sample, limits: Limits) -> None:
        self._index, self._input_size, self._limits = self._position(sample), sample.input_size, limits
        self.class_count = self._class_count(sample)
        self._is_transposed = self._row_axis(sample) != (2 if self.name == "yolov8" else 1)
        self._in_fractions = are_fractions(self._rows(sample)[:, :4]) and self._follows_grid(sample)
        task = self._task(sample)
        self._extras = Extras(sample, task, self._rows(sample), self.leading + self.class_count)
        self._is_rotated, self.takes_class_ious = task == "obb", task != "obb"
        self._add_fields(limits, **{"corners": 8} if self._is_rotated else self._extras.fields)

    @classmethod
    def _task(cls, sample: Sample) -> str | None:
        if sample.task or sample.has_prototypes:
            return sample.task or "segment"
        scores = cls._score_count(sample) if cls.recognises(sample) else 0
        task = task_shown_by(cls._rows(sample)[:, cls.leading + scores :]) if scores else None
        return task if task != "obb" or cls.takes_rotated else None

    @staticmethod
    def _position(sample: Sample) -> int:
        floats = (array.ndim == 3 and array.dtype in ("f2", "f4") for array in sample.outputs.values())
        return next((index for index, fits in enumerate(floats) if fits), -1)

    @classmethod
    def _row_axis(cls, sample: Sample) -> int:
        return 1

    @classmethod
    def _rows(cls, sample: Sample) -> Any:
        first_image = list(sample.outputs.values())[cls._position(sample)][0]
        return first_image if cls._row_axis(sample) == 1 else first_image.T

    @classmethod
    def _follows_grid(cls, sample: Sample) -> bool:
        return _descends(cls._rows(sample), sample)

    @classmethod
    def _score_count(cls, sample: Sample) -> int:
        """How many of the columns after the box, from the first on, can hold class scores."""
        columns = cls._rows(sample)[:, cls.leading :].astype(np.float32, copy=False)
        columns = np.where(np.isfinite(columns), columns, 0)
        possible = (columns.min(0, initial=0) >= -SLACK) & (columns.max(0, initial=0) <= 1 + SLACK)
        if cls.leading == 4 and cls.recognises(sample) and (medians := _medians(columns))[0] < _QUIET:
            possible &= medians < _LOUD
        return len(possible) if possible.all() else int(possible.argmin())

    @classmethod
    def _class_count(cls, sample: Sample) -> int:
        """The other tasks put further columns after their classes."""
        task = cls._task(sample)
        columns, named = cls._rows(sample).shape[1] - cls.leading, len(names_in(sample.metadata))
        if task == "obb":
            return columns - 1
        if task in ("segment", "pose") and 0 < named < columns:
            return named
        if (sample.has_prototypes or task == "segment") and columns > _MASK_COEFFICIENTS:
            return columns - _MASK_COEFFICIENTS
        scores = cls._score_count(sample) if task == "pose" else 0
        return scores if scores and _are_keypoints(columns - scores) else columns

    @classmethod
    def _has_shape(cls, sample: Sample) -> bool:
        return cls._position(sample) >= 0 and cls._rows(sample).shape[1] > cls.leading + (sample.task == "obb")

    @classmethod
    def misfit(cls, sample: Sample) -> str | None:
        if not cls._has_shape(sample):
            return cls.needs
        classes = cls._class_count(sample)
        is_users_word = sample.task == "obb" != sample.metadata.get("task")
        if is_users_word and cls._score_count(sample) > classes and cls.recognises(sample):
            return "its last column would be an angle, but holds scores"
        return cls._wrong_scores(sample, classes) or cls._wrong_boxes(sample)

    def fault(self, sample: Sample) -> str | None:
        return not_scores(self._rows(sample)[:, 4 : self.leading + (self.class_count or 0)])

    @classmethod
    def _wrong_scores(cls, sample: Sample, classes: int) -> str | None:
        rows = cls._rows(sample)
        if seen := not_scores(rows[:, 4 : cls.leading + classes]):
            return seen
        if (scores := cls._score_count(sample)) < classes:
            return f"its class {scores} would be found all over the picture"
        # Records of a model that has done its own NMS: padding, or the class id 0.
        if len(rows) > 1 and not cls.recognises(sample) and not rows[:, cls.leading :].any():
            return f"{cls.needs}, and these class scores are all 0"
        return None

    @classmethod
    def _wrong_boxes(cls, sample: Sample) -> str | None:
        boxes = cls._rows(sample)[:, :4]
        if 2 * (boxes[:, 2:] < 0).any(axis=1).sum() > len(boxes) > 1:
            return "most of its boxes would have a negative size"
        if cls.recognises(sample):
            if np.ptp(boxes[:, 0]) > sample.input_size[1] / 2 and (boxes[:, 2:] >= boxes[:, :2]).all():
                return "its boxes are corners"
            is_unplaced = are_fractions(boxes) and np.ptp(boxes) > 0 and not cls._follows_grid(sample)
            return "its boxes are still relative to their grid cells" if is_unplaced else None
        return f"{cls.needs}, and these boxes are fractions" if are_fractions(boxes) else None

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        return _is_grid(len(cls._rows(sample)), sample, cls.anchors)

    @classmethod
    def advice(cls, sample: Sample) -> str | None:
        if not (cls._has_shape(sample) and cls.recognises(sample)):
            return None
        seen, scores = f"read as {cls.name}, {cls.misfit(sample)}", cls._score_count(sample)
        further = cls._rows(sample).shape[1] - cls.leading - scores
        if not (scores and further) or cls._wrong_scores(sample, scores) or cls._wrong_boxes(sample):
            return f"{seen}; check the preprocessing and the export, or {OWN_HEAD}"
        if further == 1 and cls.takes_rotated and sample.task != "obb":
            return f"{seen}; the last column looks like an angle, so pass --task obb"
        task = "segment" if further == _MASK_COEFFICIENTS else "pose" if _are_keypoints(further) else None
        if task is None or task == sample.task:
            return f"{seen}; {OWN_HEAD}"
        what = "mask coefficients" if task == "segment" else "keypoints"
        return f"{seen}; the last {further} columns look like {what}, so pass --task {task}"

    def decode(self, outputs: list[Any], stream: int | None) -> Any:
        output = outputs[self._index].swapaxes(1, 2) if self._is_transposed else outputs[self._index]
        if self._is_rotated:
            return self._rotated(Arrays(output, stream), output.swapaxes(1, 2))
        found = decode_yolo(
            output,
            self.name,
            input_size=self._input_size,
            **self._limits.of_decoding(),
            class_ious=self.class_ious,
            num_classes=self.class_count,
            stream=stream,
        )
        if not (self._in_fractions or self._extras):
            return found
        arrays, rows = Arrays(output, stream), output.swapaxes(1, 2) if self.name == "yolov8" else output
        with arrays.place.current():
            if self._in_fractions:  # scaling an axis leaves IoU as it is, so this can follow NMS
                to_pixels(found.boxes, self._input_size)
            return self._extras.added(arrays, found, rows, outputs, self._in_fractions) if self._extras else found

    def _rotated(self, arrays: Arrays, rows: Any) -> Any:
        with arrays.place.current():
            centres, scores = rows[..., :4], rows[..., 4:-1]
            if self._in_fractions:
                to_pixels(centres := centres + 0, self._input_size)
            best = arrays.xp.amax(scores, 2), scores.argmax(2)
            return rotated(arrays, centres, rows[..., -1], *best, self._limits.of_decoding())


def _is_grid(rows: int, sample: Sample, anchors: int = 1) -> bool:
    return rows in (anchors * grid_cells(*sample.input_size, levels) for levels in (3, 4))


def _descends(rows: Any, sample: Sample) -> bool:
    """Whether the finest grid's boxes go down the picture as its cells do, which they do only once decoded."""
    heights = rows[: grid_cells(*sample.input_size, 1), 1].astype(np.float64)
    if len(heights) < 4 or not np.isfinite(heights).all() or not np.ptp(heights):
        return False
    return bool(np.corrcoef(heights, np.arange(len(heights)))[0, 1] > 0.8)


def _medians(columns: Any) -> Any:
    return np.median(columns[:: len(columns) // _MEDIAN_ROWS + 1], axis=0)


def _are_keypoints(columns: int) -> bool:
    return columns > 0 and (columns % 3 == 0 or columns % 2 == 0)


def _lacks_objectness(rows: Any, sample: Sample) -> bool:
    """Whether rows are YOLOv8's, transposed. Scores that follow an objectness are high in empty cells too."""
    if rows.shape[1] < 5 or not _is_grid(len(rows), sample) or not _descends(rows, sample):
        return False
    if (named := len(names_in(sample.metadata))) in (rows.shape[1] - 4, rows.shape[1] - 5) and named:
        return named == rows.shape[1] - 4
    return bool(_medians(rows[:, 4:].max(axis=1)) < _QUIET)


class Yolov5(_Yolo):
    name = "yolov5"
    needs = "it needs [batch, boxes, 5+classes] with boxes in pixels"
    anchors = 3

    @classmethod
    def misfit(cls, sample: Sample) -> str | None:
        if cls._has_shape(sample) and _lacks_objectness(cls._rows(sample), sample):
            return "it needs an objectness, and these rows have none"
        return super().misfit(sample)


class Yolov8(_Yolo):
    name = "yolov8"
    needs = "it needs [batch, 4+classes, boxes]"
    leading, takes_rotated = 4, True

    @classmethod
    def _row_axis(cls, sample: Sample) -> int:
        return 1 if _lacks_objectness(list(sample.outputs.values())[cls._position(sample)][0], sample) else 2


class Yolox(_Yolo):
    name = "yolox"
    needs = "it needs [batch, grid cells, 5+classes] with boxes relative to their cells"
    preprocessing = Preprocessing("bgr", "corner")

    @classmethod
    def _wrong_boxes(cls, sample: Sample) -> str | None:
        # YOLOv6, and YOLOX exported with its decoding, have this shape too, but their centres span the input.
        in_pixels = cls._rows(sample)[:, 0].max(initial=0) > sample.input_size[1] / 2
        return cls.needs if in_pixels or not cls.recognises(sample) or cls._follows_grid(sample) else None
