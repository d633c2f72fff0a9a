"""A decode thread's compiled loop. It keeps away from the GIL until a stream calls for Python, or time is up.

Why not PyNvVideoCodec: it gives up the GIL twice for each packet, and the hand-overs between threads then cost more
than the decoding.

For each stream, a round collects the frames of the packet that the last round submitted, and submits the next at once.
So while it waits for one picture, the video engines have those of all other streams to work on.
"""

import struct
from typing import Any

import numpy as np

from camloom.ops.letterbox.pictures import PICTURE
from camloom.runtime.cpu import I32, I64, brief, compile_for, inline, kernel, pointer
from camloom.runtime.native import address_of, at, copy_bytes, libc, monotonic, scratch
from camloom.video.batcher import BATCHER, put, watch_for_room
from camloom.video.camera import COUNTERS
from camloom.video.decode.inbound import take_in
from camloom.video.decode.nvdec.parsing import SESSION, discard, examine, fetch, submit, wait
from camloom.video.decode.state import FAILED, NODE, NODE_BYTES, NVDEC, REFUSED, STREAM, THREAD
from camloom.video.decode.steps import (
    JITTER_S,
    NO_ROOM,
    WORK,
    abandon,
    accept,
    call_python,
    finish,
    forget_unproven,
    give,
    step,
)
from camloom.video.frames import FRAME
from camloom.video.pool import POOL, give_back

INBOUND_BYTES = 1 << 20
_MOST_READS = 32
_GROUP = 16  # frames, after which a round waits for their copies and hands them over
_PATIENCE = 48  # packets without a first frame, after which NVDEC is taken to have refused the stream
_ROW_BYTES = FRAME.itemsize
DECODED = struct.Struct(f"4q{PICTURE.itemsize - 24}s")  # a software decoder's frame: its pts_us, and a PICTURE
_DECODED_BYTES = DECODED.size
_READABLE, _DONT_WAIT = 1, 0x40


@kernel
def run(address: int, end_s: float) -> bool:
    """Whether it has stopped only for packets that are due in software."""
    thread = at(address, THREAD)
    batcher, timeout_s = at(thread.batcher, BATCHER), 0.0
    while True:
        _receive(thread, address, timeout_s)
        if timeout_s:
            watch_for_room(batcher, thread.index, 0, 0)
        openings, now = batcher.openings, monotonic()
        outcome = one_round(address, now)
        if thread.called_count or thread.released_count or thread.summoned or thread.lost or thread.fault:
            return False
        if now >= end_s or thread.due_count:
            return now < end_s
        timeout_s = 0.0 if outcome == WORK else end_s - now
        if outcome == NO_ROOM:
            timeout_s = min(timeout_s, JITTER_S / 4) * watch_for_room(batcher, thread.index, thread.bell, openings)


@inline
def _receive(thread: Any, address: int, timeout_s: float) -> None:
    polled = scratch()
    words = pointer(polled, I32)
    words[0], words[1], words[2], words[3] = thread.socket, _READABLE, thread.bell, _READABLE
    if np.int32(libc("poll", (polled, 2, int(np.ceil(1000 * timeout_s))))) <= 0:
        return
    if words[3] >> 16:
        libc("read", (thread.bell, polled + 32, 8))
    for attempt in range(_MOST_READS if words[1] >> 16 else 0):
        size = libc("recv", (thread.socket, thread.inbound, INBOUND_BYTES, _DONT_WAIT))
        if size <= 0:
            thread.lost |= not (size and attempt)
            break
        thread.heard_s = monotonic()
        take_in(address, thread.inbound, size)
        if size < 1 << 16:
            break


@inline
def one_round(address: int, now: float) -> int:
    """One step for each stream. WORK if there is more to do at once, and NO_ROOM if packets wait for that."""
    thread, outcome, began_s = at(address, THREAD), 0, monotonic()
    count, session, has_collected = thread.stream_count, 0, False
    thread.turn += 1  # so that no stream is always the first to find room
    for index in range(count):
        stream = at(thread.streams[(index + thread.turn) % count], STREAM)
        before = thread.ready_count
        if stream.busy and stream.decoder == NVDEC:
            session, has_collected = stream.session, True
            _collect(thread, stream)
        stream.unsent = thread.ready_count - before
        if not stream.busy:
            outcome = max(outcome, _step(thread, stream, now))
        if session and (thread.ready_count >= _GROUP or index == count - 1):
            thread.fault, session = thread.fault | wait(session), 0
            _hand_over(thread)
    if has_collected or (outcome == WORK and not thread.due_count):
        thread.rounds, thread.busy_s = thread.rounds + 1, thread.busy_s + monotonic() - began_s
    return outcome


@inline
def _step(thread: Any, stream: Any, now: float) -> int:
    has_memory = True
    if stream.decoder == NVDEC:
        pool = at(at(stream.session, SESSION).pool, POOL)
        has_memory = pool.lent < pool.limit
    outcome = step(thread, stream, now, has_memory)
    if outcome == WORK and stream.decoder != NVDEC:
        thread.due[thread.due_count] = stream.id
        thread.due_count += 1
    elif outcome == WORK and stream.sent:
        node = at(stream.sent, NODE)
        submit(stream.session, stream.sent + NODE_BYTES, node.size, node.pts_us)
    elif outcome == WORK:
        submit(stream.session, 0, 0, 0)
    return outcome


@inline
def _collect(thread: Any, stream: Any) -> None:
    """Only the frames that are wanted are copied out."""
    session, counters = at(stream.session, SESSION), at(stream.counters, COUNTERS)
    examine(stream.session)
    stream.needs_key |= session.refused
    frames = 0 if session.error else session.queued
    is_barren = not (frames or (stream.sent and stream.unproven_count < _PATIENCE))
    if stream.unproven >= 0 and (session.error or is_barren):
        stream.busy = 0  # and `sent` stays, to go back with the others
        call_python(thread, stream, REFUSED)
        discard(stream.session)
        return
    accept(stream, not (session.error or session.refused))
    for index in range(frames):
        address = give(thread, stream, session.queue_pts[index])
        if address:
            row = at(address, FRAME)
            row.pool, row.memory = session.pool, fetch(stream.session, index)
            for plane in range(3):
                row.picture.planes[plane] += row.memory
            if row.memory:
                thread.frames += 1
            else:
                thread.ready_count, stream.given = thread.ready_count - 1, stream.given - 1
                counters.skipped += 1
    discard(stream.session)
    counters.errors, session.concealed, session.refused = counters.errors + session.concealed, 0, 0
    if frames:
        forget_unproven(stream)
    finish(thread, stream, frames)
    if session.error:
        call_python(thread, stream, FAILED)


@inline
def _hand_over(thread: Any) -> None:
    if thread.ready_count:
        displaced, thread.ready_count = put(at(thread.batcher, BATCHER), thread.ready, thread.ready_count), 0
        for index in range(displaced):
            row = at(thread.ready + index * _ROW_BYTES, FRAME)
            if row.pool:
                give_back(row.pool, row.memory)
            else:
                thread.released[thread.released_count] = row.memory
                thread.released_count += 1


@brief
def settle_software(address: int, stream_address: int, is_sound: bool, pictures: Any, first_key: int) -> Any:
    """`pictures` are bytes in the form of DECODED, each under the next key. Gives the keys that are not wanted."""
    thread, stream, unwanted = at(address, THREAD), at(stream_address, STREAM), [0][:0]
    count = len(pictures) // _DECODED_BYTES
    accept(stream, is_sound)
    for index in range(count):
        decoded = np.int64(np.frombuffer(pictures, np.uint8).ctypes.data) + index * _DECODED_BYTES
        row_address = give(thread, stream, pointer(decoded, I64)[0])
        if row_address:
            row = at(row_address, FRAME)
            copy_bytes(address_of(row.picture), decoded + 8, _DECODED_BYTES - 8)
            row.pool, row.memory = 0, first_key + index
        else:
            unwanted.append(first_key + index)
    finish(thread, stream, count)
    return unwanted


@brief
def hand_over(address: int, began_s: float) -> int:
    """The frames of a round in software, which took the time since then. Gives how many they have displaced."""
    thread = at(address, THREAD)
    thread.rounds, thread.frames = thread.rounds + 1, thread.frames + thread.ready_count
    thread.busy_s += monotonic() - began_s
    _hand_over(thread)
    return thread.released_count


def compile_now() -> None:
    compile_for(run, 0, 0.0)
    compile_for(settle_software, 0, 0, True, b"", 0)
    compile_for(hand_over, 0, 0.0)
    compile_for(abandon, 0)
