"""Annotated JPEGs, made only on request, shared among viewers, and limited in rate."""

import asyncio
import io
import time
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from camloom.errors import ArgumentError
from camloom.pipeline.annotate import annotate
from camloom.pipeline.results.pixels import Snapshot
from camloom.pipeline.runner import Runner
from camloom.web.readings import StatusCache
from camloom.web.replies import missing

# The widths that are made, and how many of each a second could hold. All cameras and viewers share that second.
PER_S = {160: 40, 320: 32, 480: 24, 640: 16, 1280: 5}
FRESH_S = 0.15
KEPT_S = 120.0
MAX_BYTES = 32 << 20
_BURST_S = 0.5
_WAIT_S, _WAIT_WITH_PICTURE_S = 1.0, 0.25  # a browser has six connections, so none may wait long
_SWEEP_S = 2.0


class Thumbnail(NamedTuple):
    jpeg: bytes
    made_s: float
    camera_id: str


class Thumbnails:
    """For the server's thread only."""

    def __init__(self, pipeline: Runner, readings: StatusCache) -> None:
        self._pipeline, self._readings = pipeline, readings
        self._loop, self._font = asyncio.get_running_loop(), pipeline.settings.font
        self._kept: dict[tuple[str, int], Thumbnail] = {}  # oldest first
        self._bytes = 0
        # A dead camera's order stays open, so that asking again and again adds nothing to the pipeline's future.
        self._orders: dict[str, asyncio.Future[None]] = {}
        self._owners: dict[str, str] = {}  # by name, the id of the camera that the pictures and the order are of
        self._next_order_s = 0.0
        self._sweeping = False

    async def get(self, name: str, width: int, wait: bool) -> Thumbnail | None:
        """The next frame if it comes soon and the rate allows it, or else the last picture."""
        if self._check_owner(name) or name not in self._readings.stats():
            self._readings.forget()  # it may be newer than the reading
        if (stats := self._readings.stats().get(name)) is None:
            raise missing(name)
        key = name, next((each for each in PER_S if each >= width), max(PER_S))
        old, now = self._kept.get(key), time.monotonic()
        if stats.state in ("finished", "failed", "paused") or (
            old and (now - old.made_s < FRESH_S or now < self._next_order_s)
        ):
            return old
        deadline = now + (_WAIT_WITH_PICTURE_S if old else _WAIT_S)
        while self._kept.get(key) is old and (now := time.monotonic()) < deadline:
            if name not in self._orders and now >= self._next_order_s:
                self._order(*key)
            if not wait:
                break
            if name in self._orders:
                await asyncio.wait([self._orders[name]], timeout=deadline - now)
            else:
                await asyncio.sleep(min(self._next_order_s, deadline) - now)
        self._check_owner(name)
        return self._kept.get(key)

    def _check_owner(self, name: str) -> bool:
        """Python code may have given the name to another camera. If so, forget the old one's, and return True."""
        if changed := name in self._owners and self._owners[name] != self._readings.camera_id(name):
            self.forget(name)
        return changed

    def _order(self, name: str, width: int) -> None:
        self._check_owner(name)
        if (camera_id := self._readings.camera_id(name)) is None:
            raise missing(name)
        try:
            snapshot = self._pipeline.snapshot(name, width)
        except ArgumentError:
            raise missing(name) from None
        self._next_order_s = max(self._next_order_s, time.monotonic() - _BURST_S) + 1 / PER_S[width]
        self._owners[name] = camera_id
        order = self._orders[name] = self._loop.create_future()
        snapshot.add_done_callback(partial(self._hand_over, name, width, order))
        self._sweep_later()

    def _hand_over(self, name: str, width: int, order: asyncio.Future[None], snapshot: Future[Snapshot]) -> None:
        """In the pipeline's thread."""
        with suppress(RuntimeError):  # the server has closed
            self._loop.call_soon_threadsafe(self._deliver, name, width, order, snapshot)

    def _deliver(self, name: str, width: int, order: asyncio.Future[None], snapshot: Future[Snapshot]) -> None:
        if self._orders.get(name) is not order:  # forgotten meanwhile
            return
        self._orders.pop(name).set_result(None)
        if snapshot.cancelled():  # the camera was removed
            self.forget(name)
            return
        self._drop((name, width))
        jpeg = _jpeg(snapshot.result(), self._font)
        made = self._kept[name, width] = Thumbnail(jpeg, time.monotonic(), self._owners[name])
        self._bytes += len(made.jpeg)
        while self._bytes > MAX_BYTES:
            self._drop(next(iter(self._kept)))
        self._sweep_later()

    def forget(self, name: str) -> None:
        self._owners.pop(name, None)
        if order := self._orders.pop(name, None):
            order.set_result(None)
        for width in PER_S:
            self._drop((name, width))

    def _drop(self, key: tuple[str, int]) -> None:
        if old := self._kept.pop(key, None):
            self._bytes -= len(old.jpeg)

    def _sweep_later(self) -> None:
        if not self._sweeping:
            self._sweeping = True
            self._loop.call_later(_SWEEP_S, self._sweep)

    def _sweep(self) -> None:
        """Python code removes cameras without telling the server. With no picture left, the sweeps end too."""
        self._sweeping = False
        for name in self._owners.keys() - self._readings.stats().keys():
            self.forget(name)
        expired_s = time.monotonic() - KEPT_S
        for key in [key for key, each in self._kept.items() if each.made_s < expired_s]:
            self._drop(key)
        if self._kept:
            self._sweep_later()


def _jpeg(snapshot: Snapshot, font: str | None) -> bytes:
    # The page writes the name itself. Labels would bury a small picture.
    labels = snapshot.placement.width > min(PER_S)
    rgb, placement, frame, source = snapshot
    image = annotate(rgb, placement, frame, name=False, labels=labels, font=font, source=source)
    file = io.BytesIO()
    image.save(file, "JPEG", quality=82)
    return file.getvalue()
