"""One camera inside a decode thread: its packets, its decoder and its frame numbers."""

import logging
import sys
from collections import deque
from collections.abc import Callable

from camloom.video.camera import Camera, DecodedFrame
from camloom.video.clock import RateCap, SteadyClock
from camloom.video.decoder import DamagedError, Decoded, Decoder
from camloom.video.messages import NO_FRAME, Damaged, Down, Ended, Gap, Opened, Orphans, Packet, Report, undecodable
from camloom.video.numbering import Numbering

log = logging.getLogger("camloom")
# A live packet waits this long for room, which absorbs network jitter. Then it is decoded and an old frame dropped.
JITTER_S = 0.2
# If decoding itself falls this far behind, packets are dropped up to the newest keyframe.
LATE_S = 1.0
_MAX_HIDDEN = 64  # more than any decoder holds back


class Feed:
    def __init__(
        self, camera: Camera, open_decoder: Callable[[Camera, Opened], Decoder], max_frames: int | None
    ) -> None:
        self.camera = camera
        self.reports: deque[Report] = deque()
        self.delivered = 0  # reports from the reader, so that its replacement can resume a file
        self.owed = 0  # credit to give back
        self.readers_lost = 0
        self.ending: Ended | None = None
        self.complaint: str | None = None  # why the reader should reconnect
        self._open_decoder, self._max_frames = open_decoder, max_frames
        self._most = sys.maxsize if max_frames is None else max_frames
        self._decoder: Decoder | None = None
        self._file: str | None = None
        self._needs_flush = self._flushing = False
        self._sent: Packet | None = None
        self._hidden: deque[int | None] = deque(maxlen=_MAX_HIDDEN)
        self._numbering = Numbering(camera)
        self._given, self._first = camera.source.resume.processed, camera.source.resume.frame
        self._may_skip = False  # a keyframe may be queued; looking at each step would make a late lane later
        self._dropped_undecoded = 0
        self._wanted_lost = 0.0  # the fraction of a frame that is not yet counted as dropped
        self._clock: SteadyClock | None = None  # a live camera's, for one connection
        source = camera.source
        self._stride = source.interval + 1
        self._cap = RateCap(source.max_fps) if source.max_fps and source.kind != "pictures" else None
        self._arrived_s = 0.0
        self._barren_s = 0.0  # since when packets have given no frame; 0 while they do
        self._returning = False  # it is connected again, and has yet to give a frame

    def receive(self, report: Report) -> None:
        self.delivered += 1
        if isinstance(report, Packet):
            self.camera.received += not report.hidden
            self._may_skip |= report.key
        elif isinstance(report, Gap | Orphans | Damaged):
            self.camera.received += getattr(report, "count", 1)
        self.reports.append(report)

    def step(self, quota: int, now: float) -> bool:
        """Take the next report, which may give the decoder work for `collect`. False if nothing is due."""
        camera, reports = self.camera, self.reports
        if self._given >= self._most and self._has_enough():
            self.ending = Ended(camera.id, None)
            return True
        if not reports:
            return False
        report = reports[0]
        if isinstance(report, Packet):
            age = now - report.arrived_s if camera.live else 0
            if age > LATE_S and self._may_skip and self._catch_up():
                return True
            if len(camera.waiting) >= quota and age < JITTER_S:
                return False
            reports.popleft()
            self._send(report)
        elif self._needs_flush and self._decoder and not isinstance(report, Damaged):
            self._needs_flush, self._flushing = False, True
            self._decoder.send(None)
        else:
            self._handle(reports.popleft())
        return True

    @property
    def is_in_software(self) -> bool:
        """Whether `collect` has a packet to decode on the CPU."""
        return bool(self._sent and self._decoder and self._decoder.in_software)

    def _has_enough(self) -> bool:
        pushed_out = self.camera.dropped - self._dropped_undecoded
        return self._given - pushed_out >= self._most

    def _send(self, packet: Packet) -> None:
        self.owed += packet.charge
        if packet.hidden:
            self._hidden.append(packet.pts_us)
        self._needs_flush, self._sent = True, packet
        self._arrived_s = packet.arrived_s  # for the frames of a flush too
        if self._decoder:
            self._decoder.send(packet)

    def collect(self, frames: list[DecodedFrame]) -> None:
        """Add the frames that the last step made due."""
        packet, flushing, self._sent, self._flushing = self._sent, self._flushing, None, False
        if not (packet or flushing):
            return
        decoded = None
        try:
            if self._decoder is None:
                raise DamagedError
            decoded = self._decoder.receive()
        except DamagedError:
            if packet and not packet.hidden:
                self._numbering.damaged(packet.pts_us)
        else:
            if packet and not packet.hidden:
                self._numbering.hold(packet)
            self._give(decoded, frames, packet.arrived_s if packet else 0)
        if flushing:
            self._numbering.flushed()
        if decoded:
            self._barren_s = 0
            if self._returning:
                self._returning, self.camera.state, self.camera.problem = False, "running", None
                self.camera.reconnects += 1
                log.info('camera "%s" is back', self.camera.name)
        elif packet and packet.arrived_s:
            self._note_barren(packet.arrived_s)

    def _note_barren(self, arrived_s: float) -> None:
        patience_s = self.camera.source.patience_s
        self._barren_s = self._barren_s or arrived_s
        if arrived_s - self._barren_s > patience_s:
            self.complaint, self._barren_s = undecodable(patience_s), 0

    def _give(self, decoded: list[Decoded], frames: list[DecodedFrame], arrived_s: float) -> None:
        camera = self.camera
        for pts_us, picture in decoded:
            if self._hidden and pts_us in self._hidden:
                self._hidden.remove(pts_us)
                continue
            if (position := self._numbering.take(pts_us)) is None:
                continue
            number, pts_us = position
            if self._clock:
                pts_s = self._clock.seconds(pts_us, self._arrived_s)
            else:
                pts_s = None if pts_us is None else pts_us / 1e6
            if (
                number % self._stride
                or number < self._first
                or (self._given >= self._most and self._has_enough())
                or (self._cap and not self._cap.allows(self._time_s(pts_s, number)))
            ):
                camera.skipped += 1
                continue
            frames.append(DecodedFrame(camera, number, pts_s, picture, self._file, arrived_s))
            self._given += 1
        if self._decoder and self._decoder.concealed:
            camera.errors += self._decoder.concealed
            self._decoder.concealed = 0

    def _time_s(self, pts_s: float | None, number: int) -> float:
        """Without a timestamp, a stream's frame is timed by its arrival and a file's by its number."""
        if pts_s is not None:
            return pts_s
        return self._arrived_s if self.camera.source.live and self.camera.live else number / self.camera.source_fps

    def _catch_up(self) -> bool:
        """Replace all before the newest keyframe with a gap. False if there is no later keyframe yet."""
        newest, self._may_skip = 0, False
        for index, report in enumerate(self.reports):
            if not isinstance(report, Packet | Gap | Damaged):
                self._may_skip = True  # once this has been handled
                break
            if isinstance(report, Packet) and report.key:
                newest = index
        if newest:
            late = [self.reports.popleft() for _ in range(newest)]
            self.owed += sum(report.charge for report in late if isinstance(report, Packet))
            self.reports.appendleft(Gap(self.camera.id, sum(getattr(report, "count", 1) for report in late)))
        return bool(newest)

    def _handle(self, report: Report) -> None:
        camera = self.camera
        if isinstance(report, Opened):
            self._open(report)
        elif isinstance(report, Gap) and not camera.live:  # a file that resumes
            camera.skipped += report.count
            self._numbering.gap(report.count)
        elif isinstance(report, Gap):
            self._count_lost(report.count)
            self._numbering.gap(report.count)
        elif isinstance(report, Damaged):
            self._numbering.damaged(report.pts_us)
        elif isinstance(report, Orphans):
            self._numbering.orphans(report.count)
        elif isinstance(report, Down):
            if camera.state != "reconnecting":  # once for each outage, however long it lasts
                log.warning('camera "%s" is down: %s; retrying', camera.name, report.reason)
            camera.state, camera.problem, self._decoder = "reconnecting", report.reason, None
            self._clock, self._barren_s, self._returning = None, 0, False
        elif isinstance(report, Ended):
            nothing = not self._given and NO_FRAME
            self.ending = Ended(camera.id, report.error or nothing or None)

    def _count_lost(self, count: int) -> None:
        """Of a live camera's lost packets, the share that `interval` and `max_fps` leave out counts as skipped."""
        camera = self.camera
        self._wanted_lost += count * camera.source.wanted_share(camera.source_fps)
        dropped = min(round(self._wanted_lost), count)
        self._wanted_lost -= dropped
        camera.dropped += dropped
        camera.skipped += count - dropped
        self._dropped_undecoded += dropped

    def _open(self, stream: Opened) -> None:
        camera = self.camera
        self._returning = camera.state == "reconnecting"
        if not self._returning:
            camera.state = "running"
        if stream.live and not self._clock:
            self._clock = SteadyClock(stream.fps)
        self._decoder = None  # its memory goes before its successor's comes
        self._decoder, self._file = self._open_decoder(camera, stream), stream.file
        self._numbering.in_decode_order = stream.decode_times
        camera.live, camera.source_fps = stream.live, stream.fps or 25
        camera.fps = stream.fps and min(stream.fps / self._stride, camera.source.max_fps or stream.fps)
        wanted = stream.frames and -(-stream.frames // self._stride)
        camera.total = min(filter(None, (wanted, self._max_frames)), default=None)
        width, height = stream.shown_size
        camera.video = "pictures" if stream.file else f"{stream.codec} {width}x{height}"

    def close(self) -> None:
        """Count what will now never be decoded."""
        self._numbering.flushed()
        for report in self.reports:
            if isinstance(report, Gap) and self.camera.live:
                self._count_lost(report.count)
            elif isinstance(report, Gap | Damaged | Orphans) or (isinstance(report, Packet) and not report.hidden):
                self.camera.skipped += getattr(report, "count", 1)
        self.reports.clear()
        self._decoder = None
