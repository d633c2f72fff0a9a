"""One batch, from decoded pictures to frames of results: the model, tracks, zones and crop models."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
from msgspec import Raw

from camloom.config import Settings
from camloom.pipeline.cascade import Cascade, Plan, Step
from camloom.pipeline.detector import Detector, Model
from camloom.pipeline.objects import Located, objects_of, reported
from camloom.pipeline.past import Past
from camloom.pipeline.readings import whole_pictures
from camloom.pipeline.results import Detection, Frame
from camloom.pipeline.spelling import Speller
from camloom.pipeline.tracking import Tracker
from camloom.pipeline.turns import Turns
from camloom.pipeline.zones import Zones, check_regions
from camloom.timing import Timer
from camloom.video.camera import Camera, DecodedFrame
from camloom.video.messages import Source


class Batch(NamedTuple):
    decoded: list[DecodedFrame]
    frames: list[Frame]
    plan: Plan | None = None
    spelled: list[Raw] | None = None  # each frame's objects as JSON


class Detectors(NamedTuple):
    """One thread's."""

    first: Detector
    crops: dict[Step, Detector]


class Analysis:
    """Threads `run` numbered batches side by side, and take turns for the stages that remember. One `finish`es them."""

    def __init__(self, model: Model, steps: list[Step], settings: Settings, as_json: bool = False) -> None:
        """Only `check` works before the engines are built and `prepare` is called."""
        self.model, self._scores = model, model.meaning.scores
        self._tracker = self._zones = None
        if settings.track:
            self._tracker = Tracker(settings.max_detections, settings.track_score, settings.track_memory)
            self._zones = Zones(
                model.labels, self._tracker.memory_s, self._scores, settings.max_detections, model.head.class_count
            )
        self._cascade = Cascade(steps, self._tracker.memory_s if self._tracker else 0) if steps else None
        is_final = as_json and not (steps or settings.probe)  # nothing changes an object before it is written
        self._speller = Speller(model.labels) if is_final else None
        self.steps, self._turns = steps, Turns()
        detectors = [step.model for step in steps if step.model.gives == "objects"]
        self.labels = [each.labels for each in (model, *detectors)]
        self.user_code = [each.code for each in (model, *(step.model for step in steps)) if each.code]
        self.timers: dict[str, Timer] = {}

    def check(self, sources: Mapping[str, Source], defaults: Settings | None = None) -> None:
        check_regions(self._zones, sources, defaults)

    def prepare(self, threads: int) -> list[Detectors]:
        """What each thread needs, warmed up."""
        self.timers = self.model.timers() | ({"track": Timer(), "zones": Timer()} if self._tracker else {})
        self.timers |= {f"crop:{step.options.name}": step.timer for step in self.steps}
        self.timers |= {code.stage: code.timer for code in self.user_code} | ({"votes": Timer()} if self.steps else {})
        made = [
            Detectors(Detector(self.model, self.timers), {step: Detector(step.model) for step in self.steps})
            for _ in range(threads)
        ]
        with ExitStack() as watching:
            for code in self.user_code:
                watching.enter_context(code.warming_up())
            for first, crops in made[:1] if self.model.engine.gpu is None else made:
                for detector in (first, *crops.values()):
                    placed, arrays = detector.warm_up(crops=detector is not first)
                    if arrays is not None and detector.model.gives == "objects":
                        self._compile(detector.model.meaning.locate(placed, [np.zeros_like(arrays[0]), *arrays[1:]]))
        return made

    def _compile(self, nothing: Located) -> None:
        """Numba's kernels, before a camera has to wait for them."""
        if self._tracker:
            count = len(nothing.found.sizes)
            track_ids = self._tracker.update(
                [self._tracker.new_camera() for _ in range(count)], [0.0] * count, nothing.found
            )
            nothing = reported(nothing, track_ids, self._scores)
        if self._speller:
            self._speller.spell(nothing)

    def run(self, number: int, decoded: list[DecodedFrame], detectors: Detectors) -> Batch:
        """The batch is empty if the user's head raised."""
        pictures, model = [frame.picture for frame in decoded], self.model
        placed, arrays = detectors.first.detect(pictures)
        start, located, batch = Timer.start(), None, Batch([], [])
        if arrays is not None:
            if model.gives != "objects":
                objects = whole_pictures(placed, model.labels, arrays, model.gives == "text")
                batch = Batch(decoded, _frames(decoded, objects))
            elif self._tracker:
                located = model.meaning.locate(placed, arrays)
            else:
                batch = self._batch(decoded, model.meaning.locate(placed, arrays))
            if batch.frames:
                self.timers["objects"].stop(start, len(decoded))
        if self._tracker or self._cascade:
            with self._turns.taken(number):
                if arrays is not None:
                    batch = self._in_order(decoded, located, batch)
        if self._cascade and batch.plan:
            self._cascade.run(batch.plan, pictures, detectors.crops)
        return batch

    def _batch(self, decoded: list[DecodedFrame], located: Located) -> Batch:
        frames = _frames(decoded, objects_of(located, self.model.labels))
        return Batch(decoded, frames, spelled=self._speller.spell(located) if self._speller else None)

    def _in_order(self, decoded: list[DecodedFrame], located: Located | None, batch: Batch) -> Batch:
        start, count = Timer.start(), len(decoded)
        pasts = [frame.camera.past or self._new_past(frame.camera) for frame in decoded]
        times_s = list(map(Past.advance, pasts, decoded))
        if self._tracker and self._zones and located:
            track_ids = self._tracker.update([past.tracks for past in pasts], times_s, located.found)
            start = self.timers["track"].stop(start, count)
            batch = self._batch(decoded, reported(located, track_ids, self._scores))
            start = self.timers["objects"].stop(start, count)
            if any(states := [past.zones for past in pasts]):
                self._zones.update(states, times_s, located.found, track_ids, batch.frames)
                self.timers["zones"].stop(start, count)
        if self._cascade:
            return batch._replace(plan=self._cascade.plan(batch.frames, [past.memories for past in pasts], times_s))
        return batch

    def _new_past(self, camera: Camera) -> Past:
        has_regions = self._zones and (camera.source.zones or camera.source.lines)
        zones = self._zones.new_camera(camera.source) if self._zones and has_regions else None
        camera.past = Past(self._tracker.new_camera(camera.source.resume.track_id) if self._tracker else None, zones)
        return camera.past

    def finish(self, batch: Batch) -> None:
        if self._cascade and batch.plan:
            start = Timer.start()
            self._cascade.finish(batch.plan, batch.frames)
            self.timers["votes"].stop(start, len(batch.frames))

    def abandon(self) -> None:
        """A batch will never take its turn, so none may wait for it."""
        self._turns.abandon()


def _frames(decoded: Sequence[DecodedFrame], objects: list[list[Detection]]) -> list[Frame]:
    """Their time is set when they are complete."""
    return [
        Frame(
            x.camera.name,
            x.number,
            x.pts_s,
            0.0,
            x.picture.format.width,
            x.picture.format.height,
            found,
            x.file,
            run=x.camera.run,
        )
        for x, found in zip(decoded, objects, strict=True)
    ]
