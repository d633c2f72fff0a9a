"""What a tape holds, and where tapes are kept. One fits only the software and the card that made it."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import torch

from camloom.engine import cache
from camloom.engine.backends.base import Plan
from camloom.files import cache_dir

# A place in memory is a region and an offset in bytes. The inputs' regions follow these two, and then one for each
# tensor that a library call allocates.
WEIGHTS, SCRATCH, FIRST_INPUT = range(3)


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
        return cache.sealed(msgspec.msgpack.encode(self))


def name_for(plan: Plan, half: bool) -> str:
    """In an engine's code."""
    digest = hashlib.sha256(plan.model.SerializeToString(deterministic=True))
    card = torch.cuda.get_device_name(plan.device.gpu)
    digest.update(
        repr((cache.source_digest(Path(__file__).parents[1]), str(torch.__version__), card, plan.batch, half)).encode()
    )
    return f"torch/{digest.hexdigest()[:32]}.tape"


def path_of(name: str) -> Path:
    return cache_dir() / "tapes" / Path(name).name


def find(plan: Plan, name: str) -> Tape | None:
    """In the engine's file or in the cache."""
    with suppress(msgspec.DecodeError):
        if data := cache.unsealed(plan.code[name]) if name in plan.code else cache.read(path_of(name)):
            return msgspec.msgpack.decode(data, type=Tape)
    return None


def keep(name: str, tape: Tape) -> None:
    cache.keep(path_of(name), msgspec.msgpack.encode(tape))
