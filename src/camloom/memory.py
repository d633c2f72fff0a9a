"""A process's host memory: how much it holds, and keeping the C library from holding more than it uses."""

import ctypes
import re

_LIBC, _M_ARENA_MAX = ctypes.CDLL(None), -8
_IS_GLIBC = hasattr(_LIBC, "malloc_trim")
_FIELD = re.compile(rb"^(VmRSS|RssFile|VmSwap):\s+(\d+) kB", re.MULTILINE)


def host_bytes(pid: int) -> int:
    with open(f"/proc/{pid}/status", "rb") as file:  # noqa: PTH123 - a Path costs more than the read
        return held_bytes(file.read())


def held_bytes(status: bytes) -> int:
    """From /proc/PID/status: private and shared memory, resident or swapped out.

    Mapped files are left out, since their pages come and go with the cache. gVisor does not tell them apart, and a
    process that has ended has none of the fields.
    """
    kib = {name: int(value) for name, value in _FIELD.findall(status)}
    return (kib.get(b"VmRSS", 0) - kib.get(b"RssFile", 0) + kib.get(b"VmSwap", 0)) << 10


def trim() -> None:
    """glibc keeps the free pages between blocks that are in use, so that frames of changing sizes make it creep."""
    if _IS_GLIBC:
        _LIBC.malloc_trim(0)


def use_one_heap() -> None:
    """Call it before threads start. Each would get a heap of its own, whose free end `trim` does not reach."""
    if _IS_GLIBC:
        _LIBC.mallopt(_M_ARENA_MAX, 1)
