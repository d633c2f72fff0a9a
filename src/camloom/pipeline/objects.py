"""From a head's arrays to each picture's objects, in that picture's pixels."""

from itertools import chain, pairwise
from typing import Any

import numpy as np

from camloom.heads.labels import Labels
from camloom.ops._core.cpu import inline, kernel
from camloom.ops.letterbox.geometry import Placement, back
from camloom.pipeline.results import Detection

_back = inline(back)


def objects_of(
    placements: list[Placement], labels: Labels, arrays: list[Any], lowest: float = -np.inf
) -> list[list[Detection]]:
    """`arrays` are counts, boxes, scores and class ids. Python touches each object once, inside `map`."""
    table = np.fromiter(chain.from_iterable(placements), np.int64).reshape(-1, len(Placement._fields))
    ends, boxes, scores, class_ids = (array.tolist() for array in _visible(table, lowest, *arrays))
    objects = list(map(Detection, class_ids, map(labels.__getitem__, class_ids), scores, boxes))
    found = [objects[start:end] for start, end in pairwise(ends)]
    return [[x for x in each if x.class_id not in labels.dropped] for each in found] if labels.dropped else found


# One kernel, since each NumPy call would hand the GIL to another thread and then wait for it.
@kernel
def _visible(
    placements: Any, lowest: float, counts: Any, boxes: Any, scores: Any, class_ids: Any
) -> tuple[Any, Any, Any, Any]:
    """The objects that are not wholly in the padding, rounded, and where each picture's end."""
    counts = np.minimum(np.maximum(counts[: len(placements)], 0), scores.shape[1])  # a user's head may give any
    most = counts.sum()
    corners, rounded, ids = np.empty((most, 4)), np.empty(most), np.empty(most, np.int32)
    ends, count = np.zeros(len(placements) + 1, np.int64), 0
    for image, place in enumerate(placements):
        for slot in range(counts[image]):
            for side in range(4):
                axis = side % 2
                value = _back(np.float64(boxes[image, slot, side]), place[axis], place[2 + axis], place[4 + axis])
                corners[count, side] = np.rint(value * 100) / 100
            rounded[count], ids[count] = np.rint(np.float64(scores[image, slot]) * 1e6) / 1e6, class_ids[image, slot]
            is_visible = corners[count, 2] > corners[count, 0] and corners[count, 3] > corners[count, 1]
            if is_visible and scores[image, slot] >= np.float32(lowest):
                count += 1
        ends[image + 1] = count
    return ends, corners[:count], rounded[:count], ids[:count]
