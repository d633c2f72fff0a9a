"""An annotated video for each camera."""

import itertools
import logging
import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from camloom.errors import OutputError, one_line
from camloom.files import check_writable
from camloom.pipeline.annotate import annotate
from camloom.pipeline.results import Frame
from camloom.pipeline.results.pixels import shown
from camloom.pipeline.sinks.names import CAMERA, UNSAFE, escaped
from camloom.pipeline.sinks.video.encoding import FAILURES, VideoFile, check_suffix, even_size
from camloom.pipeline.stats import is_over
from camloom.video.camera import Camera
from camloom.video.frames import DecodedFrame

log = logging.getLogger("camloom")
MAX_OPEN = 64
_MAX_SIDE = 3840
_MAX_NAME_BYTES = 120  # of what stands around the camera's name


class _Recording(NamedTuple):
    file: VideoFile
    time_s: float  # of its last frame


class Recordings:
    """A camera's file takes a numbered name rather than replace a file that it may not.

    A failure ends only that camera's video. It is raised for each batch with that camera, once the others are written.
    """

    def __init__(self, target: str, overwrite: bool, font: str | None) -> None:
        self._pattern, self._font = Path(target).absolute(), font
        self._subject = f'the videos cannot be written to "{target}"'
        if CAMERA in os.fspath(Path(target).parent) or self._pattern.name.count(CAMERA) > 1:
            raise OutputError(f"{self._subject}: put {CAMERA} once, and in the file's name rather than its folder's")
        if len(os.fsencode(self._pattern.name)) > _MAX_NAME_BYTES:
            raise OutputError(f"{self._subject}: the name leaves no room for a camera's; shorten it")
        check_suffix(self._pattern, self._subject)
        check_writable(self._pattern, self._subject)
        self._before, _, self._after = self._pattern.name.partition(CAMERA)
        older = self._pattern.parent.glob(f"*{self._pattern.suffix}") if overwrite else ()
        self._replaceable = {_identity(path) for path in older if path.is_file()}
        self._open: dict[Camera, _Recording] = {}
        self._failed: dict[Camera, str] = {}
        self._gpu: int | None = None
        self._warned = False

    def spare(self, path: Path) -> None:
        if self._replaceable and os.path.isfile(path):  # noqa: PTH113
            self._replaceable.discard(_identity(path))

    def attach(self, _: object, gpu: int | None) -> None:
        self._gpu = gpu

    def write(self, frames: Sequence[Frame], decoded: Sequence[DecodedFrame]) -> None:
        try:
            self.finish_ended()
        finally:
            for frame, each in zip(frames, decoded, strict=True):
                if each.camera not in self._failed:
                    self._add_or_fail(frame, each)
        for camera in self._failed:
            if any(each.camera is camera for each in decoded):
                raise OutputError(self._failed[camera])

    def _add_or_fail(self, frame: Frame, decoded: DecodedFrame) -> None:
        try:
            self._add(frame, decoded)
        except FAILURES as error:
            if broken := self._open.pop(decoded.camera, None):
                broken.file.abandon()
            path = broken.file.path if broken else self._path(decoded.camera, 1)
            self._failed[decoded.camera] = _explained(path, error)

    def _add(self, frame: Frame, decoded: DecodedFrame) -> None:
        camera, full = decoded.camera, decoded.picture.format
        if camera not in self._open:
            if len(self._open) >= MAX_OPEN:
                if not self._warned:
                    self._warned = True
                    log.warning('%d cameras get a video at a time; "%s" and any others do not', MAX_OPEN, camera.name)
                return
            size = even_size(full.width, full.height, _MAX_SIDE, _MAX_SIDE)
            self._open[camera] = _Recording(self._create(camera, size), decoded.time_s)
        file, before_s = self._open[camera]
        rgb, placement = shown(decoded, self._gpu, *file.size)
        image = annotate(rgb, placement, frame, source=camera.source, font=self._font)
        self._open[camera] = _Recording(file, decoded.time_s)
        file.add(image, None if decoded.file else decoded.time_s - before_s)  # pictures have no times

    def finish_ended(self) -> None:
        for camera in list(filter(is_over, self._failed)):
            del self._failed[camera]
        for camera in list(self._open):
            if is_over(camera):
                self._finish(camera)

    def _finish(self, camera: Camera) -> None:
        file = self._open.pop(camera).file
        try:
            file.finish()
        except FAILURES as error:
            file.abandon()
            raise OutputError(_explained(file.path, error)) from None

    def _create(self, camera: Camera, size: tuple[int, int]) -> VideoFile:
        paths = (self._path(camera, number) for number in itertools.count(1))
        path = first = next(paths)
        while True:
            replace = path.is_file() and _identity(path) in self._replaceable
            self.spare(path)
            with suppress(FileExistsError):
                file = VideoFile(path, size, camera.connection.fps, timed=True, replace=replace)
                break
            path = next(paths)
        if path != first:
            log.info('"%s" exists, so the video of camera "%s" is "%s"', first.name, camera.name, path.name)
        return file

    def _path(self, camera: Camera, number: int) -> Path:
        name = escaped(camera.name, UNSAFE) + (f"~{number}" if number > 1 else "")
        return self._pattern.with_name(self._before + name + self._after)

    def close(self) -> None:
        with ExitStack() as finishing:
            for camera in reversed(self._open):
                finishing.callback(self._finish, camera)


def _explained(path: Path, error: Exception) -> str:
    return f'the video cannot be written to "{path}": {one_line(error)}'


def _identity(path: Path) -> tuple[int, int, int]:
    """With the time, since a new file may get the inode of one that was replaced."""
    status = path.stat()
    return status.st_dev, status.st_ino, status.st_mtime_ns
