"""What runs a pipeline, on this machine or on Ray, and what it makes of its arguments."""

import os
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from camloom.config import Settings, model_and_settings, named_sources
from camloom.errors import ArgumentError, SourceError
from camloom.heads.labels import Labels
from camloom.pipeline.health import Health
from camloom.pipeline.health.history import History
from camloom.pipeline.results import Frame
from camloom.pipeline.results.pixels import Snapshot
from camloom.pipeline.sinks import Sinks
from camloom.pipeline.stats import CameraStats, Census, Totals
from camloom.runtime import checks
from camloom.timing import Timer
from camloom.video.camera import Camera
from camloom.video.source import Source

POLL_S = 0.1  # how soon a stop, the end of the duration or the end of the files is noticed


class Runner(ABC):
    """`Pipeline` says what its methods do."""

    engine: Any
    labels: Labels | None = None

    def __init__(self, settings: Settings, sinks: Sinks) -> None:
        self.settings, self.user_code, self.stopping = settings, sinks.user_code, False
        self._sinks, self._loop, self._totals, self._resources = sinks, Timer(), Totals(), ExitStack()
        self._ready: deque[Frame] = deque()  # published, and yet to be iterated over
        self._raised: set[int] = set()  # the ids of cameras whose failures have been raised
        self._started_s: float | None = None
        self._is_closed = self._is_iterated = False

    @abstractmethod
    def cameras(self) -> list[Camera]: ...

    @abstractmethod
    def remove_camera(self, name: str) -> None: ...

    @abstractmethod
    def health(self) -> Health: ...

    @abstractmethod
    def _add(self, sources: dict[str, Source]) -> None: ...

    @abstractmethod
    def _advance(self) -> bool:
        """Wait for the next results and publish them. False at the end."""

    @abstractmethod
    def _snapshot(self, name: str, width: int) -> Future[Snapshot]: ...

    @abstractmethod
    def _history(self) -> History: ...

    def add_camera(self, name: str, source: str | int | os.PathLike[str], **options: Any) -> None:
        sources = named_sources({name: {"source": source, **options}}, defaults=self.settings)
        self._sinks.protect(inputs_of(sources.values()))
        self._add(sources)

    def add_worker(self) -> None:
        raise ArgumentError("a worker cannot be added, because the pipeline is not on Ray; set its ray")

    def wait_compiled(self) -> None:  # noqa: B027
        pass

    def stats(self) -> dict[str, CameraStats]:
        return {camera.name: CameraStats.of(camera) for camera in self.cameras()}

    def history(self, whole: bool = False) -> list[dict[str, float]]:
        return list(self._history().whole if whole else self._history().recent)

    def snapshot(self, name: str, width: int = 480) -> Future[Snapshot]:
        return self._snapshot(name, checks.integer("width", width, 16, 4096))

    def frames(self) -> Iterator[Frame]:
        self._sinks.has_other_readers = self._is_iterated = True
        while self._ready or self._advance():
            start, count = self._loop.start(), len(self._ready)
            while self._ready:
                yield self._ready.popleft()
            self._loop.stop(start, count)

    def run(self) -> None:
        self._is_iterated = False
        self._ready.clear()
        while self._advance():
            pass

    def pause(self) -> bool:
        """Let go of the outputs until the next results. False if only `close` can complete them."""
        return self._is_closed or self._sinks.pause()

    def close(self) -> None:
        self._is_closed = True
        self._resources.close()

    def _is_ending(self) -> bool:
        duration = self.settings.duration
        return bool(self.stopping or (duration and time.monotonic() - (self._started_s or 0) >= duration))

    def _census(self) -> Census:
        return self._totals.read(self.cameras())

    def _raise_failures(self) -> None:
        failed = [camera for camera in self.cameras() if camera.connection.state == "failed"]
        fresh, self._raised = [x for x in failed if x.id not in self._raised], {camera.id for camera in failed}
        if fresh:
            first = fresh[0]
            origin = f' ("{os.fsdecode(first.source.locations[0])}")' if first.source.kind == "video" else ""
            others = f"; {len(fresh) - 1} more failed too" if len(fresh) > 1 else ""
            raise SourceError(f'camera "{first.name}"{origin} failed: {first.connection.problem}{others}')


def read_arguments(
    model: Any, head: Any, cameras: Any, values: Mapping[str, Any]
) -> tuple[Any, Settings, dict[str, Source]]:
    """The model, the settings and the cameras' sources. What needs tracks turns them on."""
    model, settings = model_and_settings(model, {"head": head, **values})
    sources = {} if cameras is None else named_sources(cameras, defaults=settings)
    has_regions = settings.zones or settings.lines or any(x.zones or x.lines for x in sources.values())
    if has_regions or settings.track_score or settings.track_memory:
        settings = replace(settings, track=True)
    return model, settings, sources


def inputs_of(sources: Iterable[Source], model: Any = None, settings: Settings | None = None) -> Iterator[Path]:
    """The files that no output may replace."""
    files = [model]
    if settings:
        files += [settings.labels, settings.font]
        files += [file for each in settings.crop_models for file in (each.model, each.settings.get("labels"))]
    yield from (Path(file) for file in files if isinstance(file, str | os.PathLike))
    yield from (Path(os.fsdecode(place)) for source in sources if not source.live for place in source.locations)
