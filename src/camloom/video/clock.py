"""The times of frames in display order: a connection's steady clock, a camera's timeline, and the cap on their rate."""

import math
from dataclasses import dataclass

from camloom.video.camera import DecodedFrame

_JUMP_S = 0.5  # how far a step may exceed the time that passed here, beyond the usual step
_ROUNDING_S = 0.002  # containers round to the millisecond
_LEAST_STEP_S = 1e-4


class SteadyClock:
    """One connection's times, from 0. Where the source's clock jumps or stands still, this goes on by one step."""

    __slots__ = ("_arrived_s", "_owed_s", "_source_us", "_step_us", "_time_us")

    def __init__(self, fps: float | None) -> None:
        self._step_us = 1e6 / (fps or 25)
        self._source_us: int | None = None
        self._time_us = 0
        self._arrived_s = 0.0
        # Time that passed here and not yet in the source. Parsers and decoders hold frames back, so a
        # real pause shows in the arrivals a few frames before it shows in the timestamps.
        self._owed_s = 0.0

    def seconds(self, pts_us: int | None, arrived_s: float) -> float | None:
        if self._source_us is None:
            self._source_us, self._arrived_s = pts_us, arrived_s
            return None if pts_us is None else 0.0
        passed_s, self._arrived_s = arrived_s - self._arrived_s, arrived_s
        owed_s = 0.9 * self._owed_s + passed_s
        if pts_us is None:
            pts_us = self._source_us + round(self._step_us)
        step_us, self._source_us = pts_us - self._source_us, pts_us
        if 0 < step_us <= self._step_us + 1e6 * (owed_s + _JUMP_S):
            self._step_us += (min(step_us, 4 * self._step_us) - self._step_us) / 8
        else:
            paused = 1e6 * (passed_s - _JUMP_S) > self._step_us
            step_us = max(round(1e6 * passed_s if paused else self._step_us), 1)
        self._owed_s = max(owed_s - step_us / 1e6, 0.0)
        self._time_us += step_us
        return self._time_us / 1e6


@dataclass(slots=True, kw_only=True)
class Timeline:
    """One camera's time, which rises at every frame and through every reconnect, whatever the timestamps do."""

    time_s: float = 0.0
    step_s: float = 0.04
    stamp_s: float = math.inf
    arrived_s: float = 0.0  # the last known: frames that a decoder gives up at a break have none

    def advance(self, frame: DecodedFrame) -> float:
        stamp_s, arrived_s = frame.pts_s, frame.arrived_s or self.arrived_s
        if stamp_s is None:
            stamp_s = arrived_s or frame.number / frame.camera.source_fps
        if stamp_s > self.stamp_s + _LEAST_STEP_S:
            self.time_s += stamp_s - self.stamp_s
            self.step_s = min(stamp_s - self.stamp_s, 1.0)
        elif frame.pts_s is None and arrived_s:  # a burst after a stall, whose time has been counted
            self.time_s += _LEAST_STEP_S
        else:  # timestamps start again with each connection, so an outage shows only in the arrivals
            self.time_s += max(self.step_s, arrived_s - (self.arrived_s or arrived_s))
        self.stamp_s, self.arrived_s = stamp_s, arrived_s
        return self.time_s


class RateCap:
    """Frames are due on a fixed grid, so the average is exact whatever the ratio to the source's rate."""

    __slots__ = ("_credit_s", "_due_s", "_last_s", "_period_s")

    def __init__(self, fps: float) -> None:
        self._period_s = 1 / fps
        self._credit_s = max(1 / fps, _JUMP_S)  # how much of a slow spell may be made up for
        self._due_s = self._last_s = float("inf")

    def allows(self, time_s: float) -> bool:
        late_s, period_s = time_s - self._due_s, self._period_s
        step_s, self._last_s = time_s - self._last_s, time_s
        if late_s < -period_s - 2 * _ROUNDING_S or step_s > self._credit_s:
            self._due_s = time_s  # the start, or a break in time, which earns no burst
        elif late_s < -min(_ROUNDING_S, period_s / 4):
            return False
        self._due_s = max(self._due_s, time_s - self._credit_s) + period_s
        return True
