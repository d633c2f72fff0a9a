"""The disk cache of the CPU kernels.

Numba's own cache trusts its files, so one that a power cut has left empty raises. It also watches only the kernel's own
source file, though functions and constants from other files are compiled into the kernel. Here, each signature has one
file, whose checksum covers both the machine code and all that it was compiled from.
"""

import hashlib
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core import serialize
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.typing.templates import builtin_registry

from camloom.files import written_whole

_LIBRARIES = {"llvmlite", "numba", "numpy", *sys.stdlib_module_names}  # their versions stand for their code
_DIGEST_BYTES = 32


class KernelCache(FunctionCache):  # type: ignore[misc]
    """Raises RuntimeError if there is nowhere to write. Numba chooses the folder."""

    def __init__(self, function: Callable[..., Any], options: Mapping[str, Any]) -> None:
        super().__init__(function)
        self._options = dict(options)
        self._name = f"{Path(function.__code__.co_filename).stem}.{function.__name__}.{sys.implementation.cache_tag}"
        self.on_miss: Callable[[], None] | None = None  # returns when it is worth looking again

    def is_empty(self) -> bool:
        return not any(Path(self.cache_path).glob(f"{self._name}.*.kernel"))

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)  # all that machine code needs; Numba would import its whole compiler
        if (compiled := self._load(signature, context)) is None and (wait := self.on_miss):
            wait()
            return self._load(signature, context)
        return compiled

    def _load(self, signature: Any, context: Any) -> Any:
        try:
            stored = self._path(signature, context.codegen()).read_bytes()
        except OSError:
            return None
        checksum, code = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
        if checksum != self._checksum(signature, code):
            return None
        try:
            return self._impl.rebuild(context, pickle.loads(code))
        except (AttributeError, ImportError):  # it names a class that has moved since
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if not self._impl.check_cachable(compiled):
            return
        code = serialize.dumps(self._impl.reduce(compiled))
        with suppress(OSError):  # on a full disk, the next start is only slower
            self._impl.locator.ensure_cache_path()
            with written_whole(self._path(signature, compiled.codegen)) as partial:
                partial.write_bytes(self._checksum(signature, code) + code)

    def _path(self, signature: Any, codegen: Any) -> Path:
        variant = hashlib.sha256(f"{signature} {codegen.magic_tuple()}".encode()).hexdigest()[:16]
        return Path(self.cache_path, f"{self._name}.{variant}.kernel")

    def _checksum(self, signature: Any, code: bytes) -> bytes:
        arguments = tuple(getattr(signature, "args", signature))
        origin = fingerprint(self._py_func, self._options, arguments, numba.__version__, np.__version__)
        return hashlib.sha256(origin + code).digest()


def fingerprint(*values: Any) -> bytes:
    """A digest of these values, and of every function and constant that they use, in whichever file."""
    return hashlib.sha256("\0".join(_describe(values, set())).encode()).digest()


def _describe(value: Any, seen: set[FunctionType]) -> Iterator[str]:
    """Text that changes whenever the value would compile differently, and is the same in every process."""
    parts: Any = ()
    if isinstance(value, FunctionType):
        yield value.__qualname__
        if value not in seen and not _is_library(value.__module__):
            seen.add(value)
            parts = _used_by(value)
    elif isinstance(value, CodeType):
        yield f"{value.co_code.hex()} {value.co_names} {value.co_varnames} {value.co_argcount}"
        parts = value.co_consts
    elif isinstance(value, numba.core.dispatcher.Dispatcher):
        parts = value.py_func, value.targetoptions
    elif isinstance(value, numba.extending._Intrinsic):
        parts = (value._defn,)
    elif isinstance(value, numba.types.BaseTuple):  # its name leaves out the order of a named tuple's fields
        yield f"{value} {getattr(value, 'fields', '')}"
        parts = value.types
    elif isinstance(value, type | ModuleType):
        yield f"{value.__name__} {getattr(value, '_fields', '')} {getattr(value, '_field_defaults', '')}"
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype} {value.shape} {value.tobytes().hex()}"
    elif isinstance(value, tuple | list | dict | set | frozenset):
        yield f"{len(value)} {getattr(value, '_fields', '')}"
        parts = value.items() if isinstance(value, dict) else value
        parts = sorted(parts, key=repr) if isinstance(value, set | frozenset) else parts
    else:
        yield f"{type(value).__name__} {value!r}"
    for part in parts:
        yield from _describe(part, seen)


def _used_by(function: FunctionType) -> list[Any]:
    names = sorted(_names(function.__code__))
    used = [function.__globals__[name] for name in names if name in function.__globals__]
    used += [cell.cell_contents for cell in function.__closure__ or ()]
    for owner in used:  # the list grows, so `package.module.CONSTANT` is followed to its end
        if isinstance(owner, ModuleType) and not _is_library(owner.__name__):
            members = [vars(owner)[name] for name in names if name in vars(owner)]
            used += [x for x in members if not (isinstance(x, ModuleType) and any(x is y for y in used))]
    templates = [x for stub, kind in builtin_registry.globals if stub is function for x in kind.templates]
    overloads = [template._overload_func for template in templates]
    return [function.__code__, function.__defaults__, *used, *overloads]


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _is_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES
