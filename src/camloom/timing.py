"""Timing a stage, in memory that does not grow."""

import threading
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import add, sub
from typing import Any

import numpy as np

# Upper bounds in seconds, from 10 microseconds to 84 s, each 19% above the last. One more bucket takes the rest.
BOUNDS = tuple(1e-5 * 2 ** (step / 4) for step in range(93))
_BOUNDS = np.array(BOUNDS)
_RECENT_CALLS = 256
Start = tuple[float, float]
Call = tuple[float, float, int]  # seconds, CPU seconds, frames


@dataclass(frozen=True)
class Timing:
    """Totals since the start. `buckets` counts the calls by their time, against BOUNDS."""

    calls: int
    frames: int
    seconds: float
    cpu_seconds: float
    errors: int
    buckets: tuple[int, ...]

    def quantile(self, share: float, since: "Timing | None" = None) -> float:
        """In seconds, rounded up to a bucket's bound. 0 if there was no call."""
        before = since.buckets if since else (0,) * len(self.buckets)
        return quantile(list(map(sub, self.buckets, before)), share)


def quantile(buckets: Sequence[int], share: float) -> float:
    totals = list(accumulate(buckets))
    return (*BOUNDS, 2 * BOUNDS[-1])[bisect_left(totals, max(share * totals[-1], 1))] if totals[-1] else 0.0


class Timer:
    """Any thread may use it: `start = timer.start()`, the work, `timer.stop(start, frames)`."""

    def __init__(self) -> None:
        self.errors = 0
        self._lock = threading.Lock()
        self._calls = self._frames = 0
        self._seconds = self._cpu_seconds = self._longest_s = 0.0
        self._buckets = [0] * (len(BOUNDS) + 1)
        self._recent: deque[Call] = deque(maxlen=_RECENT_CALLS)

    @staticmethod
    def start() -> Start:
        return time.monotonic(), time.thread_time()

    def stop(self, start: Start, frames: int) -> Start:
        """Returns the start of whatever follows."""
        now = self.start()
        self.add(now[0] - start[0], now[1] - start[1], frames)
        return now

    def add(self, seconds: float, cpu_seconds: float, frames: int, calls: int = 1) -> None:
        """The sums of some calls, which are taken to have been alike."""
        with self._lock:
            if seconds / calls > self._longest_s and self._calls:
                self._longest_s = seconds / calls
            self._calls += calls
            self._frames += frames
            self._seconds += seconds
            self._cpu_seconds += cpu_seconds
            self._buckets[bisect_left(BOUNDS, seconds / calls)] += calls
            self._recent.append((seconds, cpu_seconds, frames))

    def count(self, delays: Any) -> None:
        """An array with a time for each of several frames, for a wait rather than for work."""
        counts = np.bincount(_BOUNDS.searchsorted(delays), minlength=len(self._buckets)).tolist()
        with self._lock:
            self._buckets = list(map(add, self._buckets, counts))
            self._seconds += float(np.sum(delays))
            self._frames = self._calls = self._calls + len(delays)

    def read(self) -> Timing:
        with self._lock:
            return Timing(self._calls, self._frames, self._seconds, self._cpu_seconds, self.errors, (*self._buckets,))

    def take_longest(self) -> float:
        """The longest call since this was last asked. The first of all may import and compile, and does not count."""
        with self._lock:
            longest_s, self._longest_s = self._longest_s, 0.0
        return longest_s

    def take_recent(self) -> list[Call]:
        """The last calls since this was last asked."""
        with self._lock:
            recent = list(self._recent)
            self._recent.clear()
        return recent
