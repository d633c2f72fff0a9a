"""An annotated video with one tile for each camera."""

import logging
import math
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from PIL import Image

from camloom.errors import OutputError, one_line
from camloom.files import check_writable, partial_name
from camloom.pipeline.annotate import annotate
from camloom.pipeline.pixels import to_rgb
from camloom.pipeline.results import Frame
from camloom.pipeline.stats import CameraStats
from camloom.video.camera import Camera, DecodedFrame

log = logging.getLogger("camloom")
MAX_TILES = 64
_SUFFIXES = (".mp4", ".mkv", ".mov", ".ts", ".avi")
_MAX_WIDTH, _MAX_HEIGHT = 1920, 1080
_MAX_LEAD = 32  # frames by which a camera may run ahead, before the others' last pictures are shown again
_BT709 = _LIMITED_RANGE = 1


class MosaicWriter:
    """The cameras present at the first frame advance in step, a frame each. The file appears when it is complete."""

    def __init__(self, target: str, overwrite: bool) -> None:
        self._path = Path(target).absolute()
        self._subject = f'the video cannot be written to "{target}"'
        if self._path.suffix.lower() not in _SUFFIXES:
            raise OutputError(f"{self._subject}: its name must end in one of {', '.join(_SUFFIXES)}")
        check_writable(self._path, self._subject)
        if self._path.exists() and not (overwrite and self._path.is_file()):
            raise OutputError(f"{self._subject}: it exists; pass --overwrite, or name another file")
        self._partial = partial_name(self._path)
        self._container: Any = None
        self._tiles: dict[Camera, deque[Image.Image]] = {}
        self._count = 0

    def attach(self, cameras: Callable[[], list[Camera]], gpu: int | None) -> None:
        self._cameras, self._gpu = cameras, gpu

    def write(self, frames: Sequence[Frame], decoded: Sequence[DecodedFrame]) -> None:
        try:
            if self._container is None:
                self._open(frames[0], decoded[0].camera)
            for frame, source in zip(frames, decoded, strict=True):
                if source.camera in self._tiles:
                    self._tiles[source.camera].append(annotate(*to_rgb(source.picture, self._gpu, *self._size), frame))
                    while self._is_due():
                        self._encode_next()
        except (OSError, av.FFmpegError) as error:
            raise self._abandon(error) from None

    def _open(self, first: Frame, camera: Camera) -> None:
        cameras = self._cameras() or [camera]
        if len(cameras) > MAX_TILES:
            log.warning("the video shows the first %d of the %d cameras", MAX_TILES, len(cameras))
        self._tiles = {shown: deque() for shown in cameras[:MAX_TILES]}
        self._columns = math.ceil(math.sqrt(len(self._tiles)))
        rows = math.ceil(len(self._tiles) / self._columns)
        zoom = min(1, _MAX_WIDTH / (self._columns * first.width), _MAX_HEIGHT / (rows * first.height))
        width, height = (max(int(side * zoom) // 2 * 2, 16) for side in (first.width, first.height))
        self._size = width, height
        self._canvas = Image.new("RGB", (self._size[0] * self._columns, self._size[1] * rows))
        self._container = av.open(f"file:{self._partial}", "w")
        rate = Fraction(min(max(camera.fps or 2, 1), 240)).limit_denominator(1001)
        self._stream = self._container.add_stream("libx264", rate, {"preset": "superfast", "crf": "23"})
        context = self._stream.codec_context
        context.width, context.height, context.pix_fmt = *self._canvas.size, "yuv420p"
        context.colorspace, context.color_range = _BT709, _LIMITED_RANGE
        self._reformatter = av.video.reformatter.VideoReformatter()

    def _is_due(self) -> bool:
        lead = max(map(len, self._tiles.values()))
        expected = (tiles for camera, tiles in self._tiles.items() if _may_deliver(camera))
        return lead > _MAX_LEAD or (lead > 0 and all(expected))

    def _encode_next(self) -> None:
        for index, tiles in enumerate(self._tiles.values()):
            if tiles:
                row, column = divmod(index, self._columns)
                self._canvas.paste(tiles.popleft(), (column * self._size[0], row * self._size[1]))
        rgb = av.VideoFrame.from_image(self._canvas)
        yuv = self._reformatter.reformat(rgb, format="yuv420p", dst_colorspace=_BT709, dst_color_range=_LIMITED_RANGE)
        yuv.pts, self._count = self._count, self._count + 1
        self._container.mux(self._stream.encode(yuv))

    def close(self) -> None:
        if self._container is None:
            return
        try:
            while any(self._tiles.values()):
                self._encode_next()
            self._container.mux(self._stream.encode(None))
            self._container.close()
            self._container = None
            if self._count:  # FFmpeg makes the file at the first frame
                self._partial.replace(self._path)
        except (OSError, av.FFmpegError) as error:
            raise self._abandon(error) from None

    def _abandon(self, error: Exception) -> OutputError:
        container, self._container = self._container, None
        with suppress(OSError, av.FFmpegError):
            if container:
                container.close()
        self._partial.unlink(missing_ok=True)
        return OutputError(f"{self._subject}: {one_line(error)}")


def _may_deliver(camera: Camera) -> bool:
    # The batch in hand is not counted as processed yet.
    return camera.state in ("connecting", "running") or CameraStats.of(camera).in_flight > 0
