"""A reader's bytes, cut anywhere, into each stream's queue of reports."""

from typing import Any

from camloom.runtime.cpu import I64, inline, kernel, pointer
from camloom.runtime.native import address_of, at, copy_bytes, libc
from camloom.video.camera import COUNTERS
from camloom.video.decode.state import NODE, NODE_BYTES, STREAM, THREAD
from camloom.video.ipc.messages import MAX_PACKET_BYTES, PACKET_CHARGE_BYTES
from camloom.video.ipc.wire import CONTROL, DAMAGED, GAP, HEADER, HEARTBEAT, HIDDEN, KEY, ORPHANS, PACKET

_HEADER_BYTES = HEADER.size
_PADDING_WORDS = 8  # decoders read past a packet's end


@kernel
def take_in(address: int, data: int, size: int) -> None:
    thread, end = at(address, THREAD), data + size
    header = thread.header
    while not thread.lost:
        if thread.header_bytes < _HEADER_BYTES:
            count = min(_HEADER_BYTES - thread.header_bytes, end - data)
            copy_bytes(address_of(header) + NODE_BYTES - _HEADER_BYTES + thread.header_bytes, data, count)
            data, thread.header_bytes = data + count, thread.header_bytes + count
            if thread.header_bytes < _HEADER_BYTES:
                return
            if HEARTBEAT <= header.kind <= CONTROL and 0 <= header.size <= MAX_PACKET_BYTES and header.frames >= 0:
                thread.node, thread.node_bytes = libc("malloc", (NODE_BYTES + header.size + 8 * _PADDING_WORDS,)), 0
            if not thread.node:
                thread.lost = 1
                return
            copy_bytes(thread.node, address_of(header), NODE_BYTES)
        count = min(header.size - thread.node_bytes, end - data)
        copy_bytes(thread.node + NODE_BYTES + thread.node_bytes, data, count)
        data, thread.node_bytes = data + count, thread.node_bytes + count
        if thread.node_bytes < header.size:
            return
        _queue(thread, thread.node)
        thread.node = thread.header_bytes = 0


@inline
def _queue(thread: Any, address: int) -> None:
    node, low, high = at(address, NODE), 0, thread.stream_count
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if at(thread.streams[middle], STREAM).id < node.camera else (low, middle)
    if node.kind == HEARTBEAT or low == thread.stream_count or at(thread.streams[low], STREAM).id != node.camera:
        libc("free", (address,))
        return
    stream = at(thread.streams[low], STREAM)
    for word in range(_PADDING_WORDS):
        pointer(address + NODE_BYTES + node.size, I64)[word] = 0
    node.epoch_us = node.frames
    if node.kind not in (GAP, ORPHANS):
        node.frames = node.kind == DAMAGED or (node.kind == PACKET and not node.flags & HIDDEN)
    node.charge = node.size + PACKET_CHARGE_BYTES if node.kind == PACKET else 0
    stream.delivered, stream.charged = stream.delivered + 1, stream.charged + node.charge
    stream.may_skip |= node.flags & KEY
    at(stream.counters, COUNTERS).received += node.frames
    if stream.head:
        at(stream.tail, NODE).next = address
    else:
        stream.head = address
    stream.tail = address


@inline
def pop(stream: Any) -> int:
    """The first node, which the caller must free. Its credit is owed from now on."""
    address = stream.head
    node = at(address, NODE)
    stream.head, stream.charged, stream.owed = node.next, stream.charged - node.charge, stream.owed + node.charge
    node.charge = 0
    return address


@inline
def push_back(stream: Any, address: int) -> None:
    stream.tail = stream.tail if stream.head else address
    at(address, NODE).next, stream.head = stream.head, address
