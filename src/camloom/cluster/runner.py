"""The runner of `Pipeline(ray=...)`, with its cameras on Ray's workers."""

import itertools
import logging
import time
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, cast

from camloom.cluster.assignments import Assignments
from camloom.cluster.bundle import Packer
from camloom.cluster.connection import connected, import_ray
from camloom.cluster.messages import Started
from camloom.cluster.placement import check_device, demand_for
from camloom.cluster.scheduler import FAREWELL_S, Scheduler
from camloom.config import Settings
from camloom.errors import ArgumentError, CamloomError, ClusterError, OutputError
from camloom.pipeline.health import Health
from camloom.pipeline.health.history import History
from camloom.pipeline.model.catalogue import Catalogue
from camloom.pipeline.results.decoding import frames_of
from camloom.pipeline.results.pixels import Snapshot
from camloom.pipeline.runner import POLL_S, Runner, inputs_of
from camloom.pipeline.sinks import Sinks
from camloom.pipeline.sinks.names import CAMERA
from camloom.pipeline.stats import CameraStats
from camloom.pipeline.zones import Zones, check_sources
from camloom.video.camera import Camera
from camloom.video.limits import MAX_CAMERAS, camera_named, check_count
from camloom.video.source import Source

log = logging.getLogger("camloom")
_DESERTED_S = 300.0  # for which files wait for a node; live cameras wait for good
_UNSETTLED = 256  # removed cameras that the totals may hold


class Engines(NamedTuple):
    """In place of the one engine."""

    text: str
    reason: str

    def __str__(self) -> str:
        return self.text


class ClusterRunner(Runner):
    def __init__(self, model: Any, settings: Settings, sources: dict[str, Source]) -> None:
        address = settings.ray or "local"
        _check(settings, sources)
        import_ray()
        # MQTT, video and clips are the workers'. Making their sinks checks them, before any slow work.
        Sinks(replace(settings, sink=None))
        super().__init__(
            settings, Sinks(replace(settings, video=None, record=None, mqtt=None, mqtt_send="all")), sources
        )
        self._sinks.protect(inputs_of(sources.values(), model, settings))
        self._sinks.has_other_readers |= bool(settings.mqtt or settings.video or settings.record)
        self._assignments, self._removals, self._has_failed = Assignments(), itertools.count(1), False
        self.model, bundle = model, Packer().pack(model, settings)
        with ExitStack() as resources:
            resources.callback(self._sinks.close)
            resources.enter_context(connected(address, show_prints=settings.out != "-"))
            demand = demand_for(settings.device, settings.workers)
            self._scheduler = Scheduler(bundle, demand, settings.workers is None, self._assignments)
            resources.callback(self._scheduler.close)
            check_count(len(sources), demand.workers * MAX_CAMERAS)
            self._scheduler.start()
            self._accept(cast(Started, self._scheduler.first))
            log.info("running %s", self.engine)
            self._sinks.start(self.cameras, None)
            self._add(self._completed(sources))
            resources.callback(self._dismiss)
            self._resources = resources.pop_all()

    @property
    def engine(self) -> Engines:
        running = [member.engine for member in self._scheduler.members.copy() if member.state == "running"]
        engines = "; ".join(dict.fromkeys(running or [self._engine]))
        return Engines(f"{len(running)} worker{'s' * (len(running) != 1)} with {engines}", self._reason)

    def _accept(self, started: Started) -> None:
        """A model, unless a camera names a class that it lacks."""
        self._check_for(started.catalogue, {camera.name: camera.source for camera in self.cameras()})
        self._engine, self._reason, self.catalogue, _ = started

    def _check_for(self, catalogue: Catalogue, sources: dict[str, Source]) -> None:
        check_sources(catalogue, Zones(catalogue, 1, 0, 1) if self.settings.track else None, sources)

    def _check(self, sources: dict[str, Source]) -> None:
        _check(self.settings, sources)
        self._check_for(self.catalogue, sources)

    def _swap(self, model: Any, settings: Settings) -> None:
        self._scheduler.swap(Packer().pack(model, settings), self._changing, self._accept)

    def _update(self, name: str, source: Source) -> None:
        self._check({name: source})
        with self._scheduler.changed:
            (camera := camera_named(self._assignments.cameras, name)).source = source
            if camera.member:
                camera.member.orders.update.append((camera.id, source))

    def add_worker(self) -> None:
        with self._scheduler.changed:
            self._scheduler.wanted += 1

    def _add(self, sources: dict[str, Source]) -> None:
        self._check(sources)
        with self._scheduler.changed:
            check_count(len(self._assignments.cameras) + len(sources), self._scheduler.wanted * MAX_CAMERAS)
            if self.settings.video and self.settings.overwrite:  # a disk may be shared, so every worker must know
                inputs = [
                    path for path in inputs_of(sources.values()) if path.suffix == Path(self.settings.video).suffix
                ]
                for member in self._scheduler.members:
                    member.orders.spare += inputs
            for name, source in sources.items():
                if self._is_closed:
                    raise ArgumentError(f'camera "{name}" cannot be added, because the pipeline is closed')
                self._assignments.add(name, source)

    def remove_camera(self, name: str) -> None:
        with self._scheduler.changed:
            self._totals.note([camera_named(self._assignments.cameras, name)])
            self._assignments.remove(name)
            if next(self._removals) % _UNSETTLED == 0:
                self._totals.read(self.cameras())

    def cameras(self) -> list[Camera]:
        with self._scheduler.changed:
            return list(self._assignments.cameras.values())

    def stats(self) -> dict[str, CameraStats]:
        with self._scheduler.changed:
            return {name: camera.stats() for name, camera in self._assignments.cameras.items()}

    def health(self) -> Health:
        own = {name: timer.read() for name, timer in (self._sinks.timers | {"loop": self._loop}).items()}
        with self._scheduler.changed:
            health = self._scheduler.overview.health(
                self._scheduler.members, own, self._totals.read(self.cameras()).totals
            )
        hangs = [text for code in self.user_code if (text := code.hang()) and code.holds_up()]
        return replace(health, faults=health.faults + hangs, sinks=health.sinks | self._sinks.deliveries())

    def _history(self) -> History:
        return self._scheduler.overview.history

    def _snapshot(self, name: str, width: int) -> Future[Snapshot]:
        with self._scheduler.changed:
            return self._assignments.snapshot(name, width)

    def _advance(self) -> bool:
        scheduler, settings = self._scheduler, self.settings
        self._started_s = self._started_s or time.monotonic()
        while not self._is_closed:
            with scheduler.changed:
                scheduler.is_started, scheduler.wants_events = (
                    True,
                    bool(settings.out or settings.sink or self._is_iterated),
                )
                scheduler.is_stopping |= self._is_ending()
                is_over = (
                    not scheduler.members
                    if scheduler.is_stopping
                    else not (self._assignments.unfinished or self.stays_open)
                )
                if is_over and not scheduler.events:
                    break
                if scheduler.deserted_s > _DESERTED_S and not (self.stays_open or any(x.live for x in self.cameras())):
                    raise ClusterError(f"no node has had room for a worker for {_DESERTED_S:g} s; see ray status")
            if self._relay(self._is_iterated):
                return True
        if not self._is_closed:
            self._raise_workers_failure()
            self._raise_failures()
        return False

    def _raise_workers_failure(self) -> None:
        with self._scheduler.changed:
            failure, self._scheduler.failure = self._scheduler.failure, None
            if self._is_closed and (shortfall := self._scheduler.overview.take_shortfall()) and not self._has_failed:
                failure = failure or OutputError(shortfall)
            self._has_failed |= failure is not None
        if failure:
            raise failure

    def _relay(self, keep: bool) -> bool:
        """Pass the next reply's events on, if one comes soon."""
        scheduler = self._scheduler
        with scheduler.changed:
            if not scheduler.wait_for(lambda: scheduler.events, POLL_S):
                return False
            member, lines = scheduler.events.popleft()
            member.queued -= 1
        self._sinks.relay(lines)
        self._ready += frames_of(lines) if keep else []
        return True

    def close(self) -> None:
        with self._scheduler.changed:
            self._scheduler.is_stopping = True  # which ends a swap that waits for workers
        super().close()

    def _dismiss(self) -> None:
        """Let the workers complete their videos and messages. What they have processed still reaches the outputs."""
        scheduler, deadline = self._scheduler, time.monotonic() + FAREWELL_S
        with scheduler.changed:
            scheduler.is_stopping = True
        with suppress(CamloomError):  # the run has raised it already
            while (scheduler.members or scheduler.events) and not scheduler.fault and time.monotonic() < deadline:
                self._relay(keep=False)
        self._raise_workers_failure()


def _check(settings: Settings, sources: dict[str, Source]) -> None:
    check_device(settings.device)
    if settings.video and CAMERA not in settings.video:
        raise ArgumentError(f"video is one mosaic, but pixels stay on their workers; put {CAMERA} into its name")
    for name in (name for name, source in sources.items() if source.kind == "webcam" and settings.ray != "local"):
        raise ArgumentError(f'camera "{name}" is a webcam, which no other node can open; stream it, or use ray local')
