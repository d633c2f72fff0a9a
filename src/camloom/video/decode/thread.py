"""A decode thread: one reader process, and the rounds that decode its cameras."""

import ctypes
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from camloom.errors import DeviceError
from camloom.ops.letterbox.pictures import format_bytes
from camloom.video.batcher import Batcher
from camloom.video.camera import Camera
from camloom.video.decode import rounds
from camloom.video.decode.inbound import take_in
from camloom.video.decode.numbering import MAX_HELD
from camloom.video.decode.nvdec.decoders import Decoders
from camloom.video.decode.software import Decoded, keep_on_host
from camloom.video.decode.state import MAX_READY, ThreadState
from camloom.video.decode.stream import FREE, Services, Stream
from camloom.video.frames import FRAME
from camloom.video.ipc.link import Link
from camloom.video.ipc.messages import WINDOW_BYTES, ClipCut, Command, CutDone, Down, Ended, Report, Start, Stop
from camloom.video.ipc.wire import NO_TIME, pack_reports

SILENCE_S = 10.0  # a healthy reader speaks every second
_START_S = 60.0
_RESTARTS = 3  # in a row without progress, after which a file is taken to be what kills the reader
_RESTART_PAUSE_S = 0.2
_SLICE_S, _SENDING_SLICE_S = 0.5, 0.005  # of compiled rounds, after which Python looks at the clock
# Beside a GPU's rounds, since a frame takes the CPU milliseconds, and every NVDEC camera would wait for each of them.
_SOFTWARE_THREADS = 2
_MOST_READY = MAX_READY - MAX_HELD  # so that the next stream may give up all the frames that it has held back


class Shared(NamedTuple):
    """What all of a pipeline's decode threads have in common."""

    batcher: Batcher
    gpu: Any
    decoders: Decoders | None
    max_frames: int | None
    on_notice: Callable[[Camera, str], None]
    on_end: Callable[[Camera], None]
    on_fault: Callable[[BaseException], None]
    buffer_s: float | None = None  # of a live camera's packets, for clips


class DecodeThread:
    """`add`, `cut`, `remove`, `post`, `stop` and `close` are for other threads; all else runs in its own."""

    def __init__(self, index: int, shared: Shared) -> None:
        self._shared, self._owners = shared, shared.batcher.owners
        self._streams: dict[int, Stream] = {}
        self._requests: deque[Callable[[], None]] = deque()
        self._commands: list[Command] = []
        self._away: dict[Stream, bool] = {}  # in a software thread, and whether it was removed meanwhile
        self._software: ThreadPoolExecutor | None = None
        self._next_key, self._is_closing = 1 + (index << 48), False
        self._cpu_s = self._away_cpu_s = 0.0  # its own at the last reading, and that of software threads since
        self._inbound, self._ready = np.empty(rounds.INBOUND_BYTES, np.uint8), np.empty(MAX_READY, FRAME)
        memory = {"inbound": self._inbound.ctypes.data, "ready": self._ready.ctypes.data}
        self._state = ThreadState(index=index, batcher=shared.batcher.address, **memory)
        self._address, self._ringing = ctypes.addressof(self._state), threading.Lock()
        self._connect()
        self._state.bell = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._thread = threading.Thread(target=self._run, name="camloom-decode", daemon=True)

    def start(self) -> None:
        self._thread.start()

    @property
    def reader(self) -> int:
        return self._link.pid

    def cut(self, cuts: list[ClipCut]) -> list[CutDone]:
        return self._link.cut(cuts)

    def add(self, camera: Camera) -> None:
        camera.cut = self.cut
        self.post(partial(self._add, camera))

    def remove(self, camera: Camera) -> None:
        self.post(partial(self._end, camera, None))

    def post(self, request: Callable[[], None]) -> None:
        with self._ringing:
            if not self._is_closing:
                self._requests.append(request)
                self._ring()

    def stop(self) -> None:
        with self._ringing:
            if not self._is_closing:
                self._is_closing = True
                self._ring()

    def close(self) -> None:
        self.stop()
        if self._thread.ident:
            self._thread.join()
        self._requests.clear()
        self._shared.batcher.forget_bell(self._state.index)
        os.close(self._state.bell)

    def _ring(self) -> None:
        self._state.summoned = True
        os.eventfd_write(self._state.bell, 1)

    def _run(self) -> None:
        try:
            self._set_up()
            while self._turn():
                pass
        except BaseException as error:
            self._shared.on_fault(error)
        finally:
            self._tear_down()

    def _set_up(self) -> None:
        gpu, keep, cuda_stream = self._shared.gpu, keep_on_host, 0
        if gpu:
            gpu.use()
            self._software = ThreadPoolExecutor(_SOFTWARE_THREADS, "camloom-software", gpu.use)
            self._cuda_stream = gpu.new_stream()  # its sessions outlive the thread
            keep, cuda_stream = gpu.upload, self._cuda_stream.ptr
        self._services = Services(self._shared.decoders, cuda_stream, keep, self.post, self._shared.on_notice)

    def _tear_down(self) -> None:
        self._disconnect()
        if self._software:
            self._software.shutdown()
        for stream in self._streams.values():
            stream.close()
        self._streams.clear()

    def _turn(self) -> bool:
        state = self._state
        state.summoned = False
        while self._requests:
            self._requests.popleft()()
        if self._is_closing:
            return False
        commands, self._commands = self._commands, []
        end_s = time.monotonic() + (_SENDING_SLICE_S if self._link.send(commands) else _SLICE_S)
        while rounds.run(self._address, end_s):
            self._decode_in_software()
        if state.fault:
            raise DeviceError(f"decoding on the GPU fails with error {state.fault}; restart the process")
        # Only here has the socket just been read, so that a long spell of software decoding is not held against it.
        is_silent = time.monotonic() > (state.heard_s + SILENCE_S if state.heard_s else self._started_s + _START_S)
        self._follow_up()
        if state.frames:
            before_s, self._cpu_s = self._cpu_s, time.thread_time()
            cpu_s, self._away_cpu_s = self._cpu_s - before_s + self._away_cpu_s, 0.0
            self._shared.batcher.decoding.add(state.busy_s, cpu_s, state.frames, state.rounds)
            state.frames = state.rounds = state.busy_s = 0
        if state.lost or is_silent:
            self._replace_reader("its reader process ended" if state.lost else "its reader process hung")
        return True

    def _follow_up(self) -> None:
        state = self._state
        if state.due_count:
            self._decode_in_software()
        if state.released_count:
            self._release()
        if state.called_count:
            self._answer()

    def _add(self, camera: Camera) -> None:
        self._streams[camera.id] = Stream(camera, self._services, self._shared.max_frames)
        self._list_streams()
        self._commands.append(Start(camera.id, camera.source, WINDOW_BYTES, 0, self._shared.buffer_s))

    def _end(self, camera: Camera, error: str | None) -> None:
        if (stream := self._streams.get(camera.id)) in self._away:
            self._away[stream] = True
        elif stream:
            del self._streams[camera.id]
            self._list_streams()
            stream.close()
            self._commands.append(Stop(camera.id))
            camera.connection.state, camera.connection.problem = "failed" if error else "finished", error
            self._shared.on_end(camera)

    def _list_streams(self) -> None:
        self._state.stream_count = count = len(self._streams)
        self._state.streams[:count] = [stream.address for stream in self._streams.values()]

    def _answer(self) -> None:
        state = self._state
        called, state.called_count = state.called[: state.called_count], 0
        for stream in filter(None, map(self._streams.get, called)):
            try:
                stream.answer(self._commands)
            except ValueError:
                state.lost = True
            if stream.ending:
                self._end(stream.camera, stream.ending.error)

    def _decode_in_software(self) -> None:
        state, began_s = self._state, time.monotonic()
        due, state.due_count = map(self._streams.__getitem__, state.due[: state.due_count]), 0
        if self._software:
            for stream in due:
                self._away[stream] = False
                self._software.submit(_timed, stream.decode).add_done_callback(partial(self._bring_back, stream))
            return
        for stream in due:
            self._settle(stream, *stream.decode())
            if state.ready_count > _MOST_READY:
                began_s = self._hand_over(began_s)
        self._hand_over(began_s)

    def _hand_over(self, began_s: float) -> float:
        if rounds.hand_over(self._address, began_s):
            self._release()
        return time.monotonic()

    def _bring_back(self, stream: Stream, done: Future[Any]) -> None:
        def settle() -> None:
            result, seconds, cpu_s = done.result()
            self._settle(stream, *result)
            self._away_cpu_s += cpu_s
            self._hand_over(time.monotonic() - seconds)
            if self._away.pop(stream):
                self._end(stream.camera, None)

        self.post(settle)

    def _settle(self, stream: Stream, is_sound: bool, frames: list[Decoded]) -> None:
        rows, first_key, self._next_key = b"", self._next_key, self._next_key + len(frames)
        for key, (pts_us, picture) in enumerate(frames, first_key):
            self._owners[key], time_us = (picture.owner, stream.file), NO_TIME if pts_us is None else pts_us
            rows += rounds.DECODED.pack(time_us, *picture.planes, format_bytes(picture.format))
        for key in rounds.settle_software(self._address, stream.address, is_sound, rows, first_key):
            del self._owners[key]

    def _release(self) -> None:
        state = self._state
        for key in state.released[: state.released_count]:
            del self._owners[key]
        state.released_count = 0

    def _connect(self) -> None:
        self._link, self._started_s = Link(), time.monotonic()
        self._state.socket, self._state.heard_s, self._state.lost = self._link.fileno(), 0, False

    def _disconnect(self) -> None:
        self._link.close()
        FREE(self._state.node)
        self._state.node = self._state.header_bytes = 0

    def _replace_reader(self, reason: str) -> None:
        """Live cameras reconnect. Files go on from the very packet at which they were."""
        self._disconnect()
        time.sleep(_RESTART_PAUSE_S)
        self._connect()
        self._commands.clear()
        for stream in self._streams.values():
            camera, state = stream.camera, stream.state
            stream.readers_lost = stream.readers_lost + 1 if stream.delivered_then == state.delivered else 1
            stream.delivered_then = state.delivered
            if stream.has_its_end:
                continue
            if camera.live:
                self._report(Down(camera.id, reason))
            elif stream.readers_lost > _RESTARTS:
                self._report(Ended(camera.id, f"{reason} {stream.readers_lost} times in a row"))
                continue
            skip, state.owed = 0 if camera.live else state.delivered, 0
            credit = WINDOW_BYTES - state.charged
            self._commands.append(Start(camera.id, camera.source, credit, skip, self._shared.buffer_s))

    def _report(self, report: Report) -> None:
        data = np.frombuffer(b"".join(pack_reports([report])), np.uint8)
        take_in(self._address, data.ctypes.data, len(data))


def _timed(work: Callable[[], Any]) -> tuple[Any, float, float]:
    """With the seconds that it took, and those on the CPU."""
    start_s, cpu_s = time.monotonic(), time.thread_time()
    return work(), time.monotonic() - start_s, time.thread_time() - cpu_s
