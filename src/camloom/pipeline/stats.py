"""A camera's state and counters at one moment, and the sums over all cameras."""

import threading
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from camloom.video.camera import COUNTERS, Camera, Counters, State

TOTALS = ("received", "processed", "skipped", "dropped", "errors", "reconnects")


@dataclass(frozen=True)
class CameraStats:
    """received = processed + skipped + dropped + in_flight."""

    state: State
    problem: str | None
    live: bool
    video: str
    total: int | None
    received: int
    processed: int
    skipped: int
    dropped: int
    in_flight: int
    errors: int
    reconnects: int
    waiting: int = 0  # of those in flight, the frames that are decoded and wait for the model
    counts: dict[str, dict[str, int]] | None = None  # of its zones and lines, from its first frame on
    id: int = 0  # tells it from an earlier camera of the same name
    # On Ray:
    worker: str | None = None
    moves: int = 0  # from one worker to another
    gap_s: float = 0.0  # for which those have kept it from giving frames

    @classmethod
    def of(cls, camera: Camera) -> "CameraStats":
        x = camera.counters
        # `received` is read last, so that a frame that moves on meanwhile cannot make `in_flight` negative.
        outcomes = x.processed, x.skipped + x.unread, x.shed + x.displaced + x.superseded
        received = x.received
        counted = received, *outcomes, received - sum(outcomes)
        identity = (
            camera.connection.state,
            camera.connection.problem,
            camera.live,
            camera.connection.video,
            camera.connection.total,
        )
        zones = camera.past and camera.past.zones
        counts = zones.counts if zones else None
        return cls(*identity, *counted, x.errors, x.reconnects, x.waiting, counts, camera.id)


def is_over(camera: Camera) -> bool:
    """It has ended, and every frame of it is settled. The batch that the sinks have in hand is not."""
    return camera.connection.state in ("finished", "failed") and not CameraStats.of(camera).in_flight


class Census(NamedTuple):
    totals: dict[str, int]  # of all cameras, removed ones too
    cameras: int
    running: int
    in_flight: int
    waiting: int


class Totals:
    """The sums of all cameras' counters. A removed camera is let go once its last frame is settled."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._cameras: set[Camera] = set()
        self._settled: Counter[str] = Counter()

    def note(self, cameras: Iterable[Camera]) -> None:
        """Before one of them is removed, in case it came after the last reading."""
        with self._lock:
            self._cameras.update(cameras)

    def read(self, present: Iterable[Camera]) -> Census:
        """Without Python for each camera, since there may be thousands, and every frame waits meanwhile."""
        with self._lock:
            self._cameras.update(present := list(present))
            over = list(filter(is_over, self._cameras.difference(present)))
            if over:
                self._cameras.difference_update(over)
                self._settled.update(_sums(over)[0])
            totals, waiting = _sums(self._cameras)
            totals = {name: count + self._settled[name] for name, count in totals.items()}
        in_flight = totals["received"] - totals["processed"] - totals["skipped"] - totals["dropped"]
        running = list(map(attrgetter("connection.state"), present)).count("running")
        return Census(totals, len(present), running, max(in_flight, 0), waiting)


def _sums(cameras: Iterable[Camera]) -> tuple[dict[str, int], int]:
    """By the names in TOTALS, and the frames that wait."""
    rows = np.frombuffer(b"".join(map(attrgetter("counters"), cameras)), np.int64).reshape(-1, COUNTERS.itemsize // 8)
    x = Counters(*rows.sum(0).tolist())
    sums = x.received, x.processed, x.skipped + x.unread, x.shed + x.displaced + x.superseded, x.errors, x.reconnects
    return dict(zip(TOTALS, sums, strict=True)), x.waiting
