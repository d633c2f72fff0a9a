"""Field-coded H.264, which no encoder in PyAV writes. Its macroblocks are raw samples, so it is lossless."""

import re

import numpy as np


def _golomb(*values):
    return "".join(f"{value + 1:b}".zfill(2 * (value + 1).bit_length() - 1) for value in values)


def _bytes(bits):
    bits += "0" * (-len(bits) % 8)
    return int(bits, 2).to_bytes(len(bits) // 8, "big")


def _unit(kind, payload):
    return b"\0\0\0\1" + bytes([0x60 | kind]) + re.sub(b"\0\0(?=[\0-\3])", b"\0\0\3", payload)


def _headers(width, height):
    # Main profile, level 3. Then: 4 bits of frame number, 6 of picture order, one reference, fields, no MBAFF.
    sequence = _golomb(0, 0, 0, 2, 1) + "0" + _golomb(width // 16 - 1, height // 32 - 1) + "00100"
    picture = _golomb(0, 0) + "00" + _golomb(0, 0, 0) + "000" + _golomb(0, 0, 0) + "000"
    return _unit(7, bytes([77, 0, 30]) + _bytes(sequence + "1")) + _unit(8, _bytes(picture + "1"))


def _field(luma, position, bottom, gop):
    key = not (position or bottom)
    bits = _golomb(0, 7, 0) + f"{position:04b}1{bottom}" + _golomb(gop) * key + f"{2 * position + bottom:06b}"
    bits += "0" * (1 + key) + _golomb(0)
    payload = b""
    for top in range(0, luma.shape[0], 16):
        for left in range(0, luma.shape[1], 16):
            payload += _bytes(bits + _golomb(25)) + luma[top : top + 16, left : left + 16].tobytes() + b"\x80" * 128
            bits = ""
    return _unit(5 if key else 1, payload + b"\x80")


def field_pairs(pictures):
    """For each grey RGB picture, its top and its bottom field in Annex B. Every tenth is a keyframe."""
    for index, rgb in enumerate(pictures):
        luma = np.round(16 + rgb[..., 0] / 255 * 219).astype(np.uint8)
        gop, position = divmod(index, 10)
        top, bottom = (_field(luma[parity::2], position, parity, gop) for parity in (0, 1))
        yield (top if position else _headers(*luma.shape[::-1]) + top), bottom
