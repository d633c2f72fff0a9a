"""What a tape holds, and where tapes are kept. One fits only the software and the card that made it."""

import hashlib
import os
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import torch

from camloom.engine.backends.base import Plan
from camloom.files import cache_dir, written_whole

# A place in memory is a region and an offset in bytes. The inputs' regions follow these two, and then one for each
# tensor that a library call allocates.
WEIGHTS, SCRATCH, FIRST_INPUT = range(3)
_MOST_TAPES, _MOST_BYTES = 64, 8 << 30


class View(msgspec.Struct, array_like=True):
    region: int
    offset: int
    dtype: str
    shape: list[int]
    strides: list[int]


class Cubin(msgspec.Struct, array_like=True):
    name: str
    code: bytes


class KernelLaunch(msgspec.Struct, array_like=True, tag=True):
    kernel: int
    sizes: list[int]  # the grid, the block, and the bytes of shared memory
    arguments: bytes
    pointers: list[tuple[int, int, int]]  # where in the arguments, and to which region and offset


class LibraryCall(msgspec.Struct, array_like=True, tag=True):
    """One of PyTorch's operators. A tensor is {"view": View}, and a constant of PyTorch's is {"torch": NAME}."""

    operator: str
    args: list[Any]
    kwargs: dict[str, Any]
    results: list[View | None]  # those that it allocates


class Bucket(msgspec.Struct, array_like=True):
    steps: list[KernelLaunch | LibraryCall]
    outputs: list[View]


class Tape(msgspec.Struct, array_like=True):
    kernels: list[Cubin]
    weights: bytes
    scratch_bytes: int
    buckets: dict[int, Bucket]
    has_tail: bool = False

    def encoded(self) -> bytes:
        data = msgspec.msgpack.encode(self)
        return zlib.crc32(data).to_bytes(4, "little") + data


def name_for(plan: Plan, half: bool) -> str:
    """In an engine's code."""
    digest = hashlib.sha256(plan.model.SerializeToString(deterministic=True))
    card = torch.cuda.get_device_name(plan.device.gpu)
    digest.update(repr((_source_digest(), str(torch.__version__), card, plan.batch, half)).encode())
    return f"torch/{digest.hexdigest()[:32]}.tape"


@cache
def _source_digest() -> str:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()


def path_of(name: str) -> Path:
    return cache_dir() / "tapes" / Path(name).name


def find(plan: Plan, name: str) -> Tape | None:
    """In the engine's file or in the cache. A damaged one is as good as none."""
    with suppress(OSError, msgspec.DecodeError):
        data = memoryview(plan.code.get(name) or path_of(name).read_bytes())
        if zlib.crc32(data[4:]).to_bytes(4, "little") == data[:4]:
            with suppress(OSError):
                os.utime(path_of(name))
            return msgspec.msgpack.decode(data[4:], type=Tape)
    return None


def keep(name: str, tape: Tape) -> None:
    """Those that were used least recently make room. Without a cache, the next start is only slower."""
    with suppress(OSError):
        (path := path_of(name)).parent.mkdir(parents=True, exist_ok=True)
        with written_whole(path) as partial:
            partial.write_bytes(tape.encoded())
        total, files = 0, sorted(path.parent.glob("[!.]*.tape"), key=lambda file: -file.stat().st_mtime)
        for count, file in enumerate(files):
            total += file.stat().st_size
            if count and (count >= _MOST_TAPES or total > _MOST_BYTES):
                file.unlink()
