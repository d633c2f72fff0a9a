"""One batch of pictures or crops through one model, as far as its head's arrays on the host."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from camloom.engine import Engine, Stage
from camloom.errors import ArgumentError, ModelError
from camloom.heads import Head, Limits
from camloom.heads.labels import Labels
from camloom.ops.letterbox.batch import Crops, Preprocessing, write_crops, write_pictures
from camloom.ops.letterbox.job import ROW_BYTES
from camloom.ops.letterbox.pictures import Picture, PixelFormat, rows_of
from camloom.pipeline.hooks.user_code import Failed, UserCode
from camloom.pipeline.model.class_filter import ClassFilter
from camloom.pipeline.model.custom_head import CustomHead
from camloom.pipeline.model.download import Download
from camloom.pipeline.model.patches import PatchBuffer
from camloom.pipeline.results.columns import layout_of
from camloom.pipeline.results.masks import HostPatches
from camloom.pipeline.results.table import Table, concatenated
from camloom.runtime.arrays import Place, cupy_stream
from camloom.runtime.calls import Calls
from camloom.timing import Timer

_BYTES_PER_SLOT = 24  # a box, a score and a class id
_WINDOW_BYTES = 24  # of a mask, with its start


@dataclass(eq=False)
class Model:
    """An engine, and all that is needed to feed it and to read it."""

    head: Head | CustomHead
    preprocessing: Preprocessing
    channels_last: bool
    classes: ClassFilter
    limits: Limits
    engine: Engine = field(init=False)  # last, since building it is slow

    @property
    def labels(self) -> Labels:
        return self.classes.labels

    @property
    def gives(self) -> str:
        return self.head.gives

    @property
    def code(self) -> UserCode | None:
        return self.head.code if isinstance(self.head, CustomHead) else None

    @property
    def max_detections(self) -> int:
        return self.limits.max_detections

    def lower(self, score: float) -> None:
        """From the next batch on, objects down to this score come out too."""
        self.classes.lower(score)
        if score < self.limits.score and self.gives == "objects":
            self.limits, old = replace(self.limits, score=score), self.head
            if isinstance(old, Head):
                new = old.remake(self.limits)
                new.remake, new.class_ious, new.largest_batch = old.remake, old.class_ious, old.largest_batch
                self.head = new

    def timers(self) -> dict[str, Timer]:
        """One for each stage. A GPU is waited for only once, so there "inference" covers all that is queued."""
        custom = {self.code.stage: self.code.timer} if self.code else {}
        if self.engine.gpu is not None:
            return {"inference": Timer(), **custom, "objects": Timer()}
        return {"preprocess": Timer(), "inference": Timer(), **(custom or {"head": Timer()}), "objects": Timer()}


class Candidates(NamedTuple):
    """A batch's objects before the filters."""

    placed: Any
    table: Table
    is_full: Any  # for each picture: max_detections may have cut some off


class Detector:
    """For one thread. On a GPU, threads take turns to queue their work, and each then waits for its own."""

    def __init__(self, model: Model, timers: Mapping[str, Timer] | None = None) -> None:
        self.model, self._timers = model, timers or {}
        self._download: Download | None = None
        batch = model.engine.batch.max
        with model.engine.staged() as stage:
            self._table = Place(stage.input, stage.stream or None).empty((batch * ROW_BYTES,), "uint8")
        if (gpu := model.engine.gpu) is not None:
            image_bytes = model.head.image_bytes or 4 + _BYTES_PER_SLOT * model.max_detections
            self._download = Download(gpu, batch * (image_bytes + 8 + _WINDOW_BYTES * model.max_detections))
        self._patches = PatchBuffer(gpu, batch)
        self._head = model.head
        self._postprocess = partial(self._decode)  # its CUDA graphs are kept under its identity

    def warm_up(self, crops: bool) -> tuple[Any, list[Any] | None]:
        """Compile every kernel and take all the memory that any batch will need, before a camera has to wait."""
        engine, pixel = self.model.engine, self._table
        blank = rows_of([Picture([pixel.address] * 3, PixelFormat(1, 1, (0, 0, 0), (0, 0, 0)), pixel)])
        for size in [1] if engine.gpu is None else reversed(engine.batch.buckets()):
            cuts = Crops(blank, np.zeros(size, np.int32), np.tile(np.array([0, 0, 1, 1], np.float32), (size, 1)))
            for _ in range(1 if engine.gpu is None else 2):  # the second replays what the first has recorded
                last = self.detect(cuts if crops else blank.repeat(size), timed=False)
        return last

    def detect(self, pictures: Any, timed: bool = True) -> tuple[Any, list[Any] | None]:
        """For rows of PICTURE, or Crops: where each went in the input, and arrays that last until the next call.

        There are none if the user's head raised.
        """
        model, start = self.model, Timer.start()
        if model.head is not self._head:
            self._head, self._postprocess = model.head, partial(self._decode)
        writer: Any = write_crops if isinstance(pictures, Crops) else write_pictures
        count = len(pictures.boxes if isinstance(pictures, Crops) else pictures)

        def lap(stage: str) -> None:
            nonlocal start
            if timed and stage in self._timers:
                start = self._timers[stage].stop(start, count)

        with model.engine.staged() as stage:
            target = stage.input, model.channels_last, stage.stream, self._table.address
            write = partial(writer, pictures, model.preprocessing, *target)
            if self._download:
                placed, arrays = self._on_gpu(stage, write, count, self._download)
            else:
                placed = write()
                lap("preprocess")
                outputs = stage.run(count)
                lap("inference")
                arrays = self._decode(outputs, 0, count)
                lap("head")
        if self._download:
            self._download.wait()  # even after a failure, since the pictures are still being read
            lap("inference")
        if arrays and len(arrays[0]) < count:
            raise ModelError(f"the model answers for {len(arrays[0])} of a batch's {count} pictures; pass --batch 1")
        if arrays and isinstance(arrays[-1], HostPatches) and self._patches.grow_for(arrays[-1], count):
            self._postprocess = partial(self._decode)
            return self.detect(pictures, timed)
        if arrays is not None and model.gives != "embedding":
            model.classes.monitor.check(arrays, count)
        return placed, arrays

    def find(self, count: int, part: Callable[[slice], Any]) -> Candidates | None:
        """In as many calls as so many pictures or crops need. None if the user's head raised."""
        model, most, parts = self.model, self.model.engine.batch.max, []
        for at in range(0, count, most):
            placed, arrays = self.detect(part(slice(at, at + most)))
            if arrays is None:
                return None
            start, read = Timer.start(), model.classes.candidates if model.gives == "objects" else model.classes.table
            counts = arrays[0][: len(placed)] if model.gives == "objects" else np.zeros(len(placed))
            parts.append(Candidates(placed, read(placed, arrays), counts >= model.max_detections))
            if timer := self._timers.get("objects"):
                timer.stop(start, len(placed))
        if len(parts) == 1:
            return parts[0]
        places, tables, are_full = zip(*parts, strict=True)
        if len(layouts := sorted({layout_of(table) for table in tables if len(table.scores)})) > 1:
            raise ArgumentError(
                f"the head gives {layouts[0]} for an object in one tile, and {layouts[1]} in another; "
                "have it return the same number for all"
            )
        return Candidates(np.concatenate(places), concatenated(tables), np.concatenate(are_full))

    def _on_gpu(self, stage: Stage, write: Callable[[], Any], count: int, download: Download) -> tuple[Any, Any]:
        if recorded := stage.recorded(count, self._postprocess):
            with Calls() as calls:
                placed = write()
                for graph in recorded[0]:
                    calls.add("cuGraphLaunch", graph, stage.stream)
                calls.add("cuEventRecord", download.event, stage.stream)
            return placed, recorded[1]
        placed = write()
        if self.model.code:  # a user's head may do anything, so no CUDA graph records it
            arrays = self._decode(stage.run(count), stage.stream, count)
        else:
            arrays = stage.run_then(count, self._postprocess)
        download.mark(stage.stream)
        return placed, arrays

    def _decode(self, outputs: list[Any], stream: int, count: int = 0) -> list[Any] | None:
        """The head's arrays on the host. The GPU's are let go at once: whoever reuses them is later in the stream."""
        head = self._head
        if isinstance(head, CustomHead):
            try:
                with cupy_stream(self.model.engine.gpu or 0, stream) if self._download else nullcontext():
                    arrays = head.arrays(outputs, count)
            except Failed:
                return None
            if self._download and len(arrays) > 4 and not isinstance(arrays[0], np.ndarray):
                self._download.make_room(arrays)  # for further fields; warming up begins with the largest batch
        else:
            found = head.decode(outputs, stream if self._download else None)
            arrays = [getattr(found, name) for name in head.fields]
            if masks := getattr(found, "masks", None):
                windows = self._patches.start(masks, found, stream if self._download else None)
                *arrays, windows, starts = self._to_host([*arrays, *windows], stream)
                return [*arrays, self._patches.on_host(masks, windows, starts)]
        return self._to_host(arrays, stream)

    def _to_host(self, arrays: list[Any], stream: int) -> list[Any]:
        if self._download and not isinstance(arrays[0], np.ndarray):
            return self._download.start(arrays, stream)
        return list(map(np.asarray, arrays))
