"""The buffer between a pipeline and a sink that has a thread of its own."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from camloom.errors import without_secrets
from camloom.pipeline.sinks.delivery import Delivery

log = logging.getLogger("camloom")
MAX_BYTES = 32 << 20
FLUSH_S = 3.0  # how long the end of a run waits for a sink that is behind
_BOOKKEEPING_BYTES = 200  # the Python objects around a payload
_LOG_EVERY_S = 60.0
_POLL_S = 0.05


@dataclass(eq=False, slots=True)
class Parcel:
    payload: bytes
    frames: int = 1
    topic: str = ""
    failures: int = 0

    @property
    def size(self) -> int:
        return len(self.payload) + len(self.topic) + _BOOKKEEPING_BYTES


class Outbox:
    """A parcel is put, taken, and then settled or given back. It counts against MAX_BYTES until it is settled.

    When there is no room, the oldest parcels that have not been taken are lost.
    """

    def __init__(self, title: str) -> None:
        self.problem: str | None = None  # set by the sink's thread
        self.closed = threading.Event()
        self._title = title
        self._changed = threading.Condition()
        self._queue: deque[Parcel] = deque()
        self._parcels = self._bytes = 0  # with those that are taken
        self._sent = self._lost = self._waiting = 0
        self._logged_s = -float("inf")

    def put(self, parcels: Iterable[Parcel]) -> None:
        """Never waits."""
        with self._changed:
            before = self._lost
            for parcel in parcels:
                if self.closed.is_set() or parcel.size > MAX_BYTES:
                    self._lost += parcel.frames
                    continue
                self._queue.append(parcel)
                self._count(parcel, 1)
                while self._bytes > MAX_BYTES:
                    self._count(oldest := self._queue.popleft(), -1)
                    self._lost += oldest.frames
            overflowed = self._lost > before
            self._changed.notify_all()
        if overflowed:
            self._report(f"its buffer of {MAX_BYTES / 2**20:g} MiB is full ({self.problem or 'it is too slow'})")

    def lose(self, frames: int, why: str) -> None:
        """Count frames that could not even be packed."""
        with self._changed:
            self._lost += frames
        self._report(why)

    def wait(self, backlog: int, worth_it: Callable[[], bool]) -> None:
        """Until no more than `backlog` parcels and half of the buffer are unsettled, or it stops being worth it."""

        def ready() -> bool:
            return self._parcels <= backlog and self._bytes <= MAX_BYTES // 2

        while not ready() and worth_it():
            with self._changed:
                self._changed.wait_for(ready, _POLL_S)

    def take(self, timeout_s: float | None = 0) -> Parcel | None:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self.closed.is_set(), timeout_s)
            return self._queue.popleft() if self._queue else None

    def give_back(self, parcels: Sequence[Parcel]) -> None:
        with self._changed:
            if not self.closed.is_set():
                self._queue.extendleft(reversed(parcels))

    def settle(self, parcel: Parcel, lost_because: str | None = None) -> None:
        with self._changed:
            if self.closed.is_set():  # it has been written off
                return
            self._count(parcel, -1)
            if lost_because:
                self._lost += parcel.frames
            else:
                self._sent += parcel.frames
            self._changed.notify_all()
        if lost_because:
            self._report(lost_because)

    def _count(self, parcel: Parcel, sign: int) -> None:
        self._parcels += sign
        self._bytes += sign * parcel.size
        self._waiting += sign * parcel.frames

    def _report(self, why: str) -> None:
        if (now := time.monotonic()) - self._logged_s >= _LOG_EVERY_S:
            self._logged_s = now
            log.warning("%s is losing frames (%d so far): %s", self._title, self._lost, without_secrets(why))

    def read(self) -> Delivery:
        with self._changed:
            return Delivery(self._sent, self._lost, self._waiting, self.problem)

    def close(self, worth_it: Callable[[], bool]) -> None:
        """Wait for FLUSH_S, and on while it is worth it. What is still unsettled then is lost."""
        deadline = time.monotonic() + FLUSH_S
        try:
            self.wait(0, lambda: time.monotonic() < deadline or worth_it())
        finally:
            with self._changed:
                left, self._lost = self._waiting, self._lost + self._waiting
                self._parcels = self._bytes = self._waiting = 0
                self._queue.clear()
                self.closed.set()
                self._changed.notify_all()
            if left:
                log.warning("%s had not taken %d frames when the run ended; they are lost", self._title, left)
