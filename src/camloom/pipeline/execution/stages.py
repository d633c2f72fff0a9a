"""One batch, from decoded pictures to a table of results: the model, tracks, zones and crop models."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from camloom.config import Settings
from camloom.errors import ArgumentError
from camloom.ops.letterbox.pictures import Picture, PixelFormat
from camloom.pipeline.crop_models import CropModels, Memories
from camloom.pipeline.crop_models.appearance import Appearance, Clocks
from camloom.pipeline.model.objects import reported
from camloom.pipeline.model.runner import Detector, Model
from camloom.pipeline.model.steps import CropStep
from camloom.pipeline.model.tiling import Tiler
from camloom.pipeline.results.batch import Batch
from camloom.pipeline.results.json import camera_ends
from camloom.pipeline.tracking import Looks, Tracker, Tracks
from camloom.pipeline.zones import CameraZones, Zones, check_regions
from camloom.timing import Timer
from camloom.video.camera import Camera
from camloom.video.frames import DecodedFrame, Frames
from camloom.video.source import Source

_PAST, _TRACKS = attrgetter("past"), attrgetter("past.tracks")
_ZONES, _MEMORIES = attrgetter("past.zones_address"), attrgetter("past.memories")
_TILE, _CLOCKS = attrgetter("source.tile"), attrgetter("past.clocks")


class Detectors(NamedTuple):
    """One thread's."""

    first: Detector
    crops: dict[CropStep, Detector]


class Past:
    """What a pipeline remembers of a camera. It goes when the camera does."""

    __slots__ = ("_text", "clocks", "event_ends", "memories", "tracks", "zones", "zones_address")

    def __init__(
        self, camera: Camera, tracks: Tracks | None, zones: CameraZones | None, memories: Memories | None
    ) -> None:
        self.tracks, self.zones, self.memories = tracks, zones, memories
        self.clocks: Clocks | None = None
        self.zones_address = zones.address if zones else 0
        self._text = camera_ends(camera.name, camera.run)
        self.event_ends = self._text.spans.tobytes()


class Abandoned(Exception):
    """An earlier batch will never take its turn."""


class Turns:
    """Threads pass one place in the order of their batches' numbers."""

    def __init__(self) -> None:
        self._changed, self._next, self._is_abandoned = threading.Condition(), 0, False

    @contextmanager
    def taken(self, number: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._next == number or self._is_abandoned)
            if self._next != number:
                raise Abandoned
        yield
        with self._changed:
            self._next += 1
            self._changed.notify_all()

    def abandon(self) -> None:
        with self._changed:
            self._is_abandoned = True
            self._changed.notify_all()


class Stages:
    """Threads `run` numbered batches side by side, and take turns for the stages that remember. One `finish`es them."""

    def __init__(self, model: Model, steps: list[CropStep], settings: Settings) -> None:
        """Only `check` works before the engines are built and `prepare` is called."""
        self.model, self._scores = model, model.classes.scores
        self._tracker = self._zones = None
        early, later = ([step for step in steps if step.precedes_tracker == kind] for kind in (True, False))
        self._appearance, self._looking = Appearance(early, self._scores, settings.track) if early else None, Turns()
        if settings.track:
            length = self._appearance.length if self._appearance else 0
            self._tracker = Tracker(settings.max_detections, settings.track_score, settings.track_memory, length)
            self._zones = Zones(
                model.labels, self._tracker.memory_s, self._scores, settings.max_detections, model.head.class_count
            )
        self._crops = CropModels(later, self._tracker.memory_s if self._tracker else 0) if later else None
        self.steps, self._turns, self._meeting = steps, Turns(), threading.Lock()
        detectors = [step.model for step in steps if step.model.gives == "objects"]
        self.labels = [each.labels for each in (model, *detectors)]
        self.user_code = [each.code for each in (model, *(step.model for step in steps)) if each.code]
        self.timers: dict[str, Timer] = {}
        self._settings = settings
        self._tiler: Tiler | None = None  # until a camera has tiles

    def check(self, sources: Mapping[str, Source], defaults: Settings | None = None) -> None:
        """Refuse cameras that the model cannot serve, and get ready for the tiles of the others."""
        check_regions(self._zones, sources, defaults)
        if not self._tiler and (self._settings.tile or any(map(attrgetter("tile"), sources.values()))):
            if self.model.gives != "objects":
                raise ArgumentError("tile is set, but the model finds no objects to merge; leave tile out")
            self._tiler = Tiler(self._settings.iou, self._settings.max_detections)

    def prepare(self, threads: int) -> list[Detectors]:
        """What each thread needs, warmed up."""
        self.timers = self.model.timers() | ({"track": Timer(), "zones": Timer()} if self._tracker else {})
        self.timers |= {f"crop:{step.options.name}": step.timer for step in self.steps}
        self.timers |= {code.stage: code.timer for code in self.user_code} | ({"votes": Timer()} if self._crops else {})
        made = [
            Detectors(Detector(self.model, self.timers), {step: Detector(step.model) for step in self.steps})
            for _ in range(threads)
        ]
        with ExitStack() as watching:
            for code in self.user_code:
                watching.enter_context(code.warming_up())
            for first, crops in made[:1] if self.model.engine.gpu is None else made:
                placed, arrays = first.warm_up(crops=bool(self._tiler))
                for step, detector in crops.items():
                    last = detector.warm_up(crops=True)
                    if self._crops:
                        self._crops.warm_up(step, *last)
        self._compile(placed[:1], arrays and [np.zeros_like(arrays[0]), *arrays[1:]], made[0])
        return made

    def _compile(self, placed: Any, arrays: list[Any] | None, detectors: Detectors) -> None:
        """Numba's kernels, before a camera has to wait for them: a made-up picture without objects goes all the way."""
        camera = Camera(0, "", Source("url", (), ""), False)
        blank = Picture([0] * 3, PixelFormat(1, 1, (0, 0, 0), (0, 0, 0)), None)
        self._meet([camera])
        batch = Batch(Frames.of([DecodedFrame(camera, 0, None, blank)]), self.model.classes.table(placed, arrays))
        timers, self.timers = self.timers, {name: Timer() for name in self.timers}
        self._remember(batch, self._embed(None, batch, detectors) if self._appearance else None)
        if self._crops and batch.table:
            batch.plan.choice.due[:] = False
            self._crops.run(batch.plan, batch.table, None, detectors.crops)
        self.finish(batch)
        batch.serialize()
        self.timers = timers

    def run(self, number: int, decoded: Frames, detectors: Detectors) -> Batch:
        pictures, batch = decoded.rows["picture"], Batch(decoded, None)
        if self._tiler and (tiles := np.fromiter(map(_TILE, decoded.cameras), np.int64)).any():
            batch.table = self._tiler.detect(detectors.first, pictures, tiles, self.timers["objects"])
        else:
            placed, arrays = detectors.first.detect(pictures)
            if arrays is not None:
                start, batch.table = Timer.start(), self.model.classes.table(placed, arrays)
                self.timers["objects"].stop(start, len(decoded))
        if not all(map(_PAST, decoded.cameras)):
            self._meet(decoded.cameras)
        looks = self._embed(number, batch, detectors) if self._appearance else None
        if self._tracker or self._crops:
            with self._turns.taken(number):
                self._remember(batch, looks)
        if self._crops and batch.table:
            self._crops.run(batch.plan, batch.table, pictures, detectors.crops)
        return batch

    def _meet(self, cameras: list[Camera]) -> None:
        with self._meeting:
            for camera in (camera for camera in cameras if not camera.past):
                source = camera.source
                tracks = self._tracker.new_camera(source.resume.track_id) if self._tracker else None
                zones = self._zones.new_camera(source) if self._zones and (source.zones or source.lines) else None
                past = Past(camera, tracks, zones, self._crops.new_camera() if self._crops else None)
                past.clocks = self._appearance.new_camera() if self._appearance else None
                camera.past = past

    def _embed(self, number: int | None, batch: Batch, detectors: Detectors) -> Looks | None:
        assert self._appearance
        due, decoded = None, batch.decoded
        if self._appearance.has_schedule:
            with nullcontext() if number is None else self._looking.taken(number):
                due = self._appearance.due(list(map(_CLOCKS, decoded.cameras)), decoded.rows["time_s"].copy())
        if not batch.table:
            return None
        table = batch.table if number is not None else batch.table.take(np.zeros(2, np.int64), np.empty(0, np.int64))
        batch.table, looks = self._appearance.run(table, decoded.rows["picture"], due, detectors.crops)
        return looks

    def _remember(self, batch: Batch, looks: Looks | None) -> None:
        table, cameras, times_s = batch.table, batch.decoded.cameras, batch.decoded.rows["time_s"].copy()
        if table and self._tracker and self._zones:
            start = Timer.start()
            table = table._replace(track_ids=self._tracker.update(list(map(_TRACKS, cameras)), times_s, table, looks))
            batch.table = reported(table, self._scores)
            start = self.timers["track"].stop(start, len(cameras))
            if any(zones := list(map(_ZONES, cameras))):
                batch.seen = self._zones.update(zones, times_s, table)
                self.timers["zones"].stop(start, len(cameras))
        if batch.table and self._crops:
            batch.plan = self._crops.plan(list(map(_MEMORIES, cameras)), times_s, batch.table, batch.seen)

    def finish(self, batch: Batch) -> None:
        if self._crops and batch.table:
            start = Timer.start()
            batch.table, batch.seen = self._crops.finish(batch.plan, batch.table, batch.seen)
            self.timers["votes"].stop(start, len(batch))
        batch.time = time.time()

    def abandon(self) -> None:
        """A batch will never take its turn, so none may wait for it."""
        self._turns.abandon()
        self._looking.abandon()
