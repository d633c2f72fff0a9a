"""Calling C functions from compiled code, which has let go of the GIL once for all of them, and sharing its memory."""

from ctypes import c_int64
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from camloom.runtime.cpu import I64, inline, kernel, pointer

MUTEX = c_int64 * 8  # room for a pthread_mutex_t or a pthread_cond_t, which are ready for use when zeroed
_WORD = ir.IntType(64)
_MONOTONIC = 1


def fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    """For a ctypes Structure. Python uses that, and compiled code sees the same bytes through `at`."""
    return [(name, kind) for name in names.split()]


@intrinsic
def at(_context: Any, address: Any, dtype: Any) -> Any:
    """The record at an address. To Numba, a record is a pointer."""

    def generate(target: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], target.get_value_type(dtype.dtype))

    return dtype.dtype(types.int64, dtype), generate


@intrinsic
def address_of(_context: Any, record: Any) -> Any:
    return types.int64(record), lambda _target, builder, _signature, args: builder.ptrtoint(args[0], _WORD)


def _words(target: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    return [target.cast(builder, builder.extract_value(values, i), kind, types.int64) for i, kind in enumerate(kinds)]


@intrinsic
def call(_context: Any, function: Any, arguments: Any) -> Any:
    """Call the C function at an address, which takes a tuple of integers and returns an int."""

    def generate(target: Any, builder: Any, _signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(32), [_WORD] * len(arguments))
        values = _words(target, builder, arguments, args[1])
        return builder.sext(builder.call(builder.inttoptr(args[0], kind.as_pointer()), values), _WORD)

    return types.int64(types.int64, arguments), generate


@intrinsic(prefer_literal=True)
def libc(_context: Any, name: Any, arguments: Any) -> Any:
    """Call a function of the C library with a tuple of integers. Where it returns an int, narrow the result."""

    def generate(target: Any, builder: Any, _signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(_WORD, [_WORD] * len(arguments))
        function = cgutils.get_or_insert_function(builder.module, kind, name.literal_value)
        return builder.call(function, _words(target, builder, arguments, args[1]))

    return (types.int64(name, arguments), generate) if isinstance(name, types.StringLiteral) else None


@intrinsic
def scratch(_context: Any) -> Any:
    """The address of 64 bytes on the caller's stack."""

    def generate(_target: Any, builder: Any, _signature: Any, _args: Any) -> Any:
        return builder.ptrtoint(cgutils.alloca_once(builder, _WORD, 8), _WORD)

    return types.int64(), generate


@intrinsic
def copy_bytes(_context: Any, target: Any, source: Any, count: Any) -> Any:
    """From one address to another. The two may overlap."""

    def generate(_target: Any, builder: Any, _signature: Any, args: Any) -> Any:
        places = (builder.inttoptr(address, cgutils.voidptr_t) for address in args[:2])
        cgutils.raw_memmove(builder, *places, args[2], 1)

    return types.void(types.int64, types.int64, types.int64), generate


@inline
def monotonic() -> float:
    """`time.monotonic`."""
    time = scratch()
    libc("clock_gettime", (_MONOTONIC, time))
    return pointer(time, I64)[0] + pointer(time, I64)[1] / 1e9


@kernel
def make_calls(address: int, words: int) -> int:
    """Rows of a function and eleven arguments, of which it may ignore the last. Stops at the first error code."""
    for start in range(0, words, 12):
        x = pointer(address + 8 * start, I64)
        error = call(x[0], (x[1], x[2], x[3], x[4], x[5], x[6], x[7], x[8], x[9], x[10], x[11]))
        if error:
            return error
    return 0
