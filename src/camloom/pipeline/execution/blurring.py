"""Which parts of a frame are to be blurred. Wherever that is in doubt, more is.

They are taken from a model's candidates, so that no score, filter, region or probe can bare one.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from camloom.errors import ArgumentError, quoted, suggest
from camloom.pipeline.execution.frame_model import FrameModel
from camloom.pipeline.model.runner import Candidates, Model
from camloom.pipeline.model.steps import CropStep
from camloom.pipeline.results.batch import Batch
from camloom.pipeline.results.table import Table
from camloom.runtime.cpu import brief
from camloom.runtime.native import at
from camloom.video.covers import COVER, boxes_at
from camloom.video.ipc.wire import NO_TIME

log = logging.getLogger("camloom")

BLUR_SCORE = 0.1
_ROWS, _ROWS_FOR_CLIPS = 2048, 8192
_COVER_BYTES = COVER.itemsize
_ADDRESS = attrgetter("past.covers.address")


class Covers:
    """A ring of one camera's latest rows of COVER. Only the thread that publishes touches it."""

    def __init__(self, size: int) -> None:
        self._rows = np.zeros(size + 1, COVER)  # the first one's key counts the others
        self.address: int = self._rows.ctypes.data

    @property
    def count(self) -> int:
        return int(self._rows["key"][0])

    def since(self, count: int) -> Any:
        size = len(self._rows) - 1
        return self._rows[1 + np.arange(max(count, self.count - size), self.count) % size]

    def at(self, time_s: float) -> Any:
        return boxes_at(self._rows[1 : 1 + self.count], time_s)


class _Boxes(NamedTuple):
    pictures: Any
    boxes: Any
    step: CropStep | None = None  # that may find the very thing inside them


class Blur:
    def __init__(self, names: Sequence[str], models: list[FrameModel], steps: list[CropStep], for_clips: bool) -> None:
        self._size, self._first = _ROWS_FOR_CLIPS if for_clips else _ROWS, models[0]
        every = [each.model for each in models] + [step.model for step in steps]
        detectors = [model for model in every if model.gives == "objects"]
        self._ids = {model: ids for model in detectors if (ids := _ids_of(names, model, model is models[0].model))}
        for name in names:
            if not any(_ids_of([name], model, model is models[0].model) for model in detectors):
                known = dict.fromkeys(label for model in detectors for label in model.labels.values() if label)
                advice = suggest(name, known)[:200] if known else "add a detector of it to models"
                raise ArgumentError(f"blur names the class {quoted(name)}, which no model finds; {advice}")
        self._children = [step for step in steps if not step.options.of and step.model.gives == "objects"]
        self._steps = [step for step in self._children if self._is_wanted(step)]
        for each in models:
            if each.model in self._ids or (self._steps and each is self._first):
                if each.every_s:
                    log.info('model "%s" finds what is blurred, so it runs on every frame', each.name)
                each.is_everywhere, each.every_s = True, 0.0
                each.model.lower(BLUR_SCORE)

    def _is_wanted(self, step: CropStep) -> bool:
        return step.model in self._ids or any(map(self._is_wanted, step.then))

    def new_camera(self) -> Covers:
        return Covers(self._size)

    def among(self, model: FrameModel, found: Candidates) -> list[_Boxes]:
        """For a model that runs everywhere. A picture with too many objects to list is blurred whole."""
        table, full = found.table, np.flatnonzero(found.is_full)
        parts = [_Boxes(full, np.pad(table.sizes[full], ((0, 0), (2, 0))))]
        parts.append(_of_classes(table, self._ids.get(model.model, [])))
        for step in self._steps if model is self._first else ():
            parts.append(_of_classes(table, list(step.class_ids or ()) or None)._replace(step=step))
        return parts

    def keep(self, batch: Batch) -> None:
        """In the cameras' rings."""
        assert batch.table
        parts = [each for part in batch.to_blur for each in self._narrowed(part, batch.table)]
        pictures = np.concatenate([np.empty(0, np.int64), *(part.pictures for part in parts)])
        boxes = np.concatenate([np.empty((0, 4)), *(part.boxes for part in parts)])
        order, rings = pictures.argsort(), np.fromiter(map(_ADDRESS, batch.decoded.cameras), np.int64)
        fractions = boxes / np.tile(batch.table.sizes, 2)[pictures]
        _keep(rings, self._size, batch.decoded.rows, pictures[order], fractions[order])

    def _narrowed(self, part: _Boxes, table: Table) -> list[_Boxes]:
        """An object is blurred whole, unless its crop model has found what is meant in it."""
        children: Any = table.columns.get("children")
        if not (step := part.step) or not children or any(map(self._is_wanted, step.then)):
            return [part]
        below = children.tables[self._children.index(step)]
        found, rows = _of_classes(below, self._ids[step.model]), np.full(len(below.ends), -1)
        rows[children.parents] = np.arange(len(table.scores))
        parents = rows[found.pictures]
        boxes, parents = found.boxes[parents >= 0], parents[parents >= 0]
        is_bare = ~np.isin(_keys(*part[:2]), _keys(table.pictures[parents], table.boxes[parents]))
        return [_Boxes(part.pictures[is_bare], part.boxes[is_bare]), _Boxes(table.pictures[parents], boxes)]


def _ids_of(names: Sequence[str], model: Model, takes_numbers: bool) -> list[int]:
    ids = [class_id for class_id, label in model.labels.items() if label in names]
    for name in names if takes_numbers else ():
        with suppress(ArgumentError):
            ids += model.labels.ids_of(name, model.head.class_count, "blur")
    return ids


def _of_classes(table: Table, class_ids: list[int] | None) -> _Boxes:
    rows = np.flatnonzero(np.isin(table.class_ids, class_ids or [], invert=class_ids is None))
    return _Boxes(table.pictures[rows], table.boxes[rows])


def _keys(pictures: Any, boxes: Any) -> Any:
    return np.column_stack([pictures, boxes]).view("V40").ravel()


@brief
def _keep(rings: Any, size: int, frames: Any, pictures: Any, boxes: Any) -> None:
    row = 0
    for picture in range(len(rings)):
        frame, head, is_marker = frames[picture], at(rings[picture], COVER), True
        untimed = round(frame.packet_s * 1e6) if frame.packet_s else frame.number
        while is_marker or (row < len(pictures) and pictures[row] == picture):
            cover = at(rings[picture] + (1 + head.key % size) * _COVER_BYTES, COVER)
            cover.time_s, cover.key = frame.time_s, untimed if frame.stamp_us == NO_TIME else frame.stamp_us
            for side in range(4):
                cover.box[side] = 0 if is_marker else boxes[row, side]
            head.key, row, is_marker = head.key + 1, row + (not is_marker), False
