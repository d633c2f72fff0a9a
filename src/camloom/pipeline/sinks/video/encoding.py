"""An H.264 file, which plays at any moment while it is written, and so after a kill, a power cut or a full disk."""

from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from PIL import Image

from camloom.devices import cpu_count
from camloom.errors import OutputError
from camloom.files import written_whole
from camloom.pipeline.sinks.video.growing_file import GrowingFile

FAILURES = (OSError, av.FFmpegError)
# Each muxer holds back at most a second of video. An ordinary MP4 would not play until its index came at the very end.
_FRAGMENTS = {"movflags": "empty_moov+delay_moov+default_base_moof+frag_keyframe", "frag_duration": "1000000"}
_MUXERS: dict[str, tuple[str, dict[str, str]]] = {
    ".mp4": ("mp4", _FRAGMENTS),
    ".mkv": ("matroska", {"cluster_time_limit": "1000"}),
    ".mov": ("mov", _FRAGMENTS),
    ".ts": ("mpegts", {}),
    ".avi": ("avi", {}),
}
_MAX_INDEXED_BYTES = 64 << 20  # copying a larger file would hold the pipeline up
_BT709 = _LIMITED_RANGE = 1
_TICK = Fraction(1, 90_000)
# The longest gap between two pictures that the muxers take: MP4's in seconds, with a margin, and AVI's in frames.
_MAX_GAP_S, _MAX_AVI_GAP = 3600, 50_000


def check_suffix(path: Path, subject: str) -> None:
    if path.suffix.lower() not in _MUXERS:
        raise OutputError(f"{subject}: its name must end in one of {', '.join(_MUXERS)}")


def even_size(width: int, height: int, max_width: float, max_height: float) -> tuple[int, int]:
    zoom = min(1, max_width / width, max_height / height)
    return max(int(width * zoom) // 2 * 2, 16), max(int(height * zoom) // 2 * 2, 16)


class VideoFile:
    """A `timed` one takes each picture's own time, and holds none back, so that many can be open at once."""

    def __init__(
        self, path: Path, size: tuple[int, int], fps: float | None, *, timed: bool = False, replace: bool = False
    ) -> None:
        """Raises FileExistsError if the name is taken, unless by a file to `replace` that no run is writing."""
        rate = Fraction(min(max(fps or 2, 1), 240)).limit_denominator(1001)
        self.size, self.period_s = size, float(1 / rate)
        self._tick = _TICK if timed and path.suffix.lower() != ".avi" else 1 / rate  # AVI counts only in frames
        self._max_gap_s = _MAX_GAP_S if self._tick == _TICK else _MAX_AVI_GAP * self.period_s
        self._time_s, self._pts = 0.0, -1
        self.path, self._file = path, GrowingFile(path, replace)
        self._muxer, self._muxer_options = _MUXERS[path.suffix.lower()]
        self._container: Any = None
        try:
            self._start(size, rate, timed)
        except BaseException:
            self.abandon()
            raise

    def _start(self, size: tuple[int, int], rate: Fraction, timed: bool) -> None:
        muxing = self._muxer_options | {"flush_packets": "1"}
        self._container = av.open(f"file:{self._file.current}", "w", self._muxer, container_options=muxing)
        options = {"preset": "superfast", "crf": "23"} | ({"tune": "zerolatency"} if timed else {})
        self._stream = self._container.add_stream("libx264", rate, options)
        context = self._stream.codec_context
        context.width, context.height, context.pix_fmt, context.time_base = *size, "yuv420p", self._tick
        context.colorspace, context.color_range = _BT709, _LIMITED_RANGE
        context.thread_count = (
            2 if timed else min(cpu_count() + 1, 6)
        )  # each of a mosaic's threads holds a picture back
        self._container.start_encoding()
        self._header_bytes = self._file.size()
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
            if self._file.size() > self._header_bytes:
                self._file.commit()

    def finish(self) -> None:
        """After a failure, call `abandon`."""
        self._mux(self._stream.encode(None))
        self._container.close()
        if self._pts >= 0:
            self._file.commit()
            self._file.sync()
            if self._muxer_options is _FRAGMENTS and self._file.size() <= _MAX_INDEXED_BYTES:
                with suppress(*FAILURES):  # it plays as it is
                    self._index()
        self._file.close()

    def _index(self) -> None:
        """Replace the fragments by an ordinary MP4, which states its number of frames and suits every editor."""
        if not self._file.is_in_place():
            return
        with (
            written_whole(self.path) as partial,
            av.open(f"file:{self.path}") as source,
            av.open(f"file:{partial}", "w", self._muxer) as target,
        ):
            stream = target.add_stream_from_template(source.streams.video[0])
            for packet in source.demux(video=0):
                if packet.size:
                    packet.stream = stream
                    target.mux(packet)

    def abandon(self) -> None:
        """Close it after a failure. What was written whole stays."""
        if self._container is not None:
            with suppress(*FAILURES):
                self._container.close()
        self._file.close()
