"""A clip as an MP4 in fragments, which plays at any moment while it is written, and so after a kill."""

import heapq
import io
import os
from collections import deque
from contextlib import suppress
from fractions import Fraction
from typing import Any

import av
import numpy as np
from PIL import Image

from camloom.errors import SourceError
from camloom.video import annexb
from camloom.video.covers import COVER, HOLD_S, boxes_at, pixelate
from camloom.video.ffmpeg import decoder_for, padded_packet
from camloom.video.ipc.messages import ClipCut, Opened, Packet, Turn

_MUXING = {
    "movflags": "empty_moov+delay_moov+default_base_moof+frag_keyframe",
    "frag_duration": "500000",
    "flush_packets": "1",
}
_TICK = Fraction(1, 90_000)
_REORDER = 8  # the most frames that are decoded before one and shown after it
_ARRIVAL_US = 100_000  # by which a frame without a timestamp may have come out of the decoder later
_BT709 = _LIMITED_RANGE = 1


def writer_for(cut: ClipCut, stream: Opened) -> "ClipFile":
    """Packets are copied wherever a player would then show what the model saw."""
    is_plain = stream.codec in annexb.CODECS and not stream.turn and not (stream.reordered and stream.decode_times)
    return (CopiedClip if is_plain and cut.covers is None else EncodedClip)(cut.path, stream)


def upright(frame: Any, stream: Opened) -> Image.Image:
    """With square pixels and even sides."""
    width, height = stream.stretched(stream.width), stream.height
    image, turn = frame.to_image(width=width + width % 2, height=height + height % 2), stream.turn or Turn()
    ways = Image.Transpose.FLIP_LEFT_RIGHT, Image.Transpose.FLIP_TOP_BOTTOM, Image.Transpose.TRANSPOSE
    for way, is_due in zip(ways, (turn.flip_x, turn.flip_y, turn.transpose), strict=True):
        image = image.transpose(way) if is_due else image
    return image


class ClipFile:
    def __init__(self, path: bytes, stream: Opened) -> None:
        self._path, self._source, self._step = path, stream, round(1 / _TICK / (stream.fps or 25))
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666))
        self._container: Any = av.open(f"file:{os.fsdecode(path)}", "w", "mp4", container_options=_MUXING)
        self._stream: Any = None

    def learn(self, covers: bytes | None) -> None:
        pass

    def _mux(self, packet: Any) -> None:
        packet.duration = self._step  # without one, players leave the last picture out
        self._container.mux_one(packet)

    def size(self) -> int:
        with suppress(OSError):
            return os.stat(self._path).st_size  # noqa: PTH116
        return 0

    def finish(self) -> None:
        if not self._stream:
            raise SourceError("none of its frames could be used")
        self._container.close()

    def abandon(self) -> None:
        with suppress(OSError, av.FFmpegError):
            self._container.close()
        if not self.size():
            with suppress(OSError):
                os.unlink(self._path)  # noqa: PTH108


class CopiedClip(ClipFile):
    _dts: int

    def add(self, packet: Packet, time_us: int, _: float) -> None:
        data, pts = packet.data, round(time_us / 1e6 / _TICK)
        if not self._stream:
            data = self._source.headers + data
            self._start(data)
        if pts < 0:  # it is shown before the first keyframe, and needs frames from before that
            return
        # The earliest time that has not been used, held back by the depth of the reordering.
        self._dts = max(min(heapq.heappushpop(self._times, pts), pts), self._dts + 1)
        made = padded_packet(data)
        made.stream, made.time_base, made.is_keyframe = self._stream, _TICK, packet.key
        made.pts, made.dts = max(pts, self._dts), self._dts
        self._mux(made)

    def _start(self, first: bytes) -> None:
        with av.open(io.BytesIO(first), "r", self._source.codec) as sample:
            self._stream = self._container.add_stream_from_template(sample.streams.video[0])
        self._stream.time_base = _TICK
        if self._source.codec == "hevc":
            self._stream.codec_context.codec_tag = "hvc1"  # the one that Safari plays
        self._times = [self._step * -back for back in range(_REORDER * self._source.reordered, 0, -1)]
        self._dts = -self._step * (_REORDER + 1)


class EncodedClip(ClipFile):
    """As H.264, upright. With covers, it shows only the frames that were analysed."""

    def __init__(self, path: bytes, stream: Opened) -> None:
        super().__init__(path, stream)
        self._decoder, self._covers, self._pts = decoder_for(stream), np.empty(0, COVER), -1
        self._waiting: deque[tuple[int | None, int, int]] = deque(maxlen=64)  # a packet's own time, its key, its time
        self._blurs = False

    def learn(self, covers: bytes | None) -> None:
        if covers is not None:
            self._blurs, self._covers = True, np.concatenate([self._covers, np.frombuffer(covers, COVER)])

    def add(self, packet: Packet, time_us: int, mark: float) -> None:
        made = padded_packet(packet.data)
        made.pts, made.is_keyframe = packet.pts_us, packet.key
        if not packet.hidden:
            untimed = round(mark * 1e6 if self._source.live else mark)
            self._waiting.append((packet.pts_us, untimed if packet.pts_us is None else packet.pts_us, time_us))
        self._decode(made)

    def _decode(self, packet: Any) -> None:
        frames = []
        with suppress(av.FFmpegError):  # a damaged packet
            frames = self._decoder.decode(packet)
        for frame in frames:
            is_in_order = frame.pts is None or self._source.decode_times
            if entry := next((each for each in self._waiting if is_in_order or each[0] == frame.pts), None):
                self._waiting.remove(entry)
                self._show(frame, *entry)

    def _show(self, frame: Any, own_us: int | None, key: int, time_us: int) -> None:
        boxes = None
        if self._blurs:
            slack = _ARRIVAL_US if own_us is None and self._source.live else 0
            if not len(found := np.flatnonzero(np.abs(self._covers["key"] - key) <= slack)):
                return
            boxes = boxes_at(self._covers, time_s := self._covers["time_s"][found[-1]])
            self._covers = self._covers[np.searchsorted(self._covers["time_s"], time_s - 2 * HOLD_S) :]
        image = upright(frame, self._source)
        if boxes is not None:
            pixelate(image, boxes)
        yuv = av.VideoFrame.from_image(image).reformat(
            format="yuv420p", dst_colorspace=_BT709, dst_color_range=_LIMITED_RANGE
        )
        yuv.pts = self._pts = max(round(time_us / 1e6 / _TICK), self._pts + 1)
        yuv.time_base = _TICK
        for packet in (self._stream or self._start(image.size)).encode(yuv):
            self._mux(packet)

    def _start(self, size: tuple[int, int]) -> Any:
        options = {"preset": "superfast", "crf": "23", "tune": "zerolatency"}
        self._stream = self._container.add_stream("libx264", round(self._source.fps or 25) or 1, options)
        context = self._stream.codec_context
        context.width, context.height, context.pix_fmt, context.time_base = *size, "yuv420p", _TICK
        context.colorspace, context.color_range, context.thread_count = _BT709, _LIMITED_RANGE, 1
        return self._stream

    def finish(self) -> None:
        self._decode(None)
        for packet in self._stream.encode(None) if self._stream else ():
            self._mux(packet)
        super().finish()
