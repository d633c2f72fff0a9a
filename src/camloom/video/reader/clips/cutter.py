"""The reader's end of the clips: which packets belong to each."""

import math
import socket
import time
from collections.abc import Generator
from contextlib import suppress
from typing import Any

from camloom.errors import SourceError, one_line
from camloom.video.ipc.messages import ClipCut, CutDone, Opened, Packet, Report, pack, unpack
from camloom.video.reader.clips.buffer import PacketBuffer
from camloom.video.reader.clips.clock import MediaClock
from camloom.video.reader.demux import demux

_AFTERLIFE_S = 10.0  # of a removed camera's buffer, whose last events are still under way
_MAX_FILES = 32
_STEP = 25  # a file's frames that are read at a time
_REORDER = 16  # frames, by which a packet may come after one that is shown later


class FileFeed:
    """A file, read again only as far as its clips need."""

    def __init__(self, cut: ClipCut) -> None:
        assert cut.source
        self.buffer, self.count = PacketBuffer(cut.before_s + cut.after_s + 10), 0
        self._reports: Generator[Report, None, None] = demux(cut.camera, cut.source)
        self._clock, self.has_ended = MediaClock(None), False

    def read_to(self, number: float) -> None:
        while self.count <= number and not self.has_ended:
            report = None
            with suppress(SourceError):  # which the camera itself reports
                report = next(self._reports, None)
            if isinstance(report, Opened):
                self._clock.step_us = MediaClock(report.fps).step_us
            elif isinstance(report, Packet):
                self._clock.place(report)
                report.arrived_s = self._clock.latest_us / 1e6
            self.has_ended = report is None
            if report:
                self.buffer.add(report, self.count)
            self.count += isinstance(report, Packet) and not report.hidden

    def close(self) -> None:
        self._reports.close()


class Clip:
    def __init__(self, cut: ClipCut, buffer: PacketBuffer, feed: FileFeed | None) -> None:
        from camloom.video.reader.clips.writing import writer_for  # with NumPy, which most readers never need

        if feed:
            feed.read_to(cut.first)
        if not (group := buffer.start_for(cut.first, cut.before_s)):
            raise SourceError("the camera's packets for it are no longer kept")
        self._buffer, self.feed, self._place, self._stream = buffer, feed, (group, 0), group.stream
        self._clock, self._end_us, self.is_over = MediaClock(group.stream.fps), math.inf, False
        self.writer: Any = writer_for(cut, group.stream)

    def write(self, cut: ClipCut) -> None:
        self.writer.learn(cut.covers)
        limit = math.inf if cut.is_final else cut.seen
        while self._write_kept(cut, limit) and self.feed and not self.feed.has_ended:
            self.feed.read_to(self.feed.count + _STEP)

    def _write_kept(self, cut: ClipCut, limit: float) -> bool:
        """Whether it wants more than the buffer has."""
        last = cut.last + _REORDER * bool(self.feed and self._stream.reordered)
        for group, index in self._buffer.following(*self._place):
            mark, packet = group.packets[index]
            self.is_over = group.stream is not self._stream
            if self.is_over or mark > limit or (mark > last and self._clock.latest_us >= self._end_us):
                return False
            self.writer.add(packet, self._clock.place(packet), mark)
            self._place = group, index + 1
            if mark <= last:
                self._end_us = self._clock.latest_us + 1e6 * cut.after_s
        return True


class Cutter:
    def __init__(self) -> None:
        self._buffers: dict[int, PacketBuffer] = {}
        self._removed_s: dict[int, float] = {}
        self._feeds: dict[int, FileFeed] = {}  # the last to be used comes last
        self._clips: dict[bytes, Clip] = {}

    def attach(self, camera: int, buffer: PacketBuffer | None) -> None:
        if buffer:
            self._buffers[camera] = buffer

    def detach(self, camera: int) -> None:
        if camera in self._buffers:
            self._removed_s[camera] = time.monotonic()

    def sweep(self) -> None:
        for camera, removed_s in self._removed_s.copy().items():
            if time.monotonic() - removed_s > _AFTERLIFE_S:
                del self._buffers[camera], self._removed_s[camera]

    def serve(self, link: socket.socket) -> None:
        for cuts in unpack(link.makefile("rb"), list[ClipCut]):
            link.sendall(pack(list(map(self._cut, cuts))))

    def _cut(self, cut: ClipCut) -> CutDone:
        clip = self._clips.pop(cut.path, None)
        try:
            clip = clip or self._begin(cut)
            clip.write(cut)
            if cut.is_final or clip.is_over:
                clip.writer.finish()
            else:
                self._clips[cut.path] = clip
            return CutDone(clip.writer.size(), clip.is_over)
        except Exception as error:  # whatever one camera's data provokes must not end the others
            if clip:
                clip.writer.abandon()
            return CutDone(0, True, one_line(error))

    def _begin(self, cut: ClipCut) -> Clip:
        if not cut.source:
            return Clip(cut, self._buffers.get(cut.camera) or PacketBuffer(0), None)
        feed = self._feeds[cut.camera] = self._feeds.pop(cut.camera) if cut.camera in self._feeds else FileFeed(cut)
        busy = {clip.feed for clip in self._clips.values()}
        for camera in [camera for camera, each in self._feeds.items() if each not in busy][:-_MAX_FILES]:
            self._feeds.pop(camera).close()
        return Clip(cut, feed.buffer, feed)
