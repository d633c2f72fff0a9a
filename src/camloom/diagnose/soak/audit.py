"""Counting the frames that come out, apart from the pipeline's own counters, and holding the two together."""

import time
from collections.abc import Mapping, Sequence

from camloom.diagnose.report import Finding, Report
from camloom.diagnose.soak.verdict import trend
from camloom.pipeline.health.history import Sample
from camloom.pipeline.results import Frame
from camloom.pipeline.stats import CameraStats

_HELD_BY_A_CAMERA = 8  # frames that its decoder may come to hold without anything being wrong


class Audit:
    def __init__(self) -> None:
        self.frames = 0
        self._latest: dict[str, int] = {}
        self._disorder: str | None = None
        self._moved: dict[str, tuple[int, float]] = {}
        self._longest_silence = 0.0, ""
        self._overdrawn: str | None = None

    def take(self, frame: Frame) -> None:
        self.frames += 1
        if frame.frame <= self._latest.get(frame.camera, -1):
            self._disorder = f'camera "{frame.camera}" gave frame {frame.frame} after {self._latest[frame.camera]}'
        self._latest[frame.camera] = frame.frame

    def watch(self, stats: Mapping[str, CameraStats]) -> None:
        now, before = time.monotonic(), self._moved
        self._moved = {}
        for name, camera in stats.items():
            count, since = before.get(name, (-1, now))
            self._moved[name] = (count, since) if camera.processed == count else (camera.processed, now)
            self._longest_silence = max(self._longest_silence, (now - self._moved[name][1], name))
            if camera.in_flight < 0:
                self._overdrawn = f'camera "{name}" has accounted for {-camera.in_flight} more frames than it received'
        for name in self._latest.keys() - stats.keys():
            del self._latest[name]

    def judge(
        self, report: Report, totals: Mapping[str, int], sent: int, samples: Sequence[Sample], back_s: float
    ) -> None:
        faults = [self._disorder, self._overdrawn]
        if self.frames != totals["processed"]:
            faults.append(f"{self.frames:,} frames came out, but {totals['processed']:,} are counted as processed")
        if not self.frames:
            faults.append("no frame came out")
        if sent and totals["received"] > 1.01 * sent:  # damage can split a frame in two
            faults.append(f"{totals['received']:,} frames are counted as received, but only {sent:,} were sent")
        waiting = trend(samples, "in_flight", 5)
        if (
            waiting
            and waiting[-1] > 2 * waiting[0] + _HELD_BY_A_CAMERA * samples[-1]["cameras"]
            and waiting == sorted(waiting)
        ):
            faults.append(f"the frames in flight keep rising, from {waiting[0]:,.0f} to {waiting[-1]:,.0f}")
        report.findings += [Finding("counters", "frame counters", fault) for fault in faults if fault]
        parts = " + ".join(f"{totals[name]:,} {name}" for name in ("processed", "skipped", "dropped"))
        report.passed += [] if any(faults) else [f"frame counters: {totals['received']:,} received = {parts}"]
        silence, name = self._longest_silence
        if silence > back_s and totals["dropped"] <= totals["processed"]:
            text = f"it gave no frame for {silence:.0f} s, and no fault accounts for more than {back_s:.0f}"
            report.findings.append(Finding("silence", f'camera "{name}"', text))
        else:
            report.passed.append(f"recovery: no camera was without frames for over {silence + 1:.0f} s")
        dropped, processed = (sum(x[f"{name}_per_s"] for x in samples) for name in ("dropped", "processed"))
        if dropped > (processed + dropped) / 20:  # of the frames that max_fps and interval leave
            share = dropped / (processed + dropped)
            report.notes.append(f"{share:.0%} of the frames were dropped; camloom bench says how many cameras fit")
