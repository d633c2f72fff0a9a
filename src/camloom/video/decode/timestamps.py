"""The times of frames in display order: a connection's steady clock, a camera's timeline, and the cap on their rate."""

import math
from ctypes import Structure, addressof, c_double, c_int64
from typing import Any

import numpy as np

from camloom.runtime.cpu import brief, inline
from camloom.runtime.native import at, fields
from camloom.video.ipc.wire import NO_TIME

_JUMP_S = 0.5  # how far a step may exceed the time that passed here, beyond the usual step
_ROUNDING_S = 0.002  # containers round to the millisecond
_LEAST_STEP_S = 1e-4


class SteadyClock(Structure):
    """One connection's times, from 0. Where the source's clock jumps or stands still, this goes on by one step."""

    _fields_ = (
        *fields(c_int64, "source_us time_us"),
        *fields(c_double, "step_us arrived_s"),
        # Time that passed here and not yet in the source. Parsers and decoders hold frames back, so a
        # real pause shows in the arrivals a few frames before it shows in the timestamps.
        ("owed_s", c_double),
    )

    def __init__(self, fps: float | None) -> None:
        super().__init__(source_us=NO_TIME, step_us=1e6 / (fps or 25))


@inline
def steady_seconds(clock: Any, pts_us: int, arrived_s: float) -> float:
    """NaN until there has been a timestamp."""
    if clock.source_us == NO_TIME:
        clock.source_us, clock.arrived_s = pts_us, arrived_s
        return math.nan if pts_us == NO_TIME else clock.time_us / 1e6
    passed_s, clock.arrived_s = arrived_s - clock.arrived_s, arrived_s
    owed_s = 0.9 * clock.owed_s + passed_s
    if pts_us == NO_TIME:
        pts_us = clock.source_us + round(clock.step_us)
    step_us, clock.source_us = pts_us - clock.source_us, pts_us
    if 0 < step_us <= clock.step_us + 1e6 * (owed_s + _JUMP_S):
        clock.step_us += (min(step_us, 4 * clock.step_us) - clock.step_us) / 8
    else:
        paused = 1e6 * (passed_s - _JUMP_S) > clock.step_us
        step_us = max(round(1e6 * passed_s if paused else clock.step_us), 1)
    clock.owed_s = max(owed_s - step_us / 1e6, 0.0)
    clock.time_us += step_us
    return clock.time_us / 1e6


class Timeline(Structure):
    """One camera's time, which rises at every frame and through every reconnect, whatever the timestamps do."""

    _fields_ = (
        *fields(c_double, "time_s step_s stamp_s"),
        ("arrived_s", c_double),  # the last known: frames that a decoder gives up at a break have none
    )

    def __init__(self) -> None:
        super().__init__(step_s=0.04, stamp_s=math.inf)

    def advance(self, pts_s: float | None, arrived_s: float, counted_s: float) -> float:
        return _advance(addressof(self), math.nan if pts_s is None else float(pts_s), float(arrived_s), counted_s)


_TIMELINE = np.dtype(Timeline)


@inline
def advance(timeline: Any, pts_s: float, arrived_s: float, counted_s: float) -> float:
    """`counted_s` is the frame's number over its camera's rate, for one that has no other time."""
    arrived_s, is_timed = arrived_s if arrived_s else timeline.arrived_s, pts_s == pts_s
    stamp_s = pts_s if is_timed else arrived_s if arrived_s else counted_s
    if stamp_s > timeline.stamp_s + _LEAST_STEP_S:
        timeline.time_s += stamp_s - timeline.stamp_s
        timeline.step_s = min(stamp_s - timeline.stamp_s, 1.0)
    elif arrived_s and not is_timed:  # a burst after a stall, whose time has been counted
        timeline.time_s += _LEAST_STEP_S
    else:  # timestamps start again with each connection, so an outage shows only in the arrivals
        timeline.time_s += max(timeline.step_s, arrived_s - timeline.arrived_s if timeline.arrived_s else 0.0)
    timeline.stamp_s, timeline.arrived_s = stamp_s, arrived_s
    return timeline.time_s


@brief
def _advance(address: int, pts_s: float, arrived_s: float, counted_s: float) -> float:
    return advance(at(address, _TIMELINE), pts_s, arrived_s, counted_s)


class RateCap(Structure):
    """Frames are due on a fixed grid, so the average is exact whatever the ratio to the source's rate."""

    _fields_ = tuple(fields(c_double, "period_s due_s last_s"))

    def __init__(self, fps: float | None) -> None:
        super().__init__(period_s=1 / fps if fps else 0, due_s=math.inf, last_s=math.inf)


@inline
def allows(cap: Any, time_s: float) -> bool:
    late_s, period_s = time_s - cap.due_s, cap.period_s
    credit_s = max(period_s, _JUMP_S)  # how much of a slow spell may be made up for
    step_s, cap.last_s = time_s - cap.last_s, time_s
    if late_s < -period_s - 2 * _ROUNDING_S or step_s > credit_s:
        cap.due_s = time_s  # the start, or a break in time, which earns no burst
    elif late_s < -min(_ROUNDING_S, period_s / 4):
        return False
    cap.due_s = max(cap.due_s, time_s - credit_s) + period_s
    return True
