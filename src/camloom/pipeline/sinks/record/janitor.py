"""Keeping the folder of snapshots and clips within its limit. Only files with names of ours are ever deleted."""

import os
import re
import time
from collections.abc import Container, Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path

DAY, FILE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}", r"[0-9]{6}_[0-9a-f]{16}_[0-9]+\.(?:jpg|mp4)"
_SETTLED_S = 900.0  # after which no file in a folder grows any more
_FILL = 0.9  # of the limit, down to which is deleted


class Janitor:
    """It goes by what is on the disk, so runs and workers may share a folder."""

    def __init__(self, folder: Path, keep: int | float) -> None:
        self._folder, self._keep = folder, keep
        self._sizes: dict[tuple[str, int], int] = {}  # of settled days' folders, by their paths and times

    def sweep(self, spared: Container[str]) -> None:
        """The oldest go first, whatever their cameras."""
        days = sorted(self._days(), key=lambda day: day.name)
        excess: float = self._total(days) - self._keep if isinstance(self._keep, int) else 0
        excess += (1 - _FILL) * self._keep * (excess > 0)
        oldest_s = time.time() - self._keep if isinstance(self._keep, float) else 0
        for name, group in groupby(days, lambda day: day.name):
            folders = [day.path for day in group]
            for made_s, size, path in sorted(file for folder in folders for file in _files(folder)):
                if excess <= 0 and made_s >= oldest_s:
                    return
                if path not in spared:
                    with suppress(OSError):
                        Path(path).unlink()
                        excess -= size
            for folder in folders if name < time.strftime("%Y-%m-%d", time.gmtime(time.time() - _SETTLED_S)) else ():
                with suppress(OSError):
                    Path(folder).rmdir()

    def _days(self) -> Iterator[os.DirEntry[str]]:
        for camera in _entries(str(self._folder), ".+"):
            if camera.is_dir(follow_symlinks=False):
                yield from (day for day in _entries(camera.path, DAY) if day.is_dir(follow_symlinks=False))

    def _total(self, days: list[os.DirEntry[str]]) -> int:
        known, self._sizes, total = self._sizes, {}, 0
        for day in days:
            with suppress(OSError):
                key = day.path, day.stat().st_mtime_ns
                total += (size := known.get(key) or sum(file[1] for file in _files(day.path)))
                if time.time() - key[1] / 1e9 > _SETTLED_S:
                    self._sizes[key] = size
        return total


def _entries(folder: str, pattern: str) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        return [entry for entry in entries if re.fullmatch(pattern, entry.name)]
    return []


def _files(folder: str) -> Iterator[tuple[float, int, str]]:
    for entry in _entries(folder, FILE):
        with suppress(OSError):
            status = entry.stat(follow_symlinks=False)
            yield status.st_mtime, status.st_size, entry.path
