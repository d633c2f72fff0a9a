"""A lane: one reader process, and one thread that decodes its cameras in rounds."""

import ctypes
import select
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Set
from functools import partial
from typing import Any

from camloom.video.camera import Camera, DecodedFrame
from camloom.video.decoder import Decoder, caveats
from camloom.video.feed import JITTER_S, Feed
from camloom.video.inbox import Inbox
from camloom.video.link import Link, ReaderLostError
from camloom.video.messages import WINDOW_BYTES, Command, Credit, Down, Ended, Opened, Packet, Reconnect, Start, Stop
from camloom.video.offload import Offload
from camloom.video.software import SoftwareDecoder, keep_on_host
from camloom.video.spares import Spares

_RESTARTS = 3  # in a row without progress, after which a file is taken to be what kills the reader
_RESTART_PAUSE_S = 0.2
_TALK_S = 0.05
# It never waits, so it can keep the GIL. A worker rings every lane, and would queue for the GIL after each.
_SEND = ctypes.PyDLL(None).send


class Lane:
    """`add`, `remove` and `close` are for other threads; all else runs in the lane's own."""

    def __init__(
        self,
        inbox: Inbox,
        gpu: int | None,
        pool: Any,
        spares: Spares,
        max_frames: int | None,
        on_notice: Callable[[Camera, str], None],
        on_end: Callable[[Camera], None],
        on_fault: Callable[[BaseException], None],
    ) -> None:
        self._inbox, self._gpu, self._pool, self._max_frames = inbox, gpu, pool, max_frames
        self._spares = spares
        self._on_notice, self._on_end, self._on_fault = on_notice, on_end, on_fault
        self._feeds: dict[int, Feed] = {}
        self._requests: deque[Callable[[], None]] = deque()
        self._commands: list[Command] = []
        self._leaving: set[Feed] = set()  # removed while in the offload
        self._surfaces: Any = None
        self._nvdec: Any = None  # the module, which needs CuPy
        self._offload = None if gpu is None else Offload(inbox, self._wake, on_fault)
        self._busy: Set[Feed] = self._offload.busy if self._offload else frozenset()
        self._closing = False
        self._talk_due_s = 0.0
        self._link = Link()
        self._bell, self._ringer = socket.socketpair()
        self._ringer.setblocking(False)
        self._thread = threading.Thread(target=self._run, name="camloom-decode", daemon=True)
        self._thread.start()

    def add(self, camera: Camera) -> None:
        self._requests.append(partial(self._add, camera))
        self._wake()

    def remove(self, camera: Camera) -> None:
        self._requests.append(partial(self._end, camera, None))
        self._wake()

    @property
    def reader(self) -> int:
        return self._link.pid

    def stop(self) -> None:
        self._closing = True
        self._wake()

    def close(self) -> None:
        self.stop()
        self._thread.join()
        self._bell.close()
        self._ringer.close()

    def _wake(self) -> None:
        _SEND(self._ringer.fileno(), b"\0", ctypes.c_size_t(1), socket.MSG_NOSIGNAL)  # fails if ringing, or closed

    def _run(self) -> None:
        try:
            if self._gpu is not None:
                from camloom.video import nvdec, surfaces

                self._nvdec, self._surfaces = nvdec, surfaces.Surfaces(self._gpu, self._pool, self._spares)
            while not self._closing:
                taken = self._inbox.taken
                while self._requests:
                    self._requests.popleft()()
                self._talk()
                if not self._decode_round():
                    self._sleep(taken)
        except BaseException as error:
            self._on_fault(error)
        finally:
            self._link.close()
            if self._offload:
                self._offload.close()
            for feed in self._feeds.values():
                feed.close()
            self._feeds.clear()

    def _add(self, camera: Camera) -> None:
        self._feeds[camera.id] = Feed(camera, self._open_decoder, self._max_frames)
        self._commands.append(Start(camera.id, camera.source, WINDOW_BYTES, 0))

    def _end(self, camera: Camera, error: str | None) -> None:
        if (feed := self._feeds.get(camera.id)) and feed in self._busy:
            self._leaving.add(feed)
        elif feed:
            del self._feeds[camera.id]
            self._leaving.discard(feed)
            feed.close()
            self._commands.append(Stop(camera.id))
            camera.state, camera.problem = "failed" if error else "finished", error
            self._on_end(camera)

    def _open_decoder(self, camera: Camera, stream: Opened) -> Decoder:
        for caveat in caveats(stream):
            self._on_notice(camera, caveat)
        if self._surfaces is None:
            return SoftwareDecoder(stream, keep_on_host)
        return self._nvdec.open_decoder(stream, self._surfaces, partial(self._note_software, camera))

    def _note_software(self, camera: Camera, reason: str) -> None:
        self._on_notice(camera, f"is decoded in software: {reason}")

    def _talk(self) -> None:
        now = time.monotonic()
        if now < self._talk_due_s and not self._commands and all(feed.reports for feed in self._feeds.values()):
            return  # a system call would cost a turn at the GIL
        self._talk_due_s = now + _TALK_S
        commands, self._commands = self._commands, []
        try:
            reports = self._link.exchange(commands)
        except ReaderLostError as lost:
            self._replace_reader(f"its reader process {lost}")
            return
        for report in reports:
            if feed := self._feeds.get(report.camera):
                feed.receive(report)
                feed.readers_lost = 0

    def _replace_reader(self, reason: str) -> None:
        """Live cameras reconnect. Files go on from the very packet at which they were."""
        self._link.close()
        time.sleep(_RESTART_PAUSE_S)
        self._link = Link()
        for feed in self._feeds.values():
            camera = feed.camera
            feed.readers_lost += 1
            if feed.reports and isinstance(feed.reports[-1], Ended):
                continue
            if camera.live:
                feed.reports.append(Down(camera.id, reason))
            elif feed.readers_lost > _RESTARTS:
                feed.reports.append(Ended(camera.id, f"{reason} {feed.readers_lost} times in a row"))
                continue
            queued, feed.owed = sum(report.charge for report in feed.reports if isinstance(report, Packet)), 0
            skip = 0 if camera.live else feed.delivered
            self._commands.append(Start(camera.id, camera.source, WINDOW_BYTES - queued, skip))

    def _decode_round(self) -> bool:
        """One step for each camera, then one hand-over for all. False if no camera had anything to do."""
        frames: list[DecodedFrame] = []
        quota, start = self._inbox.quota, self._inbox.decoding.start()
        now = start[0]
        offload, busy = self._offload, self._busy
        self._settle(offload.take_done() if offload and busy else [])
        stepped = [x for x in self._feeds.values() if x not in busy and x.step(quota(x.camera), now)]
        if offload:
            for feed in stepped:
                if feed.is_in_software:
                    offload.submit(feed)
            stepped = [feed for feed in stepped if feed not in busy] if busy else stepped
        if self._surfaces:
            self._nvdec.decode_round(self._surfaces)
        for feed in stepped:
            feed.collect(frames)
        if frames:
            self._inbox.decoding.stop(start, len(frames))
            self._inbox.put(frames)
        self._settle(stepped)
        return bool(stepped)

    def _settle(self, feeds: list[Feed]) -> None:
        for feed in feeds:
            if feed.ending or feed in self._leaving:
                self._end(feed.camera, feed.ending.error if feed.ending else None)
            elif feed.complaint:
                self._commands.append(Reconnect(feed.camera.id, feed.complaint))
                feed.complaint = None
            elif feed.owed >= WINDOW_BYTES // 4:
                self._commands.append(Credit(feed.camera.id, feed.owed))
                feed.owed = 0

    def _sleep(self, taken: int) -> None:
        waiting = any(feed.reports for feed in self._feeds.values())
        if self._commands or (waiting and not self._inbox.wake_on_room(self._wake, taken)):
            return
        self._talk_due_s = 0
        poller = select.poll()
        poller.register(self._bell, select.POLLIN)
        poller.register(self._link, select.POLLIN | (select.POLLOUT if self._link.sending else 0))
        if self._bell.fileno() in dict(poller.poll(1000 * (JITTER_S / 4 if waiting else 1))):
            self._bell.recv(4096)
