"""Which stages are slower than they were, once the machine and the batch size are allowed for."""

import logging
import statistics
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from operator import mul, truediv
from typing import NamedTuple

from camloom.pipeline.health.history import Sample, median
from camloom.timing import Call

log = logging.getLogger("camloom")
SLOWER = 1.5
# In samples that saw frames: those that are passed over, and those that make the baseline and the present.
WARM_UP, WINDOW = 30, 120
_NOTICEABLE = 0.002  # of one thread's time


class Drift(NamedTuple):
    stage: str
    ratio: float
    before_s: float  # for each frame
    now_s: float

    def __str__(self) -> str:
        times = f"{1000 * self.now_s:.3g} ms a frame, up from {1000 * self.before_s:.3g}"
        return f"{title(self.stage)} is {self.ratio:.1f} times slower than it was: {times}"


def title(stage: str) -> str:
    kind, colon, name = stage.partition(":")
    return f'{kind} "{name}"' if colon else "your loop" if stage == "loop" else f"the {stage} stage"


def drifts(before: Sequence[Sample], now: Sequence[Sample], allow_waits: bool = True) -> list[Drift]:
    """The worst first.

    Smaller batches raise the time for a frame, and larger ones the time for a call, so both must have risen. The
    times are lower quartiles, which a busy machine moves least. What it still moves shows in a fixed piece of
    Python, in the wait for a core, and in the other stages. No such wait excuses a rise in CPU time.
    """

    def ratio(key: str) -> float:
        old, new = median(before, key), median(now, key)
        return new / old if old and new else 1.0

    def risen(unit: str, machine: float) -> dict[str, float]:
        ratios = {stage: min(ratio(f"{stage}.frame_q1_{unit}"), ratio(f"{stage}.call_q1_{unit}")) for stage in stages}
        others = {stage: statistics.median([ratios[x] for x in stages - {stage}] or [1]) for stage in stages}
        return {stage: rise for stage, rise in ratios.items() if rise >= SLOWER * max(machine, others[stage])}

    stages = {key.removesuffix(".frame_q1_s") for sample in now for key in sample if key.endswith(".frame_q1_s")}
    cores, waits, found = max(ratio("pace"), 1), max(ratio("contention") * allow_waits, 1), []
    for stage, rise in (risen("cpu_s", cores) | risen("s", cores * waits)).items():
        old, new = (median(samples, f"{stage}.frame_q1_s") or 0 for samples in (before, now))
        matters = (median(now, f"{stage}.busy") or 0) * (1 - 1 / rise) >= _NOTICEABLE
        if matters and new >= SLOWER * old > 0:
            found.append(Drift(stage, new / old, old, new))
    return sorted(found, key=lambda drift: -drift.ratio)


class Judge:
    """Holds a run's latest samples against its first. `is_excused` gets a stage, the baseline and the present."""

    def __init__(self, prefix: str = "", is_excused: Callable[..., bool] = lambda *_: False) -> None:
        self.baseline: list[Sample] = []
        self.drifts: list[Drift] = []
        self._prefix, self._is_excused, self._count = prefix, is_excused, 0
        self._recent: deque[Sample] = deque(maxlen=WINDOW)
        self._warned: dict[str, float] = {}

    def add(self, sample: Sample) -> None:
        self._count += 1
        self._recent.append(sample)
        if WARM_UP < self._count <= WARM_UP + WINDOW:
            self.baseline.append(sample)
        elif self._count >= WARM_UP + 2 * WINDOW and self._count % max(WINDOW // 12, 1) == 0:
            now = list(self._recent)
            self.drifts = [x for x in drifts(self.baseline, now) if not self._is_excused(x.stage, self.baseline, now)]
            for drift in self.drifts:
                if drift.ratio >= 2 * self._warned.get(drift.stage, 0):  # so, a bounded number of times
                    self._warned[drift.stage] = drift.ratio
                    log.warning("%s%s", self._prefix, drift)


def stage_times(stage: str, calls: Sequence[Call]) -> Sample:
    """The means, and the lower quartiles that `drifts` compares. Those hide a stall, so they are never shown."""
    *spent, frames = zip(*calls, strict=True)
    sample, quartile = mean_times(stage, sum(spent[0]), sum(spent[1]), len(calls), sum(frames)), len(calls) // 4
    for unit, times in zip(("s", "cpu_s"), spent, strict=True):
        sample[f"{stage}.call_q1_{unit}"] = sorted(times)[quartile]
        sample[f"{stage}.frame_q1_{unit}"] = sorted(map(truediv, times, frames))[quartile]
    return sample


def mean_times(stage: str, seconds: float, cpu_seconds: float, calls: int, frames: int) -> Sample:
    by_call = {f"{stage}.call_s": seconds / calls, f"{stage}.call_cpu_s": cpu_seconds / calls}
    return by_call | {f"{stage}.frame_s": seconds / frames, f"{stage}.frame_cpu_s": cpu_seconds / frames}


class Contention:
    """How many times as long some threads have taken since the last reading, for having to wait for a core."""

    def __init__(self) -> None:
        self._last: dict[int, tuple[int, int]] = {}

    def read(self, native_ids: Iterable[int]) -> float:
        before, self._last = self._last, {thread: _scheduled(thread) for thread in native_ids}
        both = before.keys() & self._last.keys()
        ran, waited = (sum(self._last[thread][at] - before[thread][at] for thread in both) for at in (0, 1))
        return 1 + waited / ran if ran > 0 and waited > 0 else 1.0


def _scheduled(thread: int) -> tuple[int, int]:
    """Nanoseconds for which it has run, and has waited for a core. 0 where Linux does not say."""
    try:
        with open(f"/proc/self/task/{thread}/schedstat", "rb") as file:  # noqa: PTH123 - a Path costs more than the read
            ran, waited, _ = map(int, file.read().split())
    except (OSError, ValueError):
        return 0, 0
    return ran, waited


def pace() -> float:
    """Seconds for a fixed piece of Python. It tells a slower machine from slower code."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        sum(map(mul, range(2000), range(2000)))
        times.append(time.perf_counter() - start)
    return min(times)
