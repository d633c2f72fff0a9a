"""A camera's recent packets, in groups that each begin with a keyframe."""

import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from camloom.video.ipc.messages import Opened, Packet, Report

MAX_BYTES = 48 << 20  # 20 s at 20 Mbit/s
_PACKET_BYTES = 256  # what Python adds to each


@dataclass(eq=False, slots=True)
class Gop:
    number: int
    stream: Opened
    packets: list[tuple[float, Packet]] = field(default_factory=list)  # with their marks
    size: int = 0


class PacketBuffer:
    """It keeps `seconds`, from the keyframe before them, unless that is over MAX_BYTES. One thread adds."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._groups, self._lock = seconds, deque[Gop](), threading.Lock()
        self._stream: Opened | None = None
        self._last: Gop | None = None
        self._size = self._count = 0

    def add(self, report: Report, mark: float) -> None:
        if isinstance(report, Packet):
            if report.key and self._stream:
                self._begin(self._stream, report.arrived_s)
            if group := self._last:
                size = len(report.data) + _PACKET_BYTES
                group.packets.append((mark, report))
                group.size, self._size = group.size + size, self._size + size
                while self._size > MAX_BYTES:
                    self._drop()
        elif isinstance(report, Opened):
            self._stream, self._last = report, None

    def _begin(self, stream: Opened, now_s: float) -> None:
        while len(self._groups) > 1 and self._groups[1].packets[0][1].arrived_s <= now_s - self._seconds:
            self._drop()
        self._last, self._count = Gop(self._count, stream), self._count + 1
        with self._lock:
            self._groups.append(self._last)

    def _drop(self) -> None:
        with self._lock:
            self._size -= self._groups.popleft().size
            self._last = self._last if self._groups else None

    def groups(self) -> list[Gop]:
        with self._lock:
            return [group for group in self._groups if group.packets]

    def start_for(self, mark: float, before_s: float) -> Gop | None:
        """The last that begins `before_s` or more before the mark, or else the first, of the stream that has it."""
        if not (groups := [group for group in self.groups() if group.packets[0][0] <= mark]):
            return None
        at_s = max(packet.arrived_s for its, packet in groups[-1].packets.copy() if its <= mark)
        groups = [group for group in groups if group.stream is groups[-1].stream]
        return next((x for x in reversed(groups) if x.packets[0][1].arrived_s <= at_s - before_s), groups[0])

    def following(self, group: Gop, index: int) -> Iterator[tuple[Gop, int]]:
        """The places of packets from this one on. Groups that were dropped meanwhile are passed over."""
        for each in [group, *(later for later in self.groups() if later.number > group.number)]:
            for place in range(index if each is group else 0, len(each.packets)):
                yield each, place
