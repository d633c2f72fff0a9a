"""The probe's own counters: its times, its errors, and whether it is slower than it was."""

import logging
import threading
import time
from dataclasses import dataclass

from camloom.errors import CamloomError, one_line
from camloom.pipeline.health import INTERVAL_S
from camloom.pipeline.health.drift import SLOWER, Contention, Judge, pace, stage_times
from camloom.pipeline.health.history import Sample, median
from camloom.timing import Timer, Timing

log = logging.getLogger("camloom")
STAGES = ("read", "decode", "attach")
_MAX_REPORTS = 16


@dataclass(frozen=True)
class Stats:
    """Totals since the start."""

    buffers: int
    frames: int  # or crops, that the model ran on
    objects: int
    errors: int  # buffers that went on without some or all of their objects
    last_error: str | None
    stages: dict[str, Timing]
    warnings: list[str]  # drift

    def __str__(self) -> str:
        times = (f"{name} {1e6 * x.seconds / max(x.frames, 1):.1f}" for name, x in self.stages.items())
        totals = f"{self.frames:,} frames, {self.objects:,} objects, {self.errors:,} errors"
        notes = [*filter(None, [self.last_error]), *self.warnings]
        return "\n".join([f"{totals}; microseconds a frame: {', '.join(times)}", *notes])


class ProbeMonitor:
    """It has no thread: the streaming thread takes a sample once a second."""

    def __init__(self) -> None:
        self.timers = {stage: Timer() for stage in STAGES}
        self.buffers = self.frames = self.objects = self._errors = 0
        self._last_error: str | None = None
        self._reported: set[tuple[str, int]] = set()
        self._sampled = time.monotonic(), self.frames, self.objects, dict.fromkeys(STAGES, 0.0)
        self._contention = Contention()
        self._judge = Judge("in the probe, ", _is_busier)

    def read(self) -> Stats:
        stages = {name: timer.read() for name, timer in self.timers.items()}
        warnings = list(map(str, self._judge.drifts))
        return Stats(self.buffers, self.frames, self.objects, self._errors, self._last_error, stages, warnings)

    def failed(self, error: Exception) -> None:
        """Each line that raises is reported once. The error is not kept, since its traceback holds the buffer."""
        is_ours, trace = isinstance(error, CamloomError), error.__traceback__
        self._errors += 1
        self._last_error = str(error) if is_ours else f"{type(error).__name__}: {one_line(error)}"
        while trace and trace.tb_next:
            trace = trace.tb_next
        origin = (trace.tb_frame.f_code.co_filename, trace.tb_lineno) if trace else ("", 0)
        if origin not in self._reported and len(self._reported) < _MAX_REPORTS:
            self._reported.add(origin)
            where = "" if is_ours else f" ({origin[0]}, line {origin[1]})"
            log.error("the probe lets buffers pass without their objects: %s%s", self._last_error, where)

    def done(self, frames: int, objects: int) -> None:
        self.frames += frames
        self.objects += objects
        if time.monotonic() - self._sampled[0] >= INTERVAL_S:
            self._judge.add(self._sample())

    def _sample(self) -> Sample:
        then_s, frames, objects, spent = self._sampled
        totals = {name: timer.read().seconds for name, timer in self.timers.items()}
        self._sampled = time.monotonic(), self.frames, self.objects, totals
        sample, load = {"pace": pace()}, 1 + (self.objects - objects) / (self.frames - frames)
        sample["contention"] = self._contention.read([threading.get_native_id()])
        for name, timer in self.timers.items():
            sample |= stage_times(name, timer.take_recent())
            sample[f"{name}.item_s"] = sample[f"{name}.frame_q1_s"] / load
            sample[f"{name}.busy"] = (totals[name] - spent[name]) / (self._sampled[0] - then_s)
        return sample


def _is_busier(stage: str, before: list[Sample], now: list[Sample]) -> bool:
    """Whether more objects explain the rise, as they do at rush hour."""
    old, new = (median(samples, f"{stage}.item_s") or 0 for samples in (before, now))
    return new < SLOWER * old
