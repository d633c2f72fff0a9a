"""Masks in COCO's compressed run-length form, for those who read or make one in Python.

Runs go down each column, and alternate from the background on. A length is written 5 bits to a character, with a sixth
that says whether more follow. From the fourth on, it is the difference from the one before the last.
"""

from typing import Any

import numpy as np

_ZERO, _MORE, _SIGN, _DIGIT = 48, 0x20, 0x10, 0x1F
_SHIFTS = np.arange(0, 35, 5)


def encode(mask: Any) -> dict[str, Any]:
    """`mask` is [height, width], and not 0 on the object."""
    flat = (mask != 0).ravel("F")
    lengths = np.diff(np.flatnonzero(np.diff(flat, prepend=False)), prepend=0, append=flat.size)
    lengths[3:] -= lengths[1:-2].copy()
    rest = lengths[:, None] >> _SHIFTS
    has_more = rest >> 5 != np.where(rest & _SIGN, -1, 0)
    is_used = np.column_stack([np.ones(len(rest), bool), has_more[:, :-1]])
    characters = ((rest & _DIGIT) + _MORE * has_more + _ZERO)[is_used]
    return {"size": list(mask.shape), "counts": characters.astype(np.uint8).tobytes().decode()}


def _lengths(mask: dict[str, Any]) -> Any:
    counts = mask["counts"]
    if not isinstance(counts, str | bytes):  # COCO's uncompressed form
        return np.array(counts, np.int64)
    codes = np.frombuffer(counts.encode() if isinstance(counts, str) else counts, np.uint8).astype(np.int64) - _ZERO
    is_last = codes & _MORE == 0
    firsts = np.flatnonzero(np.concatenate([[True], is_last[:-1]]))
    places = np.arange(len(codes)) - firsts.repeat(np.diff(firsts, append=len(codes)))
    lengths = np.add.reduceat(((codes & _DIGIT) - 2 * (codes & _SIGN) * is_last) << 5 * places, firsts)
    lengths[1::2], lengths[2::2] = lengths[1::2].cumsum(), lengths[2::2].cumsum()
    return lengths


def decode_columns(mask: dict[str, Any], height: int, width: int) -> tuple[int, Any]:
    """The first column that the object touches, and bool [height, columns] from there. Raises ValueError."""
    try:
        lengths, size = _lengths(mask), list(mask["size"])
    except (LookupError, TypeError) as error:
        raise ValueError("a mask has no size and counts") from error
    if (
        size != [height, width]
        or lengths.sum() != height * width
        or lengths.min() < 0
        or lengths.max() > height * width
    ):
        raise ValueError(f"a mask does not cover {width}x{height} pixels")
    left, lengths[0] = divmod(lengths[0], height)
    if len(lengths) % 2 and len(lengths) > 1:
        lengths[-1] %= height
    return int(left), (np.arange(len(lengths)) % 2 == 1).repeat(lengths).reshape(-1, height).T


def decode(mask: dict[str, Any], height: int, width: int) -> Any:
    left, columns = decode_columns(mask, height, width)
    whole = np.zeros((height, width), bool)
    whole[:, left : left + columns.shape[1]] = columns
    return whole
