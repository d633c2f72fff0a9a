"""One batch, from decoded pictures to each picture's objects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from camloom.engine import Engine
from camloom.heads import Head
from camloom.heads.labels import Labels
from camloom.ops._core.arrays import Place
from camloom.ops.letterbox.batch import ROW_BYTES, Recipe, write_pictures
from camloom.ops.letterbox.pictures import Picture, PixelFormat
from camloom.pipeline.download import Download
from camloom.pipeline.objects import objects_of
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
        batch = model.engine.batch.max
        with model.engine.staged() as stage:
            self._table = Place(stage.input, stage.stream or None).empty((batch * ROW_BYTES,), "uint8")
        if (gpu := model.engine.gpu) is not None:
            self._download = Download(gpu, batch * (4 + _BYTES_PER_SLOT * model.max_detections))

    def warm_up(self) -> None:
        """Compile every kernel and take all the memory that any batch will need, before a camera has to wait."""
        engine, pixel = self._model.engine, self._table
        blank = Picture([pixel.address] * 3, PixelFormat(1, 1, (0, 0, 0), (0, 0, 0)), pixel)
        for size in [1] if engine.gpu is None else reversed(engine.batch.buckets()):
            self.detect([blank] * size)

    def detect(self, pictures: Sequence[Picture]) -> list[list[Detection]]:
        model, table = self._model, self._table.address
        with model.engine.staged() as stage:
            placements = write_pictures(pictures, model.recipe, stage.input, model.channels_last, stage.stream, table)
            arrays = stage.run_then(len(pictures), self._decode)
            if self._download:
                self._download.mark(stage.stream)
        if self._download:
            self._download.wait()
        return objects_of(placements, model.labels, arrays)

    def _decode(self, outputs: list[Any], stream: int) -> list[Any]:
        """The head's arrays on the host. The GPU's are let go at once: whoever reuses them is later in the stream."""
        found = self._model.head.decode(outputs, stream if self._download else None)
        arrays = [found.counts, found.boxes, found.scores, found.class_ids]
        return self._download.start(arrays, stream) if self._download else list(map(np.asarray, arrays))
