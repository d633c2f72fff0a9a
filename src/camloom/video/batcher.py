"""Decoded frames waiting for the model, and how they become batches.

First come, first served, with a quota for each camera. A live camera that goes beyond its quota loses its oldest frame
but keeps that one's place in the line, so that under overload every camera gets its share, and gets it fresh.
"""

import ctypes
import threading
import time
from ctypes import Structure, c_double, c_int64
from operator import itemgetter
from typing import Any

import numpy as np

from camloom.runtime.cpu import I64, brief, compile_for, inline, kernel, pointer
from camloom.runtime.native import MUTEX, address_of, at, copy_bytes, fields, libc, monotonic, scratch
from camloom.timing import Timer
from camloom.video.camera import COUNTERS, Camera
from camloom.video.frames import FRAME, PROCESSED, Frames
from camloom.video.pool import give_back

MAX_THREADS = 64
_LIVE_QUOTA = 4  # more frames of one camera in a batch would only be delay
_FIRST_ROOM = 256
_ROW_BYTES = FRAME.itemsize
_NO_OWNER = None, None


class BatcherState(Structure):
    """`ring` has `room` frames, of which `count` from `first` on wait. It grows as far as the quotas let it."""

    _fields_ = (
        *fields(MUTEX, "mutex changed"),
        *fields(c_int64, "ring room first count batch quota cameras closed"),
        ("crowded", c_int64),  # waiting any longer for a full batch would cost a live camera frames
        ("openings", c_int64),  # how often room has been made
        ("wait_s", c_double),
        ("bells", c_int64 * MAX_THREADS),  # the event descriptors of decode threads that wait for room
    )


BATCHER = np.dtype(BatcherState)
_CHANGED = BatcherState.changed.offset


class Batcher:
    def __init__(self, batch: int, wait_s: float) -> None:
        self.state = BatcherState(batch=batch, quota=2 * batch, wait_s=wait_s)
        self.address = ctypes.addressof(self.state)
        self.owners: dict[int, tuple[Any, str | None]] = {}  # of frames that no pool has lent, with a picture's name
        self.pools: Any = None  # which must outlive every batch
        self.taken = 0  # batches so far
        self.decoding = Timer()
        self._lock = threading.RLock()
        self._cameras: dict[int, Camera] = {}  # by the address of their counters
        self._leaving: set[Camera] = set()
        library, options = ctypes.CDLL(None), MUTEX()
        library.pthread_condattr_setclock(options, time.CLOCK_MONOTONIC)
        library.pthread_cond_init(self.state.changed, options)
        self._pop(0).count_as(PROCESSED)  # so that no camera waits for a compiler
        compile_for(_change, 0, 0, False)
        compile_for(_wait, 0)
        compile_for(_forget_bell, 0, 0)

    def join(self, camera: Camera) -> None:
        with self._lock:
            self._cameras[camera.address] = camera
            _change(self.address, +1, False)

    def leave(self, camera: Camera) -> None:
        """It will deliver no more. Its frames that wait still come out."""
        with self._lock:
            self._leaving.add(camera)
            self._forget()
            _change(self.address, -1, False)

    def take(self) -> tuple[int, Frames] | None:
        """The next batch and its number: a full one, or whatever has waited long enough. One caller at a time."""
        if not _wait(self.address):
            return None
        with self._lock:
            if self.state.closed:
                return None
            self.taken += 1
            return self.taken - 1, self._pop(self.state.batch)

    def _pop(self, most: int) -> Frames:
        rows, addresses, keys = _pop(self.address, most)
        cameras = list(map(self._cameras.__getitem__, addresses.tolist()))
        owners = list(map(self.owners.pop, keys.tolist(), [_NO_OWNER] * len(keys)))
        files = list(map(itemgetter(1), owners))
        if self._leaving:
            self._forget()
        return Frames(rows, cameras, _Loan(self, rows, owners), files if any(files) else None)

    def _forget(self) -> None:
        for camera in [camera for camera in self._leaving if not camera.counters.waiting]:
            self._leaving.remove(camera)
            del self._cameras[camera.address]

    def forget_bell(self, thread: int) -> None:
        """Before it is closed."""
        _forget_bell(self.address, thread)

    def is_drained(self, batches_done: int) -> bool:
        with self._lock:
            return batches_done == self.taken and bool(
                self.state.closed or not (self.state.cameras or self.state.count)
            )

    def close(self) -> None:
        """Make no more batches."""
        with self._lock:
            _change(self.address, 0, True)

    def clear(self) -> None:
        """Once it is closed and no thread puts frames in."""
        with self._lock:
            self._pop(self.state.count)
            ctypes.CDLL(None).free(ctypes.c_void_p(self.state.ring))
            self.state.ring = self.state.room = self.state.first = 0


class _Loan:
    """A batch's memory, which goes back when no picture refers to this any more."""

    def __init__(self, batcher: Batcher, rows: Any, owners: list[Any]) -> None:
        self._batcher, self._rows, self._owners = batcher, rows, owners

    def __del__(self) -> None:
        _release(self._batcher.address, self._rows)


@inline
def quota_of(batcher: Any, counters: Any) -> int:
    return min(batcher.quota, _LIVE_QUOTA) if counters.live else batcher.quota


@inline
def _place(batcher: Any, index: int) -> int:
    return batcher.ring + ((batcher.first + index) & (batcher.room - 1)) * _ROW_BYTES


@inline
def put(batcher: Any, rows: int, count: int) -> int:
    """Queue the frames at an address. Those that they displace are left there, and their number is returned."""
    now, displaced = monotonic(), 0
    libc("pthread_mutex_lock", (address_of(batcher),))
    was_empty = not batcher.count
    for index in range(count):
        row = at(rows + index * _ROW_BYTES, FRAME)
        counters = at(row.counters, COUNTERS)
        over = counters.waiting + 1 - quota_of(batcher, counters) if counters.live else -1
        batcher.crowded |= over >= 0
        if over > 0:
            _displace(batcher, row)
            copy_bytes(rows + displaced * _ROW_BYTES, address_of(row), _ROW_BYTES)
            counters.displaced, displaced = counters.displaced + 1, displaced + 1
            continue
        if batcher.count == batcher.room:
            room = max(2 * batcher.room, _FIRST_ROOM)
            ring = libc("malloc", (room * _ROW_BYTES,))
            for place in range(batcher.count):
                copy_bytes(ring + place * _ROW_BYTES, _place(batcher, place), _ROW_BYTES)
            libc("free", (batcher.ring,))
            batcher.ring, batcher.room, batcher.first = ring, room, 0
        row.queued_s = now
        copy_bytes(_place(batcher, batcher.count), address_of(row), _ROW_BYTES)
        batcher.count, counters.waiting = batcher.count + 1, counters.waiting + 1
    if was_empty or batcher.count >= batcher.batch or batcher.crowded:
        libc("pthread_cond_signal", (address_of(batcher) + _CHANGED,))
    libc("pthread_mutex_unlock", (address_of(batcher),))
    return displaced


@inline
def _displace(batcher: Any, row: Any) -> None:
    """Each of the camera's frames moves up to the place of the one before it, and `row` becomes the oldest."""
    mine = pointer(address_of(row), I64)
    for index in range(batcher.count - 1, -1, -1):
        other = at(_place(batcher, index), FRAME)
        if other.counters == row.counters:
            row.queued_s, theirs = other.queued_s, pointer(address_of(other), I64)
            for word in range(_ROW_BYTES // 8):
                mine[word], theirs[word] = theirs[word], mine[word]


@inline
def watch_for_room(batcher: Any, thread: int, bell: int, openings: int) -> bool:
    """Have a bell rung when room is next made, or none for 0. False if some was made since `openings` was read."""
    libc("pthread_mutex_lock", (address_of(batcher),))
    is_same = batcher.openings == openings
    batcher.bells[thread] = bell if is_same else 0
    libc("pthread_mutex_unlock", (address_of(batcher),))
    return is_same


@brief
def _forget_bell(address: int, thread: int) -> None:
    watch_for_room(at(address, BATCHER), thread, 0, 0)


@inline
def _ring_bells(batcher: Any) -> None:
    one = scratch()
    pointer(one, I64)[0] = 1
    batcher.openings += 1
    for thread in range(MAX_THREADS):
        if batcher.bells[thread]:
            libc("write", (batcher.bells[thread], one, 8))
            batcher.bells[thread] = 0


@brief
def _change(address: int, cameras: int, closes: bool) -> None:
    batcher = at(address, BATCHER)
    libc("pthread_mutex_lock", (address,))
    batcher.cameras, batcher.closed = batcher.cameras + cameras, batcher.closed | closes
    batcher.quota = max(2, -(-2 * batcher.batch // max(batcher.cameras, 1)))
    libc("pthread_cond_broadcast", (address + _CHANGED,))
    libc("pthread_mutex_unlock", (address,))


@kernel
def _wait(address: int) -> bool:
    """Until a batch is due. False once it is closed."""
    batcher, until = at(address, BATCHER), scratch()
    libc("pthread_mutex_lock", (address,))
    while not batcher.closed:
        now = monotonic()
        due_s = at(_place(batcher, 0), FRAME).queued_s + batcher.wait_s if batcher.count else now + 60
        if batcher.count and (batcher.count >= batcher.batch or due_s <= now or batcher.crowded or not batcher.cameras):
            break
        pointer(until, I64)[0], pointer(until, I64)[1] = int(due_s), int((due_s - int(due_s)) * 1e9)
        libc("pthread_cond_timedwait", (address + _CHANGED, address, until))
    libc("pthread_mutex_unlock", (address,))
    return not batcher.closed


@kernel
def _pop(address: int, most: int) -> tuple[Any, Any, Any]:
    """The first frames, with their counters' addresses, and the keys to their owners unless all are a pool's."""
    batcher, has_owners = at(address, BATCHER), False
    count = min(batcher.count, most)  # which only this caller lowers
    rows, addresses, keys = np.empty(count, FRAME), np.empty(count, np.int64), np.empty(count, np.int64)
    libc("pthread_mutex_lock", (address,))
    for index in range(count):
        row = rows[index]
        copy_bytes(address_of(row), _place(batcher, index), _ROW_BYTES)
        at(row.counters, COUNTERS).waiting -= 1
        addresses[index], keys[index] = row.counters, 0 if row.pool else row.memory
        has_owners |= not row.pool
    batcher.first, batcher.count, batcher.crowded = batcher.first + count, batcher.count - count, 0
    _ring_bells(batcher)
    libc("pthread_mutex_unlock", (address,))
    return rows, addresses, keys[: count if has_owners else 0]


@kernel
def _release(address: int, rows: Any) -> None:
    is_pooled = False
    for row in rows:
        if row.pool:
            give_back(row.pool, row.memory)
            is_pooled = True
    if is_pooled:
        libc("pthread_mutex_lock", (address,))
        _ring_bells(at(address, BATCHER))
        libc("pthread_mutex_unlock", (address,))
