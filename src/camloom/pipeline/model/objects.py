"""From a head's arrays to a table of objects, in their pictures' pixels."""

from typing import Any

import numpy as np

from camloom.ops.letterbox.geometry import back
from camloom.pipeline.results.columns import Numbers
from camloom.pipeline.results.table import BOX_PLACES, SCORE_PLACES, Table, of_class
from camloom.runtime.cpu import brief, inline, kernel

_back = inline(back)
_NO_KEYPOINTS = np.empty((0, 0, 0, 2), np.float32)


def locate(placed: Any, arrays: list[Any], lowest: float, dropped: Any) -> Table:
    """`placed` is from `write_pictures` or `write_crops`. `arrays` are counts, boxes, scores, class ids, keypoints."""
    *core, keypoints = _visible(placed, lowest, dropped, *[*arrays, _NO_KEYPOINTS][:5])
    table = Table(*core)
    return table.with_columns(keypoints=Numbers(keypoints, BOX_PLACES)) if keypoints.shape[1] else table


def reported(table: Table, lowest: Any) -> Table:
    """Without the objects that only the tracker was to see. `lowest` has each class's score."""
    return table.take(*_reported(lowest, table.ends, table.scores, table.class_ids))


def mean_scores(lengths: Any, scores: Any) -> Any:
    """Of the symbols in each reading."""
    total = np.where(np.arange(scores.shape[1]) < lengths[:, None], scores, 0).sum(1, np.float64)
    return np.nan_to_num(total / np.maximum(lengths, 1)).round(SCORE_PLACES)


@kernel
def _visible(
    placed: Any, lowest: float, dropped: Any, counts: Any, boxes: Any, scores: Any, class_ids: Any, keypoints: Any
) -> tuple[Any, Any, Any, Any, Any, Any]:
    """The objects that are not wholly in the padding, rounded."""
    counts = np.minimum(np.maximum(counts[: len(placed)], 0), scores.shape[1])  # a user's head may give any
    most = counts.sum()
    corners, rounded, ids = np.empty((most, 4)), np.empty(most), np.empty(most, np.int32)
    points = np.empty((most, keypoints.shape[2], 2))
    ends, count = np.zeros(len(placed) + 1, np.int64), 0
    for image, place in enumerate(placed):
        for slot in range(counts[image]):
            for side in range(4):
                corners[count, side] = _in_picture(boxes[image, slot, side], place, side % 2)
            for point in range(keypoints.shape[2]):
                for axis in range(2):
                    value = keypoints[image, slot, point, axis]
                    points[count, point, axis] = _in_picture(value if value == value else 0, place, axis)
            rounded[count], ids[count] = (
                rounded_to(np.float64(scores[image, slot]), SCORE_PLACES),
                class_ids[image, slot],
            )
            is_visible = corners[count, 2] > corners[count, 0] and corners[count, 3] > corners[count, 1]
            if is_visible and scores[image, slot] >= np.float32(lowest) and ids[count] not in dropped:
                count += 1
        ends[image + 1] = count
    return ends, placed[:, 4:6].astype(np.int64), corners[:count], rounded[:count], ids[:count], points[:count]


@inline
def _in_picture(value: Any, place: Any, axis: int) -> Any:
    position = _back(np.float64(value), place[axis], max(place[2 + axis], 1), place[4 + axis])
    return rounded_to(position + (place[6 + axis] if len(place) > 6 else 0), BOX_PLACES)


@inline
def rounded_to(value: float, places: int) -> Any:
    return np.rint(value * 10**places) / 10**places + 0.0  # the sum turns -0.0 into 0.0


@brief
def _reported(lowest: Any, ends: Any, scores: Any, class_ids: Any) -> tuple[Any, Any]:
    rows, new_ends, count = np.empty(len(scores), np.int64), np.zeros_like(ends), 0
    for picture in range(len(ends) - 1):
        for row in range(ends[picture], ends[picture + 1]):
            rows[count] = row
            count += scores[row] >= of_class(lowest, class_ids[row])
        new_ends[picture + 1] = count
    return new_ends, rows[:count]
