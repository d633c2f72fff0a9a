"""A video file as a live camera: at its own pace, and from the start again for ever."""

import time
from collections.abc import Generator, Iterator
from contextlib import closing

from camloom.errors import SourceError
from camloom.video.ipc.messages import NO_FRAME, Damaged, Gap, Opened, Packet, Report
from camloom.video.reader.demux import demux
from camloom.video.reader.watch import Watch
from camloom.video.source import Source

_MAX_REORDER = 16  # frames
_MAX_PAUSE_US = 10_000_000  # a longer one is a jump of the file's clock
_HIDDEN_US = -(1 << 50)
_MAX_LAG_S = 1.0  # after a longer stall, the time is given up and not caught up


def play(camera: int, source: Source, watch: Watch) -> Generator[Report, None, None]:
    """Raises SourceError only when a whole lap gives nothing."""
    pace, opened = _Pace(), None
    for report in _laps(camera, source, watch):
        if isinstance(report, Packet):
            if (wait_s := pace.place(report)) > 0 and watch.interrupted.wait(wait_s):
                return
        elif isinstance(report, Opened):
            report.live, report.frames = True, None
            if report == opened:  # the decoder stays
                continue
            opened = report
            pace.step_us, pace.reordered = round(1e6 / (report.fps or 25)), report.reordered
        elif isinstance(report, Gap):
            pace.starting = True
        elif isinstance(report, Damaged):
            report.pts_us = None
        yield report


def _laps(camera: int, source: Source, watch: Watch) -> Iterator[Report]:
    """`demux` rewinds the formats that have an index. The others are opened again."""
    while not watch.reason:
        played = False
        try:
            with closing(demux(camera, source, watch)) as reports:
                for report in reports:
                    played = played or (isinstance(report, Packet) and not report.hidden)
                    yield report
        except SourceError:
            if not played:
                raise
        if not played:
            raise SourceError(NO_FRAME)
        yield Gap(camera, 0)


class _Pace:
    def __init__(self) -> None:
        self.step_us, self.reordered, self.starting = 0, False, True
        self._shift_us = 0
        self._latest_us = self._due_us = 0
        self._origin_s: float | None = None

    def place(self, packet: Packet) -> float:
        """Move the packet's time to this lap. Returns the seconds until it is due."""
        if packet.hidden:  # it only needs a time that no shown frame has
            packet.pts_us = _HIDDEN_US + (packet.pts_us or 0)
            return 0
        reach_us = _MAX_REORDER * self.step_us if self.reordered else 0
        time_us = self._latest_us + self.step_us
        if packet.pts_us is not None:
            ahead_us = packet.pts_us + self._shift_us - self._latest_us
            if self.starting or not -reach_us < ahead_us <= _MAX_PAUSE_US:
                self._shift_us, self.starting = time_us - packet.pts_us, False
            time_us = packet.pts_us = packet.pts_us + self._shift_us
        self._latest_us = max(self._latest_us, time_us)
        # Packets that are out of display order still leave evenly.
        self._due_us = min(max(self._due_us + self.step_us, self._latest_us - reach_us), self._latest_us)
        now = time.monotonic()
        if self._origin_s is None or now - self._origin_s - self._due_us / 1e6 > _MAX_LAG_S:
            self._origin_s = now - self._due_us / 1e6
        return self._origin_s + self._due_us / 1e6 - now
