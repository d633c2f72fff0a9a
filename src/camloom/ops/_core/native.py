"""Calling C functions from compiled code, which has let go of the GIL once for all of them."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from camloom.ops._core.cpu import I64, kernel, pointer


@intrinsic
def call(_context: Any, function: Any, arguments: Any) -> Any:
    """Call a C function that takes a tuple of integers and returns an int."""

    def generate(_target: Any, builder: Any, _signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(32), [ir.IntType(64)] * len(arguments))
        values = [builder.extract_value(args[1], index) for index in range(len(arguments))]
        return builder.sext(builder.call(builder.inttoptr(args[0], kind.as_pointer()), values), ir.IntType(64))

    return types.int64(types.int64, types.UniTuple(types.int64, len(arguments))), generate


@kernel
def make_calls(address: int, words: int) -> int:
    """Rows of a function and eleven arguments, of which it may ignore the last. Stops at the first error code."""
    for start in range(0, words, 12):
        x = pointer(address + 8 * start, I64)
        error = call(x[0], (x[1], x[2], x[3], x[4], x[5], x[6], x[7], x[8], x[9], x[10], x[11]))
        if error:
            return error
    return 0
