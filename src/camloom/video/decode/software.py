"""Decoding on the CPU, with FFmpeg."""

from collections.abc import Callable
from functools import lru_cache, partial
from operator import add, attrgetter, itemgetter
from typing import Any, cast

import av

from camloom.ops.letterbox.pictures import Picture, PixelFormat
from camloom.video.camera import Counters
from camloom.video.decode.base import colour
from camloom.video.decode.orientation import turned
from camloom.video.ffmpeg import decoder_for, padded_packet
from camloom.video.ipc.messages import Opened, size_problem

# For each component its plane, its offset and its step in bytes; then the chroma's halvings across and down.
_PLANAR = ((0, 0, 1), (1, 0, 1), (2, 0, 1))
_LAYOUTS = {
    **{
        f"yuv{kind}{name}p": (_PLANAR, shifts)
        for kind in ("", "j")
        for name, shifts in (("420", (1, 1)), ("422", (1, 0)), ("444", (0, 0)))
    },
    "nv12": (((0, 0, 1), (1, 0, 2), (1, 1, 2)), (1, 1)),
    "yuyv422": (((0, 0, 2), (0, 1, 4), (0, 3, 4)), (1, 0)),
    "rgb24": (((0, 0, 3), (0, 1, 3), (0, 2, 3)), (0, 0)),
    "bgr24": (((0, 2, 3), (0, 1, 3), (0, 0, 3)), (0, 0)),
}
# How the names of YUV formats begin. FFmpeg would take these to RGB by a matrix of its own choice.
_YUV = ("yuv", "yvyu", "uyv", "vuy", "vyu", "ayuv", "nv", "p0", "p2", "p4", "y2", "xv", "v30")
_ADDRESS, _PITCH = attrgetter("buffer_ptr"), attrgetter("line_size")
_KIND, _TAGS = attrgetter("format.name", "width", "height"), attrgetter("colorspace", "color_range")
# Gives the addresses at which the pipeline will read a frame's planes, and what keeps that memory alive.
Keep = Callable[[Any], tuple[list[int], Any]]
Decoded = tuple[int | None, Picture]  # with its pts_us


class DamagedError(Exception):
    """A packet gave no frame. The decoder can go on."""


def keep_on_host(frame: av.VideoFrame) -> tuple[list[int], Any]:
    return list(map(_ADDRESS, frame.planes)), frame


class SoftwareDecoder:
    def __init__(self, stream: Opened, keep: Keep, counters: Counters) -> None:
        """Frames that were patched up from damaged data count as errors."""
        self._counters = counters
        self._keep, self._plan = keep, lru_cache(maxsize=4)(partial(_plan, stream))
        self._reformatter = av.video.reformatter.VideoReformatter()
        self._context, self._stream = decoder_for(stream), stream

    def decode(self, data: bytes, pts_us: int | None, is_key: bool) -> list[Decoded]:
        """The frames that a packet makes due, in display order."""
        padded = padded_packet(data)
        padded.pts, padded.is_keyframe = pts_us, is_key
        try:
            return list(map(self._picture, self._context.decode(padded)))
        except av.FFmpegError as error:
            raise DamagedError from error

    def flush(self) -> list[Decoded]:
        """The frames held back. The next packet must be a keyframe."""
        try:
            return list(map(self._picture, self._context.decode(None)))
        except (av.FFmpegError, DamagedError):
            return []
        finally:
            self._context.flush_buffers()

    def _picture(self, frame: av.VideoFrame) -> Decoded:
        pts_us, self._counters.errors = frame.pts, self._counters.errors + frame.is_corrupt
        matrix, full, change = self._plan(*_KIND(frame), *_TAGS(frame), frame.planes[0].line_size < 0)
        if change:
            frame = self._reformatter.reformat(frame, **change, threads=1)
        pick, offsets, form = _layout(*_KIND(frame), matrix, full, *map(_PITCH, frame.planes))
        addresses, owner = self._keep(frame)
        picture = Picture(list(map(add, pick(addresses), offsets)), form, owner)
        return pts_us, turned(picture, self._stream.turn) if self._stream.turn else picture


def _plan(
    stream: Opened, name: str, stored_width: int, height: int, space: int, color_range: int, is_upside_down: bool
) -> tuple[str, bool, dict[str, Any]]:
    """A kind of frame's matrix and range, and how FFmpeg must change it, if the kernels cannot read it as it is."""
    width = stored_width if stream.pixel_aspect == 1 else stream.stretched(stored_width)
    if size_problem(width, height):
        raise DamagedError
    matrix, full = colour(name, stream.colorspace if space == 2 else space, color_range or stream.color_range, height)
    if name in _LAYOUTS and not is_upside_down and width == stored_width:
        return ("rgb", True, {}) if name in ("rgb24", "bgr24") else (matrix, full, {})
    if not name.startswith(_YUV):
        return "rgb", True, {"width": width, "format": "bgr24" if name == "rgb24" else "rgb24"}
    levels = {"src_color_range": 1 + full, "dst_color_range": 1 + full}  # only the depth or a size changes
    return matrix, full, {"width": width, "format": "yuv420p" if "420" in name else "yuv444p", **levels}


@lru_cache(maxsize=512)
def _layout(
    name: str, width: int, height: int, matrix: str, full_range: bool, *pitches: int
) -> tuple[Any, tuple[int, ...], PixelFormat]:
    """What picks the three components' planes, their offsets there, and the format."""
    components, shifts = _LAYOUTS[name]
    planes, offsets, steps = zip(*components, strict=True)
    pick = itemgetter(*planes)
    return pick, offsets, PixelFormat(width, height, cast(Any, steps), pick(pitches), *shifts, matrix, full_range)
