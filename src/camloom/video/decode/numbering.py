"""Each frame's position in its source, through reordering, damage and gaps.

Frames are matched to the packets that they came from, and the packets that gave none count as skipped. A lost frame
leaves a hole in the numbers. Decoders lose some without a word, and those are found when a later frame comes out. They
leave holes only after known trouble, since a sound stream also has packets that show nothing, such as a second field.
"""

from ctypes import Structure, c_int64
from typing import Any

from camloom.runtime.cpu import inline
from camloom.runtime.native import fields
from camloom.video.ipc.wire import NO_TIME

MAX_HELD = 64  # more than any decoder holds back; the rest gave no frame


class Times(Structure):
    """A short queue. Each entry is a time, with a mark for a keyframe."""

    _fields_ = (("count", c_int64), *fields(c_int64 * (MAX_HELD + 1), "times keys"))


class Numbering(Structure):
    _fields_ = (
        *fields(c_int64, "next troubled"),
        ("in_decode_order", c_int64),  # the packets' times count packets, whatever order their frames are shown in
        ("held", Times),  # packets that the decoder has taken
        ("holes", Times),  # damaged frames that are not yet due
        ("overtaken", Times),  # frames that are counted as lost; damage makes a decoder lose its order
    )


@inline
def find(queue: Any, time: int, key: int) -> int:
    for index in range(queue.count):
        if queue.times[index] == time and queue.keys[index] == key:
            return index
    return -1


@inline
def remove(queue: Any, first: int, count: int) -> None:
    queue.count -= count
    for index in range(first, queue.count):
        queue.times[index], queue.keys[index] = queue.times[index + count], queue.keys[index + count]


@inline
def append(queue: Any, time: int, key: int) -> bool:
    """Whether the oldest had to go."""
    queue.times[queue.count], queue.keys[queue.count] = time, key
    queue.count += 1
    is_over = queue.count > MAX_HELD
    if is_over:
        remove(queue, 0, 1)
    return is_over


@inline
def _note_irregular(numbering: Any, counters: Any) -> None:
    counters.regular = min(counters.regular, max(numbering.next - MAX_HELD, 0))


@inline
def lose(numbering: Any, counters: Any, count: int) -> None:
    """If a file merely starts with packets that lack their keyframe, its numbers begin after them."""
    if count:
        _note_irregular(numbering, counters)
    counters.skipped += count
    numbering.next += count if numbering.troubled else 0


@inline
def hold(numbering: Any, counters: Any, pts_us: int, key: int) -> None:
    """The decoder has taken a packet."""
    if (numbering.in_decode_order or pts_us == NO_TIME) and not key:
        counters.regular = 0  # after a gap, nothing would tell which frames an open GOP has lost
    if append(numbering.held, pts_us, key):
        lose(numbering, counters, 1)


@inline
def number(numbering: Any, counters: Any, pts_us: int) -> tuple[int, int]:
    """The number and time of a frame that came out. -1 if it comes too late, and is already counted as lost."""
    held, holes = numbering.held, numbering.holes
    if find(numbering.overtaken, pts_us, 0) >= 0:
        return -1, pts_us
    as_key, as_other = find(held, pts_us, 1), find(held, pts_us, 0)
    if not held.count:  # some packets hold two frames
        counters.received += 1
        _note_irregular(numbering, counters)
    elif numbering.in_decode_order:
        pts_us = held.times[0]
        remove(held, 0, 1)
    elif pts_us != NO_TIME and as_key >= 0:  # whatever is shown before a keyframe and has not come out never will
        remove(held, 0, as_key + 1)
        lose(numbering, counters, as_key)
        _drop_before(numbering, counters, pts_us)  # the leading frames of an open GOP
        numbering.overtaken.count = numbering.troubled = 0
        for index in range(holes.count):
            numbering.troubled |= holes.times[index] > pts_us
    else:
        remove(held, max(as_other, 0), 1)
        if as_other >= 0 and numbering.troubled and pts_us != NO_TIME:
            _drop_before(numbering, counters, pts_us)
    for index in range(holes.count - 1, -1, -1):
        if pts_us == NO_TIME or holes.times[index] <= pts_us:
            remove(holes, index, 1)
            numbering.next += 1
    numbering.next += 1
    return numbering.next - 1, pts_us


@inline
def _drop_before(numbering: Any, counters: Any, pts_us: int) -> None:
    """Give up on earlier frames. Beyond the next keyframe, time may have jumped."""
    held, index, count = numbering.held, 0, 0
    while index < held.count and not held.keys[index]:
        if NO_TIME < held.times[index] < pts_us:
            append(numbering.overtaken, held.times[index], 0)
            remove(held, index, 1)
            count += 1
        else:
            index += 1
    lose(numbering, counters, count)


@inline
def damaged(numbering: Any, counters: Any, pts_us: int) -> None:
    _note_irregular(numbering, counters)
    counters.errors += 1
    counters.skipped += 1
    numbering.troubled = 1
    if pts_us == NO_TIME or not numbering.held.count or numbering.holes.count >= MAX_HELD:
        numbering.next += 1
    else:
        append(numbering.holes, pts_us, 0)


@inline
def flushed(numbering: Any, counters: Any) -> None:
    """The decoder holds nothing any more."""
    lose(numbering, counters, numbering.held.count)
    numbering.next += numbering.holes.count
    numbering.held.count = numbering.holes.count = numbering.overtaken.count = 0
