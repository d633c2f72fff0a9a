"""The best local maxima of heatmaps: pooling, comparison, threshold and top-k in one read."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from camloom.errors import ArgumentError
from camloom.ops.find_peaks.job import Search
from camloom.runtime import checks
from camloom.runtime.arrays import FLOATS, Place, borrow
from camloom.runtime.results import Result, result, scratch

MAX_CELLS = 1 << 30
MAX_PEAKS = 1 << 24
MAX_WINDOW = 255


@dataclass(eq=False, repr=False)
class Peaks(Result):
    """Each image's peaks, best first. Unused slots hold -1, and a score of 0."""

    x: Any  # int32 [B, max_peaks]; float32 if refined
    y: Any
    channels: Any  # int32 [B, max_peaks]
    scores: Any  # float32 [B, max_peaks]
    counts: Any  # int32 [B]


def find_peaks(
    heatmaps: Any,
    *,
    threshold: float,
    window: int = 3,
    max_peaks: int = 100,
    plateaus: str = "first",
    sigmoid: bool = False,
    refine: bool = False,
    out: Peaks | None = None,
    stream: Any = None,
) -> Peaks:
    """The `max_peaks` highest peaks of each image of `heatmaps` [B,C,H,W], over all its channels.

    A peak reaches `threshold`, is at least as high as its whole window, and is higher than the window's cells
    before it in row order. `plateaus="all"` drops that last rule, as CenterNet does. Ties go to the lower
    channel, row and column. Cells with NaN or infinity count as absent. With `sigmoid`, logits are compared,
    and only the threshold and the scores are probabilities. `refine` moves x and y to the top of a parabola
    through the peak and its neighbours. The caller owns the result, and may pass it as `out` later.
    """
    maps = borrow("heatmaps", heatmaps, FLOATS, "B,C,H,W")
    place = Place(maps, stream)
    batch, cells = maps.shape[0], math.prod(maps.shape[1:])
    if cells > MAX_CELLS or max(maps.shape) > MAX_CELLS:
        raise ArgumentError(f"heatmaps is {maps}; an image may have up to {MAX_CELLS:,} cells")
    floor = checks.number("threshold", threshold, *((0, 1) if sigmoid else ()))
    if checks.integer("window", window, 1, MAX_WINDOW) % 2 == 0:
        raise ArgumentError(f"window is {window}; it must be odd, so that it has a centre")
    slots = batch, checks.integer("max_peaks", max_peaks, 0, MAX_PEAKS)
    whole_plateaus = checks.choice("plateaus", plateaus, ("first", "all")) == "all"
    position, indices = (slots, "float32" if refine else "int32"), (slots, "int32")
    peaks, outputs = result(
        place,
        Peaks,
        out,
        x=position,
        y=position,
        channels=indices,
        scores=(slots, "float32"),
        counts=((batch,), "int32"),
    )
    channels_last = maps.shape[1] > 1 and abs(maps.strides[1]) < abs(maps.strides[3])
    fields = (
        maps.address,
        *outputs.values(),
        *maps.strides,
        *maps.shape,
        int(window) // 2,
        slots[1],
        *map(int, map(bool, (whole_plateaus, sigmoid, refine, channels_last))),
        int(maps.is_packed((2, 3, 1) if channels_last else (1, 2, 3))),
        lowest_logit(floor) if sigmoid else floor,
    )
    job = Search._make(fields)
    if place.gpu is None:
        from camloom.ops.find_peaks import cpu

        cpu.find_peaks(job, maps.dtype)
    else:
        from camloom.ops.find_peaks import cuda

        cuda.find_peaks(place.gpu, place.stream, job, maps.dtype, scratch(place, peaks, **cuda.areas(job)))
    return peaks


@lru_cache(maxsize=256)
def lowest_logit(probability: float) -> float:
    """The lowest float32 whose sigmoid, as the kernels round it, reaches `probability`."""

    def logit(rank: int) -> float:
        return math.copysign(np.uint32(abs(rank)).view(np.float32), rank)

    def reaches(rank: int) -> bool:
        return bool(np.float32(1 / (1 + math.exp(min(-logit(rank), 700)))) >= np.float32(probability))

    ranks = range(-0x7F7FFFFF, 0x7F800000)  # the finite floats, in order
    return logit(ranks[bisect_left(ranks, True, key=reaches)])
