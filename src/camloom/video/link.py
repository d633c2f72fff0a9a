"""The parent's end of a reader process. Nothing here waits for more than a moment."""

import os
import select
import socket
import subprocess
import sys
import time
from pathlib import Path

from camloom.video.messages import Command, Report, Unpacker, pack

SILENCE_S = 10.0  # a healthy reader speaks every second
_START_S = 60.0
_READ_BYTES, _NEARLY_FULL, _MOST_READS = 1 << 20, 128 << 10, 32


class ReaderLostError(Exception):
    """The reader died, hung or spoke nonsense."""


class Link:
    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)  # the system may grant less
            self._process = subprocess.Popen(
                # PyAV warns of each option that a container has no use for.
                [sys.executable, "-Wignore", "-m", "camloom.video.reader", str(theirs.fileno()), str(os.getpid())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                # It finds the modules that we found, and none that happen to lie in the user's folder.
                cwd="/",
                env=os.environ | {"PYTHONPATH": os.pathsep.join(str(Path(x).absolute()) for x in sys.path if x)},
            )
        self.pid = self._process.pid
        self._socket.setblocking(False)
        self._poller = select.poll()
        self._poller.register(self._socket, select.POLLIN)
        self._unpacker = Unpacker(Report)
        self._outgoing = bytearray()
        self._deadline = time.monotonic() + _START_S

    def fileno(self) -> int:
        return self._socket.fileno()

    @property
    def sending(self) -> bool:
        return bool(self._outgoing)

    def exchange(self, commands: list[Command]) -> list[Report]:
        """Send what can be sent, and return what has arrived."""
        if commands:
            self._outgoing += pack(commands)
        try:
            if self._outgoing:
                del self._outgoing[: self._try_send()]
            reports, size = self._receive()
            # A full socket means that more waits behind it, where the lane could not see that it is late.
            for _ in range(_MOST_READS):
                if size < _NEARLY_FULL or not self._poller.poll(1):
                    break
                more, size = self._receive()
                reports += more
            return reports
        except BlockingIOError:
            if time.monotonic() > self._deadline:
                raise ReaderLostError("hung") from None
            return []
        except (OSError, ValueError) as error:
            raise ReaderLostError("ended") from error

    def _receive(self) -> tuple[list[Report], int]:
        size = self._socket.recv_into(self._unpacker.room(_READ_BYTES))
        if not size:
            raise ReaderLostError("ended")
        self._deadline = time.monotonic() + SILENCE_S
        return self._unpacker.take(size), size

    def _try_send(self) -> int:
        try:
            return self._socket.send(self._outgoing)
        except BlockingIOError:
            return 0

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._socket.close()
