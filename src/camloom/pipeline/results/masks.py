"""The column of instance masks. It holds logits on the model's coarse grid until someone reads it.

No mask is ever drawn at the frame's size. Down a column of pixels, bilinear interpolation is linear between the grid's
rows, so the places where it crosses 0 follow from two logits each. Those places are the runs of rle.py.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from camloom.pipeline.results.text import NUMBER_BYTES, Text, literal, number, room
from camloom.runtime.cpu import F32, U8, inline, kernel, pointer

# Pairs are x and y. A pixel's cell is `offset + scale * pixel`. Only the pixels from `low` up to `high` can be set.
# `next` is the distance to a further piece of the same object, or 0.
PIECE = np.dtype(
    [
        *(("address", "i8"), ("next", "i8"), ("cells", "i8", 2), ("frame", "i8", 2)),
        *(("low", "i8", 2), ("high", "i8", 2), ("scale", "f8", 2), ("offset", "f8", 2)),
    ]
)
_RUN_BYTES = 14  # seven characters, which JSON may have to escape
_BACKSLASH = ord("\\")


class Masks(NamedTuple):
    rows: Any  # int64 [N]: each object's first piece
    pieces: Any  # of PIECE
    owners: Any  # of the float32 logits at their addresses

    @classmethod
    def of(cls, placed: Any, pictures: Any, slots: Any, boxes: Any, patches: "HostPatches") -> "Masks":
        """For objects in these slots of these pictures, with boxes in the pictures' pixels. It copies the logits."""
        windows, starts, logits, cell_sides, is_cropped = patches
        logits, pieces = logits[: starts[len(placed) * windows.shape[1]]].copy(), np.zeros(len(slots), PIECE)
        _describe(pieces, placed, pictures, slots, boxes, windows, starts, logits.ctypes.data, cell_sides, is_cropped)
        return cls(np.arange(len(slots)), pieces, logits)

    @classmethod
    def concatenated(cls, parts: Sequence["Masks"]) -> "Masks":
        firsts = np.cumsum([0, *(len(part.pieces) for part in parts[:-1])])
        rows = np.concatenate([part.rows + first for part, first in zip(parts, firsts, strict=True)])
        return cls(rows, np.concatenate([part.pieces for part in parts]), [part.owners for part in parts])

    def set_frames(self, sizes: Any) -> None:
        """For masks that were found in crops: the width and height of each one's whole frame."""
        self.pieces["frame"][self.rows] = sizes

    def join(self, joined_to: Any) -> None:
        """Each row's mask becomes part of that of the row that it names, unless that is -1."""
        _join(self.pieces, self.rows, joined_to)

    def take(self, rows: Any) -> "Masks":
        return Masks(self.rows[rows], self.pieces, self.owners)

    def serialize(self, key: str) -> Text:
        return Text.cut(*_encoded(self.rows, self.pieces))


class HostPatches(NamedTuple):
    """The `Patches` of a batch."""

    windows: Any
    starts: Any
    logits: Any
    cell_sides: tuple[float, float]  # in the input's pixels
    is_cropped: bool  # to the boxes


@kernel
def _describe(
    pieces: Any, placed: Any, pictures: Any, slots: Any, boxes: Any, windows: Any, starts: Any, address: int,
    cell_sides: Any, is_cropped: bool,
) -> None:  # fmt: skip
    for row in range(len(pieces)):
        piece, place, window = pieces[row], placed[pictures[row]], windows[pictures[row], slots[row]]
        piece.address = address + 4 * starts[pictures[row] * windows.shape[1] + slots[row]]
        for axis in range(2):
            corner, side = place[6 + axis] if len(place) > 6 else 0, place[4 + axis]
            scale = max(place[2 + axis], 1) / side / cell_sides[axis]
            offset = place[axis] / cell_sides[axis] + (0.5 - corner) * scale - 0.5 - window[axis]
            cells = window[2 + axis] - window[axis]
            low, high = max((-0.5 - offset) / scale, corner), min((cells - 0.5 - offset) / scale, corner + side)
            if is_cropped:
                low, high = max(low, boxes[row, axis]), min(high, boxes[row, 2 + axis])
            piece.low[axis], piece.high[axis] = np.ceil(low), np.ceil(max(high, low))
            piece.scale[axis], piece.offset[axis], piece.cells[axis], piece.frame[axis] = scale, offset, cells, side


@kernel
def _join(pieces: Any, rows: Any, joined_to: Any) -> None:
    for row in range(len(rows)):
        if joined_to[row] >= 0:
            last = rows[joined_to[row]]
            while pieces[last].next:
                last += pieces[last].next
            pieces[last].next = rows[row] - last


@inline
def _column(piece: Any, x: int, edges: Any, count: int) -> int:
    """Add the rows at which the piece begins and ends in this column of pixels."""
    width, height = piece.cells
    if not (piece.low[0] <= x < piece.high[0] and width):
        return count
    logits, place = pointer(piece.address, F32), min(max(piece.offset[0] + piece.scale[0] * x, 0.0), width - 1)
    left, top, bottom = int(place), piece.low[1], piece.high[1]
    right, share, above, is_inside = min(left + 1, width - 1), place - left, 0.0, False
    for cell in range(height):
        value = logits[cell * width + left] * (1 - share) + logits[cell * width + right] * share
        if (value > 0) != is_inside:
            part = above / (above - value)
            y = (cell - 1 + (part if 0 <= part <= 1 else 0.5) - piece.offset[1]) / piece.scale[1]
            edges[count] = min(max(np.ceil(y) if is_inside else np.floor(y) + 1, top), bottom) if cell else top
            count, is_inside = count + 1, not is_inside
        above = value
    edges[count] = bottom
    return count + is_inside


@inline
def _write(at: int, length: int) -> int:
    has_more = True
    while has_more:
        digit, length = length & 0x1F, length >> 5
        has_more = length != (-1 if digit & 0x10 else 0)
        character = digit + 0x20 * has_more + 48
        for _ in range(1 + (character == _BACKSLASH)):
            pointer(at, U8)[0], at = character, at + 1
    return at


@kernel
def _runs(first: int, pieces: Any, places: Any, count: int) -> tuple[Any, int]:
    """Add the places, counted down the frame's columns, at which an object's mask changes. `places` may grow."""
    index, left, right, most, start = first, pieces[first].frame[0], 0, 0, count
    while index >= 0:
        piece = pieces[index]
        left, right, most = min(left, piece.low[0]), max(right, piece.high[0]), most + piece.cells[1] + 2
        index = index + piece.next if piece.next else -1
    edges, height = np.empty(most, np.int64), pieces[first].frame[1]
    for x in range(left, right):
        index, found = first, np.int64(0)
        while index >= 0:
            found = _column(pieces[index], x, edges, found)
            index = index + pieces[index].next if pieces[index].next else -1
        if count + found > len(places):
            places = np.concatenate((places, np.empty(count + found, np.int64)))
        for unsorted in range(2, found, 2):  # several pieces' runs come in any order
            for at in range(unsorted, 0, -2):
                if edges[at - 2] <= edges[at]:
                    break
                edges[at - 2], edges[at - 1], edges[at], edges[at + 1] = (
                    edges[at],
                    edges[at + 1],
                    edges[at - 2],
                    edges[at - 1],
                )
        for at in range(0, found, 2):
            low, high = x * height + edges[at], x * height + edges[at + 1]
            if count > start and low <= places[count - 1]:
                places[count - 1] = max(places[count - 1], high)
            elif low < high:
                places[count], places[count + 1], count = low, high, count + 2
    return places, count


@kernel
def _encoded(rows: Any, pieces: Any) -> tuple[Any, Any]:
    places, ends = np.empty(4096, np.int64), np.zeros(len(rows) + 1, np.int64)
    for row in range(len(rows)):
        places, ends[row + 1] = _runs(rows[row], pieces, places, ends[row])
    data, cuts = room(len(rows), len(rows) * (48 + 2 * NUMBER_BYTES) + ends[-1] * _RUN_BYTES)
    for row in range(len(rows)):
        width, height = pieces[rows[row]].frame
        at = number(literal(number(literal(cuts[row], ',"mask":{"size":['), height, 0), ","), width, 0)
        at, done, last, before_last = literal(at, '],"counts":"'), 0, 0, 0
        for run in range(ends[row + 1] - ends[row] + 1):
            place = places[ends[row] + run] if ends[row] + run < ends[row + 1] else width * height
            if place > done or not run:
                at = _write(at, place - done - (before_last if run > 2 else 0))
            done, last, before_last = place, place - done, last
        cuts[row + 1] = literal(at, '"}')
    return data, cuts
