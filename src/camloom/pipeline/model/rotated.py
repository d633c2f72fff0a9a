"""Two rotated boxes, seen along the sides of the first. Their upright bounds say little of long ones side by side."""

from typing import Any

import numpy as np

from camloom.pipeline.results.table import Table
from camloom.runtime.cpu import inline, kernel

_NO_CORNERS = np.empty((0, 4, 2))


def corners_of(table: Table) -> Any:
    """float64 [N,4,2], or none at all."""
    column: Any = table.columns.get("corners")
    return column.values if column else _NO_CORNERS


@kernel
def _extent(corners: Any, row: int, other: int) -> tuple[float, float, float, float]:
    """The other's bounds, in coordinates in which the first reaches from 0 to 1."""
    x, y = corners[row, 0, 0], corners[row, 0, 1]
    ux, uy, vx, vy = corners[row, 1, 0] - x, corners[row, 1, 1] - y, corners[row, 3, 0] - x, corners[row, 3, 1] - y
    area = (ux * vy - uy * vx) or 1e-9
    left, top, right, bottom = np.inf, np.inf, -np.inf, -np.inf
    for corner in range(4):
        dx, dy = corners[other, corner, 0] - x, corners[other, corner, 1] - y
        s, t = (dx * vy - dy * vx) / area, (ux * dy - uy * dx) / area
        left, top, right, bottom = min(left, s), min(top, t), max(right, s), max(bottom, t)
    return left, top, right, bottom


@inline
def are_apart(corners: Any, row: int, other: int, least: float) -> bool:
    """Whether they share no more than this fraction of the smaller. Without corners, none are."""
    if not len(corners):
        return False
    left, top, right, bottom = _extent(corners, row, other)
    shared = max(min(right, 1.0) - max(left, 0.0), 0.0) * max(min(bottom, 1.0) - max(top, 0.0), 0.0)
    return shared <= least * min((right - left) * (bottom - top), 1.0)


@inline
def enclose_corners(corners: Any, row: int, other: int) -> None:
    """The first grows around the other, and keeps its angle."""
    left, top, right, bottom = _extent(corners, row, other)
    for axis in range(2):
        origin = corners[row, 0, axis]
        u, v = corners[row, 1, axis] - origin, corners[row, 3, axis] - origin
        for corner in range(4):
            s = max(right, 1.0) if 0 < corner < 3 else min(left, 0.0)
            corners[row, corner, axis] = origin + s * u + (max(bottom, 1.0) if corner > 1 else min(top, 0.0)) * v
