"""Samples of a run of any length, in bounded memory."""

import statistics
import sys
from collections import deque
from collections.abc import Sequence

Sample = dict[str, float]  # docs/health.md lists the keys
RECENT, WHOLE = 600, 512


class History:
    """The latest samples as they were taken, and the whole run at a resolution that halves as the run doubles."""

    def __init__(self) -> None:
        self.recent: deque[Sample] = deque(maxlen=RECENT)
        self.whole: list[Sample] = []
        self._open: Sample = {}
        self._count, self._span = 0, 1

    def add(self, sample: Sample) -> None:
        sample = dict(zip(map(sys.intern, sample), sample.values(), strict=True))
        self.recent.append(sample)
        self._open = _merged(self._open, sample, 1 / (self._count + 1))
        self._count += 1
        if self._count == self._span:
            whole, self._open, self._count = [*self.whole, self._open], {}, 0
            if len(whole) == WHOLE:
                whole = [_merged(*pair, 0.5) for pair in zip(whole[::2], whole[1::2], strict=True)]
                self._span *= 2
            self.whole = whole


def _merged(old: Sample, new: Sample, share: float) -> Sample:
    merged = old | new
    for key in old.keys() & new.keys():
        merged[key] = max(old[key], new[key]) if key.endswith("_max") else old[key] + share * (new[key] - old[key])
    return merged


def median(samples: Sequence[Sample], key: str) -> float | None:
    """None unless at least a third of the samples have the key."""
    values = [sample[key] for sample in samples if key in sample]
    return statistics.median(values) if values and 3 * len(values) >= len(samples) else None
