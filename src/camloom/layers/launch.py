"""Compiling a user's kernel with NVRTC, and launching it with each argument in its declared type."""

import math
import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any, NamedTuple, Protocol
from weakref import WeakKeyDictionary

import cupy
import numpy as np
from cupy.cuda import driver, nvrtc, runtime

from camloom.errors import DeviceError, LayerError, one_line, quoted
from camloom.layers.declaration import C_TYPES, DTYPES, Argument, Declaration
from camloom.runtime.cuda import compiled

_USUAL_SHARED_BYTES = 48 << 10
# NVRTC has no <stdint.h> or <math.h>, though it knows the functions of the latter.
_PRELUDE = """typedef signed char int8_t; typedef unsigned char uint8_t; typedef short int16_t;
typedef unsigned short uint16_t; typedef int int32_t; typedef unsigned uint32_t;
typedef long int64_t; typedef unsigned long uint64_t;
#define INFINITY __int_as_float(0x7f800000)
#define FLT_MAX 3.402823466e+38f
"""
_HOST_CODE = re.compile(r'considered a host function|cannot open source file "(Nv\w+\.h|\w+)"')  # or the C++ library's
_STOOD_IN_FOR = ("stdint.h", "cstdint", "math.h", "cmath", "float.h", "cfloat", "stdio.h", "cstdio", "cuda_runtime.h")


class KernelSource(Protocol):
    subject: str
    source: Any
    options: tuple[str, ...]
    declaration: Declaration


class Compiled(NamedTuple):
    code: bytes
    symbol: str
    element: str  # what a template's type stands for


_LOADED: WeakKeyDictionary[KernelSource, dict[tuple[int, str], tuple[Any, str]]] = WeakKeyDictionary()
_LOADING = threading.Lock()


def compile_kernel(kernel: KernelSource, dtype: str, architecture: str) -> Compiled:
    """Needs no GPU. A template that does not compile for half, as most do not, runs in float32."""
    symbol, generic = kernel.declaration.symbol, kernel.declaration.generic
    types = {dtype if x.type == generic else DTYPES.get(x.type) for x in kernel.declaration.arguments}
    halves = "#include <cuda_fp16.h>\n" if "float16" in types else ""
    symbol += f"<{C_TYPES[dtype]}>" if generic else ""
    text = f"{_PRELUDE}{halves}#line 1\n{kernel.source}"
    try:
        options = [*kernel.options, *_includes()]
        with compiled(text, "kernel.cu", architecture, options, _STOOD_IN_FOR, symbol) as (code, program):
            return Compiled(code, nvrtc.getLoweredName(program, symbol), dtype)
    except DeviceError as error:
        if generic and dtype == "float16":
            return compile_kernel(kernel, "float32", architecture)
        log = str(error).partition(": ")[2]
        if _HOST_CODE.search(log):
            log = f"keep only its device code, without the plugin's class, its launcher and their headers: {log}"
        raise LayerError(f"{kernel.subject} does not compile: {log}") from None


def _includes() -> list[str]:
    with suppress(ImportError, RuntimeError):
        from cuda.pathfinder import find_nvidia_header_directory

        return [f"-I{folder}" for name in ("cudart", "cccl") if (folder := find_nvidia_header_directory(name))]
    return []


def _function(kernel: KernelSource, dtype: str) -> tuple[Any, str]:
    key = runtime.getDevice(), dtype if kernel.declaration.generic else ""
    with _LOADING:
        loaded = _LOADED.setdefault(kernel, {})
        if key not in loaded:
            code, symbol, element = compile_kernel(kernel, dtype, cupy.cuda.Device().compute_capability)
            module = cupy.cuda.Module()
            module.load(code)
            loaded[key] = module.get_function(symbol), element
        return loaded[key]


def launch(
    kernel: KernelSource,
    dtype: str,
    values: Sequence[Any],
    results: Sequence[Any],
    grid: tuple[int, ...],
    block: tuple[int, ...],
    shared: int,
) -> None:
    """On CuPy's current stream. Floats of another width than a pointer's go through a copy."""
    function, element = _function(kernel, dtype)
    _, generic, arguments = kernel.declaration
    passed = []
    for argument, value in zip(arguments, values, strict=True):
        wanted = element if argument.type == generic else DTYPES.get(argument.type)
        subject = f'the argument "{argument.name}" of {kernel.subject}'
        passed.append((_pointer if argument.pointer else _number)(subject, argument, value, wanted))
    try:
        if shared > _USUAL_SHARED_BYTES:
            driver.funcSetAttribute(function.ptr, driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared)
        function(grid, block, tuple(passed), shared)
    except RuntimeError as error:
        how = f"on a grid of {grid} blocks of {math.prod(block)} threads"
        raise LayerError(f"{kernel.subject} cannot be launched {how}: {one_line(error)}") from error
    for value, copy in zip(values, passed, strict=True):
        if copy is not value and hasattr(copy, "get") and any(cupy.may_share_memory(value, x) for x in results):
            value[...] = copy


def _pointer(subject: str, argument: Argument, value: Any, wanted: str | None) -> Any:
    if value is None or isinstance(value, Integral):
        if value and not runtime.pointerGetAttributes(int(value)).devicePointer:
            raise LayerError(f"{subject} is a host pointer, {value:#x}; give a CuPy array, or make it a weight")
        return np.uint64(value or 0)
    if not hasattr(value, "__cuda_array_interface__"):
        what = "a NumPy array, so a host pointer" if isinstance(value, np.ndarray) else quoted(value)
        raise LayerError(f"{subject} is {what}; give a CuPy array, or make it a weight")
    if wanted in (None, value.dtype.name):
        return value
    if value.dtype.kind != "f" or np.dtype(wanted).kind != "f":
        raise LayerError(f"{subject} points to {argument.type}, but is given {value.dtype}; they must agree")
    return value.astype(wanted)


def _number(subject: str, argument: Argument, value: Any, wanted: str | None) -> Any:
    if wanted is None and isinstance(value, np.generic):
        return value
    if wanted is None:
        raise LayerError(f"{subject} is of type {argument.type}; give a NumPy scalar of the same size and layout")
    kind = np.dtype(wanted)
    number: Any = value.item() if isinstance(value, np.generic) else value
    if type(number) not in (bool, int, *[float] * (kind.kind == "f")):
        raise LayerError(f"{subject} is of type {argument.type}, but is given {quoted(value)}")
    if kind.kind in "iu" and not np.iinfo(kind).min <= number <= np.iinfo(kind).max:
        raise LayerError(f"{subject} is {value}, which does not fit its type, {argument.type}; widen that")
    return kind.type(number)
