"""Which stages are slower than they were, once the machine and the batch size are allowed for."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from camloom.pipeline.health.history import Sample, median

SLOWER = 1.5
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
    Python, in the wait for a core, and in the other stages.
    """

    def ratio(key: str) -> float:
        old, new = median(before, key), median(now, key)
        return new / old if old and new else 1.0

    stages = {key.removesuffix(".frame_s") for sample in now for key in sample if key.endswith(".frame_s")}
    ratios = {stage: min(ratio(f"{stage}.frame_s"), ratio(f"{stage}.call_s")) for stage in stages}
    machine, found = max(ratio("pace"), 1) * max(ratio("contention") * allow_waits, 1), []
    for stage, rise in ratios.items():
        others = statistics.median([value for name, value in ratios.items() if name != stage] or [1])
        old, new = (median(samples, f"{stage}.frame_s") or 0 for samples in (before, now))
        matters = (median(now, f"{stage}.busy") or 0) * (1 - 1 / rise) >= _NOTICEABLE
        if matters and rise >= SLOWER * max(machine, others):
            found.append(Drift(stage, new / old, old, new))
    return sorted(found, key=lambda drift: -drift.ratio)
