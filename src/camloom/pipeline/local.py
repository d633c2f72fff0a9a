"""A pipeline on this machine. A frame's way reads from top to bottom.

camera set -> batcher -> workers (model, tracks, zones, crop models) -> probes -> sinks -> the user's loop
"""

import gc
import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

from camloom.config import Settings
from camloom.engine import Engine
from camloom.errors import ArgumentError, DeviceError
from camloom.pipeline.execution.stages import Stages
from camloom.pipeline.execution.workers import Workers
from camloom.pipeline.health import Health, Monitor
from camloom.pipeline.health.history import History
from camloom.pipeline.hooks.probes import Probes
from camloom.pipeline.model.catalogue import Catalogue
from camloom.pipeline.model.loading import Models
from camloom.pipeline.precompile import Precompiler
from camloom.pipeline.results.batch import Batch
from camloom.pipeline.results.pixels import Pixels, Snapshot
from camloom.pipeline.runner import POLL_S, Runner, has_regions, inputs_of
from camloom.pipeline.sinks import Sinks
from camloom.pipeline.sinks.record.clips import LAG_S
from camloom.pipeline.stats import CameraStats
from camloom.video.batcher import Batcher
from camloom.video.camera import Camera
from camloom.video.camera_set import CameraSet
from camloom.video.frames import PROCESSED, UNREAD
from camloom.video.limits import check_count
from camloom.video.source import Source

log = logging.getLogger("camloom")


class Candidate(NamedTuple):
    engine: Engine
    catalogue: Catalogue
    install: Callable[[], None]


@contextmanager
def _starting(settings: Settings, sources: dict[str, Source]) -> Iterator[None]:
    """Loading makes millions of objects that stay, which the garbage collector would walk again and again."""
    is_on_cpu = settings.device == "cpu" or not Path("/dev/nvidiactl").exists()  # a guess, without importing CuPy
    tags = compress(("track", "zones"), (settings.track, has_regions(settings, sources)))
    with closing(Precompiler("cpu" if is_on_cpu else "gpu", *tags)), ExitStack() as undo:
        if gc.isenabled():
            gc.disable()
            undo.callback(gc.enable)
        yield


class LocalRunner(Runner):
    def __init__(self, model: Any, settings: Settings, sources: dict[str, Source]) -> None:
        check_count(len(sources))
        super().__init__(settings, Sinks(settings), sources)
        self._sinks.protect(inputs_of(sources.values(), model, settings))
        self._probes = Probes(settings)
        with ExitStack() as resources, _starting(settings, sources):
            self._models = models = Models(model, settings, resources)
            resources.callback(lambda: self._models.first_resources.close())
            self._stages = Stages(models, settings)
            self._stages.check(self._completed(sources), settings)
            self.model, self.catalogue = model, self._stages.catalogue
            self.engine, self.labels = models.build(), models.first.labels
            resources.callback(self._probes.close)
            resources.callback(self._sinks.close)
            gpu = self.engine.gpu
            self._batcher = batcher = Batcher(self.engine.batch.max, settings.batch_wait_ms / 1000)
            # A frame that a camera has counted towards max_frames must come out.
            self._workers = Workers(self._stages, batcher, may_thin=settings.max_frames is None)
            buffer_s = settings.record and settings.record.before + LAG_S
            self._camera_set = CameraSet(
                batcher, gpu, settings.decode_threads, settings.max_frames, self._workers.fail, buffer_s
            )
            resources.callback(self._skip_the_rest)
            resources.callback(self._camera_set.close)
            if self._sinks.recorder:
                resources.callback(self._sinks.recorder.close)
            resources.callback(self._workers.close)
            self._pixels = resources.enter_context(closing(Pixels(gpu)))
            if settings.serve or settings.record:
                self._pixels.warm_up()
            self.user_code = [*self._stages.user_code, *self._probes.code, *self._sinks.user_code]
            self._monitor = resources.enter_context(closing(self._new_monitor()))
            if gpu is not None:
                # A full collection would walk all of PyTorch's objects, and stop every camera for half a second.
                gc.collect()
                gc.freeze()
                resources.callback(gc.unfreeze)
            self._sinks.start(self.cameras, gpu)
            self._add(self._completed(sources))
            self._resources = resources.pop_all()

    def _add(self, sources: dict[str, Source]) -> None:
        check_count(len(self._camera_set) + len(sources))
        self._check(sources)
        for name, source in sources.items():
            self._camera_set.add(name, source)

    def _check(self, sources: dict[str, Source]) -> None:
        """The first zone or line turns tracking on."""
        if not self.settings.track and has_regions(self.settings, sources):
            settings = replace(self.settings, track=True)
            self._workers.prepare(stages := self._new_stages(self._models, settings, sources))
            self._workers.replace(stages)
            self._stages, self.settings = stages, settings
        self._stages.check(sources)

    def _update(self, name: str, source: Source) -> None:
        self._check({name: source})
        (camera := self._camera_set.named(name)).source = source
        self._stages.renew(camera)

    def _swap(self, model: Any, settings: Settings) -> None:
        with self.loaded(model, settings) as candidate:
            candidate.install()

    @contextmanager
    def loaded(self, model: Any, settings: Settings) -> Iterator[Candidate]:
        """A new first model, checked and tried. It is let go again unless it is installed."""
        with ExitStack() as resources:
            models = Models(model, replace(settings, device=self.engine.device), resources, self._models)
            stages = self._new_stages(models, settings, {})
            if (engine := models.build()).gpu != self.engine.gpu:
                raise DeviceError(f"it is on {engine.device} and the frames are on {self.engine.device}")
            engine.wait()  # the slower stand-in might not keep up
            self._workers.prepare(stages)

            def install() -> None:
                with self._changing:
                    if settings.track != self.settings.track:
                        raise ArgumentError("tracking was turned on while the model was loaded; swap it again")
                    stages.check({camera.name: camera.source for camera in self.cameras()})
                    self._workers.replace(stages)
                    old, self._models, self._stages = self._models, models, stages
                    self.engine, self.labels, self.catalogue = engine, models.first.labels, stages.catalogue
                resources.pop_all()
                old.first_resources.close()
                log.info("the new model has taken over")

            yield Candidate(engine, stages.catalogue, install)

    def _new_stages(self, models: Models, settings: Settings, more: dict[str, Source]) -> Stages:
        stages = Stages(models, settings)
        stages.check({camera.name: camera.source for camera in self.cameras()} | more, settings)
        return stages

    def _advance(self) -> bool:
        self._pixels.take_back()
        if self._started_s is None and not self._is_closed:
            self._started_s = time.monotonic()
            self._workers.start()
            self._monitor.start()
        while not self._is_closed:
            if is_ending := self._is_ending():
                self._batcher.close()
            if self._is_through(is_ending):
                self._sinks.complete_videos()
                self._raise_failures()
                break
            if batch := self._workers.next(POLL_S):
                self._publish(batch)
                return True
            self._idle()
        return False

    def _is_through(self, is_ending: bool) -> bool:
        """A hold is looked at again afterwards, since it is taken before the camera that it is for is removed."""
        return (is_ending or not self.stays_open) and self._workers.drained and (is_ending or not self.stays_open)

    def _publish(self, batch: Batch) -> bool:
        """False if a probe raised, and the frames are skipped."""
        self._pixels.lend(batch)
        if not self._probes.run(batch, self._stages.labels):
            batch.decoded.count_as(UNREAD)
            return False
        self._sinks.write(batch)
        batch.decoded.count_as(PROCESSED)
        if (arrived_s := batch.decoded.rows["arrived_s"]).any():
            self._monitor.latency.count(time.monotonic() - arrived_s[arrived_s > 0])
        self._pixels.serve()
        if self._is_iterated:
            self._ready += batch.frames
        return True

    def _idle(self) -> None:
        self._sinks.idle()

    def _skip_the_rest(self) -> None:
        for camera in self.cameras():
            camera.counters.skipped += CameraStats.of(camera).in_flight

    def cameras(self) -> list[Camera]:
        return self._camera_set.cameras

    def remove_camera(self, name: str) -> None:
        self._totals.note([camera := self._camera_set.named(name)])
        self._camera_set.remove(name)
        self._pixels.forget(camera)

    def _snapshot(self, name: str, width: int) -> Future[Snapshot]:
        future = self._pixels.request(camera := self._camera_set.named(name), width)
        if self._camera_set.get(name) is not camera:  # it was removed meanwhile
            self._pixels.forget(camera)
        return future

    def wait_compiled(self) -> None:
        for model in self._stages.models:
            model.engine.wait()

    def health(self) -> Health:
        return self._monitor.read()

    def _history(self) -> History:
        return self._monitor.history

    def _new_monitor(self) -> Monitor:
        timers = {"decode": self._batcher.decoding, **self._stages.timers}
        timers |= {probe.stage: probe.timer for probe in self._probes.code} | self._sinks.timers | {"loop": self._loop}
        sources = self._census, self._camera_set.readers, self._sinks.deliveries
        return Monitor(self.engine.gpu, timers, self.user_code, *sources)
