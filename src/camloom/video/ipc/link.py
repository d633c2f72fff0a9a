"""The parent's end of a reader process. Only `cut` waits for more than a moment."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress

from camloom.importing import child_environment
from camloom.video.ipc.messages import ClipCut, Command, CutDone, pack, unpack

_CUTTING_S = 600.0


class Link:
    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()
        self._clips, their_clips = socket.socketpair()
        with theirs, their_clips:
            descriptors = theirs.fileno(), their_clips.fileno()
            theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)  # the system may grant less
            self._process = subprocess.Popen(
                # PyAV warns of each option that a container has no use for.
                [sys.executable, "-Wignore", "-m", "camloom.video.reader", *map(str, descriptors), str(os.getpid())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=descriptors,
                start_new_session=True,
                cwd="/",
                env=child_environment(),
            )
        self.pid = self._process.pid
        self._socket.setblocking(False)
        self._outgoing = bytearray()
        self._clips.settimeout(_CUTTING_S)
        self._cutting = threading.Lock()

    def fileno(self) -> int:
        """Where its reports come."""
        return self._socket.fileno()

    def send(self, commands: list[Command]) -> bool:
        """As much as can be sent. Whether some is left for the next call."""
        if commands:
            self._outgoing += pack(commands)
        if self._outgoing:
            with suppress(OSError):  # it is full, or the reader has ended, which shows where the reports are read
                del self._outgoing[: self._socket.send(self._outgoing, socket.MSG_NOSIGNAL)]
        return bool(self._outgoing)

    def cut(self, cuts: list[ClipCut]) -> list[CutDone]:
        """From any thread. It waits for the reader."""
        with self._cutting, suppress(OSError, StopIteration):
            try:
                self._clips.sendall(pack(cuts))
                with self._clips.makefile("rb") as answers:
                    return next(unpack(answers, list[CutDone]))
            except TimeoutError:  # its late answer would be taken for the next one
                self._process.kill()
        return [CutDone(0, True, "its reader process ended")] * len(cuts)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._socket.close()
        with self._cutting:
            self._clips.close()
