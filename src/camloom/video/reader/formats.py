"""A stream's codec, size, colours and orientation: from its container at first, and then from its keyframes."""

from typing import Any

import av
from av.container import InputContainer
from av.stream import Disposition
from msgspec.structs import replace

from camloom.errors import SourceError
from camloom.video import annexb
from camloom.video.ffmpeg import padded_packet
from camloom.video.ipc.messages import MAX_PIXELS, NO_FRAME, Opened, Packet, size_problem
from camloom.video.reader.orientation import container_turn, frame_turn

_UNSPECIFIED = 2
_MAX_FPS = 1000  # above that, FFmpeg's guess is just the clock's rate
_NEARLY_SQUARE, _MOST_STRETCH = 1.01, 4  # scalers leave ratios such as 1280:1281; one beyond 4 is a mistake


def video_stream(container: InputContainer) -> Any:
    """The stream that a player would show. Cover art is listed as video too."""
    streams: list[Any] = [container.streams.best("video"), *container.streams.video]
    stream = next((x for x in streams if x is not None and not x.disposition & Disposition.attached_pic), None)
    if stream is None:
        raise SourceError("it has no video stream" + ", only cover art" * bool(container.streams.video))
    if stream.codec_context is None:
        raise SourceError("its video codec is one that FFmpeg cannot decode")
    return stream


def stream_at(packet: Packet, stream: Any, described: Opened, opened: Opened | None) -> Opened | None:
    """The stream that a packet belongs to: `opened`, a new one, or None if its headers are of no use."""
    codec = described.codec
    if codec not in annexb.CODECS:
        return opened or _within_limits(described)
    if not packet.key:
        return opened
    headers = (opened or described).headers
    if opened and annexb.sequence_header(codec, packet.data) in (b"", annexb.sequence_header(codec, headers)):
        return opened
    return _measure(stream, described, headers, packet.data)


def describe(camera: int, container: InputContainer, stream: Any, live: bool) -> Opened:
    context = stream.codec_context
    codec, extradata = context.name, context.extradata or b""
    rate = _fps(stream.average_rate) or _fps(stream.guessed_rate)
    # The container's duration is that of its longest stream, which may be the sound.
    duration_s = (stream.duration or 0) * (stream.time_base or 0) or (container.duration or 0) / av.time_base
    estimate = round(duration_s * rate) if duration_s > 0 and rate else None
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
        fps=rate,
        frames=None if live else stream.frames or estimate,
        turn=container_turn(stream),
        pixel_aspect=_pixel_aspect(stream.sample_aspect_ratio),
        transfer=context.color_trc,
    )


def describe_picture(camera: int, codec: str, picture: bytes, fps: float) -> Opened:
    """A live stream of pictures like this one."""
    context: Any = av.CodecContext.create(codec, "r")
    context.thread_count, context.options = 1, {"max_pixels": str(2 * MAX_PIXELS)}
    frames = context.decode(padded_packet(picture)) or context.decode(None)
    if not frames:
        raise SourceError(NO_FRAME)
    frame = frames[0]
    opened = Opened(camera, codec, frame.width, frame.height, frame.format.name, live=True, fps=fps)
    return _within_limits(replace(opened, turn=frame_turn(frame)))


def _measure(stream: Any, described: Opened, headers: bytes, keyframe: bytes) -> Opened | None:
    """Decode one keyframe to learn a new stream's format. NVDEC would hide a change of size by scaling it away."""
    if annexb.sequence_header(described.codec, keyframe):
        headers = annexb.parameter_sets(described.codec, keyframe)
    context: Any = av.CodecContext.create(described.codec, "r")
    context.thread_count, context.options = 1, {"max_pixels": str(2 * MAX_PIXELS), "flags2": "+showall"}
    frames, interlaced = [], False
    try:
        frames = context.decode(padded_packet(headers + keyframe)) or context.decode(None)
        interlaced = described.codec == "h264" and all(x.interlaced_frame for x in frames)  # a lone field gives none
    except av.FFmpegError:
        _within_limits(described)
    if not (context.width and _pixel_format(context)):
        return None
    container_has_aspect = stream.sample_aspect_ratio != stream.codec_context.sample_aspect_ratio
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
        turn=described.turn or (frame_turn(frames[0]) if frames else None),
        pixel_aspect=described.pixel_aspect if container_has_aspect else _pixel_aspect(context.sample_aspect_ratio),
        transfer=described.transfer if context.color_trc == _UNSPECIFIED else context.color_trc,
        interlaced=interlaced,
        first_slice=annexb.first_slice(described.codec, keyframe),
    )
    return _within_limits(measured)


def _fps(rate: Any) -> float | None:
    return float(rate) if rate and 0 < rate <= _MAX_FPS else None


def _pixel_aspect(ratio: Any) -> float:
    return float(ratio) if ratio and _NEARLY_SQUARE < max(ratio, 1 / ratio) <= _MOST_STRETCH else 1.0


def _pixel_format(context: Any) -> str | None:
    """Not `pix_fmt`, at which PyAV 17 crashes while the format is unknown."""
    return context.format.name if context.format else None


def _within_limits(opened: Opened) -> Opened:
    if problem := size_problem(opened.width, opened.height) or size_problem(*opened.shown_size):
        raise SourceError(problem)
    return opened
