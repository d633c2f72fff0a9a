"""The host memory that a process holds, in a measure that no leak escapes and the system's cache does not move."""

import ctypes
import re
from pathlib import Path

_TRIM = getattr(ctypes.CDLL(None), "malloc_trim", None)
_FIELD = re.compile(rb"^(VmRSS|RssFile|VmSwap):\s+(\d+) kB", re.MULTILINE)


def host_bytes(pid: int) -> int:
    return held_bytes(Path(f"/proc/{pid}/status").read_bytes())


def held_bytes(status: bytes) -> int:
    """From /proc/PID/status: private and shared memory, resident or swapped out.

    Mapped files are left out, since their pages come and go with the cache. gVisor does not tell them apart, and a
    process that has ended has none of the fields.
    """
    kib = {name: int(value) for name, value in _FIELD.findall(status)}
    return (kib.get(b"VmRSS", 0) - kib.get(b"RssFile", 0) + kib.get(b"VmSwap", 0)) << 10


def trim() -> None:
    """glibc keeps the free pages between blocks that are in use, so that frames of changing sizes make it creep."""
    if _TRIM:
        _TRIM(0)
