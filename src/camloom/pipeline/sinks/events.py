"""Events as JSON Lines. A file always ends with a whole event."""

import fcntl
import os
import select
import stat
import time
from contextlib import suppress
from pathlib import Path

from camloom.config import Settings
from camloom.errors import OutputError, one_line
from camloom.files import check_writable
from camloom.pipeline.sinks.rotation import Rotation

_STANDARD_OUTPUT = ("-", "/dev/stdout")


class EventWriter:
    """One write for each batch, with no buffer between it and the file."""

    def __init__(self, target: str, settings: Settings) -> None:
        self._path = None if target in _STANDARD_OUTPUT else Path(target).absolute()
        self._subject = (
            f'events cannot be written to "{target}"' if self._path else "events cannot be written to stdout"
        )
        self._overwrite, self._append = settings.overwrite, settings.append
        self.unwritten = 0  # events, at the last failure
        self._file: os.stat_result | None = None  # of the descriptor, if it is a plain file's
        self._descriptor: int | None = None
        self._rotation: Rotation | None = None
        self._size, self._written_s = 0, 0.0
        self._done = 0  # bytes of the batch in hand
        if self._path:
            check_writable(self._path, self._subject)
        if settings.rotate_bytes or settings.rotate_every:
            if not self._path:
                raise OutputError(f"{self._subject}: it cannot be rotated; name a file")
            self._rotation = Rotation(self._path, settings.rotate_bytes, settings.rotate_every, settings.rotate_keep)
            self._rotation.check(self._subject)
        if self._path:
            self._check_contents(self._path.stat().st_size if self._path.is_file() else 0)

    def _check_contents(self, size: int) -> None:
        if not (self._overwrite or self._append) and (size or (self._rotation and self._rotation.rotated())):
            problem = "it is not empty" if size else "an earlier run has left rotated files beside it"
            raise OutputError(f"{self._subject}: {problem}; pass --overwrite or --append, or name another file")

    def write(self, lines: bytes) -> None:
        """It may be called again after a failure."""
        self.unwritten, self._done = 0, 0
        try:
            self._write(lines)
        except (OSError, OutputError) as error:
            self.unwritten = lines.count(b"\n", self._done)
            if isinstance(error, BrokenPipeError):
                raise OutputError(f"{self._subject}: the program that read them closed the pipe") from None
            if isinstance(error, OSError):
                raise OutputError(f"{self._subject}: {one_line(error)}; those written so far are whole") from None
            raise

    def _write(self, lines: bytes) -> None:
        if self._descriptor is None:
            self._descriptor = self._open(self._path) if self._path else os.dup(1)
        elif self._path and self._file:
            self._descriptor = self._follow(self._path, self._file, self._descriptor)
        while lines and self._rotation and self._path:
            now = time.time()
            if end := self._rotation.fitting(lines, self._size, self._written_s, now):
                self._write_whole(self._descriptor, lines[:end])
                lines, self._size, self._written_s = lines[end:], self._size + end, now
            else:
                self._rotation.set_aside(self._descriptor)
                self.close()
                self._descriptor = self._open(self._path)
        self._write_whole(self._descriptor, lines)

    def _follow(self, path: Path, file: os.stat_result, descriptor: int) -> int:
        """The descriptor of the file that has the name now. Log rotation may have moved, deleted or emptied ours."""
        with suppress(OSError):
            if os.path.samestat(status := path.stat(), file):
                self._size = status.st_size
                return descriptor
        try:
            fresh = self._open(path)
        except (OSError, OutputError):
            if os.fstat(descriptor).st_nlink:  # the moved file is better than none, until the name can be had
                return descriptor
            raise
        with suppress(OSError):
            os.close(descriptor)
        return fresh

    def _write_whole(self, descriptor: int, lines: bytes) -> None:
        written = 0
        try:
            while written < len(lines):
                try:
                    written += os.write(descriptor, memoryview(lines)[written:])
                except BlockingIOError:  # a pipe that its reader made non-blocking
                    select.select([], [descriptor], [])
        except BaseException:
            if torn := written - lines.rfind(b"\n", 0, written) - 1:
                with suppress(OSError):
                    os.ftruncate(descriptor, os.lseek(descriptor, -torn, os.SEEK_CUR))
            raise
        finally:
            self._done += written

    def _open(self, path: Path) -> int:
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_CLOEXEC
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)  # it may have been taken away with the file
        descriptor = os.open(path, flags, 0o666)
        try:
            if is_plain := stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
                self._claim(path, descriptor)
            self._file = status if is_plain else None
        except BaseException:
            os.close(descriptor)
            raise
        return descriptor

    def _claim(self, path: Path, descriptor: int) -> None:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._overwrite = False  # a later try must not delete what that run wrote
            raise OutputError(f"{self._subject}: another run is writing to it; name another file") from None
        except OSError:
            pass  # a file system without locks
        status = os.fstat(descriptor)
        self._size, self._written_s = status.st_size, status.st_mtime
        self._check_contents(self._size)
        if self._overwrite:
            os.ftruncate(descriptor, 0)
            self._size = 0
        elif self._size:
            with path.open("rb") as file:
                file.seek(self._size - 1)
                if file.read(1) != b"\n":  # a power cut tore its last line; ours must not join it
                    self._size += os.write(descriptor, b"\n")
        if self._rotation:
            self._rotation.begin(afresh=self._overwrite)
        self._overwrite, self._append = False, True  # what is there from now on is this run's

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            try:
                os.close(descriptor)
            except OSError as error:  # network file systems report a full disk only now
                raise OutputError(f"{self._subject}: {one_line(error)}") from None
