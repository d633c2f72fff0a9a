"""A camera's state and frame account at one moment, and the sum of all accounts."""

import threading
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter

from camloom.video.camera import Camera, State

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
        account = received, *outcomes, received - sum(outcomes)
        identity = camera.state, camera.problem, camera.live, camera.video, camera.total
        zones = camera.past and camera.past.zones
        counts = zones.counts if zones else None
        return cls(*identity, *account, x.errors, x.reconnects, x.waiting, counts, camera.id)


def is_over(camera: Camera) -> bool:
    """It has ended, and every frame of it is settled. The batch that the sinks have in hand is not."""
    return camera.state in ("finished", "failed") and not CameraStats.of(camera).in_flight


class Ledger:
    """The sum of all cameras' accounts. A removed camera is let go once its last frame is settled."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._cameras: set[Camera] = set()
        self._settled: Counter[str] = Counter()

    def note(self, cameras: Iterable[Camera]) -> None:
        """Before one of them is removed, in case it came after the last reading."""
        with self._lock:
            self._cameras.update(cameras)

    def read(self, present: Iterable[Camera]) -> tuple[list[CameraStats], dict[str, int]]:
        """The present cameras' stats, and the totals."""
        with self._lock:
            stats = {camera: CameraStats.of(camera) for camera in present}
            self._cameras.update(stats)
            leaving = []
            for camera in self._cameras - stats.keys():
                over, account = is_over(camera), CameraStats.of(camera)
                if over:
                    self._cameras.remove(camera)
                    self._settled.update({name: getattr(account, name) for name in TOTALS})
                else:
                    leaving.append(account)
            accounts = [*stats.values(), *leaving]
            totals = {name: self._settled[name] + sum(map(attrgetter(name), accounts)) for name in TOTALS}
        return list(stats.values()), totals
