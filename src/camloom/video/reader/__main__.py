"""`python -m camloom.video.reader FD CLIPS_FD PARENT_PID`: serve the commands that arrive on the two sockets."""

import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from functools import partial
from itertools import chain

from camloom import memory
from camloom.video.descriptors import raise_limit
from camloom.video.ipc.messages import Command, Credit, Reconnect, Report, Start, unpack
from camloom.video.ipc.wire import BEAT, pack_reports
from camloom.video.reader.camera import CameraReader
from camloom.video.reader.clips.cutter import Cutter
from camloom.video.reader.watch import WAKE_SIGNAL

_HEARTBEAT_S = 1.0
_WATCH_S = 0.05
_TRIM_S = 5.0
_REPORTS_A_SEND = 64


class ReaderProcess:
    def __init__(self, link: socket.socket, parent: int) -> None:
        self._link, self._parent = link, parent
        self._cameras: dict[int, CameraReader] = {}
        self._running: set[CameraReader] = set()  # also those that are removed, until their threads end
        self.cutter = Cutter()
        self._outgoing: list[Report] = []  # bounded by the cameras' credit
        self._ready = threading.Condition()

    def post(self, reports: list[Report]) -> None:
        with self._ready:
            self._outgoing += reports
            self._ready.notify()

    def listen(self) -> None:
        for command in chain.from_iterable(unpack(self._link.makefile("rb"), list[Command])):
            if isinstance(command, Start):
                camera = self._cameras[command.camera] = CameraReader(command, self.post)
                self.cutter.attach(command.camera, camera.buffer)
                threading.Thread(target=self._run, args=(camera,), daemon=True).start()
            elif command.camera not in self._cameras:
                continue
            elif isinstance(command, Credit):
                self._cameras[command.camera].grant(command.amount)
            elif isinstance(command, Reconnect):
                self._cameras[command.camera].reconnect(command.reason)
            else:
                self._cameras.pop(command.camera).stop()
                self.cutter.detach(command.camera)

    def _run(self, camera: CameraReader) -> None:
        self._running.add(camera)
        try:
            camera.run()
        finally:
            self._running.remove(camera)

    def watch(self) -> None:
        checked_s = time.monotonic()
        while True:
            time.sleep(_WATCH_S)
            # Judged by the last turn's time: if this process was held up, the cameras get a turn to catch up.
            for camera in self._running.copy():
                camera.check(checked_s)
            checked_s = time.monotonic()

    def send(self) -> None:
        """The parent's id is watched too, as a fork of it may keep the socket open."""
        while os.getppid() == self._parent:
            with self._ready:
                self._ready.wait_for(lambda: self._outgoing, _HEARTBEAT_S)
                reports, self._outgoing = self._outgoing, []
            for start in range(0, len(reports) or 1, _REPORTS_A_SEND):
                self._link.sendall(b"".join(pack_reports(reports[start : start + _REPORTS_A_SEND])) or BEAT)


def _keep_trim(cutter: Cutter) -> None:
    """Each connection's probe decodes a picture, and leaves megabytes free between blocks that stay."""
    while True:
        time.sleep(_TRIM_S)
        cutter.sweep()
        memory.trim()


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
    signal.signal(WAKE_SIGNAL, lambda *_: None)
    raise_limit()
    memory.use_one_heap()
    server = ReaderProcess(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[3]))
    cut = partial(server.cutter.serve, socket.socket(fileno=int(sys.argv[2])))
    for work in (server.send, server.watch, partial(_keep_trim, server.cutter), cut):
        threading.Thread(target=_until_exit, args=(work,), daemon=True).start()
    _until_exit(server.listen)
