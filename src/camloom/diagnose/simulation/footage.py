"""What simulated cameras show: the user's own video as a camera would send it, or else the demo's street."""

import io
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice
from typing import Any

import av
from av.video.reformatter import VideoReformatter

from camloom.demo import Scene
from camloom.diagnose.frames import rgb_frames
from camloom.errors import SourceError, one_line
from camloom.video import annexb
from camloom.video.ffmpeg import padded_packet
from camloom.video.ipc.messages import Opened, Packet
from camloom.video.reader.demux import demux
from camloom.video.source import Source

_MOST_PACKETS, _MOST_BYTES = 1800, 64 << 20  # of the user's video
_MOST_ENCODED = 150
_KEYFRAME_S = 1.0
_TICKS = 90_000
_ENCODERS = {"h264": "libx264", "hevc": "libx265"}


@dataclass(frozen=True)
class Footage:
    """H.264 or H.265 packets in decoding order, the first a keyframe, each keyframe with its headers."""

    codec: str
    size: tuple[int, int]
    fps: float
    packets: list[Packet]

    def __str__(self) -> str:
        return f"{self.codec} {self.size[0]}x{self.size[1]} at {self.fps:.4g} frames/s"

    @property
    def keyframe_interval_s(self) -> float:
        keys = [index for index, packet in enumerate(self.packets) if packet.key]
        return max(b - a for a, b in zip(keys, [*keys[1:], len(self.packets)], strict=True)) / self.fps

    def transport_stream(self, times: int = 1) -> Iterator[bytes]:
        """MPEG-TS, a frame at a time."""
        order = sorted(range(count := len(self.packets)), key=lambda index: (self.packets[index].pts_us or 0, index))
        shown = {index: place for place, index in enumerate(order)}
        delay, sink = max(index - place for index, place in shown.items()), io.BytesIO()
        first = io.BytesIO(b"".join(packet.data for packet in self.packets[:2]))
        with (
            av.open(first, "r", self.codec) as source,
            av.open(sink, "w", "mpegts", options={"flush_packets": "1"}) as out,
        ):
            stream = out.add_stream_from_template(source.streams.video[0])
            for number in range(times * count):
                index = number % count
                packet = padded_packet(self.packets[index].data)
                packet.stream, packet.time_base, packet.is_keyframe = (
                    stream,
                    Fraction(1, _TICKS),
                    self.packets[index].key,
                )
                packet.dts, packet.pts = (
                    round(x * _TICKS / self.fps) for x in (number, number - index + shown[index] + delay)
                )
                out.mux(packet)
                yield sink.getvalue()
                sink.seek(0)
                sink.truncate()

    def resized(self) -> "Footage":
        """A second or so at another size, for a camera that is reconfigured."""
        decoder: Any = av.CodecContext.create(self.codec, "r")
        frames = [
            x for packet in self.packets[: max(round(self.fps), 10)] for x in decoder.decode(padded_packet(packet.data))
        ]
        width, height = (side // 2 if min(self.size) >= 320 else side * 2 for side in self.size)
        return _encoded(frames + decoder.decode(None), self.fps, self.codec, (width, height))


def footage_of(sources: Iterable[Source], fps: float | None) -> Footage:
    """The first video file among the sources. Live ones are never contacted."""
    video = next((source for source in sources if source.kind == "video"), None)
    if video is None:
        scene = Scene(0)
        return _from_rgb(map(scene.render, range(_MOST_ENCODED)), fps or scene.fps)
    try:
        return _from_file(Source("video", video.locations, video.name), fps)
    except (SourceError, av.FFmpegError) as error:
        raise SourceError(f'the video "{video.name}" cannot be used: {one_line(error)}') from None


def _from_file(video: Source, fps: float | None) -> Footage:
    stream, packets, size = None, list[Packet](), 0
    with closing(demux(0, video)) as reports:
        for report in reports:
            if (isinstance(report, Opened) and stream) or len(packets) == _MOST_PACKETS or size > _MOST_BYTES:
                break
            if isinstance(report, Opened):
                stream = report
            elif isinstance(report, Packet) and stream:
                if report.key and stream.codec in _ENCODERS and not annexb.sequence_header(stream.codec, report.data):
                    report.data = stream.headers + report.data
                packets.append(report)
                size += len(report.data)
    if not (stream and packets):
        raise SourceError("it has no frame")
    rate = fps or min(max(stream.fps or 25, 0.1), 1000)
    if stream.codec in _ENCODERS and not (stream.decode_times or stream.turn):  # MPEG-TS has no tag for a turn
        return Footage(stream.codec, (stream.width, stream.height), rate, packets)
    return _from_rgb(islice(rgb_frames(video), _MOST_ENCODED), rate)


def _from_rgb(pictures: Iterable[Any], fps: float) -> Footage:
    return _encoded((av.VideoFrame.from_ndarray(rgb, "rgb24") for rgb in pictures), fps)


def _encoded(frames: Iterable[Any], fps: float, codec: str = "h264", size: tuple[int, int] | None = None) -> Footage:
    encoder: Any = av.CodecContext.create(_ENCODERS[codec], "w")
    tuning = f"keyint={max(round(_KEYFRAME_S * fps), 5)}:scenecut=0:bframes=0:repeat-headers=1"
    encoder.options = {
        "preset": "veryfast",
        "x264-params": tuning,
        "x265-params": f"{tuning}:open-gop=0:log-level=none",
    }
    converter, made = VideoReformatter(), []
    for index, frame in enumerate(frames):
        if not index:
            encoder.width, encoder.height = (max(side // 2 * 2, 2) for side in size or (frame.width, frame.height))
            encoder.pix_fmt, encoder.time_base = "yuv420p", 1 / Fraction(fps).limit_denominator(1001)
        picture = converter.reformat(frame, encoder.width, encoder.height, "yuv420p")
        picture.pts, picture.time_base, picture.pict_type = index, encoder.time_base, 0
        made += encoder.encode(picture)
    if not encoder.is_open:
        raise SourceError("the video has no frame that can be decoded")
    packets = [Packet(0, bytes(x), index, x.is_keyframe) for index, x in enumerate(made + encoder.encode(None))]
    return Footage(codec, (encoder.width, encoder.height), fps, packets)
