"""All of a pipeline's decoders, and the thread that makes them, since each takes 50 ms that no camera should wait.

Every stream has a decoder of its own until there are more cameras than a card has decoders. From then on, those of a
kind that can share get seats, and those that have a decoder move to a seat at a keyframe.
"""

import logging
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from camloom.errors import DeviceError
from camloom.video.decode.nvdec import parsing
from camloom.video.decode.nvdec.self_test import sharing_problem
from camloom.video.decode.nvdec.session import Decoder, DecodeSession, FullError, Needs, frame_bytes, needs_of
from camloom.video.ipc.messages import Opened
from camloom.video.pool import Pools

log = logging.getLogger("camloom")
# An H100 or H200 has 285 to 288. They open at 18 a second, so a thousand cameras cannot wait to find the limit.
CARD_DECODERS = 280
# Each decoder that is made leaves the process about a megabyte larger, so a camera that comes back gets an old one.
MOST_IDLE = 8
_RESERVE_FROM = 16  # decoders, from which one more is held: a card that others have filled then has room to share
_PATIENCE_S = 10.0  # for other streams to move, and leave their decoders
_MOST_KINDS = 256


@dataclass(eq=False)
class Request:
    """`answer` gets a session, or the reason why there is none. It may get a second session, to move to."""

    stream: Opened
    cuda_stream: int
    answer: Callable[[DecodeSession | str], None]
    wants_new: bool = False  # a decoder that no other stream has or had
    moves: DecodeSession | None = None  # the one that it has now
    due_s: float = field(default_factory=lambda: time.monotonic() + _PATIENCE_S)


class Decoders:
    """`open`, `release`, `expect` and `close` are for any thread; all else runs in its own."""

    def __init__(self, gpu: Any, batch: int, on_fault: Callable[[BaseException], None]) -> None:
        self.pools = Pools(batch, gpu.allocate)
        self._gpu, self._on_fault = gpu, on_fault
        self._tasks: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._decoders: list[Decoder] = []  # the one that was left last comes last
        self._sessions: set[DecodeSession] = set()
        self._needs: dict[tuple[Any, ...], Needs] = {}
        self._movable: dict[DecodeSession, Request] = {}
        self._moving: set[DecodeSession] = set()
        self._waiting: list[Request] = []
        self._reserve: Decoder | None = None
        self._cameras, self._was_full, self._is_closing = 0, False, False
        self._may_share: bool | None = None
        parsing.callbacks()  # compiled before a camera has to wait for them
        self._thread = threading.Thread(target=self._run, name="camloom-decoders", daemon=True)
        self._thread.start()

    def open(self, request: Request) -> None:
        self._tasks.put(partial(self._serve, request))

    def release(self, session: DecodeSession) -> None:
        self._tasks.put(partial(self._release, session))

    def expect(self, cameras: int) -> None:
        self._cameras = cameras
        if not cameras:
            self._tasks.put(self._tidy)

    def close(self) -> None:
        """Once no thread decodes."""
        self._is_closing = True
        self._tasks.put(None)
        self._thread.join()

    def _run(self) -> None:
        try:
            self._gpu.use()
            while not self._is_closing:
                try:
                    task = self._tasks.get(timeout=1 if self._waiting else None)
                except queue.Empty:
                    task = self._retry
                if task:
                    task()
                del task  # which may hold a camera that has gone
        except BaseException as error:
            self._on_fault(error)
            while not self._is_closing:  # its sessions may still be in use
                self._tasks.get()
        for session in list(self._sessions):
            self._end(session)
        self._tidy()

    def _serve(self, request: Request) -> None:
        if request.moves and request.moves not in self._sessions:
            return
        try:
            try:
                session = self._new_session(request)
            except FullError:
                self._was_full = True
                self._trim(0)
                session = self._new_session(request)
        except DeviceError as error:
            if isinstance(error, FullError) and self._moving and time.monotonic() < request.due_s:
                self._waiting.append(request)
            elif not request.moves:
                request.answer(str(error))
            return
        if request.moves:
            self._moving.add(request.moves)
        request.answer(session)

    def _new_session(self, request: Request) -> DecodeSession:
        stream, library = request.stream, self._gpu.library()
        kind = stream.codec, stream.headers, stream.width, stream.height, stream.pixel_format, stream.reordered
        if kind not in self._needs:
            self._needs = self._needs if len(self._needs) < _MOST_KINDS else {}
            self._needs[kind] = needs_of(library, stream)
        needs = self._needs[kind]
        could_share = bool(needs.seat_size) and not request.wants_new
        is_crowded = self._was_full or self._cameras > CARD_DECODERS
        is_shared = is_crowded and bool(could_share or self._movable) and self._checked() and could_share
        while is_crowded and self._may_share and self._movable and not request.moves:
            session, other = self._movable.popitem()
            self._serve(replace(other, moves=session, due_s=time.monotonic() + _PATIENCE_S))
        decoder = self._decoder_for(request, needs, is_shared)
        pool = self.pools.join(frame_bytes(stream))
        try:
            session = DecodeSession(stream, needs, decoder, pool, request.cuda_stream)
        except DeviceError:
            pool.count_streams(-1)
            raise
        self._sessions.add(session)
        if could_share and not is_shared:
            self._movable[session] = request
        return session

    def _decoder_for(self, request: Request, needs: Needs, is_shared: bool) -> Decoder:
        options, seat_size = needs.options(is_shared), needs.seat_size if is_shared else None
        for decoder in () if request.wants_new else self._decoders:
            is_alike = decoder.options == options and seat_size == (decoder.seat_size if decoder.is_shared else None)
            if is_alike and decoder.free and (_is_idle(decoder) or decoder.cuda_stream == request.cuda_stream):
                return decoder
        self._decoders.append(decoder := Decoder(self._gpu.library(), options, seat_size))
        if len(self._decoders) == _RESERVE_FROM and not (self._reserve or self._was_full or is_shared):
            with suppress(DeviceError):
                self._reserve = Decoder(self._gpu.library(), options)
        return decoder

    def _checked(self) -> bool:
        """Whether decoders may be shared. The first call finds out."""
        if self._may_share is None:
            cuda_stream = self._gpu.new_stream()
            try:
                problem = sharing_problem(self._gpu.library(), self._gpu.allocate, cuda_stream.ptr)
            except FullError:
                raise
            except DeviceError as error:
                problem = str(error)
            self._may_share = problem is None
            if problem:
                log.warning("cameras beyond the GPU's decoders cannot share them, and use the CPU: %s", problem)
            else:
                log.info("there are more cameras than the GPU has decoders, so those that can will share them")
        return self._may_share

    def _release(self, session: DecodeSession) -> None:
        self._end(session)
        self._trim(MOST_IDLE if self._cameras and not self._waiting else 0, keeps_reserve=True)
        self._retry()

    def _end(self, session: DecodeSession) -> None:
        session.close()
        session.pool.count_streams(-1)
        self._sessions.remove(session)
        self._movable.pop(session, None)
        self._moving.discard(session)
        self._decoders.remove(decoder := session.decoder)
        if session.state.error > 0 and _is_idle(decoder):  # the driver's own
            decoder.close()
        else:
            self._decoders.append(decoder)

    def _retry(self) -> None:
        """In order, and only as far as the first that must wait on, since each refusal takes the driver a while."""
        waiting, self._waiting = self._waiting, []
        while waiting and not self._waiting:
            self._serve(waiting.pop(0))
        self._waiting += waiting

    def _trim(self, most_idle: int, keeps_reserve: bool = False) -> None:
        idle = list(filter(_is_idle, self._decoders))
        for decoder in idle[: max(len(idle) - most_idle, 0)]:
            self._decoders.remove(decoder)
            decoder.close()
        if self._reserve and not keeps_reserve:
            self._reserve.close()
            self._reserve = None

    def _tidy(self) -> None:
        """Without cameras, the GPU's memory is given back."""
        if not self._sessions:
            self._was_full = False
            self._trim(0)
            self.pools.trim()


def _is_idle(decoder: Decoder) -> bool:
    return len(decoder.free) == decoder.seats
