"""One camera's thread in a reader process: flow control, and reconnecting."""

import random
import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing
from itertools import islice

from camloom.errors import one_line
from camloom.video.messages import Down, Ended, Gap, Opened, Packet, Report, Start
from camloom.video.reader.demux import RecordingError, demux
from camloom.video.reader.pictures import read_pictures

_FIRST_RETRY_S, _LAST_RETRY_S = 0.25, 3.0
_PACKETS_A_POST = 16  # for files; a live packet leaves at once


class CameraReader:
    def __init__(self, start: Start, post: Callable[[list[Report]], None]) -> None:
        self._camera, self._source, self._skip, self._post = start.camera, start.source, start.skip, post
        self._credit = start.credit
        self._granted = threading.Condition()
        self._stopped = threading.Event()
        self._live = start.source.live
        self._unsent: list[Report] = []
        self._dropped = 0
        self._retry_s = _FIRST_RETRY_S

    def grant(self, amount: int) -> None:
        with self._granted:
            self._credit += amount
            self._granted.notify()

    def stop(self) -> None:
        self._stopped.set()
        self.grant(0)

    def run(self) -> None:
        while not self._stopped.is_set():
            error = None
            try:
                self._relay()
            except Exception as fault:  # whatever one camera's data provokes must not end the others
                error = one_line(fault)
                self._live = self._live and not isinstance(fault, RecordingError)
            if not self._live:
                self._post([*self._unsent, Ended(self._camera, error)])
                return
            self._post([*self._gap(), Down(self._camera, error or "the stream ended")])
            self._stopped.wait(self._retry_s * random.uniform(0.75, 1.25))
            self._retry_s = min(2 * self._retry_s, _LAST_RETRY_S)

    def _relay(self) -> None:
        read = read_pictures if self._source.kind == "pictures" else demux
        reports: Generator[Report, None, None] = read(self._camera, self._source)
        skip, self._skip = self._skip, 0
        self._live = self._live and not skip
        with closing(reports):
            for report in islice(reports, skip, None):
                if self._stopped.is_set():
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
        resumes = isinstance(report, Packet) and report.key
        if not isinstance(report, Opened) and (self._credit <= 0 or (self._dropped and not resumes)):
            self._dropped += 1
            return
        if isinstance(report, Packet):
            report.arrived_s = time.monotonic()
            self.grant(-report.charge)
            if not report.key:  # a camera that sends one frame and hangs up keeps its longer wait
                self._retry_s = _FIRST_RETRY_S
        self._post([*self._gap(), report])

    def _gap(self) -> list[Report]:
        dropped, self._dropped = self._dropped, 0
        return [Gap(self._camera, dropped)] if dropped else []
