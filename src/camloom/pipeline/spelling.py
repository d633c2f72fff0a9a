"""A batch's objects as JSON, straight from their arrays.

Finding the shortest digits of any float was most of an event's cost, and it holds the GIL. These numbers are
already rounded to a fixed number of places, so their digits are those of a whole number.
"""

from itertools import pairwise
from typing import Any

import msgspec
import numpy as np

from camloom.heads.labels import Labels
from camloom.ops._core.cpu import U8, brief, inline, pointer
from camloom.pipeline.objects import BOX_PLACES, SCORE_PLACES, Located

_CLASSES = 256  # that are prepared even without a name
_REST_BYTES = 160  # of an object after its label: five numbers below 1e9, a track's id and their keys
_BOX, _TRACK = b',"box":[', b',"track_id":'
_BOX_END = len(_BOX)
_OPEN, _CLOSE, _END, _COMMA, _POINT, _ZERO = b"[]},.0"
_NO_TRACKS = np.empty(0, np.int64)


class Speller:
    """Gives what msgspec makes of `objects_of`, byte for byte."""

    def __init__(self, labels: Labels) -> None:
        ids = range(max(len(labels), _CLASSES))
        openings = [msgspec.json.encode({"class_id": each, "label": labels[each]})[:-1] + b',"score":' for each in ids]
        self._openings = np.frombuffer(b"".join([_BOX, _TRACK, *openings]), np.uint8)
        self._starts = np.cumsum([len(_BOX + _TRACK), *map(len, openings)])
        self._most = max(map(len, openings)) + _REST_BYTES

    def spell(self, located: Located) -> list[msgspec.Raw] | None:
        """Each picture's list. None for what is left to msgspec: keypoints, and unusual classes and scores."""
        (ends, _, *columns), keypoints, track_ids = located
        if keypoints.shape[1]:
            return None
        tracks = _NO_TRACKS if track_ids is None else track_ids
        text, cuts = _spell(ends, *columns, tracks, self._openings, self._starts, self._most)
        view = memoryview(text)
        return [msgspec.Raw(view[start:end]) for start, end in pairwise(cuts.tolist())] or None


@brief
def _spell(
    ends: Any, boxes: Any, scores: Any, class_ids: Any, track_ids: Any, openings: Any, starts: Any, most: int
) -> tuple[Any, Any]:
    whole, cuts, at = np.empty(most * len(scores) + 2 * len(ends), np.uint8), np.zeros(len(ends), np.int64), 0
    text, keys = _bytes(whole), _bytes(openings)
    for picture in range(len(ends) - 1):
        at = _put(text, at, _OPEN)
        for row in range(ends[picture], ends[picture + 1]):
            class_id = class_ids[row]
            if not (0 <= class_id < len(starts) - 1 and 1e-5 <= scores[row] < 1e9):  # smaller ones get an exponent
                return whole, cuts[:0]
            if row > ends[picture]:
                at = _put(text, at, _COMMA)
            at = _copy(text, at, keys, starts[class_id], starts[class_id + 1])
            at = _copy(text, _decimal(text, at, scores[row], SCORE_PLACES), keys, 0, _BOX_END)
            for side in range(4):
                at = _put(text, _decimal(text, at, boxes[row, side], BOX_PLACES), _COMMA if side < 3 else _CLOSE)
            if len(track_ids) and track_ids[row]:
                at = _digits(text, _copy(text, at, keys, _BOX_END, starts[0]), track_ids[row], 1)
            at = _put(text, at, _END)
        cuts[picture + 1] = at = _put(text, at, _CLOSE)
    return whole, cuts


@inline
def _bytes(array: Any) -> Any:
    """A bare pointer, since an array that is passed around has its references counted."""
    return pointer(np.int64(array.ctypes.data), U8)


@inline
def _put(text: Any, at: int, byte: int) -> int:
    text[at] = byte
    return at + 1


@inline
def _copy(text: Any, at: int, source: Any, start: int, end: int) -> int:
    for index in range(end - start):
        text[at + index] = source[start + index]
    return at + end - start


@inline
def _digits(text: Any, at: int, number: int, least: int) -> int:
    ten, count = np.uint64(10), 1
    rest = np.uint64(number) // ten
    while rest or count < least:
        rest, count = rest // ten, count + 1
    rest = np.uint64(number)
    for index in range(count):
        text[at + count - 1 - index], rest = np.uint64(_ZERO) + rest % ten, rest // ten
    return at + count


@inline
def _decimal(text: Any, at: int, value: float, places: int) -> int:
    end = _digits(text, at, np.int64(value * 10**places + 0.5), places + 1)
    for index in range(end, end - places, -1):
        text[index] = text[index - 1]
    text[end - places] = _POINT
    last = end
    while text[last] == _ZERO and last > end - places + 1:
        last -= 1
    return last + 1
