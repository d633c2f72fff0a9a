"""`python -m camloom.pipeline.precompile PROCESSES JOB...`: compile into the cache, and print each job that is over."""

import gc
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from typing import Any

import numba
from numba.core import codegen, cpu, event, lowering

from camloom.pipeline.precompile.jobs import JOBS
from camloom.runtime.kernel_cache import KernelCache


class _Nesting(event.Listener):  # type: ignore[misc]
    """Numba optimizes each function that a kernel calls, and makes machine code and a C wrapper for it, though the
    kernel takes only its LLVM code and optimizes that again. Leaving those out is quicker. It would break a program's
    own use of Numba, so only this process does it.
    """

    def __init__(self) -> None:
        self._stack: list[Any] = []
        event.register("numba:compile", self)
        self._skip(codegen.CPUCodeLibrary, "_finalize_final_module", lambda library: library, _mark_final)
        self._skip(codegen.CPUCodeLibrary, "_optimize_final_module", lambda library: library, lambda _: None)
        self._skip(lowering.BaseLower, "create_cfunc_wrapper", lambda lower: lower.library, lambda _: None)
        for name in ("load_overload", "save_overload"):  # of a kernel that another calls
            setattr(KernelCache, name, self._outermost(getattr(KernelCache, name)))
        # Numba wants a built-in function that is no other's.
        self._skip(cpu.CPUContext, "get_executable", lambda _, library, *__: library, lambda _: [].append)

    def on_start(self, started: Any) -> None:
        self._stack.append(started.data["dispatcher"])

    def on_end(self, _: Any) -> None:
        self._stack.pop()

    def _outermost(self, method: Any) -> Any:
        return lambda *arguments: None if self._stack else method(*arguments)

    def _skip(self, owner: type, name: str, library_of: Any, instead: Any) -> None:
        whole = getattr(owner, name)

        def replacement(*arguments: Any) -> Any:
            is_kernel = len(self._stack) == 1 and library_of(*arguments).name == self._stack[0].py_func.__qualname__
            is_callback = not self._stack  # whose compiling is no event
            return whole(*arguments) if is_kernel or is_callback else instead(arguments[0])

        setattr(owner, name, replacement)


def _mark_final(library: Any) -> None:
    library._finalized = True


def _compile(name: str) -> None:
    with suppress(Exception):  # the pipeline then compiles it itself, and reports what is wrong
        JOBS[name].compile()
    os.write(1, f"{name}\n".encode())


if __name__ == "__main__":
    gc.disable()
    numba.njit(lambda: 0)()  # which loads the compiler once for all
    _Nesting()
    count, *names = sys.argv[1:]
    with ProcessPoolExecutor(min(int(count), len(names)), multiprocessing.get_context("fork")) as pool:
        list(pool.map(_compile, names))
