"""A video file or stream as messages."""

import math
import os
import sys
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import av
from av.bitstream import BitStreamFilterContext
from av.container import InputContainer

from camloom.errors import SourceError, one_line
from camloom.video import annexb
from camloom.video.ipc.messages import MAX_PACKET_BYTES, NO_FRAME, Damaged, Gap, Opened, Orphans, Packet, Report
from camloom.video.reader.formats import describe, stream_at, video_stream
from camloom.video.reader.opening import open_source
from camloom.video.reader.truncation import lacks_index, missing_bytes
from camloom.video.reader.watch import Watch, silence
from camloom.video.source import Source

_RECORDINGS = ("mov", "matroska", "avi")
_EARLY_PACKETS = 50  # among which most cameras send their first sender report
_YEAR_2001_US = 978_307_200_000_000
_Read = Callable[[Any], Iterator[Any]]  # from a stream to PyAV's packets


class RecordingError(SourceError):
    """A URL turned out to be a file, and that file failed. Trying again would not help."""


def demux(camera: int, source: Source, watch: Watch | None = None) -> Generator[Report, None, None]:
    """Ends when the source does, and raises SourceError if it ended badly."""
    watch, location = watch or Watch(), source.locations[0]
    path = Path(os.fsdecode(location))
    cut = source.kind == "video" and missing_bytes(path)
    try:
        with open_source(camera, source, watch) as container:
            if not isinstance(container, InputContainer):
                yield from container
                return
            indexed = container.format.name.startswith(_RECORDINGS)
            if location.startswith(b"http") and container.duration and indexed:
                watch.data_due_s = watch.frame_due_s = math.inf  # it waits for the pipeline; PyAV's timeout remains
                yield from _recording(camera, container)
            elif source.live:
                yield from _reports(camera, container, partial(_watched, container, watch, source.timeout_s), True)
            else:
                yield from _reports(camera, container, container.demux, False, source.looped and indexed and not cut)
    except av.ExitError:
        raise SourceError(silence(source.timeout_s)) from None
    except RecordingError:
        raise
    except (av.FFmpegError, SourceError) as error:
        unreadable = source.kind == "video" and isinstance(error, av.FFmpegError)
        if unreadable and lacks_index(path):
            raise SourceError("it is cut short, and has no index (moov box); record or copy it again") from None
        if not cut:
            raise SourceError(
                f"it is damaged or not a video ({one_line(error)})" if unreadable else one_line(error)
            ) from None
    if cut:
        raise SourceError(f"it is cut short, by {cut:,} bytes or more; record or copy it again")


def _watched(container: InputContainer, watch: Watch, timeout_s: float, stream: Any) -> Iterator[Any]:
    """A live stream's packets. Only they count against silence: sound that goes on alone does not."""
    packets: Any = container.demux(stream)
    with closing(packets):
        first = list(islice(packets, 1))
        with watch.reading(container):
            for packet in chain(first, packets):
                watch.data_due_s = time.monotonic() + timeout_s
                yield packet


def _recording(camera: int, container: InputContainer) -> Iterator[Report]:
    """A file over HTTP. Its bytes cannot be counted beforehand, so its last frame is held against its duration."""
    last_s = 0.0
    try:
        for report in _reports(camera, container, container.demux, live=False):
            last_s = max(last_s, (getattr(report, "pts_us", 0) or 0) / 1e6)
            yield report
    except (av.FFmpegError, SourceError) as error:
        advice = "its server may not allow seeking; download it first"
        raise RecordingError(f"the recording cannot be read ({one_line(error)}); {advice}") from None
    stream = video_stream(container)
    whole_s = (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0
    promised_s = float(stream.duration * stream.time_base) if stream.duration else whole_s
    if promised_s - last_s > 1 + 2 / (stream.average_rate or 1):
        raise RecordingError(f"it is cut short, at {last_s:.1f} s of {promised_s:.1f}; record or copy it again")


def _reports(camera: int, container: InputContainer, read: _Read, live: bool, rewind: bool = False) -> Iterator[Report]:
    stream = video_stream(container)
    described = describe(camera, container, stream, live)
    opened = None
    while True:
        packets = _packets(read(stream), container, stream, described)
        opened, count = yield from _sorted_out(packets, stream, described, opened)
        if not opened:
            raise SourceError(NO_FRAME)
        if not (rewind and count):
            return
        container.seek(stream.start_time or 0, stream=stream)  # far cheaper than opening it again
        yield Gap(camera, 0)


def _sorted_out(
    packets: Iterator[Packet], stream: Any, described: Opened, opened: Opened | None
) -> Generator[Report, None, tuple[Opened | None, int]]:
    """Each packet as what it is to a decoder. Returns the last stream, and how many packets can be shown."""
    camera, live = described.camera, described.live
    keyed, orphans, count = described.codec not in annexb.CODECS, 0, 0
    for packet in packets:
        current = opened
        if packet.data and (packet.key or keyed):
            current = stream_at(packet, stream, described, opened)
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
            count += not packet.hidden
            yield packet
        else:
            orphans += not packet.hidden
    if orphans:
        yield Orphans(camera, orphans)
    return opened, count


def _packets(raws: Iterator[Any], container: InputContainer, stream: Any, described: Opened) -> Iterator[Packet]:
    codec = described.codec
    length_prefixed = codec in annexb.CODECS and (stream.codec_context.extradata or b"")[:1] == b"\1"
    converter = BitStreamFilterContext(f"{codec}_mp4toannexb", stream) if length_prefixed else None
    origin, tick_us = stream.start_time or 0, float(stream.time_base or 0) * 1e6
    timed = not (described.live and _invents_times(container))
    # FFmpeg loses the time of an RTSP stream's first packet, which is one frame before the origin.
    missing_us = -round(1e6 / (described.fps or 25)) if container.format.name == "rtsp" else None
    has_clock, epoch_us, early = missing_us is not None, 0, _EARLY_PACKETS
    for raw in raws:
        if raw.size:
            ticks = (raw.dts if described.decode_times else raw.pts) if timed else None
            pts_us, missing_us = missing_us if ticks is None else round((ticks - origin) * tick_us), None
            if has_clock and ticks is not None and (raw.is_keyframe or early):  # asking takes microseconds
                epoch_us = _epoch_us(raw, pts_us or 0)
                early = 0 if epoch_us else max(early - 1, 0)
            packet = Packet(described.camera, b"", pts_us, raw.is_keyframe, raw.is_discard, 0, epoch_us)
            packet.data = _payload(raw, converter)
            yield packet


def _epoch_us(packet: Any, pts_us: int) -> int:
    """From RTCP's sender reports. A camera that has never been told the time counts from 1900 or 1970, and gives 0."""
    if not packet.has_sidedata("prft"):
        return 0
    taken_us = int.from_bytes(bytes(packet.get_sidedata("prft"))[:8], sys.byteorder, signed=True)
    return taken_us - pts_us if _YEAR_2001_US < taken_us - pts_us < 4 * _YEAR_2001_US else 0


def _invents_times(container: InputContainer) -> bool:
    """For these, FFmpeg counts 25 frames a second, whatever the camera's rate."""
    name = container.format.name
    return name in ("mpjpeg", "mjpeg", "h264", "hevc", "image2") or name.endswith("_pipe")


def _payload(packet: Any, converter: BitStreamFilterContext | None) -> bytes:
    """Empty if the packet is of no use. Converting empties `packet`."""
    if packet.size > MAX_PACKET_BYTES:
        return b""
    try:
        return b"".join(map(bytes, converter.filter(packet))) if converter else bytes(packet)
    except av.FFmpegError:
        return b""
