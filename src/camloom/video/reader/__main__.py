"""`python -m camloom.video.reader FD PARENT_PID`: serve the commands that arrive on a socket."""

import os
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable

from camloom.video.messages import Command, Credit, Report, Start, Unpacker, pack
from camloom.video.reader.camera import CameraReader

_HEARTBEAT_S = 1.0
_LIST_BYTES = 1 << 20


class Server:
    def __init__(self, link: socket.socket, parent: int) -> None:
        self._link, self._parent = link, parent
        self._cameras: dict[int, CameraReader] = {}
        self._outgoing: list[Report] = []  # bounded by the cameras' credit
        self._ready = threading.Condition()

    def post(self, reports: list[Report]) -> None:
        with self._ready:
            self._outgoing += reports
            self._ready.notify()

    def listen(self) -> None:
        unpacker = Unpacker(Command)
        while data := self._link.recv(1 << 16):
            for command in unpacker.feed(data):
                if isinstance(command, Start):
                    camera = self._cameras[command.camera] = CameraReader(command, self.post)
                    threading.Thread(target=camera.run, daemon=True).start()
                elif command.camera not in self._cameras:
                    continue
                elif isinstance(command, Credit):
                    self._cameras[command.camera].grant(command.amount)
                else:
                    self._cameras.pop(command.camera).stop()

    def send(self) -> None:
        """An empty list is a heartbeat. The parent's id is watched too, as a fork of it may keep the socket open."""
        while os.getppid() == self._parent:
            with self._ready:
                self._ready.wait_for(lambda: self._outgoing, _HEARTBEAT_S)
                reports, self._outgoing = self._outgoing, []
            start = size = 0
            for end, report in enumerate(reports):
                if size > _LIST_BYTES:
                    self._link.sendall(pack(reports[start:end]))
                    start, size = end, 0
                size += len(getattr(report, "data", b""))
            self._link.sendall(pack(reports[start:]))


def _until_exit(work: Callable[[], None]) -> None:
    """End the whole process with `work`, even while camera threads are stuck inside FFmpeg."""
    try:
        work()
    except ConnectionError:
        pass
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    # A service manager signals every process. The parent must be the one to decide when its readers end.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    server = Server(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2]))
    threading.Thread(target=_until_exit, args=(server.send,), daemon=True).start()
    _until_exit(server.listen)
