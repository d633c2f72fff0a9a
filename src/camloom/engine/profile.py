"""The batch sizes that an engine serves."""

from numbers import Integral
from typing import Any, NamedTuple

from camloom.errors import ArgumentError

MAX_BATCH = 1024


class BatchProfile(NamedTuple):
    min: int
    opt: int
    max: int

    @classmethod
    def of(cls, batch: Any) -> "BatchProfile":
        """From (min, opt, max), or from one number as the largest batch."""
        sizes = tuple(batch) if isinstance(batch, tuple | list) else (1, batch, batch)
        whole = len(sizes) == 3 and all(isinstance(size, Integral) for size in sizes)
        if not whole or not 1 <= sizes[0] <= sizes[1] <= sizes[2] <= MAX_BATCH:
            raise ArgumentError(f"batch is {batch!r}; use (min, opt, max) with 1 <= min <= opt <= max <= {MAX_BATCH}")
        return cls(*map(int, sizes))

    def buckets(self) -> list[int]:
        """Sizes to prepare, ascending. A batch runs at the next one up, which wastes at most a third above 16."""
        ladder = {1, 2, 4, 8} | {size << shift for size in (12, 16) for shift in range(7)}
        return sorted({size for size in ladder if self.min <= size <= self.max} | {self.opt, self.max})

    def __str__(self) -> str:
        return f"min {self.min}, opt {self.opt}, max {self.max}"
