"""When an events file is set aside, under which name, and for how long it is kept."""

import logging
import os
import re
import time
from pathlib import Path

from camloom.errors import OutputError, one_line

log = logging.getLogger("camloom")
_MAX_NAME_BYTES = 255


class Rotation:
    """events.jsonl becomes events-00000001-20270101T120000Z.jsonl. The number keeps the order if the clock is set."""

    def __init__(self, path: Path, max_bytes: int | None, every_s: float | None, keep: int | None) -> None:
        self._path, self._max_bytes, self._every_s, self._keep = path, max_bytes, every_s, keep
        self._ours = re.compile(rf"{re.escape(path.stem)}-([0-9]{{8,}})-[0-9]{{8}}T[0-9]{{6}}Z{re.escape(path.suffix)}")
        self._number, self._warned = 0, False

    def check(self, subject: str) -> None:
        if self._path.is_symlink() or (self._path.exists() and not self._path.is_file()):
            raise OutputError(f"{subject}: a pipe, device or link cannot be rotated; name a plain file")
        if not os.access(self._path.parent, os.R_OK | os.W_OK):
            raise OutputError(f"{subject}: rotation must list and add files in its folder, and permission is denied")
        if len(os.fsencode(self._name().name)) > _MAX_NAME_BYTES:
            raise OutputError(f"{subject}: its name leaves no room for the number of a rotated file; shorten it")

    def rotated(self) -> list[tuple[int, Path]]:
        """The files set aside by this run and earlier ones, oldest first, with their numbers."""
        with os.scandir(self._path.parent) as entries:
            files = (entry for entry in entries if entry.is_file(follow_symlinks=False))
            return sorted((int(match[1]), Path(x.path)) for x in files if (match := self._ours.fullmatch(x.name)))

    def begin(self, afresh: bool) -> None:
        """Find the number to go on from. `afresh` deletes what earlier runs have left."""
        for number, path in [] if self._number else self.rotated():
            if afresh:
                path.unlink(missing_ok=True)
            else:
                self._number = number

    def fitting(self, lines: bytes, size: int, written_s: float, now_s: float) -> int:
        """How many of these bytes belong in the present file. An empty one takes a line of any length."""
        # Periods count from the epoch, so that a restart does not move them.
        if size and self._every_s and now_s // self._every_s != written_s // self._every_s:
            return 0
        if self._max_bytes is None:
            return len(lines)
        end = lines.rfind(b"\n", 0, max(self._max_bytes - size, 0)) + 1
        return end if end or size else lines.index(b"\n") + 1

    def set_aside(self, descriptor: int) -> None:
        try:
            if not os.path.samestat(os.fstat(descriptor), self._path.lstat()):
                return
        except FileNotFoundError:  # someone has taken it away
            return
        self._number += 1
        while os.path.lexists(name := self._name()):
            self._number += 1
        self._path.rename(name)
        if self._keep is not None:
            self._prune(self._keep)

    def _name(self) -> Path:
        moment = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        return self._path.with_name(f"{self._path.stem}-{self._number:08}-{moment}{self._path.suffix}")

    def _prune(self, keep: int) -> None:
        for _, path in self.rotated()[: -keep or None]:
            try:
                path.unlink(missing_ok=True)
            except OSError as error:
                if not self._warned:
                    self._warned = True
                    log.warning('the old events in "%s" cannot be deleted: %s', path, one_line(error))
