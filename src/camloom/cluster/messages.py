"""What the driver asks of a worker in one call, and what it gets back. A camera is known by its token."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from camloom.pipeline.health import Health
from camloom.pipeline.health.history import Sample
from camloom.pipeline.model.catalogue import Catalogue
from camloom.pipeline.stats import CameraStats
from camloom.video.source import Source


class Started(NamedTuple):
    engine: str
    reason: str
    catalogue: Catalogue
    log: list[tuple[int, str]]


@dataclass
class Orders:
    add: list[tuple[int, str, Source]] = field(default_factory=list)
    update: list[tuple[int, Source]] = field(default_factory=list)
    load: tuple[int, Any] | None = None  # the number of a swap, and a Bundle with its model
    install: bool | None = None  # whether that takes over, or is let go
    remove: list[int] = field(default_factory=list)
    snapshots: list[tuple[int, int]] = field(default_factory=list)  # with their widths
    spare: list[Path] = field(default_factory=list)  # the inputs of all workers, which no video may replace
    wants_events: bool = True  # without it, only the frames that have zone or line events
    has_room: bool = True  # without it, the worker keeps its results and only says how it is
    stop: bool = False


class Progress(NamedTuple):
    """How far a camera has come, as of the last of its events in this reply."""

    frame: int
    count: int  # type: ignore[assignment]  # of its frames in this reply
    regular: int
    next_id: int
    counts: Any
    live: bool = False  # a URL may turn out to be a recording


class Status(NamedTuple):
    health: Health
    sample: Sample  # the latest of its history
    cameras: dict[int, tuple[CameraStats, float]]  # with each source's frames a second


@dataclass
class Reply:
    events: bytes = b""  # JSON Lines
    progress: dict[int, Progress] = field(default_factory=dict)
    left: dict[int, CameraStats] = field(default_factory=dict)  # cameras whose last event has been given
    snapshots: dict[int, tuple[bytes, Any, bytes]] = field(default_factory=dict)  # a JPEG, its placement, its event
    log: list[tuple[int, str]] = field(default_factory=list)
    status: Status | None = None  # once a second
    loaded: tuple[int, Started | str] | None = None  # a swap's number, and its model or why that cannot serve
    ended: bool = False
    error: str | None = None  # that ended it
    is_fatal: bool = False  # results cannot be written, which another worker would not mend
