"""The CPU kernel runtime: Numba without the GIL, on raw addresses, spread over a thread pool.

Numba's own `parallel=True` is not used: its default thread layer aborts when two threads call it at once.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.ccallback import CFunc
from numba.extending import intrinsic, overload

from camloom.devices import cpu_count
from camloom.runtime.kernel_cache import KernelCache

# Numba has no float16 on the CPU, so kernels see its bits and use `widen` and `narrow`.
# A kernel is handed one of these values to say what its pointers point at.
ELEMENT = {"float32": np.float32(0), "float16": np.uint16(0), "uint8": np.uint8(0)}
F32, I32, I64, U8, U64 = np.float32(0), np.int32(0), np.int64(0), np.uint8(0), np.uint64(0)
_WORTH_A_THREAD = 200_000  # elements; waking a thread costs about as much as reading this many


def kernel(function: Callable[..., Any], nogil: bool = True) -> Any:
    """Compile on first use and cache on disk. There is no fast-math: results must not depend on the device.

    Numba loses writes to an array inside a record in a function that has a comprehension, so make lists otherwise.
    """
    options = {"nogil": nogil, "error_model": "numpy", "no_cfunc_wrapper": True}
    return _cached(_for_any_number(numba.njit(function, **options)), function, options)


def callback(function: Callable[..., Any], signature: Any) -> Any:
    """A function for C code to call, compiled now and cached like a kernel."""
    compiled = _cached(CFunc(function, (signature.args, signature.return_type), {}, {}), function, {})
    compiled.compile()
    return compiled


def _cached(compiled: Any, function: Callable[..., Any], options: dict[str, Any]) -> Any:
    with suppress(RuntimeError):  # nowhere to write a cache
        compiled._cache = KernelCache(function, options)
    return compiled


def compile_for(function: Any, *examples: Any) -> None:
    """Now, so that no camera has to wait for it."""
    function.compile(tuple(map(numba.typeof, examples)))


def brief(function: Callable[..., Any]) -> Any:
    """A kernel that keeps the GIL, since it is done long before a busy pipeline would give that back."""
    return kernel(function, nogil=False)


def inline(function: Callable[..., Any]) -> Any:
    """A small piece of a kernel."""
    options = {"nogil": True, "error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return _for_any_number(numba.njit(function, forceinline=True, **options))


def _for_any_number(compiled: Any) -> Any:
    """Numba would compile it anew for each constant that it is called with. LLVM folds those in anyway."""
    template_for = compiled.get_call_template

    def general(arguments: Any, keywords: Any) -> Any:
        numbers = types.IntegerLiteral, types.BooleanLiteral
        return template_for([x.literal_type if isinstance(x, numbers) else x for x in arguments], keywords)

    compiled.get_call_template = general
    return compiled


@intrinsic
def pointer(_context: Any, address: Any, like: Any) -> Any:
    """`address` as a pointer to values of the type of `like`."""
    result = types.CPointer(like)

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(result))

    return result(types.int64, like), generate


@intrinsic
def untyped(_context: Any, address: Any) -> Any:
    """`address` as a void pointer, for `numba.carray` to see records at."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(types.voidptr))

    return types.voidptr(types.int64), generate


@intrinsic
def advance(_context: Any, base: Any, count: Any) -> Any:
    """Pointer arithmetic, in elements."""

    def generate(_target: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.gep(args[0], [args[1]])

    return base(base, types.int64), generate


def _bit_cast(source: Any, target: Any) -> Any:
    def cast(_context: Any, value: Any) -> Any:
        return target(source), lambda context, builder, _, args: builder.bitcast(
            args[0], context.get_value_type(target)
        )

    return intrinsic(cast)


float_bits = _bit_cast(types.float32, types.uint32)
bits_float = _bit_cast(types.uint32, types.float32)


def widen(value: Any) -> Any:
    """A stored element as float32. For kernels only."""
    raise NotImplementedError


def narrow(value: Any, like: Any) -> Any:
    """A float32 as a stored element, rounded to nearest even. For kernels only."""
    raise NotImplementedError


def _from_half(value: Any) -> Any:
    # Integer arithmetic, because LLVM's own conversion calls a missing library function on CPUs without F16C.
    magnitude = np.uint32((value & 0x7FFF) << 13)
    normal = np.uint32(magnitude + (0x70000000 if magnitude >= 0x0F800000 else 0x38000000))
    tiny = float_bits(bits_float(np.uint32(magnitude + 0x38800000)) - np.float32(2.0**-14))
    return bits_float(np.uint32((tiny if magnitude < 0x00800000 else normal) | np.uint32((value & 0x8000) << 16)))


def _to_half(value: Any, like: Any) -> Any:
    bits = float_bits(value)
    magnitude = np.uint32(bits & 0x7FFFFFFF)
    # Adding 0.5 makes the float unit round a subnormal half into the low bits.
    tiny = np.uint32(float_bits(bits_float(magnitude) + np.float32(0.5)) - 0x3F000000)
    normal = np.uint32(np.uint32(magnitude - 0x37FFF001 + ((magnitude >> 13) & 1)) >> 13)
    huge = np.uint32(0x7E00 if magnitude > 0x7F800000 else 0x7C00)
    half = huge if magnitude >= 0x47800000 else (tiny if magnitude < 0x38800000 else normal)
    return np.uint16(half | np.uint32((bits >> 16) & 0x8000))


@overload(widen, jit_options={"forceinline": True}, strict=False)
def _widen(value: Any) -> Any:
    return _from_half if value == types.uint16 else lambda value: np.float32(value)


@overload(narrow, jit_options={"forceinline": True}, strict=False)
def _narrow(value: Any, like: Any) -> Any:
    if like == types.uint8:
        return lambda value, like: np.uint8(min(max(np.rint(value), np.float32(0)), np.float32(255)))
    return _to_half if like == types.uint16 else lambda value, like: value


@inline
def finite(value: Any) -> Any:
    return abs(value) < np.float32(np.inf)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(cpu_count() - 1, 1), "camloom-ops")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a forked child has none of the pool's threads


def spread(function: Callable[..., None], count: int, elements: int, *args: Any) -> None:
    """Call `function(start, stop, *args)` over `range(count)`, on several threads if `elements` make it pay."""
    parts = min(count, elements // _WORTH_A_THREAD)
    if parts < 2 or (parts := min(parts, cpu_count())) < 2:
        function(0, count, *args)
        return
    spans = [(count * part // parts, count * (part + 1) // parts) for part in range(parts)]
    futures = [_pool().submit(function, *span, *args) for span in spans[1:]]
    try:
        function(*spans[0], *args)
        for future, span in zip(futures, spans[1:], strict=True):
            if future.cancel():  # the pool is busy with other callers' work
                function(*span, *args)
    finally:
        # The other threads write through raw addresses, so nothing may be freed before they finish.
        errors = [future.exception() for future in futures if not future.cancel()]
    for error in filter(None, errors):
        raise error
