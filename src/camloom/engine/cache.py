"""Work that a start leaves for the next, as files in the cache. One that is damaged is as good as none."""

import hashlib
import os
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path

from camloom.files import written_whole

_MOST_FILES, _MOST_BYTES = 64, 8 << 30  # in one folder


@cache
def source_digest(folder: Path) -> str:
    """Of the code that does the work."""
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(folder.rglob("*.py"))))).hexdigest()


def sealed(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4, "little") + data


def unsealed(data: bytes) -> memoryview | None:
    return rest if zlib.crc32(rest := memoryview(data)[4:]).to_bytes(4, "little") == data[:4] else None


def read(path: Path) -> memoryview | None:
    try:
        data = path.read_bytes()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)
    return unsealed(data)


def keep(path: Path, data: bytes) -> None:
    """Those that were used least recently make room. Without a cache, the next start is only slower."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with written_whole(path) as partial:
            partial.write_bytes(sealed(data))
        total, files = 0, sorted(path.parent.glob(f"[!.]*{path.suffix}"), key=lambda file: -file.stat().st_mtime)
        for count, file in enumerate(files):
            total += file.stat().st_size
            if count and (count >= _MOST_FILES or total > _MOST_BYTES):
                file.unlink()
