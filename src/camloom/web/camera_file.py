"""The file in the state folder that keeps the API's changes to the cameras. It holds passwords."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from camloom.errors import ArgumentError, OutputError, one_line
from camloom.files import written_whole

NAME = "cameras.json"
FORMAT = 2  # format 1 lacks `changed` and `paused`


class _Header(msgspec.Struct):
    format: int


class CameraChanges(_Header, forbid_unknown_fields=True):
    added: dict[str, dict[str, Any]] = {}  # by name: the source and the options, as the request gave them
    removed: list[str] = []  # of the cameras that the pipeline starts with
    changed: dict[str, dict[str, Any]] = {}  # of those too: what goes before the config's; null clears a setting
    paused: list[str] = []


def read(path: Path) -> CameraChanges:
    subject, way_out = f'the cameras that were kept in "{path}"', "move the file away to start without them"
    try:
        data = path.read_bytes()
        if (found := msgspec.json.decode(data, type=_Header).format) not in (1, FORMAT):
            raise ArgumentError(f"{subject} are in format {found}, not {FORMAT}; upgrade camloom, or {way_out}")
        return msgspec.structs.replace(msgspec.json.decode(data, type=CameraChanges), format=FORMAT)
    except FileNotFoundError:
        return CameraChanges(FORMAT)
    except (OSError, msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ArgumentError(f"{subject} cannot be read: {one_line(error)}; repair it, or {way_out}") from None


@contextmanager
def editing(path: Path) -> Iterator[CameraChanges]:
    """Read afresh under a lock, since two runs may share a folder. The edit is on the disk when the block ends."""
    try:
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            with os.fdopen(os.open(path.with_suffix(".lock"), os.O_WRONLY | os.O_CREAT, 0o600), "wb") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                yield (changes := read(path))
                _write(path, changes)
                os.fsync(folder)
        finally:
            os.close(folder)
    except OSError as error:
        raise OutputError(
            f'the change is refused, because it cannot be kept in "{path}": {one_line(error)}; '
            "make room there, or set state to a folder that can be written"
        ) from None


def _write(path: Path, changes: CameraChanges) -> None:
    with (
        written_whole(path) as partial,
        os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file,
    ):
        file.write(msgspec.json.format(msgspec.json.encode(changes)) + b"\n")
        file.flush()
        os.fsync(file.fileno())
