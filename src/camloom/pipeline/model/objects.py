"""From a head's arrays to a table of objects, in their pictures' pixels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from camloom.ops.letterbox.geometry import back
from camloom.pipeline.results.columns import Data, Numbers
from camloom.pipeline.results.masks import HostPatches, Masks
from camloom.pipeline.results.table import BOX_PLACES, SCORE_PLACES, Column, Table
from camloom.runtime.cpu import inline, kernel

_back = inline(back)
_FAR = 1e6  # pixels; an infinite corner ends here


def locate(placed: Any, arrays: list[Any], lowest: float, dropped: Any, fields: Sequence[str] = ()) -> Table:
    """`placed` is from `write_pictures` or `write_crops`.

    `arrays` are counts, boxes, scores and class ids, and then those that `fields` names, with a slot for each object.
    The patches of masks may follow.
    """
    *core, slots = _visible(placed, lowest, dropped, *arrays[:4])
    table = Table(*core)
    if len(arrays) == 4:
        return table
    pictures = table.pictures
    if isinstance(arrays[-1], HostPatches):
        table = table.with_columns(mask=Masks.of(placed, pictures, slots, table.boxes, arrays[-1]))
    # A flat array stands for a field that a user's head has left out this time.
    further = {name: x[pictures, slots] for name, x in zip(fields, arrays[4:], strict=False) if x.ndim > 1}
    return table.with_columns(**_columns(further, placed, pictures))


def _columns(further: dict[str, Any], placed: Any, pictures: Any) -> dict[str, Column]:
    """`further` has a row for each object. What has no meaning of its own becomes the objects' data."""
    columns: dict[str, Column] = {}
    data = {}
    for name, values in further.items():
        if name in ("keypoints", "corners"):  # a clipped corner would bend its rectangle
            points = np.ascontiguousarray(values, np.float32)
            columns[name] = Numbers(_points(placed, pictures, points, name == "keypoints"), BOX_PLACES)
        elif name == "keypoint_scores":
            columns[name] = Numbers(np.fmin(np.fmax(values, 0, dtype=np.float64), 1), SCORE_PLACES)
        elif name == "embedding":
            columns[name] = embeddings(values)
        else:
            data[name] = values
    if data:
        records = np.empty(len(pictures), [(name, x.dtype, x.shape[1:]) for name, x in sorted(data.items())])
        for name, values in data.items():
            records[name] = values
        columns["data"] = Data(records)
    return columns


def embeddings(vectors: Any) -> Numbers:
    """New float32 vectors of length 1. One that has no direction becomes NaN, and so is left out."""
    return Numbers(_unit(np.ascontiguousarray(vectors, np.float32).reshape(vectors.shape[:2])), SCORE_PLACES)


@kernel
def _unit(vectors: Any) -> Any:
    unit = np.empty_like(vectors)
    for row in range(len(vectors)):
        squares = 0.0
        for value in vectors[row]:
            squares += np.float64(value) ** 2
        factor = 1 / np.sqrt(squares) if 0 < squares < np.inf else np.nan
        for column in range(vectors.shape[1]):
            unit[row, column] = vectors[row, column] * factor
    return unit


def mean_scores(lengths: Any, scores: Any) -> Any:
    """Of the symbols in each reading."""
    total = np.where(np.arange(scores.shape[1]) < lengths[:, None], scores, 0).sum(1, np.float64)
    return np.nan_to_num(total / np.maximum(lengths, 1)).round(SCORE_PLACES)


@kernel
def _visible(
    placed: Any, lowest: float, dropped: Any, counts: Any, boxes: Any, scores: Any, class_ids: Any
) -> tuple[Any, Any, Any, Any, Any, Any]:
    """The objects that are not wholly in the padding, rounded, and the slot of each."""
    most, sizes = 0, np.empty((len(placed), 2), np.int64)
    for image in range(len(placed)):  # loops, since array expressions take far longer to compile
        most += min(max(counts[image], 0), scores.shape[1])  # a user's head may give any count
        sizes[image, 0], sizes[image, 1] = placed[image, 4], placed[image, 5]
    corners, rounded, ids = np.empty((most, 4)), np.empty(most), np.empty(most, np.int32)
    ends, slots, count = np.empty(len(placed) + 1, np.int64), np.empty(most, np.int64), 0
    ends[0] = 0
    for image in range(len(placed)):
        for slot in range(min(counts[image], scores.shape[1])):
            for side in range(4):
                corners[count, side] = _in_picture(boxes[image, slot, side], placed[image], side % 2)
            rounded[count], ids[count] = (
                rounded_to(np.float64(scores[image, slot]), SCORE_PLACES),
                class_ids[image, slot],
            )
            is_visible = corners[count, 2] > corners[count, 0] and corners[count, 3] > corners[count, 1]
            for index in range(len(dropped)):
                is_visible &= ids[count] != dropped[index]
            if is_visible and scores[image, slot] >= np.float32(lowest):
                slots[count], count = slot, count + 1
        ends[image + 1] = count
    return ends, sizes, corners[:count], rounded[:count], ids[:count], slots[:count]


@kernel
def _points(placed: Any, pictures: Any, points: Any, is_clipped: bool) -> Any:
    mapped = np.empty(points.shape)
    for row in range(len(points)):
        place = placed[pictures[row]]
        for axis in range(2):
            origin, size, source_size = place[axis], max(place[2 + axis], 1), place[4 + axis]
            low, high = (0.0, float(source_size)) if is_clipped else (-_FAR, _FAR)
            offset = place[6 + axis] if len(place) > 6 else 0
            for point in range(points.shape[1]):
                value = np.float64(points[row, point, axis])
                position = min(max((value - origin) * source_size / size, low), high) if value == value else 0.0
                mapped[row, point, axis] = rounded_to(position + offset, BOX_PLACES)
    return mapped


@inline
def _in_picture(value: Any, place: Any, axis: int) -> Any:
    position = _back(np.float64(value), place[axis], max(place[2 + axis], 1), place[4 + axis])
    return rounded_to(position + (place[6 + axis] if len(place) > 6 else 0), BOX_PLACES)


@inline
def rounded_to(value: float, places: int) -> Any:
    return np.rint(value * 10**places) / 10**places + 0.0  # the sum turns -0.0 into 0.0
