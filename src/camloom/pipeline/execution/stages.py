"""One batch, from decoded pictures to tables of results: the models, tracks, zones and crop models."""

import threading
import time
from collections import deque
from collections.abc import Mapping
from contextlib import ExitStack, nullcontext
from operator import attrgetter, itemgetter
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from camloom.config import Settings
from camloom.errors import ArgumentError
from camloom.ops.letterbox.pictures import Picture, PixelFormat
from camloom.pipeline.crop_models import CropModels
from camloom.pipeline.crop_models.appearance import Appearance, Clocks, due
from camloom.pipeline.crop_models.schedule import ROUNDING_S
from camloom.pipeline.execution.blurring import Blur
from camloom.pipeline.execution.frame_model import FrameModel
from camloom.pipeline.execution.past import Past
from camloom.pipeline.execution.selection import REPORTED, Rules, selected
from camloom.pipeline.execution.turns import Turns
from camloom.pipeline.model.catalogue import Catalogue
from camloom.pipeline.model.loading import Models
from camloom.pipeline.model.runner import Detector, Model
from camloom.pipeline.model.tiling import Tiler
from camloom.pipeline.results.batch import Batch
from camloom.pipeline.results.columns import Same
from camloom.pipeline.results.json import ClassNames
from camloom.pipeline.results.table import Table
from camloom.pipeline.tracking import Looks
from camloom.pipeline.zones import Zones, check_sources
from camloom.timing import Timer
from camloom.video.camera import Camera
from camloom.video.frames import DecodedFrame, Frames
from camloom.video.source import Source

_PAST, _STAMP, _RULES = attrgetter("past"), attrgetter("past.stamp"), attrgetter("past.rules")
_TRACKS, _ZONES, _MEMORIES = attrgetter("past.tracks"), attrgetter("past.zones"), attrgetter("past.memories")
_ZONES_ADDRESS, _ADDRESS, _USES = attrgetter("past.zones_address"), attrgetter("address"), attrgetter("uses")
_TILE, _CLOCKS, _LOOKED = attrgetter("source.tile"), attrgetter("past.clocks"), attrgetter("past.looked")

Detectors = dict[Model, Detector]  # one thread's


class Stages:
    """Threads `run` numbered batches side by side, and take turns for the stages that remember. One `finish`es them."""

    def __init__(self, models: Models, settings: Settings) -> None:
        """Only `check` works before the engines are built and `prepare` is called."""
        self.model, self.steps, self._settings = models.first, models.steps, settings
        if settings.track and self.model.gives != "objects":
            raise ArgumentError(
                "the model finds no objects, so there are none to track; make it a detector's crop model"
            )
        early, later = ([step for step in self.steps if step.precedes_tracker == kind] for kind in (True, False))
        self._appearance = Appearance(early, self.model.classes.scores, settings.track) if early else None
        first = FrameModel(self.model, settings, None, self._appearance.length if self._appearance else 0)
        self._wholes = [first, *(FrameModel(model, settings, options) for options, model in models.further)]
        self._blur = Blur(settings.blur, self._wholes, self.steps, bool(settings.record)) if settings.blur else None
        self._every_s = np.array([each.every_s - ROUNDING_S for each in self._wholes])
        self.catalogue = Catalogue([each.classes for each in self._wholes])
        self._names = ClassNames.of([x.model.classes.names for x in self._wholes], [x.name for x in self._wholes])
        memories_s = [each.tracker.memory_s if each.tracker else 0 for each in self._wholes]
        self._zones = Zones(self.catalogue, memories_s, REPORTED, settings.max_detections) if settings.track else None
        self._crops = CropModels(later, memories_s[0]) if later else None
        self.models = [each.model for each in self._wholes] + [step.model for step in self.steps]
        self.labels = [self.model.labels, *(step.model.labels for step in self.steps if step.model.gives == "objects")]
        self.user_code = [model.code for model in self.models if model.code]
        self.timers: dict[str, Timer] = {}
        self.detectors: list[Detectors] = []
        self._blanks: dict[Model, tuple[Any, Any]] = {}  # what each gave while it was warmed up
        self._choosing, self._looking, self._turns, self._meeting = Turns(), Turns(), Turns(), threading.Lock()
        self._stamp, self._redrawn = object(), deque[Camera]()
        self._rules: WeakValueDictionary[Any, Rules] = WeakValueDictionary()
        self._selects = bool(settings.track or settings.blur or models.further)  # else every candidate is reported
        self._counts = bool(settings.zones or settings.lines)
        self._chooses = bool(models.further)  # else every picture is for the first model

    def check(self, sources: Mapping[str, Source], defaults: Settings | None = None) -> None:
        """Refuse cameras that the models cannot serve, and get ready for the others."""
        check_sources(self.catalogue, self._zones, sources, defaults)
        self._counts |= any(x.zones or x.lines for x in sources.values())
        if self._zones and self._counts and self.detectors:
            self._zones.compile()
        if self._settings.tile or any(map(attrgetter("tile"), sources.values())):
            if self.model.gives != "objects":
                raise ArgumentError("tile is set, but the model finds no objects to merge; leave tile out")
            for each in (each for each in self._wholes if each.model.gives == "objects"):
                each.tiler = each.tiler or Tiler(each.model.limits.iou, each.model.max_detections)
        for source in (x for x in sources.values() if x.classes or x.region or x.score is not None):
            self._selects = True
            for place in () if source.score is None else self.catalogue.places(source):
                self._wholes[place].model.lower(source.score or 0.0)

    def prepare(self, threads: int, earlier: "Stages | None" = None) -> None:
        """Warm up what each thread needs. The timers and detectors of `earlier` stages serve on."""
        timers = self.model.timers() | ({"track": Timer(), "zones": Timer()} if self._zones else {})
        timers |= {f"model:{each.name}": each.timer for each in self._wholes[1:]}
        timers |= {f"crop:{step.options.name}": step.timer for step in self.steps}
        timers |= {code.stage: code.timer for code in self.user_code} | ({"votes": Timer()} if self._crops else {})
        self.timers = timers | (earlier.timers if earlier else {})
        self.detectors = [{} for _ in range(threads)]
        for step in self.steps:
            step.timer = self.timers[f"crop:{step.options.name}"]
        with ExitStack() as watching:
            for model in self.models:
                if model.code and not (earlier and model in earlier.models):
                    watching.enter_context(model.code.warming_up())
                self._warm_up(model, earlier)
        self._selects |= bool(earlier and earlier._selects)
        for step in self.steps if self._crops else ():
            self._crops.warm_up(step, *self._blanks[step.model])  # type: ignore[union-attr]
        self._compile()

    def _warm_up(self, model: Model, earlier: "Stages | None") -> None:
        takes_crops = not any(each.model is model and not each.tiler for each in self._wholes)
        for thread, own in enumerate(self.detectors):
            if earlier and model in earlier.models:
                own[model], self._blanks[model] = earlier.detectors[thread][model], earlier._blanks[model]
                continue
            own[model] = Detector(model, self.timers if model is self.model else None)
            if model.engine.gpu is not None or not thread:
                self._blanks[model] = own[model].warm_up(takes_crops)

    def _compile(self) -> None:
        """Numba's kernels, before a camera has to wait for them: a made-up picture without objects goes all the way."""
        camera = Camera(0, "", Source("url", (), ""), False)
        blank = Picture([0] * 3, PixelFormat(1, 1, (0, 0, 0), (0, 0, 0)), None)
        self._meet([camera])
        tables = []
        for each in self._wholes:
            placed, arrays = self._blanks[each.model]
            tables.append(each.model.classes.table(placed[:1], arrays and [np.zeros_like(arrays[0]), *arrays[1:]]))
            tables[-1].serialize(tables[-1:])
        batch = Batch(Frames.of([DecodedFrame(camera, 0, None, blank)]), tables[0])
        batch.further, chosen = tables[1:], self._choose([camera], [camera.past.rules], np.zeros(1))
        timers, self.timers = self.timers, {name: Timer() for name in self.timers}
        looks = self._embed(None, batch, self.detectors[0]) if self._appearance else None
        self._remember(batch, [camera.past.rules], chosen, looks)
        if self._crops and batch.table:
            batch.plan.choice.due[:] = False
            self._crops.run(batch.plan, batch.table, None, self.detectors[0])
        self.finish(batch)
        batch.serialize()
        if self._zones and self._counts:
            self._zones.compile()
        self.timers = timers

    def begin_at(self, number: int) -> None:
        self._choosing.next = self._looking.next = self._turns.next = number

    def try_on(self, decoded: Frames) -> None:
        """The first model alone, before these stages serve. Raises if its answers cannot be right."""
        self._wholes[0].find(self.detectors[0][self.model], decoded.rows["picture"], None, None)

    def run(self, number: int, decoded: Frames, detectors: Detectors) -> Batch:
        cameras, batch = decoded.cameras, Batch(decoded, None)
        if not all(map(_PAST, cameras)) or set(map(_STAMP, cameras)) != {self._stamp}:
            self._meet(cameras)
        rules, chosen = list(map(_RULES, cameras)), [None]
        if self._chooses:
            with self._choosing.taken(number):
                chosen = self._choose(cameras, rules, decoded.rows["time_s"].copy())
        self._detect(batch, chosen, detectors)
        looks = self._embed(number, batch, detectors) if self._appearance else None
        with self._turns.taken(number) if self._zones or self._crops else nullcontext():
            self._remember(batch, rules, chosen, looks)
        if self._crops and batch.table:
            self._crops.run(batch.plan, batch.table, decoded.rows["picture"], detectors)
        return batch

    def _choose(self, cameras: list[Camera], rules: list[Rules], times_s: Any) -> list[Any]:
        """For each model, the places of the pictures that it runs on, or None for all."""
        if not self._chooses:
            return [None]
        uses = np.fromiter(map(_USES, rules), np.int64) >> np.arange(len(self._wholes))[:, None]
        wanted = due(list(map(_CLOCKS, cameras)), times_s, self._every_s) & (uses % 2 > 0)
        return [None if row.all() else np.flatnonzero(row) for row in wanted]

    def _detect(self, batch: Batch, chosen: list[Any], detectors: Detectors) -> None:
        """The batch gets no table if a user's head raised."""
        pictures, tables = batch.decoded.rows["picture"], []
        tiles = np.fromiter(map(_TILE, batch.decoded.cameras), np.int64) if self._wholes[0].tiler else None
        for each, places in zip(self._wholes, chosen, strict=True):
            start = Timer.start() if each.name else None
            if not (found := each.find(detectors[each.model], pictures, tiles, places)):
                return
            if self._blur and each.is_everywhere:
                batch.to_blur += self._blur.among(each, found)
            tables.append(table := each.wanted(found))
            if places is not None:
                tables[-1] = table.spread(places, np.column_stack([pictures["width"], pictures["height"]]).astype("i8"))
            if start and len(table.sizes):
                self.timers[f"model:{each.name}"].stop(start, len(table.sizes))
        batch.table, *batch.further = tables

    def _embed(self, number: int | None, batch: Batch, detectors: Detectors) -> Looks | None:
        assert self._appearance
        is_due, decoded = None, batch.decoded
        if self._appearance.has_schedule:
            with nullcontext() if number is None else self._looking.taken(number):
                is_due = self._appearance.due(list(map(_LOOKED, decoded.cameras)), decoded.rows["time_s"].copy())
        if not batch.table:
            return None
        table = batch.table if number is not None else batch.table.take(np.zeros(2, np.int64), np.empty(0, np.int64))
        batch.table, looks = self._appearance.run(table, decoded.rows["picture"], is_due, detectors)
        return looks

    def _remember(self, batch: Batch, rules: list[Rules], chosen: list[Any], looks: Looks | None) -> None:
        cameras, times_s = batch.decoded.cameras, batch.decoded.rows["time_s"].copy()
        if batch.table and self._selects:
            start, tables = Timer.start(), [batch.table, *batch.further]
            addresses, judged = np.fromiter(map(_ADDRESS, rules), np.int64), []
            for place, places in enumerate(chosen):
                table = self._tracked(place, tables[place], places, cameras, times_s, None if place else looks)
                tables[place], verdicts = selected(table, addresses, place)
                judged.append(table._replace(scores=verdicts))
                if place:
                    named = Same(len(tables[place].scores), self._names.members.take([place]))
                    tables[place] = tables[place].with_columns(model=named)
            batch.table, *batch.further = tables
            if self._zones:
                self._count(batch, times_s, judged, self.timers["track"].stop(start, len(cameras)))
        if batch.table and self._crops:
            batch.plan = self._crops.plan(list(map(_MEMORIES, cameras)), times_s, batch.table, batch.seen)

    def _tracked(self, place: int, table: Table, places: Any, cameras: list[Camera], times_s: Any, looks: Any) -> Table:
        if not (tracker := self._wholes[place].tracker):
            return table._replace(track_ids=np.zeros(len(table.scores), np.int64)) if self._zones else table
        tracks, own = list(map(itemgetter(place), map(_TRACKS, cameras))), table
        if places is not None:  # a frame that the model has not seen is no miss
            tracks, times_s = list(map(tracks.__getitem__, places.tolist())), times_s[places]
            own = table._replace(ends=np.append(0, table.ends[places + 1]), sizes=table.sizes[places])
        return table._replace(track_ids=tracker.update(tracks, times_s, own, looks))

    def _count(self, batch: Batch, times_s: Any, tables: list[Table], start: Any) -> None:
        assert self._zones
        while self._redrawn:
            self._draw(self._redrawn.popleft(), keeps_tracks=True)
        if any(addresses := list(map(_ZONES_ADDRESS, batch.decoded.cameras))):
            seen = self._zones.update(addresses, times_s, *tables)
            batch.seen = seen._replace(names=self._names, owners=list(map(_ZONES, batch.decoded.cameras)))
            self.timers["zones"].stop(start, len(addresses))

    def _meet(self, cameras: list[Camera]) -> None:
        """New cameras, and those that other stages have had. Their tracks go on if the classes are the same."""
        with self._meeting:
            for camera in cameras:
                if camera.past and camera.past.stamp is self._stamp:
                    continue
                past, labels = camera.past or Past(camera), (self.model.labels, self._settings.max_detections)
                if not (keeps_tracks := past.labels == labels and past.tracks[0] is not None):
                    first = past.next_id or camera.source.resume.track_id
                    past.tracks = []
                    for each in self._wholes:
                        past.tracks.append(each.tracker.new_camera([*past.tracks, first][0]) if each.tracker else None)
                past.rules, past.clocks, past.labels = self._rules_of(camera.source), Clocks(len(self._wholes)), labels
                past.memories = self._crops.new_camera() if self._crops else None
                past.looked = self._appearance.new_camera() if self._appearance else None
                past.covers = past.covers or (self._blur.new_camera() if self._blur else None)
                camera.past = past
                self._draw(camera, keeps_tracks)
                past.stamp = self._stamp

    def _rules_of(self, source: Source) -> Rules:
        key = source.classes, source.score, source.region, source.models, source.own
        if not (rules := self._rules.get(key)):
            classes, wholes = self.catalogue.classes_of(source), list(enumerate(self._wholes))
            scores = [each.scores_for(source.score, classes.get(place, [])) for place, each in wholes]
            uses = sum(1 << place for place, each in wholes if place in classes or each.is_everywhere)
            rules = self._rules[key] = Rules(scores, source.region, uses)
        return rules

    def _draw(self, camera: Camera, keeps_tracks: bool) -> None:
        past, source, zones = camera.past, camera.source, None
        if self._zones and (source.zones or source.lines):
            zones = self._zones.new_camera(source, past.zones and past.zones.counts)
            if past.zones and keeps_tracks:
                zones.take_over(past.zones)
        past.zones, past.zones_address = zones, zones.address if zones else 0

    def renew(self, camera: Camera) -> None:
        """Its source has been replaced by one with other classes, zones or the like. Any thread may call it."""
        with self._meeting:
            if camera.past and camera.past.stamp is self._stamp:
                camera.past.rules = self._rules_of(camera.source)
                if self._zones and camera not in self._redrawn.copy():
                    self._redrawn.append(camera)

    def finish(self, batch: Batch) -> None:
        if self._crops and batch.table:
            start = Timer.start()
            batch.table, batch.seen = self._crops.finish(batch.plan, batch.table, batch.seen)
            self.timers["votes"].stop(start, len(batch))
        if self._blur and batch.table:
            self._blur.keep(batch)
        batch.time, batch.monotonic_s = time.time(), time.monotonic()

    def abandon(self) -> None:
        """A batch will never take its turn, so none may wait for it."""
        for turns in (self._choosing, self._looking, self._turns):
            turns.abandon()
