"""An H.264 file, written under a hidden name until it is complete."""

from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from PIL import Image

from camloom.errors import OutputError
from camloom.files import partial_name

FAILURES = (OSError, av.FFmpegError)
_SUFFIXES = (".mp4", ".mkv", ".mov", ".ts", ".avi")
_BT709 = _LIMITED_RANGE = 1
_TICK = Fraction(1, 90_000)
# The longest gap between two pictures that the muxers take: MP4's in seconds, with a margin, and AVI's in frames.
_MAX_GAP_S, _MAX_AVI_GAP = 3600, 50_000


def check_suffix(path: Path, subject: str) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise OutputError(f"{subject}: its name must end in one of {', '.join(_SUFFIXES)}")


def even_size(width: int, height: int, max_width: float, max_height: float) -> tuple[int, int]:
    zoom = min(1, max_width / width, max_height / height)
    return max(int(width * zoom) // 2 * 2, 16), max(int(height * zoom) // 2 * 2, 16)


class VideoFile:
    """A `timed` one takes each picture's own time, and holds none back, so that many can be open at once."""

    def __init__(self, path: Path, size: tuple[int, int], fps: float | None, *, timed: bool = False) -> None:
        rate = Fraction(min(max(fps or 2, 1), 240)).limit_denominator(1001)
        self.size, self.period_s = size, float(1 / rate)
        self._tick = _TICK if timed and path.suffix.lower() != ".avi" else 1 / rate  # AVI counts only in frames
        self._max_gap_s = _MAX_GAP_S if self._tick == _TICK else _MAX_AVI_GAP * self.period_s
        self._time_s, self._pts = 0.0, -1
        self._partial = partial_name(path)
        self._container: Any = av.open(f"file:{self._partial}", "w")
        options = {"preset": "superfast", "crf": "23"} | ({"tune": "zerolatency"} if timed else {})
        self._stream = self._container.add_stream("libx264", rate, options)
        context = self._stream.codec_context
        context.width, context.height, context.pix_fmt, context.time_base = *size, "yuv420p", self._tick
        context.colorspace, context.color_range = _BT709, _LIMITED_RANGE
        if timed:
            context.thread_count = 2
        self._reformatter = av.video.reformatter.VideoReformatter()

    def add(self, image: Image.Image, after_s: float | None = None) -> None:
        """`after_s` is the time since the last picture; by default one period."""
        if self._pts >= 0:
            self._time_s += min(self.period_s if after_s is None else after_s, self._max_gap_s)
        self._pts = max(round(self._time_s / self._tick), self._pts + 1)
        rgb = av.VideoFrame.from_image(image)
        yuv = self._reformatter.reformat(rgb, format="yuv420p", dst_colorspace=_BT709, dst_color_range=_LIMITED_RANGE)
        yuv.pts, yuv.time_base = self._pts, self._tick
        self._mux(self._stream.encode(yuv))

    def _mux(self, packets: list[Any]) -> None:
        for packet in packets:
            packet.duration = round(self.period_s / self._tick)  # without one, players leave the last picture out
            self._container.mux(packet)

    def finish(self, path: Path) -> None:
        self._mux(self._stream.encode(None))
        self._container.close()
        if self._pts >= 0:  # FFmpeg makes the file at the first frame
            self._partial.replace(path)

    def abandon(self) -> None:
        with suppress(*FAILURES):
            self._container.close()
        with suppress(OSError):
            self._partial.unlink()
