"""Getting a camera's thread out of FFmpeg: at a timeout, at a reconnect, and when the camera is removed.

FFmpeg asks a callback whether to give up. PyAV's only compares the clock with a timeout, and takes the GIL for
that several times for each network packet. PyAV has no way to cancel, so two of its details are used:

- It reads the clock through its module's `time`. That becomes a clock for each thread, which can be made to race.
- It leaves the GIL alone while the container's timeout is negative. So that field is switched off while packets
  are read, and set to 0 to interrupt.

Where a version of PyAV differs in either, its own timeouts still hold, and removing a camera takes that long.
"""

import ctypes
import itertools
import math
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import av.container.core

from camloom.video.ipc.messages import undecodable

NEVER_S = 1e9
WAKE_SIGNAL = signal.SIGUSR1
_STUCK_S = 1.0


class _ThreadClock(threading.local):
    monotonic = staticmethod(time.monotonic)

    def __getattr__(self, name: str) -> Any:
        return getattr(time, name)


_CLOCK = _ThreadClock()


class Watch:
    """One attempt to read a source. Its thread moves the deadlines on; another calls `check` and `interrupt`."""

    def __init__(self, after_silence: bool = False) -> None:
        self.after_silence = after_silence  # the attempt before this one timed out
        self.data_due_s = self.frame_due_s = math.inf
        self.reason: str | None = None  # why it was interrupted
        self.interrupted = threading.Event()
        self._interrupted_s = math.inf
        self._lock = threading.Lock()
        self._clock: dict[str, Any] | None = None
        self._thread = 0
        self._timeout: ctypes.c_double | None = None
        self._sockets: set[socket.socket] = set()
        self._ended = False

    def __enter__(self) -> None:
        vars(av.container.core)["time"] = _CLOCK
        with self._lock:
            self._clock, self._thread = vars(_CLOCK), threading.get_ident()
            self._break_in()

    def __exit__(self, *_: object) -> None:
        with self._lock:
            vars(_CLOCK).clear()
            self._clock, self._interrupted_s = None, math.inf
            self.data_due_s = self.frame_due_s = math.inf
            self._ended = True
            self._hang_up()

    @contextmanager
    def guarding(self, connection: socket.socket) -> Iterator[None]:
        """Shut a connection of our own down at an interruption, and at the attempt's end. Any thread may ask."""
        with connection.dup() as copy:  # its owner may close it at any time, and the number be given out again
            with self._lock:
                if self.reason or self._ended:
                    raise ConnectionAbortedError(self.reason)
                self._sockets.add(copy)
            try:
                yield
            finally:
                with self._lock:
                    self._sockets.remove(copy)

    def _hang_up(self) -> None:
        for connection in self._sockets:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    @contextmanager
    def reading(self, container: Any) -> Iterator[None]:
        """For the rest of a `demux` that has given its first packet, and so has put its timeout in place."""
        fields = (ctypes.c_double * (type(container).__basicsize__ // 8)).from_address(id(container))
        places = [index for index, value in enumerate(fields[:]) if value == container.read_timeout]
        with self._lock:
            if self._clock is not None and len(places) == 1 and not self.reason:
                self._timeout = ctypes.c_double.from_address(id(container) + 8 * places[0])
                self._timeout.value = -1
        try:
            yield
        finally:
            with self._lock:
                self._timeout = None

    def interrupt(self, reason: str) -> None:
        with self._lock:
            if not self.reason:
                self.reason, self._interrupted_s = reason, time.monotonic()
                self.interrupted.set()
            self._hang_up()
            self._break_in()

    def _break_in(self) -> None:
        if self.reason and self._clock is not None:
            if "monotonic" not in self._clock:
                self._clock["monotonic"] = itertools.count(2 * NEVER_S, 2 * NEVER_S).__next__
            if self._timeout is not None:
                self._timeout.value = 0
            if callable(signal.getsignal(WAKE_SIGNAL)):  # a named pipe blocks in a system call
                signal.pthread_kill(self._thread, WAKE_SIGNAL)

    def check(self, now: float, timeout_s: float, patience_s: float) -> bool:
        """Interrupt what is overdue. True, once, if the thread does not come out, as from a resolver or a driver."""
        if self.reason:
            self.interrupt(self.reason)  # a signal is lost if it comes just before the system call
        elif now > self.data_due_s:
            self.interrupt(silence(timeout_s))
        elif now > self.frame_due_s:
            self.interrupt(undecodable(patience_s))
        if stuck := now > self._interrupted_s + _STUCK_S and self._clock is not None:
            self._interrupted_s = math.inf
        return stuck


def silence(timeout_s: float) -> str:
    return f"nothing arrived for {timeout_s:g} s"
