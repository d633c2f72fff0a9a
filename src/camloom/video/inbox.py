"""Decoded frames waiting for the model, and how they become batches."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable

from camloom.timing import Timer
from camloom.video.camera import Camera, DecodedFrame

_LIVE_QUOTA = 4  # more frames of one camera in a batch would only be delay


class Inbox:
    """First come, first served, with a quota for each camera.

    A file waits at its quota. A live camera's new frame pushes out its oldest but keeps that one's place in the
    line, so that under overload every camera gets its share, and gets it fresh.
    """

    def __init__(self, batch: int, wait_s: float) -> None:
        self._batch, self._wait_s = batch, wait_s
        self._changed = threading.Condition()
        self._line: deque[tuple[Camera, float]] = deque()
        self._sleepers: set[Callable[[], None]] = set()
        self._cameras = 0
        self._closed = False
        self._crowded = False
        self._quota = 2 * batch
        self.taken = 0  # batches so far
        self.decoding = Timer()  # the lanes' rounds

    def count_cameras(self, change: int) -> None:
        """Cameras that may still deliver have come or gone."""
        with self._changed:
            self._cameras += change
            self._quota = max(2, -(-2 * self._batch // max(self._cameras, 1)))
            self._changed.notify()

    def quota(self, camera: Camera) -> int:
        return min(self._quota, _LIVE_QUOTA) if camera.live else self._quota

    def put(self, frames: Iterable[DecodedFrame]) -> None:
        with self._changed:
            before, now = len(self._line), time.monotonic()
            for frame in frames:
                camera = frame.camera
                camera.waiting.append(frame)
                over = len(camera.waiting) - self.quota(camera) if camera.live else -1
                self._crowded |= over >= 0  # waiting any longer for a full batch would cost frames
                if over > 0:
                    camera.waiting.popleft()
                    camera.dropped += 1
                else:
                    self._line.append((camera, now))
            if not before or len(self._line) >= self._batch or self._crowded:
                self._changed.notify()

    def take(self) -> tuple[int, list[DecodedFrame]] | None:
        """The next batch and its number: a full one, or whatever has waited long enough. One caller at a time."""
        with self._changed:
            while not self._closed:
                timeout = None
                if self._line:
                    timeout = self._line[0][1] + self._wait_s - time.monotonic()
                    if len(self._line) >= self._batch or timeout <= 0 or self._crowded or not self._cameras:
                        break
                self._changed.wait(timeout)
            else:
                return None
            frames = [self._line.popleft()[0].waiting.popleft() for _ in range(min(len(self._line), self._batch))]
            number, self.taken = self.taken, self.taken + 1
            self._crowded = False
            sleepers, self._sleepers = self._sleepers, set()
        for wake in sleepers:
            wake()
        return number, frames

    def wake_on_room(self, wake: Callable[[], None], taken: int) -> bool:
        """Call `wake` after the next batch leaves. False if one has left since the caller read `taken`."""
        with self._changed:
            self._sleepers.add(wake)
            return taken == self.taken

    def is_drained(self, batches_done: int) -> bool:
        with self._changed:
            return batches_done == self.taken and (self._closed or not (self._cameras or self._line))

    def close(self) -> None:
        """Make no more batches."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def clear(self) -> None:
        with self._changed:
            while self._line:
                self._line.pop()[0].waiting.pop()
