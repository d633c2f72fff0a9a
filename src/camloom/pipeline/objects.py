"""From a head's arrays to each picture's objects, in that picture's pixels."""

from collections.abc import Iterable
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from camloom.heads.labels import Labels
from camloom.ops._core.cpu import brief, inline
from camloom.ops.letterbox.geometry import Placement, back
from camloom.pipeline.found import Found, of_class
from camloom.pipeline.results import Detection

BOX_PLACES, SCORE_PLACES = 2, 6
_back = inline(back)
_NO_KEYPOINTS = np.empty((0, 0, 0, 2), np.float32)


class Located(NamedTuple):
    found: Found
    keypoints: Any  # float64 [N,P,2]; P is 0 for most heads
    track_ids: Any = None  # int64 [N], with 0 for none


def placements(placed: Any) -> Any:
    if isinstance(placed, list):
        return np.fromiter(chain.from_iterable(placed), np.int32).reshape(-1, len(Placement._fields))
    return np.ascontiguousarray(placed)


def locate(placed: Any, labels: Labels, arrays: list[Any], lowest: float = -np.inf) -> Located:
    """`placed` is from `write_pictures` or `write_crops`. `arrays` are counts, boxes, scores, class ids, keypoints."""
    dropped = np.fromiter(labels.dropped, np.int64)
    *found, keypoints = _visible(placements(placed), lowest, dropped, *[*arrays, _NO_KEYPOINTS][:5])
    return Located(Found(*found), keypoints)


def reported(located: Located, track_ids: Any, lowest: Any) -> Located:
    """With their tracks, and without those that only the tracker was to see. `lowest` has each class's score."""
    (ends, sizes, *columns), keypoints, _ = located
    ends, *columns, keypoints, track_ids = _reported(lowest, ends, *columns, keypoints, track_ids)
    return Located(Found(ends, sizes, *columns), keypoints, track_ids)


def objects_of(located: Located, labels: Labels) -> list[list[Detection]]:
    """Python touches each object once, inside `map`."""
    (ends, _, boxes, scores, class_ids), keypoints, track_ids = located
    further: list[Iterable[Any]] = []
    if track_ids is not None:
        further.append([track_id or None for track_id in track_ids.tolist()])
    if keypoints.shape[1]:
        further = [*(further or [[None] * len(scores)]), keypoints.tolist()]
    ids = class_ids.tolist()
    objects = list(map(Detection, ids, map(labels.__getitem__, ids), scores.tolist(), boxes.tolist(), *further))
    return [objects[start:end] for start, end in pairwise(ends.tolist())]


# One kernel, since each NumPy call would hand the GIL to another thread and then wait for it.
@brief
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
            rounded[count], ids[count] = _rounded(np.float64(scores[image, slot]), SCORE_PLACES), class_ids[image, slot]
            is_visible = corners[count, 2] > corners[count, 0] and corners[count, 3] > corners[count, 1]
            if is_visible and scores[image, slot] >= np.float32(lowest) and ids[count] not in dropped:
                count += 1
        ends[image + 1] = count
    return ends, placed[:, 4:6].astype(np.int64), corners[:count], rounded[:count], ids[:count], points[:count]


@inline
def _in_picture(value: Any, place: Any, axis: int) -> Any:
    position = _back(np.float64(value), place[axis], max(place[2 + axis], 1), place[4 + axis])
    return _rounded(position + (place[6 + axis] if len(place) > 6 else 0), BOX_PLACES)


@inline
def _rounded(value: float, places: int) -> Any:
    return np.rint(value * 10**places) / 10**places + 0.0  # the sum turns -0.0 into 0.0


@brief
def _reported(
    lowest: Any, ends: Any, boxes: Any, scores: Any, class_ids: Any, keypoints: Any, track_ids: Any
) -> tuple[Any, Any, Any, Any, Any, Any]:
    rows = np.flatnonzero(np.array([scores[row] >= of_class(lowest, class_ids[row]) for row in range(len(scores))]))
    return np.searchsorted(rows, ends), boxes[rows], scores[rows], class_ids[rows], keypoints[rows], track_ids[rows]
