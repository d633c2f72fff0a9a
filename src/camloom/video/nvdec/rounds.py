"""A round of decoding, compiled, so that one release of the GIL serves all of a thread's cameras.

Why not PyNvVideoCodec: it gives up the GIL twice for each packet, and the hand-overs between threads then cost
more than the decoding. Here, every packet is first sent to the video engines, which work side by side, and then
each frame is copied once, into memory that camloom owns.
"""

from ctypes import Structure, c_int64
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types

from camloom.ops._core.cpu import I32, I64, callback, inline, kernel, pointer, untyped
from camloom.ops._core.native import call
from camloom.video.nvdec.driver import FIRST_BAD_STATUS, MAX_SURFACES, Copy, fields

FUNCTIONS = {
    "parse": "cuvidParseVideoData",
    "decode": "cuvidDecodePicture",
    "map": "cuvidMapVideoFrame64",
    "unmap": "cuvidUnmapVideoFrame64",
    "get_status": "cuvidGetDecodeStatus",
    "copy": "cuMemcpy2DAsync_v2",
    "wait": "cuStreamSynchronize",
}
NO_KEYFRAME, SHOWING = -1, -2  # `State.opening`, before and after it holds the first keyframe's surface
MAX_FRAMES = 2 * MAX_SURFACES
_OUT_OF_MEMORY, _ILLEGAL_STATE = 2, 401


class State(Structure):
    """One decoder, as Python and the compiled code both see it."""

    _fields_ = (
        *fields(c_int64, "flags size data timestamp"),  # a CUVIDSOURCEDATAPACKET
        *fields(c_int64, " ".join(FUNCTIONS)),
        *fields(c_int64, "parser decoder stream map_options copy_options"),
        *fields(c_int64, "target more_memory"),  # for a round's first frame; a function that gives it to the others
        *fields(c_int64, "pts opening queued frames concealed error"),
        ("queue", c_int64 * MAX_SURFACES),  # surfaces that are due to be shown
        ("surface_pts", c_int64 * MAX_SURFACES),  # the parser's own times slip when a frame is lost
        ("frame_pts", c_int64 * MAX_FRAMES),
        ("mapped", c_int64 * 2),  # an address and a pitch
        ("status", c_int64 * 24),  # a CUVIDGETDECODESTATUS
    )


_STATE, _COPY = np.dtype(State), np.dtype(Copy)
_MAPPED, _STATUS = State.mapped.offset, State.status.offset


@inline
def _state(address: int) -> Any:
    return numba.carray(untyped(address), 1, _STATE)[0]


@inline
def _copy_out(address: int, surface: int) -> int:
    """Wait for a picture, and queue its copy. The next map uses the same stream, so it cannot overtake that."""
    state = _state(address)
    if state.frames == MAX_FRAMES:
        return _ILLEGAL_STATE
    if state.frames and not call(state.more_memory, (address,)):
        return _OUT_OF_MEMORY
    mapped = address + _MAPPED
    error = call(state.map, (state.decoder, surface, mapped, mapped + 8, state.map_options))
    if error:
        return error
    if not call(state.get_status, (state.decoder, surface, address + _STATUS)):
        state.concealed += pointer(address + _STATUS, I32)[0] >= FIRST_BAD_STATUS
    copy = numba.carray(untyped(state.copy_options), 1, _COPY)[0]
    copy.source, copy.source_pitch, copy.target = state.mapped[0], state.mapped[1], state.target
    error = call(state.copy, (state.copy_options, state.stream))
    state.frame_pts[state.frames] = state.surface_pts[surface]
    state.frames += 1
    return max(error, call(state.unmap, (state.decoder, state.mapped[0])))


@inline
def _drain(address: int) -> None:
    state = _state(address)
    for index in range(state.queued):
        if not state.error:
            state.error = _copy_out(address, state.queue[index])
    state.queued = 0


def _on_decode(address: int, picture: int) -> int:
    state, numbers = _state(address), pointer(picture, I32)
    surface, second_field = np.int64(numbers[2]), numbers[3] and numbers[5]
    if not (state.decoder and 0 <= surface < MAX_SURFACES):
        state.error = state.error or _ILLEGAL_STATE
        return 0
    for index in range(state.queued):
        if state.queue[index] == surface:  # the parser takes a surface back as soon as it has announced it
            _drain(address)
            break
    if not second_field:
        state.surface_pts[surface] = state.pts
    if state.opening == NO_KEYFRAME:
        state.opening = surface
    state.error = state.error or call(state.decode, (state.decoder, picture))
    return 0 if state.error else 1


def _on_display(address: int, announcement: int) -> int:
    state, surface = _state(address), pointer(announcement, I32)[0]
    if surface == state.opening:
        state.opening = SHOWING
    # Frames shown before an open GOP's keyframe refer to one that we never had.
    if state.opening == SHOWING and 0 <= surface < MAX_SURFACES:
        if state.queued == MAX_SURFACES:
            _drain(address)
        state.queue[state.queued] = surface
        state.queued += 1
    return 1


@cache
def callbacks() -> tuple[Any, Any]:
    """The parser's decode and display callbacks."""
    signature = types.int32(types.int64, types.int64)
    return callback(_on_decode, signature), callback(_on_display, signature)


@kernel
def run_round(addresses: int, count: int) -> None:
    """Decode the packet of each of `count` states, which share a stream, and wait for all of their frames."""
    states = pointer(addresses, I64)
    for index in range(count):
        state = _state(states[index])
        error = call(state.parse, (state.parser, states[index]))
        state.error = state.error or error
    for index in range(count):
        _drain(states[index])
    if count:
        state = _state(states[0])
        error = call(state.wait, (state.stream,))
        for index in range(count):
            state = _state(states[index])
            state.error = state.error or error
