"""The little that camloom reads of H.264 and H.265 streams: their parameter sets."""

from collections.abc import Iterator

CODECS = ("h264", "hevc")
_START = b"\0\0\1"
_PARAMETER_SETS = {"h264": (7, 8), "hevc": (32, 33, 34)}
_SLICE_HEADER_BYTES = 256
_SPS = {"h264": 7, "hevc": 33}
_SLICES = {"h264": range(1, 6), "hevc": range(32)}


def _units(codec: str, data: bytes) -> Iterator[tuple[int, bytes]]:
    """Each unit's type and bytes, up to the first slice, of which only the start is given."""
    start = data.find(_START)
    while 0 <= start < len(data) - 3:
        kind = data[start + 3] & 0x1F if codec == "h264" else data[start + 3] >> 1 & 0x3F
        if kind in _SLICES[codec]:
            yield kind, data[start : start + _SLICE_HEADER_BYTES]
            return
        end = data.find(_START, start + 3)
        yield kind, data[start : end if end > 0 else None].rstrip(b"\0")
        start = end


def parameter_sets(codec: str, data: bytes) -> bytes:
    return b"".join(b"\0" + unit for kind, unit in _units(codec, data) if kind in _PARAMETER_SETS[codec])


def first_slice(codec: str, data: bytes) -> bytes:
    """The start of a packet's first slice, which holds its header."""
    return b"".join(unit for kind, unit in _units(codec, data) if kind in _SLICES[codec])


def sequence_header(codec: str, data: bytes) -> bytes:
    """The last SPS, which fixes the frames' size and format. Empty if there is none."""
    return ([b""] + [unit for kind, unit in _units(codec, data) if kind == _SPS[codec]])[-1]


def from_extradata(codec: str, extradata: bytes) -> bytes:
    """A container's headers as Annex B.

    FFmpeg's filter adds them only before IDR frames, which leaves a stream that opens on another keyframe without.
    """
    if extradata[:1] != b"\1":
        return parameter_sets(codec, extradata)
    units = []
    at, groups = (5, 2) if codec == "h264" else (23, int.from_bytes(extradata[22:23], "big"))
    for group in range(groups):
        if codec == "h264":
            count, at = int.from_bytes(extradata[at : at + 1], "big") & (0xFF if group else 0x1F), at + 1
        else:
            count, at = int.from_bytes(extradata[at + 1 : at + 3], "big"), at + 3
        for _ in range(min(count, len(extradata))):
            size = int.from_bytes(extradata[at : at + 2], "big")
            units.append(_START + extradata[at + 2 : at + 2 + size] if size else b"")
            at += 2 + size
    return parameter_sets(codec, b"".join(units))
