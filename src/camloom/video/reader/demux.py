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
from camloom.video.messages import MAX_PACKET_BYTES, MAX_PIXELS, Damaged, Opened, Packet, Report, Source, size_problem
from camloom.video.padding import padded_packet
from camloom.video.reader.truncation import missing_bytes

TIMEOUT_S = 5.0  # to connect, and between packets
# FFmpeg would study a stream for 5 s. All that camloom needs is in its first keyframe.
_LIVE_OPTIONS = {"rtsp_flags": "prefer_tcp", "analyzeduration": "500000", "fpsprobesize": "0", "overrun_nonfatal": "1"}
_RECORDINGS = ("mov", "matroska", "avi")
_UNSPECIFIED = 2


def demux(camera: int, source: Source) -> Generator[Report, None, None]:
    """Ends when the source does, and raises SourceError if it ended badly."""
    location = os.fsdecode(source.locations[0])
    cut = source.kind == "video" and missing_bytes(Path(location))
    try:
        with _open(source.kind, location) as container:
            # A recording served over HTTP is a file like any other.
            recording = container.duration and container.format.name.startswith(_RECORDINGS)
            yield from _reports(camera, container, source.live and not (location.startswith("http") and recording))
    except av.ExitError:
        raise SourceError(f"nothing arrived for {TIMEOUT_S:g} s") from None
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
        return av.open(f"file:{location}", metadata_errors="replace", container_options={"pattern_type": "none"})
    device = "v4l2" if kind == "webcam" else None
    return av.open(
        location, format=device, container_options=_LIVE_OPTIONS, timeout=TIMEOUT_S, metadata_errors="replace"
    )


def _reports(camera: int, container: InputContainer, live: bool) -> Iterator[Report]:
    stream: Any = container.streams.best("video")
    if stream is None:
        raise SourceError("it has no video stream")
    if stream.codec_context is None:
        raise SourceError("its video codec is one that FFmpeg cannot decode")
    described = _describe(camera, container, stream, live)
    codec, opened = described.codec, None
    length_prefixed = codec in annexb.CODECS and (stream.codec_context.extradata or b"")[:1] == b"\1"
    converter = BitStreamFilterContext(f"{codec}_mp4toannexb", stream) if length_prefixed else None
    origin, tick_us = stream.start_time or 0, float(stream.time_base or 0) * 1e6
    for raw in container.demux(stream):
        if not raw.size:
            continue
        pts_us = None if raw.pts is None else round((raw.pts - origin) * tick_us)
        packet = Packet(camera, b"", pts_us, raw.is_keyframe, raw.is_discard)
        packet.data = _payload(raw, converter)
        if packet.data and codec in annexb.CODECS and packet.key:
            current = opened or described
            header = annexb.sequence_header(codec, packet.data)
            if not opened or header not in (b"", annexb.sequence_header(codec, current.headers)):
                if measured := _measure(described, current.headers, packet.data):
                    yield (opened := measured)
                else:
                    packet.data = b""
        elif not opened and codec not in annexb.CODECS:
            yield (opened := _within_limits(described))
        if opened:  # what comes before the first keyframe cannot be decoded
            yield packet if packet.data else Damaged(camera)
    if not opened:
        raise SourceError("it has no frame that can be decoded")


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
        context.pix_fmt,
        headers=annexb.from_extradata(codec, extradata) if codec in annexb.CODECS else extradata,
        colorspace=context.colorspace,
        color_range=context.color_range,
        codec_tag="" if codec in annexb.CODECS else tag,
        coded_bits=context.bits_per_coded_sample,
        reordered=context.has_b_frames,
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
    if not (context.width and context.pix_fmt):
        return None
    measured = replace(
        described,
        width=context.width,
        height=context.height,
        pixel_format=context.pix_fmt,
        headers=headers,
        colorspace=described.colorspace if context.colorspace == _UNSPECIFIED else context.colorspace,
        color_range=context.color_range or described.color_range,
        reordered=described.reordered or context.has_b_frames,
    )
    return _within_limits(measured)


def _within_limits(opened: Opened) -> Opened:
    if problem := size_problem(opened.width, opened.height):
        raise SourceError(problem)
    return opened
