"""Large frames through the model as overlapping tiles, and the tiles' objects merged into each frame's.

A view is what the model sees at once: a whole frame, or one tile. A seam is a tile's edge that is not the frame's.
A piece is a box that reaches a seam of its view, so that its object may go on beyond it.
"""

import math
from typing import Any

import numpy as np

from camloom.ops.letterbox.batch import Crops
from camloom.pipeline.model.rotated import are_apart, corners_of, enclose_corners
from camloom.pipeline.model.runner import Candidates, Detector
from camloom.pipeline.results.columns import Numbers
from camloom.pipeline.results.masks import Masks
from camloom.pipeline.results.table import BOX_PLACES, Table
from camloom.runtime.cpu import brief, inline, kernel

OVERLAP = 0.2  # the least that neighbours share, as a fraction of a tile's side
_SEAM = 0.01  # a box that ends within this fraction of a tile's side from a seam reaches it
_MOST_IOU = 0.5  # two views' boxes of one object agree less well than one view's, so a higher `iou` would keep both
_INSIDE = 0.7  # a weaker piece belongs to a box that covers this much of it
_TURNED, _TURNED_PIECES = 0.5, 0.15  # of the smaller, which two rotated boxes of one object share; or two pieces


class Tiler:
    """Threads may share it."""

    def __init__(self, iou: float, max_detections: int) -> None:
        self._iou, self._most = min(iou, _MOST_IOU), max_detections
        # Numba compiles now, so that no camera has to wait for it.
        sizes = np.ones((1, 2), np.int64)
        firsts, views = views_of(sizes, np.zeros(1, np.int64))
        nothing = Table(np.zeros(2, np.int64), sizes, np.empty((0, 4)), np.empty(0), np.empty(0, np.int32))
        self.merged(nothing, firsts, views)

    def detect(self, detector: Detector, pictures: Any, tiles: Any) -> Candidates | None:
        """For rows of PICTURE, and the side of each one's tiles or 0. None if the user's head raised."""
        firsts, views = views_of(np.column_stack([pictures["width"], pictures["height"]]).astype(np.int64), tiles)
        owners = np.arange(len(pictures), dtype=np.int32).repeat(np.diff(firsts))
        if not (found := detector.find(len(views), lambda some: Crops(pictures, owners[some], views[some]))):
            return None
        table = self.merged(found.table, firsts, views)
        is_full = np.logical_or.reduceat(found.is_full, firsts[:-1]) | (np.diff(table.ends) >= self._most)
        return Candidates(found.placed[firsts[:-1]], table, is_full)

    def merged(self, found: Table, firsts: Any, views: Any) -> Table:
        """`found` has a picture for each view, and boxes in the frames' pixels. The result has one for each frame."""
        corners, sizes = corners_of(found).copy(), found.sizes[firsts[:-1]]
        ends, rows, boxes, scores, joined_to = _merge(
            firsts, views, found.ends, found.boxes, corners, found.scores, found.class_ids, self._iou, self._most
        )
        if isinstance(masks := found.columns.get("mask"), Masks):
            masks.set_frames(sizes.repeat(np.diff(found.ends[firsts]), 0))
            masks.join(joined_to)
        columns = {key: column.take(rows) for key, column in found.columns.items()}
        if len(corners):
            corners, limits = corners[rows].round(BOX_PLACES), np.tile(sizes, 2).repeat(np.diff(ends), 0)
            columns["corners"], has_grown = Numbers(corners, BOX_PLACES), np.isin(rows, joined_to)
            boxes[has_grown] = np.hstack([corners.min(1), corners.max(1)]).clip(0, limits)[has_grown]
        return Table(ends, sizes, boxes, scores, found.class_ids[rows], names=found.names, columns=columns)


@brief
def views_of(sizes: Any, tiles: Any) -> tuple[Any, Any]:
    """Frame i has the views from `firsts[i]` up to `firsts[i + 1]`, as float32 corners. The first is all of it."""
    firsts = np.zeros(len(sizes) + 1, np.int64)
    for frame in range(len(sizes)):
        count = _count(sizes[frame, 0], tiles[frame]) * _count(sizes[frame, 1], tiles[frame])
        firsts[frame + 1] = firsts[frame] + count + (count > 1)
    views = np.zeros((firsts[-1], 4), np.float32)
    for frame in range(len(sizes)):
        first, tile = firsts[frame], tiles[frame]
        counts = _count(sizes[frame, 0], tile), _count(sizes[frame, 1], tile)
        for axis in range(2):
            views[first, 2 + axis] = size = sizes[frame, axis]
            side = min(tile, size)
            for index in range(firsts[frame + 1] - first - 1):
                place = index // counts[0] if axis else index % counts[0]
                low = (size - side) * place // max(counts[axis] - 1, 1)
                views[first + 1 + index, axis], views[first + 1 + index, 2 + axis] = low, low + side
    return firsts, views


def view_count(width: int, height: int, tile: int) -> int:
    """In plain Python, for a process that runs no model."""
    count = _tile_count(width, tile) * _tile_count(height, tile)
    return count + (count > 1)


def _tile_count(size: int, tile: int) -> int:
    """Of tiles along one axis."""
    return 1 + math.ceil((size - tile) / (tile - int(OVERLAP * tile))) if 0 < tile < size else 1


_count = inline(_tile_count)


@kernel
def _merge(
    firsts: Any, views: Any, ends: Any, found: Any, corners: Any, scores: Any, class_ids: Any, iou: float, most: int
) -> tuple[Any, Any, Any, Any, Any]:
    """New ends; for each object the row of its further columns, its box and its score; and the piece that each row
    has been joined to, or -1. `corners` change in place.

    In the order of their scores, boxes absorb those of other views that show the same object. A piece takes the box
    and the columns of a whole one. Two pieces become one that encloses both, and that has seen what both have.
    """
    total = len(scores)
    boxes, seen, view_of = found.copy(), np.empty((total, 4)), np.empty(total, np.int64)
    is_piece, is_absorbed, joined_to = np.zeros(total, np.bool_), np.zeros(total, np.bool_), np.full(total, -1)
    rows, best, new_ends, count = np.empty(total, np.int64), np.empty(total), np.zeros_like(firsts), 0
    for frame in range(len(firsts) - 1):
        first, last = firsts[frame], firsts[frame + 1]
        for view in range(first, last):
            for row in range(ends[view], ends[view + 1]):
                view_of[row], is_piece[row] = view, _reaches_seam(boxes, row, views, view, first)
                for side in range(4):
                    seen[row, side] = views[view, side]
        order = ends[first] + np.argsort(-scores[ends[first] : ends[last]], kind="mergesort")
        for rank in range(len(order)):
            row, has_grown = order[rank], last - first > 1
            if is_absorbed[row] or count - new_ends[frame] == most:
                continue
            best[count] = scores[row]
            while has_grown:
                has_grown = False
                for other in order[rank + 1 :]:
                    if is_absorbed[other] or class_ids[other] != class_ids[row] or view_of[other] == view_of[row]:
                        continue
                    if not _are_one(boxes, seen, is_piece, row, other, iou):
                        continue
                    are_pieces = is_piece[row] and is_piece[other]
                    if are_apart(corners, row, other, _TURNED_PIECES if are_pieces else _TURNED):
                        continue
                    is_absorbed[other] = True
                    has_grown |= is_piece[row]
                    if are_pieces:
                        joined_to[other] = row
                        _enclose(boxes, row, other)
                        _enclose(seen, row, other)
                        if len(corners):
                            enclose_corners(corners, row, other)
                    elif is_piece[row]:
                        row = other
            rows[count], count = row, count + 1
        new_ends[frame + 1] = count
    return new_ends, rows[:count], boxes[rows[:count]], best[:count], joined_to


@inline
def _reaches_seam(boxes: Any, row: int, views: Any, view: int, whole: int) -> bool:
    for side in range(4):
        reach = _SEAM * (views[view, 2 + side % 2] - views[view, side % 2])
        if views[view, side] != views[whole, side] and abs(boxes[row, side] - views[view, side]) <= reach:
            return True
    return False


@inline
def _are_one(boxes: Any, seen: Any, is_piece: Any, row: int, weaker: int, iou: float) -> bool:
    """A piece is compared with only so much of the other box as lies in its view."""
    shared = _shared(boxes, row, boxes, weaker)
    if shared <= 0:
        return False
    if is_piece[weaker] and shared >= _INSIDE * _shared(boxes, weaker, boxes, weaker):
        return True
    one = _shared(boxes, row, seen, weaker if is_piece[weaker] else row)
    other = _shared(boxes, weaker, seen, row if is_piece[row] else weaker)
    return shared > iou * (one + other - shared)


@inline
def _shared(a: Any, i: int, b: Any, j: int) -> float:
    """The area that lies in both boxes."""
    width, height = min(a[i, 2], b[j, 2]) - max(a[i, 0], b[j, 0]), min(a[i, 3], b[j, 3]) - max(a[i, 1], b[j, 1])
    return max(width, 0.0) * max(height, 0.0)


@inline
def _enclose(boxes: Any, row: int, other: int) -> None:
    for axis in range(2):
        boxes[row, axis] = min(boxes[row, axis], boxes[other, axis])
        boxes[row, 2 + axis] = max(boxes[row, 2 + axis], boxes[other, 2 + axis])
