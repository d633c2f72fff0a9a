"""One camera inside a decode thread: what is rare enough for Python, such as opening a decoder or losing a camera."""

import ctypes
import logging
import sys
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

from camloom.video.camera import Camera
from camloom.video.decode import state as codes
from camloom.video.decode.base import caveats
from camloom.video.decode.numbering import Numbering
from camloom.video.decode.nvdec.decoders import Decoders, Request
from camloom.video.decode.nvdec.parsing import NO_MEMORY
from camloom.video.decode.nvdec.session import DecodeSession, picture_row, unfit_reason
from camloom.video.decode.software import DamagedError, Decoded, Keep, SoftwareDecoder
from camloom.video.decode.state import NODE_BYTES, QueueNode, StreamState
from camloom.video.decode.steps import abandon, start_over
from camloom.video.decode.timestamps import RateCap, SteadyClock, Timeline
from camloom.video.ipc.messages import NO_FRAME, Command, Credit, Down, Ended, Opened, Reconnect, undecodable
from camloom.video.ipc.wire import CONTROL, KEY, NO_TIME, Control, unpack_control

log = logging.getLogger("camloom")
FREE = ctypes.PyDLL(None).free
_PACKET_FIELDS = attrgetter("size", "pts_us", "flags")
FREE.argtypes, FREE.restype = [ctypes.c_void_p], None


class Services(NamedTuple):
    """What a thread has for its streams."""

    decoders: Decoders | None
    cuda_stream: int
    keep: Keep
    post: Callable[[Callable[[], None]], None]  # from any thread, to be called in this one
    notice: Callable[[Camera, str], None]


class Stream:
    def __init__(self, camera: Camera, services: Services, max_frames: int | None) -> None:
        source = camera.source
        self.camera, self._services, self._max_frames = camera, services, max_frames
        self.state = StreamState(
            id=camera.id,
            counters=camera.address,
            unproven=-1,
            given=source.resume.processed,
            most=sys.maxsize if max_frames is None else max_frames,
            first=source.resume.frame,
            stride=source.interval + 1,
            source_fps=camera.connection.source_fps,
            patience_s=source.patience_s,
            wanted_share=source.wanted_share(camera.connection.source_fps),
            numbering=Numbering(next=source.resume.frame if source.resume.live else 0),
            timeline=Timeline(),
            cap=RateCap(None if source.kind == "pictures" else source.max_fps),
        )
        self.address = ctypes.addressof(self.state)
        self.file: str | None = None
        self.ending: Ended | None = None
        self.readers_lost, self.delivered_then = 0, 0  # in a row, with no report since that many
        self._software: SoftwareDecoder | None = None
        self._opening: object = None  # tells the answers to its last request for a decoder from those to earlier ones
        self._sessions: list[DecodeSession] = []  # the one in use, and perhaps the one to move to

    def answer(self, commands: list[Command]) -> None:
        """Whatever the compiled rounds have called for. Raises ValueError at a report that makes no sense."""
        state, camera = self.state, self.camera
        calls, state.calls = state.calls, 0
        if calls & codes.OWES_CREDIT:
            commands.append(Credit(camera.id, state.owed))
            state.owed = 0
        if calls & codes.IS_BARREN:
            commands.append(Reconnect(camera.id, undecodable(camera.source.patience_s)))
        if calls & codes.IS_BACK:
            camera.connection.state, camera.connection.problem = "running", None
            camera.counters.reconnects += 1
            log.info('camera "%s" is back', camera.name)
        # Its last frame may have displaced another since the call.
        if calls & codes.HAS_ENOUGH and state.given - camera.counters.displaced >= state.most:
            self.ending = Ended(camera.id, None)
        elif calls & (codes.FAILED | codes.REFUSED):
            self._replace_decoder(is_refused=bool(calls & codes.REFUSED))
        elif calls & codes.MAY_MOVE and self._services.decoders:
            self._services.decoders.release(self._sessions.pop(0))
            self._use(self._sessions[0])
        elif calls & codes.CONTROL_DUE:
            address, state.head = state.head, QueueNode.from_address(state.head).next
            try:
                self._handle(_control_at(address))
            finally:
                FREE(address)

    @property
    def has_its_end(self) -> bool:
        """Whether the reader has said all that it had to."""
        is_control = bool(self.state.head) and QueueNode.from_address(self.state.tail).kind == CONTROL
        return is_control and isinstance(_control_at(self.state.tail), Ended)

    def decode(self) -> tuple[bool, list[Decoded]]:
        """In software: whether the packet was sound, and its frames. Any thread may call it while the stream waits."""
        decoder: Any = self._software
        try:
            if not (sent := self.state.sent):
                return True, decoder.flush()
            size, pts_us, flags = _PACKET_FIELDS(QueueNode.from_address(sent))
            data = ctypes.string_at(sent + NODE_BYTES, size)
            return True, decoder.decode(data, None if pts_us == NO_TIME else pts_us, bool(flags & KEY))
        except DamagedError:
            return False, []

    def close(self) -> None:
        abandon(self.address)
        self._drop_decoder()

    def _handle(self, report: Control) -> None:
        camera, state = self.camera, self.state
        if isinstance(report, Opened):
            self._open(report)
        elif isinstance(report, Down):
            if camera.connection.state != "reconnecting":  # once for each outage, however long it lasts
                log.warning('camera "%s" is down: %s; retrying', camera.name, report.reason)
            camera.connection.state, camera.connection.problem = "reconnecting", report.reason
            state.has_clock = state.barren_s = state.returning = 0
            self._drop_decoder()
        else:
            self.ending = Ended(camera.id, report.error or (None if state.given else NO_FRAME))

    def _open(self, stream: Opened) -> None:
        camera, state, source = self.camera, self.state, self.camera.source
        if not camera.connection.video and (misfit := source.misfit(*stream.shown_size)):
            self.ending = Ended(camera.id, misfit)
            return
        camera.counters.live, camera.connection.source_fps = stream.live, stream.fps or 25
        camera.connection.fps = stream.fps and min(stream.fps / state.stride, source.max_fps or stream.fps)
        wanted = stream.frames and -(-stream.frames // state.stride)
        camera.connection.total = min(filter(None, (wanted, self._max_frames)), default=None)
        width, height = stream.shown_size
        camera.connection.size = None if stream.file else (width, height)
        camera.connection.video, self.file = (
            "pictures" if stream.file else f"{stream.codec} {width}x{height}",
            stream.file,
        )
        if stream.live and not state.has_clock:
            state.has_clock, state.clock = True, SteadyClock(stream.fps)
        state.returning, state.by_arrival = camera.connection.state == "reconnecting", source.live and stream.live
        state.source_fps, state.wanted_share = (
            camera.connection.source_fps,
            source.wanted_share(camera.connection.source_fps),
        )
        state.numbering.in_decode_order, state.needs_key = stream.decode_times, False
        for caveat in caveats(stream):
            self._services.notice(camera, caveat)
        self._drop_decoder()
        if not self._services.decoders:
            self._use_software(stream, None)
        elif reason := unfit_reason(stream):
            self._use_software(stream, reason)
        else:
            state.starting = stream.live and camera.connection.state != "running"
            self._ask(stream, wants_new=False)

    def _ask(self, stream: Opened, wants_new: bool) -> None:
        services, self._opening = self._services, object()
        assert services.decoders
        take = partial(self._take, self._opening, stream)
        request = Request(stream, services.cuda_stream, lambda answer: services.post(partial(take, answer)), wants_new)
        self.state.decoder = codes.OPENING
        services.decoders.open(request)

    def _take(self, opening: object, stream: Opened, answer: DecodeSession | str) -> None:
        if opening is not self._opening:  # it has moved on
            if self._services.decoders and not isinstance(answer, str):
                self._services.decoders.release(answer)
        elif isinstance(answer, str):
            self._use_software(stream, f"NVDEC refused it ({answer})")
        else:
            self._sessions.append(answer)
            self.state.moving = len(self._sessions) > 1
            if not self.state.moving:
                ctypes.memmove(self.state.picture, bytes(picture_row(stream).data), len(self.state.picture) * 8)
                self._use(answer)

    def _use(self, session: DecodeSession) -> None:
        state = self.state
        state.decoder, state.session, state.moving = codes.NVDEC, session.address, False
        state.unproven = state.unproven_count = 0
        self._note_running()

    def _use_software(self, stream: Opened, reason: str | None) -> None:
        if reason:
            self._services.notice(self.camera, f"is decoded in software: {reason}")
        decoder = SoftwareDecoder(stream, self._services.keep, self.camera.counters)
        self._software, self.state.decoder = decoder, codes.SOFTWARE
        self._note_running()

    def _note_running(self) -> None:
        if self.camera.connection.state == "connecting":
            self.camera.connection.state = "running"

    def _replace_decoder(self, is_refused: bool) -> None:
        """Only a stream that a new decoder of its own refuses from the start is left to software."""
        session = self._sessions[0]
        if session.state.error == NO_MEMORY:  # which is not the stream's fault, and which no other decoder would mend
            raise MemoryError("the GPU is full")
        stream, problem = session.stream, session.problem
        start_over(self.address)
        self._drop_decoder()
        if is_refused and not session.is_secondhand:
            self._use_software(stream, f"NVDEC refused it ({problem})")
        else:
            self._ask(stream, wants_new=True)

    def _drop_decoder(self) -> None:
        self.state.decoder, self.state.session, self.state.moving = codes.NO_DECODER, 0, False
        self._software = self._opening = None
        while self._sessions and self._services.decoders:
            self._services.decoders.release(self._sessions.pop())


def _control_at(address: int) -> Control:
    return unpack_control(ctypes.string_at(address + NODE_BYTES, QueueNode.from_address(address).size))
