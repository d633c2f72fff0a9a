"""One camera's thread in a reader process: flow control, and reconnecting."""

import math
import random
import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing
from itertools import islice

from camloom.errors import one_line
from camloom.video.ipc.messages import Down, Ended, Gap, Opened, Packet, Report, Start
from camloom.video.reader.clips.buffer import PacketBuffer
from camloom.video.reader.demux import RecordingError, demux
from camloom.video.reader.looping import play
from camloom.video.reader.pictures import read_pictures
from camloom.video.reader.resuming import skipping
from camloom.video.reader.watch import Watch, silence

_FIRST_RETRY_S, _LAST_RETRY_S = 0.25, 3.0
_PACKETS_A_POST = 16  # for files; a live packet leaves at once


class CameraReader:
    def __init__(self, start: Start, post: Callable[[list[Report]], None]) -> None:
        self.buffer = None if start.buffer_s is None else PacketBuffer(start.buffer_s)
        self._camera, self._source, self._skip, self._post = start.camera, start.source, start.skip, post
        self._credit = start.credit
        self._granted = threading.Condition()
        self._stopped = threading.Event()
        self._live = start.source.live or start.source.looped
        self._watch = Watch()
        self._sent = 0  # packets of this connection
        self._unsent: list[Report] = []
        self._patience_s = start.source.patience_s if start.source.live else math.inf
        self._dropped = 0
        self._retry_s = _FIRST_RETRY_S

    def grant(self, amount: int) -> None:
        with self._granted:
            self._credit += amount
            self._granted.notify()

    def stop(self) -> None:
        self._stopped.set()
        self._watch.interrupt("it was removed")
        self.grant(0)

    def reconnect(self, reason: str) -> None:
        self._watch.interrupt(reason)

    def check(self, now: float) -> None:
        watch = self._watch
        if watch.check(now, self._source.timeout_s, self._source.patience_s) and self._live:
            self._post([Down(self._camera, watch.reason or "")])

    def run(self) -> None:
        error: str | None = None
        while True:
            self._watch, self._sent, began_s = Watch(error == silence(self._source.timeout_s)), 0, time.monotonic()
            if self._stopped.is_set():  # after the new watch, so that a stop reaches either this or the watch
                return
            error = None
            try:
                with self._watch:
                    self._relay()
            except Exception as fault:  # whatever one camera's data provokes must not end the others
                error = one_line(fault)
                self._live = self._live and not isinstance(fault, RecordingError)
            error = self._watch.reason or error
            if self._stopped.is_set():
                return
            if not self._live or self._source.looped:
                self._post([*self._unsent, *self._gap(), Ended(self._camera, error)])
                return
            self._post([*self._gap(), Down(self._camera, error or "the stream ended")])
            self._pause(time.monotonic() - began_s)

    def _pause(self, spent_s: float) -> None:
        """The time that a failed attempt took counts towards the wait, so that a timeout is not waited for twice."""
        if self._sent > 1:  # a camera that sends one frame and hangs up keeps its longer wait
            self._retry_s = _FIRST_RETRY_S
            spent_s = spent_s if self._watch.reason else 0
        self._stopped.wait(max(self._retry_s * random.uniform(0.75, 1.25) - spent_s, 0))
        self._retry_s = min(2 * self._retry_s, _LAST_RETRY_S)

    def _relay(self) -> None:
        source, watch = self._source, self._watch
        reports: Generator[Report, None, None]
        if source.kind == "pictures":
            reports = read_pictures(self._camera, source)
        else:
            reports = (play if source.looped else demux)(self._camera, source, watch)
        if source.resume.skippable:
            reports = skipping(reports, source.resume.skippable)
        watch.frame_due_s = time.monotonic() + self._patience_s
        skip, self._skip = self._skip, 0
        self._live = self._live and not skip
        with closing(reports):
            for report in islice(reports, skip, None):
                if watch.reason:
                    return
                if isinstance(report, Opened):
                    self._live = report.live
                if self._live:
                    self._send_live(report)
                else:
                    self._send_all(report)

    def _send_all(self, report: Report) -> None:
        """A file waits for credit."""
        self._unsent.append(report)
        if isinstance(report, Packet):
            self.grant(-report.charge)
        if self._credit <= 0 or len(self._unsent) >= _PACKETS_A_POST or self._source.kind == "pictures":
            self._post(self._unsent)
            self._unsent = []
            with self._granted:
                self._granted.wait_for(lambda: self._credit > 0 or self._stopped.is_set())

    def _send_live(self, report: Report) -> None:
        """A live camera cannot wait. Once it drops a packet, it drops all up to the next keyframe."""
        resumes = False
        if isinstance(report, Packet):
            resumes, report.arrived_s = report.key, time.monotonic()
            self._watch.frame_due_s = report.arrived_s + self._patience_s
            self._sent += 1
        if self.buffer:
            self.buffer.add(report, getattr(report, "arrived_s", 0))
        if not isinstance(report, Opened) and (self._credit <= 0 or (self._dropped and not resumes)):
            self._dropped += getattr(report, "count", 1)
            return
        if isinstance(report, Packet):
            with self._granted:
                self._credit -= report.charge
        self._post([*self._gap(), report] if self._dropped else [report])

    def _gap(self) -> list[Report]:
        dropped, self._dropped = self._dropped, 0
        return [Gap(self._camera, dropped)] if dropped else []
