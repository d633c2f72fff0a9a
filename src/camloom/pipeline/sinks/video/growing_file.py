"""A file that is written under its own name, and that no other run may replace until it is closed."""

import errno
import fcntl
import os
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from camloom.files import partial_name, sync_folder

SYNC_EVERY_S = 2.0


class GrowingFile:
    """Another writer, such as FFmpeg, fills `current`. This owns the name, the lock and the syncs to the disk.

    Raises FileExistsError if the name is taken. With `replace`, an older file gives up the name at the first `commit`,
    so that it never makes way for a file with nothing in it.
    """

    def __init__(self, path: Path, replace: bool) -> None:
        self.path = self.current = path
        self.committed_bytes = 0
        self._error: OSError | None = None
        with ExitStack() as stack:
            if replace and os.path.lexists(path):
                if path.exists():  # not a dangling link
                    stack.callback(os.close, _locked(path, os.O_RDONLY | os.O_NONBLOCK))
                self.current = partial_name(path)
            self._descriptor = _locked(self.current, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
            self._older = stack.pop_all()
        self._closing = threading.Event()
        self._syncer = threading.Thread(target=self._keep_syncing, name="camloom-sync", daemon=True)
        self._syncer.start()

    def size(self) -> int:
        return os.fstat(self._descriptor).st_size

    def commit(self) -> None:
        """All that has been written is whole, and stays whatever happens next."""
        if self._error:
            raise self._error
        if self.current != self.path:
            os.fdatasync(self._descriptor)
            self.current = self.current.replace(self.path)
            sync_folder(self.path.parent)
            self._older.close()
        self.committed_bytes = self.size()

    def sync(self) -> None:
        os.fdatasync(self._descriptor)

    def is_in_place(self) -> bool:
        """False once someone has moved or deleted it."""
        return _is_at(self._descriptor, self.current)

    def close(self) -> None:
        """Cut off what was not committed. If nothing was, no file is left."""
        self._closing.set()
        self._syncer.join()
        with suppress(OSError):
            if not self.committed_bytes and self.is_in_place():
                self.current.unlink()
            elif self.size() > self.committed_bytes:
                os.ftruncate(self._descriptor, self.committed_bytes)
        with suppress(OSError):
            os.close(self._descriptor)
        self._older.close()

    def _keep_syncing(self) -> None:
        """In a thread of its own, so that the pipeline does not wait for the disk."""
        sync_folder(self.path.parent)
        try:
            while not self._closing.wait(SYNC_EVERY_S):
                self.sync()
        except OSError as error:
            self._error = error


def is_being_written(path: Path) -> bool:
    try:
        os.close(_locked(path, os.O_RDONLY | os.O_NONBLOCK))
    except OSError as error:
        return isinstance(error, FileExistsError)
    return False


def _locked(path: Path, flags: int) -> int:
    descriptor = os.open(path, flags, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        is_ours = _is_at(descriptor, path)  # another run may have replaced it before we had the lock
    except OSError as error:
        is_ours = not isinstance(error, BlockingIOError)  # any other error is a file system with no locks
    if not is_ours:
        os.close(descriptor)
        raise FileExistsError(errno.EEXIST, "another run is writing it")
    return descriptor


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except OSError:
        return False
