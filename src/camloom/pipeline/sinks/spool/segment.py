"""The files of a spool.

Format 1, little-endian. A file begins with "camloom spool\\n", the format (u16), and the offset of its first batch that
is not delivered yet (u64). Each batch is its size in bytes (u32), its count of events (u32), the CRC-32 of its bytes
(u32), and its events as JSON Lines. Files are named NUMBER-RANDOM.spool, and a higher number holds later events.

A run holds a lock on each file that is its own. So runs can share a folder, and a file without a lock is one that an
earlier run has left.
"""

import fcntl
import os
import re
import secrets
import struct
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from camloom.errors import OutputError

FORMAT = 1
_MAGIC = b"camloom spool\n"
_HEADER, _OFFSET, _BATCH = struct.Struct("<14sHQ"), struct.Struct("<Q"), struct.Struct("<III")
_NAME = re.compile(r"[0-9]{12}-[0-9a-f]{8}\.spool")
_STILLBORN_S = 60.0  # a younger empty file may be one that another run is about to lock


class Segment:
    """Batches in the order of their arrival. This one is in memory, for when the disk takes no more."""

    path: Path | None = None

    def __init__(self) -> None:
        self.size = self.position = _HEADER.size  # where the next batch is written, and where the next is read
        self.unread = 0  # events from `position` on
        self.is_closed = False
        self._data = bytearray()

    def append(self, lines: bytes, count: int) -> None:
        self._write(_BATCH.pack(len(lines), count, zlib.crc32(lines)) + lines)
        self.size += _BATCH.size + len(lines)
        self.unread += count

    def read(self) -> tuple[bytes | None, int]:
        """The next batch's lines, or None if they are damaged, and its count of events."""
        try:
            size, count, checksum = _BATCH.unpack(self._read(self.position, _BATCH.size))
            end = self.position + _BATCH.size + size
            if end <= self.size and 0 < count <= self.unread:
                lines = self._read(end - size, size)
                self.position, self.unread = end, self.unread - count
                return lines if zlib.crc32(lines) == checksum and lines.count(b"\n") == count else None, count
        except (OSError, struct.error):
            pass
        self.position, count, self.unread = self.size, self.unread, 0
        return None, count

    def _write(self, data: bytes) -> None:
        self._data += data

    def _read(self, offset: int, size: int) -> bytes:
        return bytes(self._data[offset - _HEADER.size : offset - _HEADER.size + size])

    def mark(self, offset: int) -> None:
        """Note that the batches before this offset need not be delivered again."""

    @property
    def is_durable(self) -> bool:
        return False

    def close(self, delete: bool) -> None:
        self.is_closed, self._data = True, bytearray()


class FileSegment(Segment):
    path: Path

    def __init__(self, path: Path, descriptor: int) -> None:
        super().__init__()
        self.path, self.descriptor = path, descriptor
        self.synced = 0  # its size at the last fsync

    @classmethod
    def create(cls, folder: Path) -> "FileSegment":
        for each in (folder.parent, folder):
            each.mkdir(0o700, parents=True, exist_ok=True)
        number = max((int(path.name[:12]) for path in _files(folder)), default=0) + 1
        path = folder / f"{number:012}-{secrets.token_hex(4)}.spool"
        segment = cls(path, os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600))
        try:
            fcntl.flock(segment.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            segment._write_at(0, _HEADER.pack(_MAGIC, FORMAT, _HEADER.size))
        except OSError:
            segment.close(delete=True)
            raise
        return segment

    def recover(self) -> int:
        """Find the batches that an earlier run has left, and cut off a damaged end. Returns the events lost with it."""
        size = os.fstat(self.descriptor).st_size
        magic, version, start = _HEADER.unpack(self._read(0, _HEADER.size).ljust(_HEADER.size, b"\0"))
        if magic == _MAGIC and version > FORMAT:
            raise OutputError(
                f'the spool "{self.path}" has format {version}, and this camloom reads {FORMAT}; '
                "run the newer camloom, or set state to another folder"
            )
        if magic != _MAGIC or start < _HEADER.size:
            start = _HEADER.size
            self._write_at(0, _HEADER.pack(_MAGIC, FORMAT, start))
        if start > size:  # a power cut kept the mark, but not the delivered batches before it
            self.mark(start := size)
        self.size = self.position = start
        while self.size + _BATCH.size <= size:
            length, count, _ = _BATCH.unpack(self._read(self.size, _BATCH.size))
            if not 0 < count <= length <= size - self.size - _BATCH.size:
                break
            self.size, self.unread = self.size + _BATCH.size + length, self.unread + count
        if self.size >= size:
            return 0
        rest = self._read(self.size, size - self.size)
        length, count, _ = _BATCH.unpack(rest[: _BATCH.size].ljust(_BATCH.size, b"\0"))
        os.ftruncate(self.descriptor, self.size)
        is_torn = 0 < count <= length and rest[_BATCH.size : _BATCH.size + 1] in (b"{", b"")
        return max(count if is_torn else 1, rest.count(b"}\n"))

    def _write(self, data: bytes) -> None:
        try:
            self._write_at(self.size, data)
        except BaseException:
            with suppress(OSError):
                os.ftruncate(self.descriptor, self.size)
            raise

    def _write_at(self, offset: int, data: bytes) -> None:
        written = 0
        while written < len(data):
            written += os.pwrite(self.descriptor, memoryview(data)[written:], offset + written)

    def _read(self, offset: int, size: int) -> bytes:
        return os.pread(self.descriptor, size, offset)

    def mark(self, offset: int) -> None:
        with suppress(OSError):  # at worst, a later run delivers them again
            self._write_at(_HEADER.size - _OFFSET.size, _OFFSET.pack(offset))

    @property
    def is_durable(self) -> bool:
        return not self.is_closed and os.path.lexists(self.path)

    def close(self, delete: bool) -> None:
        self.is_closed = True
        with suppress(OSError):
            if delete:  # while it is still locked
                self.path.unlink()
        with suppress(OSError):
            os.close(self.descriptor)


def claim(folder: Path) -> list[FileSegment]:
    """Lock the files that belong to no run, oldest first. Of two runs that start together, one gets them all."""
    if not folder.is_dir():
        return []
    segments = []
    with _opened(folder) as turn, ExitStack() as undo:
        with suppress(OSError):  # NFS cannot lock a folder
            fcntl.flock(turn, fcntl.LOCK_EX)
        for path in _files(folder):
            if segment := _claim(path):
                undo.callback(segment.close, delete=False)
                segments.append(segment)
        undo.pop_all()
    return segments


def _claim(path: Path) -> FileSegment | None:
    with suppress(FileNotFoundError, BlockingIOError), ExitStack() as undo:
        if not (status := path.stat()).st_size:
            if time.time() - status.st_mtime > _STILLBORN_S:
                path.unlink()
            return None
        undo.callback(os.close, descriptor := os.open(path, os.O_RDWR))
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        path.stat()  # its run may have deleted it before letting go
        undo.pop_all()
        return FileSegment(path, descriptor)
    return None


def sync(path: Path) -> None:
    """Make a file, and its name, outlast a power cut."""
    for each in (path, path.parent):
        with suppress(OSError), _opened(each) as descriptor:
            os.fsync(descriptor)


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if _NAME.fullmatch(path.name))


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
