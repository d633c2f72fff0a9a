"""The pipeline that `Pipeline(ray=...)` gives: the same surface, with its cameras on Ray's workers."""

import atexit
import itertools
import logging
import os
import time
from collections import deque
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, cast

from msgspec import structs

from camloom.cluster.capacity import check_device, demand_for
from camloom.cluster.connection import connected, import_ray
from camloom.cluster.fleet import FAREWELL_S, Fleet
from camloom.cluster.messages import Started
from camloom.cluster.roster import Roster
from camloom.cluster.shipping import Packer
from camloom.config import Settings, named_sources
from camloom.errors import ArgumentError, CamloomError, ClusterError, OutputError
from camloom.ops._core import checks
from camloom.pipeline import CameraStats, Frame, Pipeline
from camloom.pipeline.arguments import inputs_of, open_server, read_arguments
from camloom.pipeline.health import Health
from camloom.pipeline.pipeline import POLL_S
from camloom.pipeline.results.decoding import frames_of
from camloom.pipeline.results.pixels import Snapshot
from camloom.pipeline.sinks import Sinks
from camloom.pipeline.sinks.names import CAMERA
from camloom.pipeline.stats import Ledger
from camloom.pipeline.zones import Zones, check_regions
from camloom.timing import Timer
from camloom.video.camera import Camera
from camloom.video.limits import MAX_CAMERAS, check_count
from camloom.video.source import Source

log = logging.getLogger("camloom")
_DESERTED_S = 300.0  # for which files wait for a node; live cameras wait for good
_UNSETTLED = 256  # removed cameras that the ledger may hold


class Engines(NamedTuple):
    """In place of the one engine."""

    text: str
    reason: str

    def __str__(self) -> str:
        return self.text


class Cluster(Pipeline):
    def __init__(self, model: Any = None, head: Any = None, *, cameras: Any = None, **settings: Any) -> None:
        model, chosen, sources = read_arguments(model, head, cameras, settings)
        self.settings, address = chosen, chosen.ray or "local"
        _check(chosen, sources)
        import_ray()
        # MQTT and video are the workers'. Making their sinks checks them, before any slow work.
        Sinks(structs.replace(chosen, sink=None))
        self._sinks = Sinks(structs.replace(chosen, video=None, mqtt=None, mqtt_send="all"))
        self._sinks.protect(inputs_of(sources.values(), model, chosen))
        self._sinks.has_other_readers |= bool(chosen.mqtt or chosen.video)
        self.user_code = self._sinks.user_code
        self._loop, self._ledger, self._roster = Timer(), Ledger(), Roster()
        self._removals = itertools.count(1)
        self._ready: deque[Frame] = deque()
        self._started_s: float | None = None
        self._stopping = self._closed = self._is_iterated = self._is_entered = self._has_failed = False
        parcel = Packer().pack(model, chosen)
        with ExitStack() as resources:
            server = open_server(chosen, resources)
            resources.callback(self._sinks.close)
            resources.enter_context(connected(address, show_prints=chosen.out != "-"))
            demand = demand_for(chosen.device, chosen.workers)
            self._fleet = Fleet(parcel, demand, chosen.workers is None, self._roster)
            resources.callback(self._fleet.close)
            check_count(len(sources), demand.workers * MAX_CAMERAS)
            self._fleet.start()
            self._engine, self._reason, (labels, class_count), _ = cast(Started, self._fleet.first)
            log.info("running %s", self.engine)
            self._zones = Zones(labels, 1, 0, 1, class_count) if chosen.track else None  # only to check with
            self._admit(sources)
            resources.callback(self._dismiss)
            self._sinks.start(self._cameras, None)
            self._serve(server, resources)
            self._resources = resources.pop_all()
        atexit.register(self.close)

    @property
    def engine(self) -> Engines:  # type: ignore[override]
        running = [member.engine for member in self._fleet.members.copy() if member.state == "running"]
        engines = "; ".join(dict.fromkeys(running or [self._engine]))
        return Engines(f"{len(running)} worker{'s' * (len(running) != 1)} with {engines}", self._reason)

    def add_worker(self) -> None:
        """One more, as soon as a node has room for it. Cameras move to it once it is warm."""
        with self._fleet.changed:
            self._fleet.wanted += 1

    def add_camera(self, name: str, source: str | int | os.PathLike[str], **options: Any) -> None:
        sources = named_sources({name: {"source": source, **options}}, defaults=self.settings)
        _check(self.settings, sources)
        self._sinks.protect(inputs_of(sources.values()))
        self._admit(sources)

    def _admit(self, sources: dict[str, Source]) -> None:
        check_regions(self._zones, sources)
        with self._fleet.changed:
            check_count(len(self._roster.cameras) + len(sources), self._fleet.wanted * MAX_CAMERAS)
            if self.settings.video and self.settings.overwrite:  # a disk may be shared, so every worker must know
                inputs = [
                    path for path in inputs_of(sources.values()) if path.suffix == Path(self.settings.video).suffix
                ]
                for member in self._fleet.members:
                    member.orders.spare += inputs
            for name, source in sources.items():
                if self._closed:
                    raise ArgumentError(f'camera "{name}" cannot be added, because the pipeline is closed')
                self._roster.add(name, source)

    def remove_camera(self, name: str) -> None:
        with self._fleet.changed:
            self._ledger.note([self._roster.named(name)])
            self._roster.remove(name)
            if next(self._removals) % _UNSETTLED == 0:
                self._ledger.read(self._cameras())

    def _cameras(self) -> list[Camera]:
        with self._fleet.changed:
            return list(self._roster.cameras.values())

    def stats(self) -> dict[str, CameraStats]:
        with self._fleet.changed:
            return {name: camera.stats() for name, camera in self._roster.cameras.items()}

    def health(self) -> Health:
        own = {name: timer.read() for name, timer in (self._sinks.timers | {"loop": self._loop}).items()}
        with self._fleet.changed:
            health = self._fleet.overview.health(self._fleet.members, own, self._ledger.read(self._cameras()).totals)
        hangs = [text for code in self.user_code if (text := code.hang()) and code.holds_up()]
        return replace(health, faults=health.faults + hangs, sinks=health.sinks | self._sinks.deliveries())

    def history(self, whole: bool = False) -> list[dict[str, float]]:
        with self._fleet.changed:
            return list(self._fleet.overview.history.whole if whole else self._fleet.overview.history.recent)

    def snapshot(self, name: str, width: int = 480) -> Future[Snapshot]:
        with self._fleet.changed:
            return self._roster.snapshot(name, checks.integer("width", width, 16, 4096))

    def _advance(self) -> bool:
        fleet, settings = self._fleet, self.settings
        self._started_s = self._started_s or time.monotonic()
        while not self._closed:
            with fleet.changed:
                fleet.is_started, fleet.wants_events = True, bool(settings.out or settings.sink or self._is_iterated)
                is_late = settings.duration and time.monotonic() - self._started_s >= settings.duration
                fleet.is_stopping |= bool(self._stopping or is_late)
                is_over = (
                    not fleet.members if fleet.is_stopping else not (self._roster.unfinished or settings.keep_open)
                )
                if is_over and not fleet.events:
                    break
                if fleet.deserted_s > _DESERTED_S and not (settings.keep_open or any(x.live for x in self._cameras())):
                    raise ClusterError(f"no node has had room for a worker for {_DESERTED_S:g} s; see ray status")
            if self._relay(self._is_iterated):
                return True
        if not self._closed:
            self._raise_workers_failure()
            self._raise_failures()
        return False

    def _raise_workers_failure(self) -> None:
        with self._fleet.changed:
            failure, self._fleet.failure = self._fleet.failure, None
            if self._closed and (shortfall := self._fleet.overview.take_shortfall()) and not self._has_failed:
                failure = failure or OutputError(shortfall)
            self._has_failed |= failure is not None
        if failure:
            raise failure

    def _relay(self, keep: bool) -> bool:
        """Pass the next reply's events on, if one comes soon."""
        fleet = self._fleet
        with fleet.changed:
            if not fleet.wait_for(lambda: fleet.events, POLL_S):
                return False
            member, lines = fleet.events.popleft()
            member.queued -= 1
        frames = frames_of(lines) if keep else []
        self._sinks.relay(lines, frames)
        self._ready += frames
        return True

    def _dismiss(self) -> None:
        """Let the workers complete their videos and messages. What they have processed still reaches the outputs."""
        fleet, deadline = self._fleet, time.monotonic() + FAREWELL_S
        with fleet.changed:
            fleet.is_stopping = True
        with suppress(CamloomError):  # the run has raised it already
            while (fleet.members or fleet.events) and not fleet.fault and time.monotonic() < deadline:
                self._relay(keep=False)
        self._raise_workers_failure()


def _check(settings: Settings, sources: dict[str, Source]) -> None:
    check_device(settings.device)
    if settings.video and CAMERA not in settings.video:
        raise ArgumentError(f"video is one mosaic, but pixels stay on their workers; put {CAMERA} into its name")
    for name in (name for name, source in sources.items() if source.kind == "webcam" and settings.ray != "local"):
        raise ArgumentError(f'camera "{name}" is a webcam, which no other node can open; stream it, or use ray local')
