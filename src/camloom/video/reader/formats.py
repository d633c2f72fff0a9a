"""A stream's codec, size and colours: from its container at first, and then from its keyframes."""

from typing import Any

import av
from av.container import InputContainer
from msgspec.structs import replace

from camloom.errors import SourceError
from camloom.video import annexb
from camloom.video.messages import MAX_PIXELS, Opened, Packet, size_problem
from camloom.video.padding import padded_packet

_UNSPECIFIED = 2
_MAX_FPS = 1000  # above that, FFmpeg's guess is just the clock's rate


def stream_at(packet: Packet, described: Opened, opened: Opened | None) -> Opened | None:
    """The stream that a packet belongs to: `opened`, a new one, or None if its headers are of no use."""
    codec = described.codec
    if codec not in annexb.CODECS:
        return opened or _within_limits(described)
    if not packet.key:
        return opened
    headers = (opened or described).headers
    if opened and annexb.sequence_header(codec, packet.data) in (b"", annexb.sequence_header(codec, headers)):
        return opened
    return _measure(described, headers, packet.data)


def describe(camera: int, container: InputContainer, stream: Any, live: bool) -> Opened:
    context = stream.codec_context
    codec, extradata = context.name, context.extradata or b""
    rate = stream.average_rate or stream.guessed_rate
    estimate = round(container.duration / av.time_base * rate) if container.duration and rate else None
    try:
        tag = context.codec_tag
    except UnicodeDecodeError:
        tag = ""
    return Opened(
        camera,
        codec,
        context.width,
        context.height,
        _pixel_format(context),
        headers=annexb.from_extradata(codec, extradata) if codec in annexb.CODECS else extradata,
        colorspace=context.colorspace,
        color_range=context.color_range,
        codec_tag="" if codec in annexb.CODECS else tag,
        coded_bits=context.bits_per_coded_sample,
        reordered=context.has_b_frames,
        decode_times=container.format.name == "avi",
        live=live,
        fps=_fps(rate),
        frames=None if live else stream.frames or estimate,
    )


def _measure(described: Opened, headers: bytes, keyframe: bytes) -> Opened | None:
    """Decode one keyframe to learn a new stream's format. NVDEC would hide a change of size by scaling it away."""
    if annexb.sequence_header(described.codec, keyframe):
        headers = annexb.parameter_sets(described.codec, keyframe)
    context: Any = av.CodecContext.create(described.codec, "r")
    context.thread_count, context.options = 1, {"max_pixels": str(2 * MAX_PIXELS), "flags2": "+showall"}
    try:
        context.decode(padded_packet(headers + keyframe))
    except av.FFmpegError:
        _within_limits(described)
    if not (context.width and _pixel_format(context)):
        return None
    measured = replace(
        described,
        width=context.width,
        height=context.height,
        pixel_format=_pixel_format(context),
        headers=headers,
        colorspace=described.colorspace if context.colorspace == _UNSPECIFIED else context.colorspace,
        color_range=context.color_range or described.color_range,
        reordered=described.reordered or context.has_b_frames,
        fps=(described.live and _fps(context.framerate)) or described.fps,
    )
    return _within_limits(measured)


def _fps(rate: Any) -> float | None:
    return float(rate) if rate and 0 < rate <= _MAX_FPS else None


def _pixel_format(context: Any) -> str | None:
    """Not `pix_fmt`, at which PyAV 17 crashes while the format is unknown."""
    return context.format.name if context.format else None


def _within_limits(opened: Opened) -> Opened:
    if problem := size_problem(opened.width, opened.height):
        raise SourceError(problem)
    return opened
