"""Decoding on the CPU, with FFmpeg."""

from collections.abc import Callable
from typing import Any

import av

from camloom.ops.letterbox.pictures import Picture, PixelFormat
from camloom.video.decode.base import colour
from camloom.video.decode.orientation import turned
from camloom.video.ipc.messages import MAX_PIXELS, Opened, size_problem
from camloom.video.padding import padded_packet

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
# Gives the addresses at which the pipeline will read a frame's planes, and what keeps that memory alive.
Keep = Callable[[Any], tuple[list[int], Any]]
Decoded = tuple[int | None, Picture]  # with its pts_us


class DamagedError(Exception):
    """A packet gave no frame. The decoder can go on."""


def keep_on_host(frame: av.VideoFrame) -> tuple[list[int], Any]:
    return [plane.buffer_ptr for plane in frame.planes], frame


class SoftwareDecoder:
    def __init__(self, stream: Opened, keep: Keep) -> None:
        self.concealed = 0  # frames that were patched up from damaged data, and not yet counted
        self._keep = keep
        self._reformatter = av.video.reformatter.VideoReformatter()
        context: Any = av.CodecContext.create(stream.codec, "r")
        context.thread_count = 1  # cameras run side by side, and frame threads would add delay
        context.options = {"max_pixels": str(2 * MAX_PIXELS)}
        context.width, context.height, context.bits_per_coded_sample = stream.width, stream.height, stream.coded_bits
        context.colorspace, context.color_range = stream.colorspace, stream.color_range
        if stream.pixel_format:
            context.pix_fmt = stream.pixel_format
        if stream.headers:
            context.extradata = stream.headers
        if len(stream.codec_tag) == 4:
            context.codec_tag = stream.codec_tag
        self._context, self._stream = context, stream

    def decode(self, data: bytes, pts_us: int | None, is_key: bool) -> list[Decoded]:
        """The frames that a packet makes due, in display order."""
        padded = padded_packet(data)
        padded.pts, padded.is_keyframe = pts_us, is_key
        try:
            return [self._picture(frame) for frame in self._context.decode(padded)]
        except av.FFmpegError as error:
            raise DamagedError from error

    def flush(self) -> list[Decoded]:
        """The frames held back. The next packet must be a keyframe."""
        try:
            return [self._picture(frame) for frame in self._context.decode(None)]
        except (av.FFmpegError, DamagedError):
            return []
        finally:
            self._context.flush_buffers()

    def _picture(self, frame: av.VideoFrame) -> Decoded:
        stream = self._stream
        width = frame.width if stream.pixel_aspect == 1 else stream.stretched(frame.width)
        if size_problem(width, frame.height):
            raise DamagedError
        self.concealed += frame.is_corrupt
        pts_us, name = frame.pts, frame.format.name
        space = stream.colorspace if frame.colorspace == 2 else frame.colorspace
        matrix, full_range = colour(name, space, frame.color_range or stream.color_range, frame.height)
        if name not in _LAYOUTS or frame.planes[0].line_size < 0 or width != frame.width:
            if name.startswith(_YUV):  # only the depth or a size changes; the levels stay
                name = "yuv420p" if "420" in name else "yuv444p"
                frame = self._reformatter.reformat(
                    frame, width, format=name, src_color_range=1 + full_range, dst_color_range=1 + full_range, threads=1
                )
            else:
                name = "bgr24" if name == "rgb24" else "rgb24"
                frame = self._reformatter.reformat(frame, width, format=name, threads=1)
        if name in ("rgb24", "bgr24"):
            matrix, full_range = "rgb", True
        (first, second, third), shifts = _LAYOUTS[name]
        addresses, owner = self._keep(frame)
        pitches = [plane.line_size for plane in frame.planes]
        pixel_format = PixelFormat(
            frame.width,
            frame.height,
            (first[2], second[2], third[2]),
            (pitches[first[0]], pitches[second[0]], pitches[third[0]]),
            *shifts,
            matrix,
            full_range,
        )
        planes = [addresses[plane] + offset for plane, offset, _ in (first, second, third)]
        picture = Picture(planes, pixel_format, owner)
        return pts_us, turned(picture, stream.turn) if stream.turn else picture
