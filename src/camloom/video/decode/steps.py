"""One stream's way: which report is next, when a live camera sheds packets, and what becomes of each frame.

A `step` that gives the decoder work is followed by `accept`, by `give` for each frame, and by `finish`.
"""

import math
from typing import Any

from camloom.ops.letterbox.pictures import PICTURE
from camloom.runtime.cpu import brief, inline
from camloom.runtime.native import address_of, at, copy_bytes, libc
from camloom.video.batcher import BATCHER, quota_of
from camloom.video.camera import COUNTERS
from camloom.video.decode.inbound import pop, push_back
from camloom.video.decode.numbering import append, damaged, find, flushed, hold, lose, number, remove
from camloom.video.decode.state import (
    CONTROL_DUE,
    HAS_ENOUGH,
    IS_BACK,
    IS_BARREN,
    MAX_READY,
    MAY_MOVE,
    NO_DECODER,
    NODE,
    NVDEC,
    OPENING,
    OWES_CREDIT,
    STREAM,
    WAITS,
    StreamState,
)
from camloom.video.decode.timestamps import advance, allows, steady_seconds
from camloom.video.frames import FRAME
from camloom.video.ipc.messages import WINDOW_BYTES
from camloom.video.ipc.wire import CONTROL, DAMAGED, GAP, HIDDEN, KEY, NO_TIME, ORPHANS, PACKET, UNWANTED

# A live packet waits this long for room, which absorbs network jitter. Then all before the newest keyframe is shed.
JITTER_S = 0.2
# If no later keyframe has come by this time, it is decoded without room, and its frame displaces an older one.
STALE_S = 0.5
# If there is room, and decoding itself is this far behind, all before the newest keyframe is shed too.
LATE_S = 1.0
IDLE, NO_ROOM, WORK = range(3)
_ROW_BYTES, _PICTURE_BYTES, _PICTURE_AT = FRAME.itemsize, PICTURE.itemsize, StreamState.picture.offset


@inline
def call_python(thread: Any, stream: Any, reason: int) -> None:
    if not stream.calls:
        thread.called[thread.called_count] = stream.id
        thread.called_count += 1
    stream.calls |= reason


@inline
def step(thread: Any, stream: Any, now: float, has_memory: bool) -> int:
    """Take reports up to one that gives the decoder work: a packet, or the flush that comes before any break."""
    counters, numbering = at(stream.counters, COUNTERS), stream.numbering
    while not stream.calls & WAITS:
        if stream.owed >= WINDOW_BYTES // 4:
            call_python(thread, stream, OWES_CREDIT)
        if stream.given - counters.displaced >= stream.most:
            call_python(thread, stream, HAS_ENOUGH)
            break
        if not stream.head:
            break
        node = at(stream.head, NODE)
        is_break = node.kind != DAMAGED and (node.kind != PACKET or (stream.moving and node.flags & KEY))
        if is_break and stream.needs_flush:
            stream.busy, stream.sent, stream.needs_flush = 1, 0, 0
            return WORK
        if node.kind == PACKET:
            age = now - node.arrived_s if counters.live else 0.0
            has_room = has_memory and counters.waiting + stream.unsent < quota_of(at(thread.batcher, BATCHER), counters)
            has_room &= stream.decoder != OPENING
            if stream.may_skip and age > (LATE_S if has_room else JITTER_S) and _shed(stream):
                continue
            if is_break:
                call_python(thread, stream, MAY_MOVE)
                break
            if not has_room and (age < STALE_S or stream.starting or stream.decoder == OPENING):
                return IDLE if stream.decoder == OPENING else NO_ROOM
            stream.starting &= age >= JITTER_S / 4
            stream.needs_key &= not node.flags & KEY
            stream.busy, stream.sent, stream.arrived_s = 1, pop(stream), node.arrived_s  # for a flush's frames too
            if stream.decoder == NO_DECODER or stream.needs_key:
                accept(stream, False)
                finish(thread, stream, 0)
                continue
            if node.flags & HIDDEN:
                append(stream.hidden, node.pts_us, 0)
            stream.needs_flush, stream.epoch_us = 1, node.epoch_us
            return WORK
        if node.kind == CONTROL:
            if stream.decoder != OPENING:
                call_python(thread, stream, CONTROL_DUE)
            break
        if node.kind == DAMAGED:
            damaged(numbering, counters, node.pts_us)
        elif node.kind == ORPHANS:
            lose(numbering, counters, node.frames)
        else:
            _count_gap(stream, node)
            if stream.clock.source_us == NO_TIME:  # they came before the connection's first frame
                stream.clock.time_us += round(node.frames * stream.clock.step_us)
            numbering.next, numbering.troubled = numbering.next + node.frames, 1
        libc("free", (pop(stream),))
    return IDLE


@inline
def _count_gap(stream: Any, node: Any) -> None:
    """A live camera's frames count as shed, but for the share that `interval` and `max_fps` would leave out."""
    counters, shed = at(stream.counters, COUNTERS), 0
    if counters.live and not node.flags & UNWANTED:  # else a file resumes, or a camera starts
        stream.wanted_lost += node.frames * stream.wanted_share
        shed = min(round(stream.wanted_lost), node.frames)
        stream.wanted_lost -= shed
    counters.shed, counters.skipped = counters.shed + shed, counters.skipped + node.frames - shed


@inline
def _shed(stream: Any) -> bool:
    """Replace all before the newest keyframe with a gap. False if there is no later keyframe yet."""
    newest, address, stream.may_skip = 0, at(stream.head, NODE).next, 0
    while address:
        node = at(address, NODE)
        if node.kind in (CONTROL, ORPHANS):
            stream.may_skip = 1  # once this has been handled
            break
        newest, address = address if node.flags & KEY else newest, node.next
    if not newest:
        return False
    first = pop(stream)
    gap = at(first, NODE)
    while stream.head != newest:
        gap.frames += at(stream.head, NODE).frames
        libc("free", (pop(stream),))
    gap.kind, gap.flags = GAP, UNWANTED if stream.starting else 0
    stream.starting &= stream.decoder == OPENING
    push_back(stream, first)
    return True


@inline
def accept(stream: Any, is_sound: bool) -> None:
    """The decoder has taken the packet, or has found it damaged."""
    if stream.sent:
        node, counters = at(stream.sent, NODE), at(stream.counters, COUNTERS)
        if node.frames and is_sound:
            hold(stream.numbering, counters, node.pts_us, node.flags & KEY)
        elif node.frames:
            damaged(stream.numbering, counters, node.pts_us)


@inline
def give(thread: Any, stream: Any, pts_us: int) -> int:
    """A frame has come out. If it is wanted, the address of its row, which lacks only its memory. Else 0."""
    counters = at(stream.counters, COUNTERS)
    index = find(stream.hidden, pts_us, 0)
    if index >= 0:
        remove(stream.hidden, index, 1)
        return 0
    position, pts_us = number(stream.numbering, counters, pts_us)
    if position < 0:
        return 0
    if stream.has_clock:
        pts_s = steady_seconds(stream.clock, pts_us, stream.arrived_s)
    else:
        pts_s = math.nan if pts_us == NO_TIME else pts_us / 1e6
    counted_s = position / stream.source_fps
    capped_s = pts_s if pts_s == pts_s else stream.arrived_s if stream.by_arrival else counted_s
    if (
        position % stream.stride
        or position < stream.first
        or stream.given - counters.displaced >= stream.most
        or (stream.cap.period_s and not allows(stream.cap, capped_s))
        or thread.ready_count == MAX_READY
    ):
        counters.skipped += 1
        return 0
    row = at(thread.ready + thread.ready_count * _ROW_BYTES, FRAME)
    row.counters, row.number, row.pts_s = stream.counters, position, pts_s
    row.arrived_s, row.packet_s = stream.arrived_s if stream.sent else 0.0, stream.arrived_s
    row.stamp_us, row.captured = (
        pts_us,
        (stream.epoch_us + pts_us) / 1e6 if stream.epoch_us and pts_us != NO_TIME else 0,
    )
    row.time_s = advance(stream.timeline, pts_s, row.arrived_s, counted_s)
    copy_bytes(address_of(row.picture), address_of(stream) + _PICTURE_AT, _PICTURE_BYTES)
    thread.ready_count, stream.given = thread.ready_count + 1, stream.given + 1
    return address_of(row)


@inline
def finish(thread: Any, stream: Any, frames: int) -> None:
    """The decoder's work is over, and has given that many frames."""
    sent, stream.sent, stream.busy = stream.sent, 0, 0
    if not sent:
        flushed(stream.numbering, at(stream.counters, COUNTERS))
    if frames:
        stream.barren_s = 0.0
        if stream.returning:
            stream.returning = 0
            call_python(thread, stream, IS_BACK)
    elif sent and stream.arrived_s:
        stream.barren_s = stream.barren_s if stream.barren_s else stream.arrived_s
        if stream.arrived_s - stream.barren_s > stream.patience_s:
            stream.barren_s = 0.0
            call_python(thread, stream, IS_BARREN)
    if sent and stream.decoder == NVDEC and stream.unproven >= 0 and not stream.needs_key:
        at(sent, NODE).next, stream.unproven, stream.unproven_count = stream.unproven, sent, stream.unproven_count + 1
    else:
        libc("free", (sent,))


@inline
def forget_unproven(stream: Any) -> None:
    while stream.unproven > 0:
        address, stream.unproven = stream.unproven, at(stream.unproven, NODE).next
        libc("free", (address,))
    stream.unproven = -1


@brief
def start_over(address: int) -> None:
    """For another decoder. It gets the packets again if the last one gave no frame, and else the next keyframe."""
    stream = at(address, STREAM)
    if stream.unproven < 0:
        flushed(stream.numbering, at(stream.counters, COUNTERS))
    stream.needs_key = stream.unproven < 0
    if stream.sent:
        push_back(stream, stream.sent)
    while stream.unproven > 0:
        node, stream.unproven = stream.unproven, at(stream.unproven, NODE).next
        push_back(stream, node)
    stream.sent = stream.needs_flush = stream.numbering.held.count = stream.hidden.count = 0


@brief
def abandon(address: int) -> None:
    """Count and free what will now never be decoded."""
    stream = at(address, STREAM)
    counters = at(stream.counters, COUNTERS)
    flushed(stream.numbering, counters)
    forget_unproven(stream)
    if stream.sent:
        push_back(stream, stream.sent)
    while stream.head:
        node = at(stream.head, NODE)
        if node.kind == GAP:
            _count_gap(stream, node)
        else:
            counters.skipped += node.frames
        libc("free", (pop(stream),))
    stream.sent = stream.busy = 0
