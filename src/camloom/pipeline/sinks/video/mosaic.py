"""An annotated video with one tile for each camera."""

import logging
import math
import os
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path

from PIL import Image

from camloom.errors import OutputError, one_line
from camloom.files import check_writable
from camloom.pipeline.annotate import annotate
from camloom.pipeline.results import Frame
from camloom.pipeline.results.pixels import shown
from camloom.pipeline.sinks.names import CAMERA
from camloom.pipeline.sinks.video.encoding import FAILURES, VideoFile, check_suffix, even_size
from camloom.pipeline.sinks.video.growing_file import is_being_written
from camloom.pipeline.stats import CameraStats, is_over
from camloom.video.camera import Camera
from camloom.video.frames import DecodedFrame

log = logging.getLogger("camloom")
MAX_TILES = 64
_MAX_WIDTH, _MAX_HEIGHT = 1920, 1080
_MAX_LEAD = 32  # frames by which a camera may run ahead, before the others' last pictures are shown again
_TAKEN = "another run is writing it; name another file"


class MosaicWriter:
    """The cameras advance in step, a frame each, on a grid that the first frame fixes. A failure is final."""

    def __init__(self, target: str, overwrite: bool, font: str | None) -> None:
        self._path, self._font = Path(target).absolute(), font
        self._subject = f'the video cannot be written to "{target}"'
        check_suffix(self._path, self._subject)
        check_writable(self._path, self._subject)
        if self._path.is_file() and is_being_written(self._path):
            raise OutputError(f"{self._subject}: {_TAKEN}")
        if os.path.lexists(self._path) and not (overwrite and (self._path.is_file() or not self._path.exists())):
            raise OutputError(f"{self._subject}: it exists; pass --overwrite, or name another file")
        self._overwrite = overwrite
        self._file: VideoFile | None = None
        self._failure: str | None = None
        self._tiles: dict[Camera, deque[Image.Image]] = {}  # in the grid's order
        self._warned = False

    def attach(self, cameras: Callable[[], list[Camera]], gpu: int | None) -> None:
        self._cameras, self._gpu = cameras, gpu

    def write(self, frames: Sequence[Frame], decoded: Sequence[DecodedFrame]) -> None:
        if self._failure:  # opening the file again would replace what it holds
            raise OutputError(self._failure)
        try:
            file = self._file = self._file or self._open(frames[0], decoded[0].camera)
            for frame, each in zip(frames, decoded, strict=True):
                if each.camera in self._tiles or self._admit(each.camera):
                    rgb, placement = shown(each, self._gpu, *self._size)
                    tile = annotate(rgb, placement, frame, source=each.camera.source, font=self._font)
                    self._tiles[each.camera].append(tile)
                    while self._is_due():
                        file.add(self._advance())
        except FAILURES as error:
            raise self._abandon(error) from None

    def _open(self, first: Frame, camera: Camera) -> VideoFile:
        cameras = self._cameras() or [camera]
        self._tiles = {each: deque() for each in cameras[:MAX_TILES]}
        self._columns = math.ceil(math.sqrt(len(self._tiles)))
        rows = math.ceil(len(self._tiles) / self._columns)
        self._room = self._columns * rows
        self._size = even_size(first.width, first.height, _MAX_WIDTH / self._columns, _MAX_HEIGHT / rows)
        self._canvas = Image.new("RGB", (self._size[0] * self._columns, self._size[1] * rows))
        return VideoFile(self._path, self._canvas.size, camera.connection.fps, replace=self._overwrite)

    def _admit(self, camera: Camera) -> bool:
        """A camera with no tile takes an empty one, or else that of a camera which has ended."""
        if len(self._tiles) < self._room:
            self._tiles[camera] = deque()
        elif gone := next(filter(is_over, self._tiles), None):
            self._tiles = {camera if each is gone else each: tiles for each, tiles in self._tiles.items()}
        elif not self._warned:
            self._warned = True
            log.warning(
                'the video has no tile free for camera "%s", and maybe others; put %s in its name for a file each',
                *(camera.name, CAMERA),
            )
        return camera in self._tiles

    def _is_due(self) -> bool:
        lead = max(map(len, self._tiles.values()))
        expected = (tiles for camera, tiles in self._tiles.items() if _may_deliver(camera))
        return lead > _MAX_LEAD or (lead > 0 and all(expected))

    def _advance(self) -> Image.Image:
        for index, tiles in enumerate(self._tiles.values()):
            if tiles:
                row, column = divmod(index, self._columns)
                self._canvas.paste(tiles.popleft(), (column * self._size[0], row * self._size[1]))
        return self._canvas

    def close(self) -> None:
        if self._file is None:
            return
        try:
            while any(self._tiles.values()):
                self._file.add(self._advance())
            self._file.finish()
            self._file = None
        except FAILURES as error:
            raise self._abandon(error) from None

    def _abandon(self, error: Exception) -> OutputError:
        file, self._file = self._file, None
        if file:
            file.abandon()
        self._tiles = {}
        self._failure = f"{self._subject}: {_TAKEN if isinstance(error, FileExistsError) else one_line(error)}"
        return OutputError(self._failure)


def _may_deliver(camera: Camera) -> bool:
    # The batch in hand is not counted as processed yet.
    return camera.connection.state in ("connecting", "running") or CameraStats.of(camera).in_flight > 0
