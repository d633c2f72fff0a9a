"""Peak finding, slow and obvious."""

from itertools import product
from typing import Any

import numpy as np


def find_peaks(
    heatmaps: Any,
    *,
    threshold: float,
    window: int = 3,
    max_peaks: int = 100,
    plateaus: str = "first",
    sigmoid: bool = False,
    refine: bool = False,
) -> dict[str, Any]:
    maps = np.where(np.isfinite(heatmaps), heatmaps, -np.inf).astype(np.float32)
    with np.errstate(over="ignore"):
        scores = (1 / (1 + np.exp(-maps.astype(np.float64)))).astype(np.float32) if sigmoid else maps
    is_peak = np.isfinite(maps) & (scores >= np.float32(threshold))
    for offset in product(range(-(window // 2), window // 2 + 1), repeat=2):
        other = _shifted(maps, *offset)
        is_peak &= maps > other if plateaus == "first" and offset < (0, 0) else maps >= other
    _, channels, ys, xs = np.indices(maps.shape, np.int32)
    if refine:
        xs = xs.astype(np.float32) + _vertex(_shifted(maps, 0, -1), maps, _shifted(maps, 0, 1))
        ys = ys.astype(np.float32) + _vertex(_shifted(maps, -1, 0), maps, _shifted(maps, 1, 0))
    sources: dict[str, Any] = {"x": xs, "y": ys, "channels": channels, "scores": scores}
    found = {name: np.full((len(maps), max_peaks), -(name != "scores"), x.dtype) for name, x in sources.items()}
    found["counts"] = np.zeros(len(maps), np.int32)
    for image, wanted in enumerate(is_peak):
        best = np.argsort(-maps[image][wanted], kind="stable")[:max_peaks]
        found["counts"][image] = len(best)
        for name, values in sources.items():
            found[name][image, : len(best)] = values[image][wanted][best]
    return found


def _shifted(maps: Any, down: int, across: int) -> Any:
    """Each cell's neighbour at that offset; -inf outside the map."""
    reach, (height, width) = max(abs(down), abs(across)), maps.shape[2:]
    padded = np.pad(maps, [(0, 0), (0, 0), (reach, reach), (reach, reach)], constant_values=-np.inf)
    return padded[..., reach + down : reach + down + height, reach + across : reach + across + width]


def _vertex(before: Any, centre: Any, after: Any) -> Any:
    with np.errstate(all="ignore"):
        rise, fall = centre - before, centre - after
        offset = np.clip((rise - fall) / (rise + fall) / 2, -0.5, 0.5)
        return np.where(np.isfinite(rise + fall) & (rise + fall > 0), offset, 0).astype(np.float32)
