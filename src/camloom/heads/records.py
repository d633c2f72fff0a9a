"""Exports that have already picked each row's class. Their shapes are alike, so their values tell them apart."""

from typing import Any, ClassVar

import numpy as np

from camloom.errors import ArgumentError
from camloom.heads.head import Head, Limits, Sample
from camloom.heads.labels import names_in
from camloom.ops import Detections, decode_yolo
from camloom.ops.decode_yolo.layouts import grid_cells
from camloom.ops.letterbox.batch import Recipe

_MOST_FINAL_ROWS = 1000  # a model that has done its own NMS keeps no more


class _Records(Head):
    recipe = Recipe("rgb", "center", scale=1 / 255)
    takes_class_ious = True
    columns: ClassVar[int] = 6

    def __init__(self, sample: Sample, limits: Limits) -> None:
        self._indices, self._limits = self._positions(sample), limits
        self.class_count = len(names_in(sample.metadata)) or None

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
    def misfit(cls, sample: Sample) -> str | None:
        try:
            decode_yolo([np.atleast_1d(array)[:0] for array in cls._arrays(sample)], cls.name)
        except ArgumentError:
            return cls.needs
        classes = cls._table(sample)[:, 5]
        return None if (classes == np.floor(classes)).all() else f"{cls.needs}, and these classes are fractions"

    @classmethod
    def _has_corners(cls, sample: Sample) -> bool:
        table = cls._table(sample)
        return 10 * (table[:, 2:4] < table[:, :2]).any(axis=1).sum() <= len(table)

    @classmethod
    def _has_every_anchor(cls, sample: Sample) -> bool:
        rows, cells = len(cls._table(sample)), [grid_cells(*sample.input_size, levels) for levels in (3, 4)]
        return rows > _MOST_FINAL_ROWS or any(rows in (count, 3 * count) for count in cells)

    def decode(self, outputs: list[Any], stream: int | None) -> Detections:
        return decode_yolo(
            [outputs[index] for index in self._indices],
            self.name,
            **self._limits.of_decoding(),
            class_ious=self.class_ious,
            num_classes=self.class_count,
            stream=stream,
        )


class End2End(_Records):
    name = "end2end"
    needs = "it needs [batch, boxes, 6] as x1, y1, x2, y2, score, class"

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        return not cls._has_every_anchor(sample) and cls._has_corners(sample)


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

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        return cls._has_every_anchor(sample) and not cls._has_corners(sample)


class DeepStreamYoloObjectness(_Records):
    name = "deepstream-yolo-objectness"
    needs = "it needs [batch, boxes, 7] as centre, size, class score, class, objectness"
    columns = 7

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        return cls._has_every_anchor(sample)


class Tensorrtx(_Records):
    name = "tensorrtx"
    needs = "it needs a count and 1000 records, as [batch, 6001] or [batch, 38001]"
    recipe = Recipe("rgb", "center", pad=128, scale=1 / 255)
    lengths: ClassVar[tuple[int, ...]] = (6001, 38001)

    @classmethod
    def _positions(cls, sample: Sample) -> list[int]:
        return [0]  # a segmentation model's prototypes come second

    @classmethod
    def _table(cls, sample: Sample) -> Any:
        return np.empty((0, 6))  # records beyond the count are stale, and tell nothing

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        return cls._arrays(sample)[0].shape[1] in cls.lengths


class TensorrtxYolov8(Tensorrtx):
    name = "tensorrtx-yolov8"
    needs = "it needs a count and 1000 records, as [batch, 90001]"
    lengths = (90001,)
