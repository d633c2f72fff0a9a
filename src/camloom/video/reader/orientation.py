"""How a player turns a video: by its container's display matrix, or by one in its H.264 or H.265 data."""

import io
import struct
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import av
from av.sidedata.sidedata import SideDataContainer

from camloom.video.ipc.messages import Turn

_SLANT = 0.02  # the tangent of about a degree


def container_turn(stream: Any) -> Turn | None:
    """PyAV shows a stream's matrix only on decoded frames. Writing an empty MP4 with a copy of it is far cheaper."""
    if not stream.container.format.name.startswith(("mov", "matroska")):
        return None
    for muxer in ("mp4", "mov"):  # each takes codecs that the other refuses
        with suppress(ValueError, av.FFmpegError):
            written = io.BytesIO()
            with av.open(written, "w", muxer, container_options={"movflags": "empty_moov"}) as copy:
                copy.add_stream_from_template(stream, opaque=True)
                copy.start_encoding()
            before, found, track = written.getvalue().partition(b"tkhd")
            if found:  # the box ends with the matrix, the width and the height
                return _turn(struct.unpack_from(">9i", track, int.from_bytes(before[-4:], "big") - 8 - 44))
    return None


def frame_turn(frame: av.VideoFrame) -> Turn | None:
    with suppress(ValueError):  # PyAV 17 raises at side data that it has no name for
        side_data: Any = SideDataContainer(frame)  # type: ignore[call-arg]  # `frame.side_data` would make a cycle
        if (matrix := side_data.get("DISPLAYMATRIX")) is not None:
            return _turn(struct.unpack_from("9i", bytes(matrix)))
    return None


def _turn(matrix: Sequence[int]) -> Turn | None:
    """The matrix takes a stored (x, y) to (ax + cy, bx + dy)."""
    a, b, _, c, d = matrix[:5]
    kept, swapped = abs(a) + abs(d), abs(b) + abs(c)
    slanted = min(kept, swapped) > _SLANT * max(kept, swapped)
    turn = Turn(b < 0, c < 0, True, slanted) if swapped > kept else Turn(a < 0, d < 0, False, slanted)
    return None if turn == Turn() else turn
