"""Cameras on loopback, in a process of their own. Each connection is one camera that sends MPEG-TS at its own pace.

It is run as a script, and imports nothing of camloom. It reads its job from its standard input and prints its port.
When that input closes, it prints what it has done.
"""

import heapq
import json
import pickle
import random
import select
import socket
import sys
import time
from collections import Counter
from dataclasses import dataclass, field

FAULTS = ("disconnects", "stalls", "corruptions", "size changes")
_MOST_BACKLOG = 4 << 20
_TS_PACKET = 188


@dataclass(order=True)
class _Sender:
    due: float
    link: socket.socket = field(compare=False)
    position: int = field(compare=False)
    interlude: list[bytes] = field(compare=False, default_factory=list)  # to send first, last frame first
    backlog: bytes = field(compare=False, default=b"")


class _CameraServer:
    def __init__(
        self, clip: list[bytes], resized: list[bytes], fps: float, fault_every_s: float, stall_s: float
    ) -> None:
        self._clip, self._resized, self._period = clip, resized, 1 / fps
        self._fault_every_s, self._stall_s = fault_every_s, stall_s
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
        self.done: Counter[str] = Counter()
        self._cameras: list[_Sender] = []
        self._random = random.Random(0)

    def run(self) -> None:
        next_fault, faults = time.monotonic() + self._fault_every_s, 0
        while True:
            wait = min(self._cameras[0].due - time.monotonic(), 0.1) if self._cameras else 0.1
            ready = select.select([self.listener, sys.stdin], [], [], max(wait, 0.001))[0]
            if sys.stdin in ready:
                return
            now = time.monotonic()
            if ready:
                self._accept(now)
            if self._fault_every_s and now >= next_fault and self._cameras:
                self._inject(FAULTS[faults % len(FAULTS)], self._random.choice(self._cameras))
                next_fault, faults = now + self._fault_every_s, faults + 1
            while self._cameras and self._cameras[0].due <= now:
                if self._send(camera := heapq.heappop(self._cameras)):
                    camera.due = max(camera.due + self._period, now - 1)
                    heapq.heappush(self._cameras, camera)
                else:
                    camera.link.close()

    def _accept(self, now: float) -> None:
        """Like a real camera, it is at any point between two keyframes."""
        link = self.listener.accept()[0]
        link.setblocking(False)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        due = now + self._random.random() * self._period
        heapq.heappush(self._cameras, _Sender(due, link, self._random.randrange(len(self._clip))))

    def _send(self, camera: _Sender) -> bool:
        if camera.interlude:
            data = camera.interlude.pop()
        else:
            data, camera.position = self._clip[camera.position], (camera.position + 1) % len(self._clip)
        self.done["frames"] += 1
        camera.backlog += data
        try:
            camera.backlog = camera.backlog[camera.link.send(camera.backlog) :]
        except BlockingIOError:
            pass
        except OSError:
            return False
        return len(camera.backlog) < _MOST_BACKLOG

    def _inject(self, fault: str, camera: _Sender) -> None:
        self.done[fault] += 1
        if fault == "disconnects":
            camera.link.close()
        elif fault == "stalls":  # in turn, one that outlasts the timeout and one that does not
            camera.due += self._stall_s / (1 if self.done[fault] % 2 else 4)
            heapq.heapify(self._cameras)
        elif fault == "corruptions":
            following = (self._clip[(camera.position + step) % len(self._clip)] for step in (2, 1, 0))
            camera.interlude, camera.position = (
                list(map(self._spoilt, following)),
                (camera.position + 3) % len(self._clip),
            )
        else:
            camera.interlude, camera.position = self._resized[::-1], 0

    def _spoilt(self, frame: bytes) -> bytes:
        """With noise in one of its packets, and perhaps without its last."""
        data, at = bytearray(frame), self._random.randrange(len(frame) // _TS_PACKET) * _TS_PACKET
        data[at + 120 : at + 180] = self._random.randbytes(60)
        return bytes(data[:-_TS_PACKET] if len(data) > 2 * _TS_PACKET and self._random.random() < 0.5 else data)


if __name__ == "__main__":
    server = _CameraServer(*pickle.load(sys.stdin.buffer))
    print(server.listener.getsockname()[1], flush=True)
    server.run()
    print(json.dumps(server.done))
