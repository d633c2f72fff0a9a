"""A video file or stream as messages."""

import os
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import av
from av.bitstream import BitStreamFilterContext
from av.container import InputContainer
from msgspec.structs import replace

from camloom.errors import SourceError, one_line
from camloom.video import annexb
from camloom.video.messages import (
    MAX_PACKET_BYTES,
    MAX_PIXELS,
    Damaged,
    Opened,
    Orphans,
    Packet,
    Report,
    Source,
    size_problem,
)
from camloom.video.padding import padded_packet
from camloom.video.reader.truncation import missing_bytes

TIMEOUT_S = 5.0  # to connect, and between packets
# FFmpeg would study a stream for 5 s. All that camloom needs is in its first keyframe.
_LIVE_OPTIONS = {"rtsp_flags": "prefer_tcp", "analyzeduration": "500000", "fpsprobesize": "0", "overrun_nonfatal": "1"}
# For MPEG-TS it also keeps a buffer of this size, whose 5 MB would fill for minutes and look like a leak.
_LIVE_OPTIONS["probesize"] = "131072"
_RECORDINGS = ("mov", "matroska", "avi")
_UNSPECIFIED = 2
# Before version 19, PyAV raises at a title that is not UTF-8 unless told otherwise. Since then it has no such argument.
_LENIENT: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}


class RecordingError(SourceError):
    """A URL turned out to be a file, and that file failed. Trying again would not help."""


def demux(camera: int, source: Source) -> Generator[Report, None, None]:
    """Ends when the source does, and raises SourceError if it ended badly."""
    location = os.fsdecode(source.locations[0])
    cut = source.kind == "video" and missing_bytes(Path(location))
    try:
        with _open(source.kind, location) as container:
            if location.startswith("http") and container.duration and container.format.name.startswith(_RECORDINGS):
                yield from _recording(camera, container)
            else:
                yield from _reports(camera, container, source.live)
    except av.ExitError:
        raise SourceError(f"nothing arrived for {TIMEOUT_S:g} s") from None
    except RecordingError:
        raise
    except (av.FFmpegError, SourceError) as error:
        if not cut:
            unreadable = source.kind == "video" and isinstance(error, av.FFmpegError)
            raise SourceError(
                f"it is damaged or not a video ({one_line(error)})" if unreadable else one_line(error)
            ) from None
    if cut:
        raise SourceError(f"it is cut short, by {cut:,} bytes or more; record or copy it again")


def _open(kind: str, location: str) -> InputContainer:
    if kind == "video":  # the prefix keeps a colon in the name from being read as a protocol
        return av.open(f"file:{location}", container_options={"pattern_type": "none"}, **_LENIENT)
    device = "v4l2" if kind == "webcam" else None
    return av.open(location, format=device, container_options=_LIVE_OPTIONS, timeout=TIMEOUT_S, **_LENIENT)


def _recording(camera: int, container: InputContainer) -> Iterator[Report]:
    """A file over HTTP. Its bytes cannot be counted beforehand, so its last frame is held against its duration."""
    last_s = 0.0
    try:
        for report in _reports(camera, container, live=False):
            last_s = max(last_s, (getattr(report, "pts_us", 0) or 0) / 1e6)
            yield report
    except (av.FFmpegError, SourceError) as error:
        advice = "its server may not allow seeking; download it first"
        raise RecordingError(f"the recording cannot be read ({one_line(error)}); {advice}") from None
    stream: Any = container.streams.best("video")
    whole_s = (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0
    promised_s = float(stream.duration * stream.time_base) if stream.duration else whole_s
    if promised_s - last_s > 1 + 2 / (stream.average_rate or 1):
        raise RecordingError(f"it is cut short, at {last_s:.1f} s of {promised_s:.1f}; record or copy it again")


def _reports(camera: int, container: InputContainer, live: bool) -> Iterator[Report]:
    stream: Any = container.streams.best("video")
    if stream is None:
        raise SourceError("it has no video stream")
    if stream.codec_context is None:
        raise SourceError("its video codec is one that FFmpeg cannot decode")
    described = _describe(camera, container, stream, live)
    opened, keyed, orphans = None, described.codec not in annexb.CODECS, 0
    for packet in _packets(container, stream, described):
        current = opened
        if packet.data and (packet.key or keyed):
            current = _stream_at(packet, described, opened)
            packet.data = packet.data if current else b""
        keyed = bool(packet.data) if packet.key else keyed
        if keyed and orphans:
            yield Orphans(camera, orphans)
            orphans = 0
        if current and current is not opened:
            yield (opened := current)
        if live and not opened:  # joining between keyframes is no loss
            continue
        if not packet.data:
            yield Damaged(camera, packet.pts_us)
        elif keyed:
            yield packet
        else:
            orphans += not packet.hidden
    if orphans:
        yield Orphans(camera, orphans)
    if not opened:
        raise SourceError("it has no frame that can be decoded")


def _packets(container: InputContainer, stream: Any, described: Opened) -> Iterator[Packet]:
    codec = described.codec
    length_prefixed = codec in annexb.CODECS and (stream.codec_context.extradata or b"")[:1] == b"\1"
    converter = BitStreamFilterContext(f"{codec}_mp4toannexb", stream) if length_prefixed else None
    origin, tick_us = stream.start_time or 0, float(stream.time_base or 0) * 1e6
    for raw in container.demux(stream):
        if raw.size:
            ticks = raw.dts if described.decode_times else raw.pts
            pts_us = None if ticks is None else round((ticks - origin) * tick_us)
            packet = Packet(described.camera, b"", pts_us, raw.is_keyframe, raw.is_discard)
            packet.data = _payload(raw, converter)
            yield packet


def _stream_at(packet: Packet, described: Opened, opened: Opened | None) -> Opened | None:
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


def _payload(packet: Any, converter: BitStreamFilterContext | None) -> bytes:
    """Empty if the packet is of no use. Converting empties `packet`."""
    if packet.size > MAX_PACKET_BYTES:
        return b""
    try:
        return b"".join(map(bytes, converter.filter(packet))) if converter else bytes(packet)
    except av.FFmpegError:
        return b""


def _describe(camera: int, container: InputContainer, stream: Any, live: bool) -> Opened:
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
        fps=float(rate) if rate else None,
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
    )
    return _within_limits(measured)


def _pixel_format(context: Any) -> str | None:
    """Not `pix_fmt`, at which PyAV 17 crashes while the format is unknown."""
    return context.format.name if context.format else None


def _within_limits(opened: Opened) -> Opened:
    if problem := size_problem(opened.width, opened.height):
        raise SourceError(problem)
    return opened
