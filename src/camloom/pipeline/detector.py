"""One batch, from decoded pictures to each picture's objects."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from camloom.engine import Engine
from camloom.heads import Head
from camloom.heads.labels import Labels
from camloom.ops._core.arrays import Place, Tensor, borrow
from camloom.ops.letterbox.batch import ROW_BYTES, Recipe, write_pictures
from camloom.ops.letterbox.geometry import Placement, to_source
from camloom.ops.letterbox.pictures import Picture, PixelFormat
from camloom.pipeline.download import Download
from camloom.pipeline.results import Detection

_BYTES_PER_SLOT = 24  # a box, a score and a class id


@dataclass(frozen=True)
class Model:
    """An engine, and all that is needed to feed it and to read it."""

    engine: Engine
    head: Head
    recipe: Recipe
    channels_last: bool
    labels: Labels
    max_detections: int


class Detector:
    """For one thread. On a GPU, threads take turns to queue their work, and each then waits for its own."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._download: Download | None = None
        self._table: Tensor | None = None
        if (gpu := model.engine.gpu) is not None:
            batch = model.engine.batch.max
            self._download = Download(gpu, batch * (4 + _BYTES_PER_SLOT * model.max_detections))
            with model.engine.staged() as stage:
                self._table = Place(stage.input, stage.stream).empty((batch * ROW_BYTES,), "uint8")

    def warm_up(self) -> None:
        """Compile every kernel and take all the memory that any batch will need, before a camera has to wait."""
        engine, pixel = self._model.engine, self._table or borrow("pixel", np.zeros(1, np.uint8))
        blank = Picture([pixel.address] * 3, PixelFormat(1, 1, (0, 0, 0), (0, 0, 0)), pixel)
        for size in [1] if engine.gpu is None else reversed(engine.batch.buckets()):
            self.detect([blank] * size)

    def detect(self, pictures: Sequence[Picture]) -> list[list[Detection]]:
        model, count = self._model, len(pictures)
        table = self._table.address if self._table else 0
        with model.engine.staged() as stage:
            placements = write_pictures(pictures, model.recipe, stage.input, model.channels_last, stage.stream, table)
            found = model.head.decode(stage.run(count), stage.stream if self._download else None)
            arrays = [found.counts, found.boxes, found.scores, found.class_ids]
            if self._download:
                arrays = self._download.start(arrays, count, stage.stream)
                del found  # the next batch, which is behind these copies in the stream, may have its memory
        if self._download:
            self._download.wait()
        return self._objects(placements, *(np.asarray(array)[:count] for array in arrays))

    def _objects(
        self, placements: list[Placement], counts: Any, boxes: Any, scores: Any, class_ids: Any
    ) -> list[list[Detection]]:
        """Python touches each object once, inside `map`."""
        used = np.nonzero(np.arange(counts.max()) < counts[:, None])
        corners = to_source(boxes[used], np.array(placements)[used[0]]).round(2)
        visible = (corners[:, 2] > corners[:, 0]) & (corners[:, 3] > corners[:, 1])  # not wholly in the padding
        images, slots = used[0][visible], used[1][visible]
        ids = class_ids[images, slots].tolist()
        rounded = scores[images, slots].astype(np.float64).round(6).tolist()
        names = map(self._model.labels.__getitem__, ids)
        objects = list(map(Detection, ids, names, rounded, corners[visible].tolist()))
        ends = accumulate(np.bincount(images, minlength=len(counts)).tolist(), initial=0)
        return [objects[start:end] for start, end in pairwise(ends)]
