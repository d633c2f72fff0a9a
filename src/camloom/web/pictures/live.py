"""A camera as live video: each frame as a JPEG beside its event, from which the page draws the results."""

import asyncio
import struct
import time
from collections.abc import AsyncGenerator
from concurrent.futures import Executor
from fractions import Fraction
from typing import Any

import av

from camloom.errors import ArgumentError
from camloom.pipeline.results.batch import ENCODER, NOT_JSON
from camloom.pipeline.results.pixels import Snapshot
from camloom.pipeline.runner import Runner
from camloom.web.replies import RequestError

WIDTH = 960
MOST_FPS, ALL_FPS = 30, 60  # for one camera, and for all that are watched together
MAX_VIEWERS = 32
_SIZES = struct.Struct(">II")
_BEAT, _BEAT_S = _SIZES.pack(0, 0), 1.0  # which shows a viewer who has gone


class Feed:
    """One camera's. Its viewers share each picture, and a slow one misses some."""

    def __init__(self) -> None:
        self.viewers, self.part, self.changed = 0, _BEAT, asyncio.Event()
        self.task: asyncio.Task[None] | None = None
        self._encoder: Any = None

    def encode(self, snapshot: Snapshot) -> bytes:
        """With FFmpeg, which unlike Pillow lets go of the GIL."""
        frame = av.VideoFrame.from_numpy_buffer(snapshot.rgb, "rgb24").reformat(format="yuvj420p", threads=1)
        if not self._encoder or (self._encoder.width, self._encoder.height) != (frame.width, frame.height):
            encoder = self._encoder = av.CodecContext.create("mjpeg", "w")
            encoder.width, encoder.height, encoder.pix_fmt = frame.width, frame.height, "yuvj420p"
            encoder.time_base, encoder.thread_count = Fraction(1, 25), 1
            encoder.options = {"qmin": "5", "qmax": "5", "huffman": "default"}
        jpeg = b"".join(map(bytes, self._encoder.encode(frame)))
        try:
            event = ENCODER.encode(snapshot.frame)
        except NOT_JSON:
            event = b"null"
        return _SIZES.pack(len(event), len(jpeg)) + event + jpeg


class LiveViews:
    """For the server's thread only."""

    def __init__(self, pipeline: Runner, workers: Executor) -> None:
        self._pipeline, self._workers = pipeline, workers
        self._feeds: dict[str, Feed] = {}

    async def watch(self, name: str) -> AsyncGenerator[bytes, None]:
        """It begins with a beat, and ends when the camera is removed."""
        if sum(feed.viewers for feed in self._feeds.values()) >= MAX_VIEWERS:
            raise RequestError(429, f"{MAX_VIEWERS} live views are open, which is the limit; close one")
        feed = self._feeds.setdefault(name, Feed())
        feed.viewers, feed.task = feed.viewers + 1, feed.task or asyncio.create_task(self._produce(name, feed))
        try:
            yield _BEAT
            while not feed.task.done():
                await feed.changed.wait()
                yield feed.part
        finally:
            feed.viewers -= 1
            if not feed.viewers:
                self._feeds.pop(name).task.cancel()  # type: ignore[union-attr]

    async def _produce(self, name: str, feed: Feed) -> None:
        loop, due_s = asyncio.get_running_loop(), 0.0
        try:
            while True:
                await asyncio.sleep(due_s - time.monotonic())
                due_s = max(due_s, time.monotonic() - 0.1) + max(1 / MOST_FPS, len(self._feeds) / ALL_FPS)
                # Not awaited itself, since cancelling it would take the frame from all who share the request.
                coming = asyncio.wrap_future(self._pipeline.snapshot(name, WIDTH))
                while not (await asyncio.wait([coming], timeout=_BEAT_S))[0]:
                    _announce(feed, _BEAT)
                if coming.cancelled():
                    return
                snapshot = coming.result()
                if snapshot.rgb.shape[1] >= min(WIDTH, snapshot.frame.width):  # else a thumbnail had asked first
                    _announce(feed, await loop.run_in_executor(self._workers, feed.encode, snapshot))
        except ArgumentError:
            pass
        finally:
            _announce(feed, _BEAT)


def _announce(feed: Feed, part: bytes) -> None:
    changed, feed.part, feed.changed = feed.changed, part, asyncio.Event()
    changed.set()
