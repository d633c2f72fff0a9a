"""Several cameras in one decoder.

A card has a few hundred decoders, but any number of parsers. A decoder is told with each picture which surfaces to
read and which to write, so each camera gets a seat of surfaces, and its parser's numbers are moved into that seat.
NVIDIA does not document this. It is exact for H.264 without B slices or fields, in a decoder of at most 16 surfaces.
With B slices, H.265 or more surfaces, the decoder's own state mixes the streams up.

Three rules keep one camera's pixels from another: a picture names no surface outside its seat, a seat is painted over
by its camera's first keyframe, and from a picture that the decoder had to patch up, none is shown until the next one.
"""

from ctypes import Structure, c_int64, sizeof
from typing import Any

import numpy as np

from camloom.runtime.cpu import I32, U8, inline, pointer
from camloom.runtime.native import at, fields
from camloom.video.decode.nvdec import driver

SHARED_SURFACES = 16
SEATED, DAMAGED, UNFIT = range(3)
PICTURE_OPTIONS, _REFERENCE = np.dtype(driver.PictureOptions), np.dtype(driver.ReferencePicture)
_REFERENCES_AT, _REFERENCE_BYTES, _REFERENCES = sizeof(driver.PictureOptions), _REFERENCE.itemsize, 16
_B_SLICE = 1


class Seat(Structure):
    """The decoder's surfaces from `first` on. `held` has the parser's number for the picture in each, plus 1."""

    _fields_ = (*fields(c_int64, "first size width_mbs height_mbs order"), ("held", c_int64 * SHARED_SURFACES))


@inline
def take_seat(seat: Any, options: int, is_dirty: bool) -> int:
    """Move a picture and its references into the seat, unless it is DAMAGED or its stream is UNFIT to share."""
    picture = at(options, PICTURE_OPTIONS)
    if picture.is_field or (picture.width_mbs, picture.height_mbs) != (seat.width_mbs, seat.height_mbs):
        return UNFIT
    if not picture.is_intra and is_dirty:
        return DAMAGED
    if not picture.is_intra and (picture.top_order < seat.order or _has_b_slice(picture)):
        return UNFIT
    taken, lost, count = 0, 0, 0
    for index in range(_REFERENCES):
        reference = at(options + _REFERENCES_AT + index * _REFERENCE_BYTES, _REFERENCE)
        number, reference.surface = reference.surface, -1
        if reference.is_used:
            count += 1
            for place in range(seat.size):
                if number >= 0 and seat.held[place] == number + 1 and not taken >> place & 1:
                    reference.surface, taken = seat.first + place, taken | 1 << place
            lost |= (reference.surface < 0) << index
    if count >= seat.size:
        return UNFIT
    if not (count or picture.is_intra):
        return DAMAGED
    for index in range(_REFERENCES):  # one that never came gets a surface of the seat, or the decoder would choose
        if lost >> index & 1:
            reference, place = at(options + _REFERENCES_AT + index * _REFERENCE_BYTES, _REFERENCE), _first_free(taken)
            reference.surface, reference.is_missing, taken = seat.first + place, 0, taken | 1 << place
    for place in range(seat.size):
        seat.held[place] *= seat.held[place] != picture.surface + 1
    place = _first_free(taken)
    seat.held[place], seat.order, picture.surface = picture.surface + 1, picture.top_order, seat.first + place
    return SEATED


@inline
def _first_free(taken: int) -> int:
    place = 0
    while taken >> place & 1:
        place += 1
    return place


@inline
def _has_b_slice(picture: Any) -> bool:
    """A slice's header begins with two Exp-Golomb numbers: its first macroblock, and its type."""
    data = pointer(picture.data, U8)
    for index in range(picture.slices):
        start = np.int64(pointer(picture.slice_offsets, I32)[index])
        while start < picture.data_bytes and data[start] != 1:  # the start code's last byte, before the unit's type
            start += 1
        bits = 0
        for offset in range(start + 2, start + 9):
            bits = bits << 8 | (int(data[offset]) if offset < picture.data_bytes else 0)
        left, value = 56, 0
        for _ in range(2):
            zeros = 0
            while zeros < left and not bits >> left - 1 - zeros & 1:
                zeros += 1
            left = max(left - 2 * zeros - 1, 0)
            value = (bits >> left & (2 << zeros) - 1) - 1
        if value % 5 == _B_SLICE:
            return True
    return False
