"""What runs a pipeline, on this machine or on Ray, and what it makes of its arguments."""

import os
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import structs

from camloom.config import Settings, model_and_settings, named_sources
from camloom.config.cameras import changed
from camloom.config.settings import convert
from camloom.config.state import state_folder
from camloom.errors import ArgumentError, SourceError, unknown_key
from camloom.heads.labels import Labels
from camloom.pipeline.health import Health
from camloom.pipeline.health.history import History
from camloom.pipeline.model.catalogue import Catalogue
from camloom.pipeline.results import Frame
from camloom.pipeline.results.pixels import Snapshot
from camloom.pipeline.sinks import Sinks
from camloom.pipeline.sinks.tables.ledger import Ledger
from camloom.pipeline.stats import CameraStats, Census, Totals
from camloom.runtime import checks
from camloom.settings import CROP, INHERITED, SETTINGS, keys_for
from camloom.timing import Timer
from camloom.video.camera import Camera
from camloom.video.limits import camera_named
from camloom.video.source import Source

POLL_S = 0.1  # how soon a stop, the end of the duration or the end of the files is noticed
LIVE_KEYS = ("zones", "lines", "classes", "score", "region", "tile", "models")  # change without a reconnect
MODEL_KEYS = tuple(key for key in keys_for(CROP, INHERITED) if key not in ("nvinfer", "max_detections", "batch"))


class Runner(ABC):
    """`Pipeline` says what its methods do."""

    engine: Any
    model: Any  # as it was given
    catalogue: Catalogue
    is_held = False  # open, while cameras are paused or changed over the API
    labels: Labels | None = None

    def __init__(self, settings: Settings, sinks: Sinks, sources: Mapping[str, Source]) -> None:
        """`sources` are the cameras that it starts with."""
        named = {name for source in sources.values() for name in source.models}
        self._usual_models = tuple(each.name for each in settings.models if each.name not in named)
        # Without a state setting, another command that merely uses the same port must not get this one's state.
        self._identity = repr(("serve", settings.serve, os.path.realpath(os.curdir), sorted(sources)))
        self.ledger = sinks.ledger = Ledger(self.state_folder) if self._keeps_history(settings) else None
        self._changing, self._swapping = threading.RLock(), threading.Lock()  # the cameras; the model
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
    def _check(self, sources: dict[str, Source]) -> None: ...

    @abstractmethod
    def _update(self, name: str, source: Source) -> None:
        """It differs from the camera's only in LIVE_KEYS."""

    @abstractmethod
    def _swap(self, model: Any, settings: Settings) -> None: ...

    @abstractmethod
    def _advance(self) -> bool:
        """Wait for the next results and publish them. False at the end."""

    @abstractmethod
    def _snapshot(self, name: str, width: int) -> Future[Snapshot]: ...

    @abstractmethod
    def _history(self) -> History: ...

    def add_camera(self, name: str, source: str | int | os.PathLike[str] | Source, **options: Any) -> None:
        sources = named_sources({name: {"source": source, **options}}, defaults=self.settings)
        self._sinks.protect(inputs_of(sources.values()))
        with self._changing:
            self._add(self._completed(sources))

    def update_camera(self, name: str, **options: Any) -> None:
        if strange := options.keys() - LIVE_KEYS:
            keys = ", ".join(LIVE_KEYS)
            raise ArgumentError(f"{min(strange)} cannot change while a camera runs, as {keys} can; add it anew")
        with self._changing:
            camera = camera_named({camera.name: camera for camera in self.cameras()}, name)
            source = changed(name, camera.source, options, self.settings)
            if problem := camera.connection.size and source.misfit(*camera.connection.size):
                raise ArgumentError(f'camera "{name}": {problem}')
            self._update(name, self._completed({name: source}, is_new=False)[name])

    def check_camera(self, name: str, source: Source) -> None:
        """Raises what adding it would, but for its name's being taken."""
        with self._changing:
            self._check(self._completed({name: source}, is_new=False))

    def _completed(self, sources: Mapping[str, Source], is_new: bool = True) -> dict[str, Source]:
        """With the models that no camera has claimed, and the counts that were kept."""
        completed = {}
        for name, source in sources.items():
            whole = source if "models" in source.own else structs.replace(source, models=self._usual_models)
            completed[name] = self.ledger.resumed(name, whole, is_new) if self.ledger else whole
        return completed

    def swap_model(self, model: Any, **settings: Any) -> None:
        if strange := settings.keys() - MODEL_KEYS:
            raise ArgumentError(unknown_key(min(strange), MODEL_KEYS))
        if not self._swapping.acquire(blocking=False):
            raise ArgumentError("another model is being loaded; wait for that")
        try:
            if self._is_closed:
                raise ArgumentError("the model cannot be swapped, because the pipeline is closed")
            given = {key: convert(key, value) for key, value in settings.items()}
            defaults = {key: SETTINGS[key].default for key, value in given.items() if value is None}
            self._swap(model, chosen := replace(self.settings, **given | defaults))
            self.model, self.settings = model, chosen
        finally:
            self._swapping.release()

    def _keeps_history(self, settings: Settings) -> bool:
        return bool(settings.state or settings.serve)

    def state_folder(self) -> Path:
        return state_folder(self.settings, self._identity)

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
        with self._swapping:
            self._is_closed = True
        self._resources.close()

    @property
    def stays_open(self) -> bool:
        """When no camera is left."""
        return self.settings.keep_open or self.is_held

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
    if has_regions(settings, sources) or settings.track_score or settings.track_memory:
        settings = replace(settings, track=True)
    return model, settings, sources


def has_regions(settings: Settings, sources: Mapping[str, Source]) -> bool:
    return bool(settings.zones or settings.lines or any(x.zones or x.lines for x in sources.values()))


def inputs_of(sources: Iterable[Source], model: Any = None, settings: Settings | None = None) -> Iterator[Path]:
    """The files that no output may replace."""
    files = [model]
    if settings:
        files += [settings.labels, settings.font]
        files += [
            file
            for each in (*settings.models, *settings.crop_models)
            for file in (each.model, each.settings.get("labels"))
        ]
    yield from (Path(file) for file in files if isinstance(file, str | os.PathLike))
    yield from (Path(os.fsdecode(place)) for source in sources if not source.live for place in source.locations)
