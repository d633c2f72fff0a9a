"""One stream's parser and its seat in a decoder, as compiled code drives them.

`submit` sends a packet to the video engines. Later come `examine`, `fetch` for each frame that is wanted, `discard`,
and a `wait` for the copies, before the next `examine`.
"""

from ctypes import Structure, c_int64
from functools import cache
from typing import Any

import numpy as np
from numba import types

from camloom.runtime.cpu import I32, I64, callback, inline, kernel, pointer
from camloom.runtime.native import at, call, fields
from camloom.video.decode.nvdec import driver
from camloom.video.decode.nvdec.driver import END_OF_PICTURE, END_OF_STREAM, FIRST_BAD_STATUS, MAX_SURFACES
from camloom.video.decode.nvdec.sharing import DAMAGED, PICTURE_OPTIONS, UNFIT, Seat, take_seat
from camloom.video.pool import give_back, lend

FUNCTIONS = {
    "parse": "cuvidParseVideoData",
    "decode": "cuvidDecodePicture",
    "map": "cuvidMapVideoFrame64",
    "unmap": "cuvidUnmapVideoFrame64",
    "get_status": "cuvidGetDecodeStatus",
    "copy": "cuMemcpy2DAsync_v2",
    "wait": "cuStreamSynchronize",
}
NO_KEYFRAME, SHOWING = -1, -2  # `opening`, before and after it holds the first keyframe's surface
CHANGED, UNSHAREABLE, UNSOUND, NO_MEMORY = -1, -2, -3, -4  # errors beside the driver's own
_MAX_FRAMES = 2 * MAX_SURFACES
_ILLEGAL_STATE = 401


class SessionState(Structure):
    _fields_ = (
        *fields(c_int64, "flags size data timestamp"),  # a CUVIDSOURCEDATAPACKET
        *fields(c_int64, " ".join(FUNCTIONS)),
        *fields(c_int64, "parser decoder stream pool headers headers_bytes"),
        ("is_fresh", c_int64),  # the parser needs the headers, as after a flush
        ("is_shared", c_int64),
        ("is_dirty", c_int64),  # its surfaces may hold another camera's pixels, which the next keyframe paints over
        ("is_wary", c_int64),  # so a frame that was patched up may hold some too, and is not shown
        *fields(c_int64, "pts opening queued concealed error"),
        ("copying", c_int64),  # a bit for each surface that may still be being read
        ("refused", c_int64),  # the packet was damaged, and nothing may follow but a keyframe
        *fields(c_int64 * _MAX_FRAMES, "queue queue_pts queue_memory"),  # the surfaces that are due to be shown
        ("surface_pts", c_int64 * MAX_SURFACES),  # the parser's own times slip when a frame is lost
        ("mapped", c_int64 * 2),  # an address and a pitch
        ("status", c_int64 * 24),  # a CUVIDGETDECODESTATUS
        ("seat", Seat),
        ("format", driver.Format),
        ("map_options", driver.MapOptions),
        ("copy_options", driver.Copy),
    )


SESSION, _FORMAT = np.dtype(SessionState), np.dtype(driver.Format)
_MAPPED, _STATUS = SessionState.mapped.offset, SessionState.status.offset
_MAP_OPTIONS, _COPY_OPTIONS = SessionState.map_options.offset, SessionState.copy_options.offset


@inline
def submit(address: int, data: int, size: int, pts_us: int) -> None:
    """No data asks for the frames held back, after which the next packet must be a keyframe."""
    session = at(address, SESSION)
    if session.is_fresh and size:
        session.opening = NO_KEYFRAME
        _parse(address, 0, session.headers, session.headers_bytes)
    session.is_fresh, session.pts = not size, pts_us
    _parse(address, END_OF_PICTURE if size else END_OF_STREAM, data, size)


@inline
def _parse(address: int, flags: int, data: int, size: int) -> None:
    session = at(address, SESSION)
    if not session.error:
        session.flags, session.data, session.size = flags, data, size
        error = call(session.parse, (session.parser, address))
        session.error = session.error if session.error else error


@kernel
def _copy_out(address: int, index: int) -> None:
    """Wait for a picture, and queue its copy. The next map uses the same stream, so it cannot overtake that."""
    session, mapped = at(address, SESSION), address + _MAPPED
    if session.error or session.queue_memory[index]:
        return
    surface, copy = session.queue[index], session.copy_options
    session.copying |= 1 << surface
    session.queue_memory[index] = copy.target = lend(session.pool)
    session.error = 0 if copy.target else NO_MEMORY
    if not session.error:
        session.error = call(session.map, (session.decoder, surface, mapped, mapped + 8, address + _MAP_OPTIONS))
    if not session.error:
        is_known = not call(session.get_status, (session.decoder, surface, address + _STATUS))
        is_bad = pointer(address + _STATUS, I32)[0] >= FIRST_BAD_STATUS if is_known else session.is_shared != 0
        session.concealed += is_bad
        copy.source, copy.source_pitch = session.mapped[0], session.mapped[1]
        error = call(session.copy, (address + _COPY_OPTIONS, session.stream))
        session.error = max(error, call(session.unmap, (session.decoder, session.mapped[0])))


@inline
def examine(address: int) -> None:
    """Where other cameras' pixels are near, every frame must be sound, since later ones are built from it."""
    session = at(address, SESSION)
    session.copying = 0
    if session.is_wary and session.queued:
        for index in range(session.queued):
            _copy_out(address, index)
        if session.concealed and session.is_shared:
            discard(address)
            session.refused, session.is_dirty, session.concealed = 1, 1, 0
        elif session.concealed:
            session.error = UNSOUND
        session.is_wary = session.is_shared


@inline
def fetch(address: int, index: int) -> int:
    """The memory that the frame is being copied to, which the caller must give back. 0 after an error."""
    session = at(address, SESSION)
    _copy_out(address, index)
    if session.error:
        return 0
    memory, session.queue_memory[index] = session.queue_memory[index], 0
    return memory


@inline
def discard(address: int) -> None:
    """The frames that were not fetched. A copy must be over before another stream may write to its memory."""
    session = at(address, SESSION)
    for index in range(session.queued):
        if session.queue_memory[index]:
            wait(address)
            give_back(session.pool, session.queue_memory[index])
            session.queue_memory[index] = 0
    session.queued = 0


@inline
def wait(address: int) -> int:
    """For the copies of all sessions on its stream. Gives the driver's error."""
    session = at(address, SESSION)
    return call(session.wait, (session.stream,))


@kernel
def decode_alone(address: int, data: int, size: int, memories: int) -> int:
    """One packet, outside any round. Leaves its frames' memory at an address, and returns their number."""
    session, count = at(address, SESSION), 0
    submit(address, data, size, 0)
    examine(address)
    for index in range(session.queued):
        pointer(memories, I64)[count] = fetch(address, index)
        count += not session.error
    discard(address)
    wait(address)
    return count


@kernel
def drop_frames(address: int, memories: int, count: int) -> None:
    """Those from `decode_alone`, and those that the session still has."""
    discard(address)
    for index in range(count):
        give_back(at(address, SESSION).pool, pointer(memories, I64)[index])


@inline
def _show(session: Any, surface: int) -> None:
    if session.queued == _MAX_FRAMES:
        session.error = _ILLEGAL_STATE
    else:
        session.queue[session.queued], session.queue_pts[session.queued] = surface, session.surface_pts[surface]
        session.queued += 1


def _on_sequence(address: int, announcement: int) -> int:
    """Returns the number of surfaces that the parser may use, or 0 to refuse."""
    session, new = at(address, SESSION), at(announcement, _FORMAT)
    old = session.format
    if (
        (new.coded_width, new.coded_height, new.chroma) != (old.coded_width, old.coded_height, old.chroma)
        or (new.left, new.top, new.right, new.bottom) != (old.left, old.top, old.right, old.bottom)
        or (new.extra_bits, new.extra_chroma_bits) != (old.extra_bits, old.extra_chroma_bits)
        or new.surfaces > old.surfaces
    ):
        session.error = CHANGED
        return 0
    return old.surfaces


def _on_decode(address: int, options: int) -> int:
    session, picture = at(address, SESSION), at(options, PICTURE_OPTIONS)
    seat = session.seat
    if not 0 <= picture.surface < session.format.surfaces:
        session.error = _ILLEGAL_STATE
    elif session.is_shared:
        verdict = take_seat(seat, options, session.is_dirty != 0)
        session.error = UNSHAREABLE if verdict == UNFIT else session.error
        session.refused |= verdict == DAMAGED
    if session.error or session.refused:
        return 0 if session.error else 1
    surface = np.int64(picture.surface)
    for index in range(session.queued):
        if session.is_dirty or session.queue[index] == surface:  # the parser takes it back once it has announced it
            _copy_out(address, index)
    if session.copying >> surface & 1 or (session.copying and session.is_dirty):
        wait(address)
    if not (picture.is_field and picture.is_second_field):
        session.surface_pts[surface] = session.pts
    for other in range(seat.first, seat.first + seat.size if session.is_dirty else 0):
        if other != surface and not session.error:
            picture.surface = other
            session.error = call(session.decode, (session.decoder, options))
    picture.surface, session.is_dirty = surface, 0
    session.error = session.error if session.error else call(session.decode, (session.decoder, options))
    if session.is_shared:  # its pictures are in order, and its seat has no room to hold them back
        _show(session, surface)
    elif session.opening == NO_KEYFRAME:
        session.opening = surface
    return 0 if session.error else 1


def _on_display(address: int, announcement: int) -> int:
    session, surface = at(address, SESSION), np.int64(pointer(announcement, I32)[0])
    if surface == session.opening:
        session.opening = SHOWING
    # Frames shown before an open GOP's keyframe refer to one that we never had.
    if session.opening == SHOWING and 0 <= surface < session.format.surfaces:
        _show(session, surface)
    return 1


@cache
def callbacks() -> dict[str, Any]:
    """The parser's, by the names of its options."""
    signature = types.int32(types.int64, types.int64)
    return {
        function.__name__[1:]: callback(function, signature) for function in (_on_sequence, _on_decode, _on_display)
    }
