"""Which of a model's objects each camera reports: its classes, from its score up, inside its region."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from camloom.pipeline.results.table import Table
from camloom.pipeline.zones.kernel import INSET_PX
from camloom.runtime.cpu import brief, inline, pointer
from camloom.runtime.native import at
from camloom.video.source import Region

EXCLUDED, WEAK, REPORTED = -1.0, 0.0, 1.0  # a weak object only keeps its track alive
# `scores` and `points` are addresses. A class that is left out needs an infinite score.
_RULE = np.dtype(
    [(key, "i8") for key in ("scores", "class_count", "points", "point_count", "in_fractions", "centered")]
)
_RULE_BYTES = _RULE.itemsize


class Rules:
    """One camera's, for each model. Cameras with the same settings share them."""

    def __init__(self, scores: Sequence[Any], region: Region | None, uses: int) -> None:
        self.uses = uses  # a bit for each model that runs on it
        points = np.array(region.points if region else (), np.float64)
        shape = bool(region and region.in_fractions), bool(region and region.anchor == "center")
        rows = np.array([(x.ctypes.data, len(x), points.ctypes.data, len(points), *shape) for x in scores], _RULE)
        self.address: int = rows.ctypes.data
        self._arrays = rows, scores, points


def only(scores: Any, class_ids: Sequence[int] | None) -> Any:
    """A table of scores, as `of_class` reads it, that lets no other class pass."""
    if class_ids is None:
        return scores
    table = np.full(max(class_ids, default=-1) + 2, np.inf)
    table[list(class_ids)] = scores.take(class_ids, mode="clip") if class_ids else ()
    return table


def selected(table: Table, rules: Any, place: int) -> tuple[Table, Any]:
    """The reported objects, and what each of all is. `rules` has an address for each picture."""
    ends, rows, verdicts = _judge(rules, place, *table[:5])
    return table.take(ends, rows), verdicts


@brief
def _judge(rules: Any, place: int, ends: Any, sizes: Any, boxes: Any, scores: Any, class_ids: Any) -> Any:
    rows, verdicts, new_ends, count = np.empty(len(scores), np.int64), np.empty(len(scores)), np.zeros_like(ends), 0
    for picture in range(len(rules)):
        rule = at(rules[picture] + place * _RULE_BYTES, _RULE)
        table = pointer(rule.scores, np.float64(0))
        for row in range(ends[picture], ends[picture + 1]):
            lowest = table[class_ids[row] if 0 <= class_ids[row] < rule.class_count else rule.class_count - 1]
            if lowest == np.inf or (rule.point_count and not _holds(rule, boxes, row, sizes, picture)):
                verdicts[row] = EXCLUDED
            else:
                verdicts[row] = REPORTED if scores[row] >= lowest else WEAK
            rows[count] = row
            count += verdicts[row] == REPORTED
        new_ends[picture + 1] = count
    return new_ends, rows[:count], verdicts


@inline
def _holds(rule: Any, boxes: Any, row: int, sizes: Any, picture: int) -> bool:
    """By the same anchor as a zone's."""
    width, height, points = sizes[picture, 0], sizes[picture, 1], pointer(rule.points, np.float64(0))
    x, y = (boxes[row, 0] + boxes[row, 2]) / 2, (boxes[row, 1] + boxes[row, 3]) / 2 if rule.centered else boxes[row, 3]
    x, y = min(max(x, INSET_PX), width - INSET_PX), min(max(y, INSET_PX), height - INSET_PX)
    if rule.in_fractions:
        x, y = x / width, y / height
    inside = False
    for corner in range(rule.point_count):
        other = (corner + 1) % rule.point_count
        x1, y1, x2, y2 = points[2 * corner], points[2 * corner + 1], points[2 * other], points[2 * other + 1]
        inside ^= (y1 > y) != (y2 > y) and x < x1 + (x2 - x1) * (y - y1) / (y2 - y1)
    return inside
