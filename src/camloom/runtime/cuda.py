"""The CUDA kernel runtime: NVRTC through CuPy's bindings, a disk cache, and launches by argument name.

CuPy's `RawKernel` is not used because it always flushes subnormals to zero, and CPU and GPU must agree.
Every kernel takes one struct. Its layout is read from the source, so the two languages cannot drift apart.
"""

import ctypes
import hashlib
import re
import struct
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any

from camloom.errors import DeviceError, one_line
from camloom.files import cache_dir, written_whole
from camloom.installing import extra_advice
from camloom.runtime.calls import collecting

try:
    from cupy.cuda import Device, driver, nvrtc, runtime
except ImportError as missing:
    raise DeviceError(f"the array is on a GPU, but CuPy is not installed; {extra_advice('cuda')}") from missing

SUFFIX = {"float32": "f32", "float16": "f16", "uint8": "u8"}
PACK = {"float32": 4, "float16": 8}  # elements in 16 bytes
_CODES = {"int": "i", "i64": "q", "float": "f", "u8": "B"}
_LOADING = threading.Lock()
Size = int | tuple[int, int, int]


def read_source(path: Path, seen: set[Path] | None = None) -> str:
    """A file with its includes pasted in, each once."""
    included = set() if seen is None else seen
    if path in included:
        return ""
    included.add(path)
    text = path.read_text().replace("#pragma once\n", "")
    return re.sub(r'#include "(.+)"', lambda match: read_source((path.parent / match[1]).resolve(), included), text)


def compile_source(source: str, name: str, architecture: str) -> bytes:
    """Machine code for an architecture such as "90". Needs no GPU."""
    with compiled(source, name, architecture) as (code, _):
        return code


@contextmanager
def compiled(
    source: str, name: str, architecture: str, options: Sequence[str] = (), empty: Sequence[str] = (), symbol: str = ""
) -> Iterator[tuple[bytes, int]]:
    """The code and NVRTC's program, which knows the mangled name of `symbol`. `empty` headers may be included."""
    program = nvrtc.createProgram(source, name, [b"\n"] * len(empty), [header.encode() for header in empty])
    try:
        if symbol:
            nvrtc.addNameExpression(program, symbol)
        nvrtc.compileProgram(program, [f"-arch=sm_{architecture}", "-std=c++17", "-lineinfo", *options])
        yield nvrtc.getCUBIN(program) + b"\0", program  # CuPy takes the last byte for a string's end
    except nvrtc.NVRTCError:
        log = RuntimeError(nvrtc.getProgramLog(program))
        raise DeviceError(f"{name} does not compile for sm_{architecture}: {one_line(log, 2000)}") from None
    finally:
        nvrtc.destroyProgram(program)


@cache
def _load(path: Path, gpu: int) -> int:
    source, architecture = read_source(path), Device(gpu).compute_capability
    key = hashlib.sha256(f"{nvrtc.getVersion()} {architecture} {source}".encode()).hexdigest()[:32]
    cached = cache_dir() / "kernels" / f"{path.stem}-{key}.cubin"
    with suppress(OSError):
        stored = cached.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return driver.moduleLoadData(stored[32:])
    code = compile_source(source, path.name, architecture)
    with suppress(OSError):  # without a cache, the next start is only slower
        cached.parent.mkdir(parents=True, exist_ok=True)
        with written_whole(cached) as partial:
            partial.write_bytes(hashlib.sha256(code).digest() + code)
    return driver.moduleLoadData(code)


class CudaKernel:
    """The `extern "C"` kernels `NAME` or `NAME_VARIANT` of a .cu file, which all take the struct `arguments`."""

    def __init__(self, path: Path, name: str, arguments: str) -> None:
        self._path, self._name = path.resolve(), name
        self._functions: dict[tuple[int, str], int] = {}
        self._fields: list[str] = []
        layout = ""
        self._source = read_source(self._path)
        body = re.sub(r"//.*", "", self._source.split(f"struct {arguments} {{")[1].split("};")[0])
        for kind, star, names in re.findall(r"(\w+)(\*?) ([^;*]+);", body.replace("const ", "")):
            for field, length in re.findall(r"(\w+)(?:\[(\d+)\])?", names):
                code = "P" if star else _CODES[kind]
                # An array is given as bytes, and may be short.
                layout += f"0{code}{int(length) * struct.calcsize(code)}s" if length else code
                self._fields.append(field)
        self._layout = struct.Struct(layout + "0P")

    def constant(self, name: str) -> int:
        """The value of a `constexpr int` in the source."""
        return int(re.findall(rf"constexpr int {name} = (\d+);", self._source)[0])

    def launch(self, gpu: int, stream: int, grid: Size, block: Size, variant: str = "", /, **arguments: Any) -> None:
        """Queue the kernel. Arguments that its struct lacks are ignored, so that kernels can share one set."""
        grid = (grid, 1, 1) if isinstance(grid, int) else grid
        block = (block, 1, 1) if isinstance(block, int) else block
        if 0 in grid:
            return
        packed = ctypes.c_char_p(self._layout.pack(*[arguments[field] for field in self._fields]))
        calls, function = collecting(), self._functions.get((gpu, variant))
        # Among `Calls` the device is current. Setting it would wait for the driver's lock, with the GIL in hand.
        with nullcontext() if calls and function else _CurrentDevice(gpu):
            values = function or self._find(gpu, variant), *grid, *block, 0, stream, ctypes.addressof(packed), 0
            if calls:
                calls.add("cuLaunchKernel", *values, holding=packed)
            else:
                driver.launchKernel(*values)

    def _find(self, gpu: int, variant: str) -> int:
        with _LOADING:
            name = f"camloom_{self._name}_{variant}" if variant else f"camloom_{self._name}"
            function = self._functions[gpu, variant] = driver.moduleGetFunction(_load(self._path, gpu), name)
        return function


class _CurrentDevice:
    def __init__(self, gpu: int) -> None:
        self._gpu, self._previous = gpu, runtime.getDevice()

    def __enter__(self) -> None:
        runtime.setDevice(self._gpu)  # also gives a new thread its context

    def __exit__(self, *_: object) -> None:
        if self._previous != self._gpu:
            runtime.setDevice(self._previous)


def blocks(count: int, per_block: int) -> int:
    return -(-count // per_block)
