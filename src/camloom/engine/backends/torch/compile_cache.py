"""The folders in which Triton and Inductor keep compiled code.

Both trust any file that exists, and neither waits for the disk. A file that a power cut has left empty or short would
make every later compile fail. A file that is missing is made again, so the damaged ones are deleted first.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from camloom.files import cache_dir, written_whole

_SIZES = "sizes-1.json"  # the number is the format's version


@contextmanager
def checked_cache(name: str) -> Iterator[Path | None]:
    """A folder of the cache with no empty or cut file in it, or None if it cannot be made."""
    folder = cache_dir() / name
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not os.path.isdir(folder):  # noqa: PTH112
        yield None
        return
    try:
        recorded = msgspec.json.decode((folder / _SIZES).read_bytes(), type=dict[str, int])
    except (OSError, ValueError, msgspec.DecodeError):
        recorded = {}
    for file, size in _sizes(folder).items():
        if size < recorded.get(file, 1):
            with suppress(OSError):
                (folder / file).unlink()
    try:
        yield folder
    finally:
        if (sizes := _sizes(folder)) != recorded:
            with suppress(OSError), written_whole(folder / _SIZES) as partial:
                partial.write_bytes(msgspec.json.encode(sizes))


def _sizes(folder: Path) -> dict[str, int]:
    """Without locks, and without the temporary files that another process may be writing now."""
    sizes = {}
    for path in folder.rglob("*"):
        file = str(path.relative_to(folder))
        is_temporary = path.name.startswith(".") or path.suffix == ".tmp" or path.parent.name.startswith("tmp.")
        if file != _SIZES and not is_temporary and not file.endswith("lock"):
            with suppress(OSError):
                if path.is_file():
                    sizes[file] = path.stat().st_size
    return sizes
