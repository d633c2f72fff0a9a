"""Embeddings of the first model's objects. They are computed before the tracker runs, since it uses them."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from camloom.ops.letterbox.batch import Crops
from camloom.pipeline.crop_models.schedule import ROUNDING_S
from camloom.pipeline.crop_models.slots import NONE
from camloom.pipeline.model.objects import embeddings
from camloom.pipeline.model.runner import Detector, Model
from camloom.pipeline.model.steps import CropStep
from camloom.pipeline.results.columns import Either, Numbers, Sparse
from camloom.pipeline.results.table import Table
from camloom.pipeline.tracking import Looks
from camloom.runtime.cpu import brief, pointer
from camloom.timing import Timer

_ADDRESS = attrgetter("address")


class Clocks:
    """When each model is next due for one camera."""

    def __init__(self, count: int) -> None:
        self._due_s = np.full(count, -np.inf)
        self.address: int = self._due_s.ctypes.data


class Appearance:
    def __init__(self, steps: list[CropStep], lowest: Any, is_tracked: bool) -> None:
        """`lowest` has the score that an object of each class needs."""
        self._steps, self._lowest = steps, lowest
        self._every_s = np.array([step.every_s * is_tracked - ROUNDING_S for step in steps])
        self.has_schedule = bool((self._every_s > 0).any())
        self.length = max(map(_length, steps))

    def new_camera(self) -> Clocks:
        return Clocks(len(self._steps))

    def due(self, cameras: Sequence[Clocks], times_s: Any) -> Any:
        """For each model and picture. Batches must come in order."""
        return due(cameras, times_s, self._every_s)

    def run(self, table: Table, sources: Any, due: Any, detectors: Mapping[Model, Detector]) -> tuple[Table, Looks]:
        """The table with its embeddings, and these as the tracker takes them. `due` is None for all pictures."""
        pictures, columns, places = table.pictures, [], np.full(len(table.scores), NONE)
        is_reported = table.scores >= self._lowest.take(table.class_ids, mode="clip")
        parts: list[Any] = []
        for index, step in enumerate(self._steps):
            rows = np.flatnonzero(step.takes(table) & is_reported & (due is None or due[index, pictures]))
            found = embed(step, detectors[step.model], sources, pictures[rows], table.boxes[rows])
            columns.append(Sparse(own := np.full(len(places), NONE), found))
            own[rows] = np.arange(len(rows))
            places[rows] = own[rows] + sum(map(len, parts))
            short = self.length - found.values.shape[1]
            parts.append(np.pad(found.values, ((0, 0), (0, short))) if short else found.values)
        vectors = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return table.with_columns(embedding=Either(columns)), Looks(places, vectors)


def due(cameras: Sequence[Clocks], times_s: Any, every_s: Any) -> Any:
    return _due(np.fromiter(map(_ADDRESS, cameras), np.int64), times_s, every_s)


def _length(step: CropStep) -> int:
    head: Any = step.model.head
    return int(head.length)


def embed(step: CropStep, detector: Detector, sources: Any, pictures: Any, boxes: Any) -> Numbers:
    vectors, most = np.empty((len(boxes), _length(step)), np.float32), step.model.engine.batch.max
    for start in range(0, len(boxes), most):
        began, some = Timer.start(), slice(start, start + most)
        placed, arrays = detector.detect(Crops(sources, pictures[some].astype(np.int32), step.widened(boxes[some])))
        assert arrays
        vectors[some] = arrays[0][: len(placed)].reshape(len(placed), -1)
        step.timer.stop(began, len(placed))
    return embeddings(vectors)


@brief
def _due(addresses: Any, times_s: Any, every_s: Any) -> Any:
    due = np.empty((len(every_s), len(addresses)), np.bool_)
    for picture in range(len(addresses)):
        due_s = pointer(addresses[picture], np.float64(0))
        for step in range(len(every_s)):
            due[step, picture] = times_s[picture] >= due_s[step]
            if due[step, picture]:
                due_s[step] = times_s[picture] + every_s[step]
    return due
