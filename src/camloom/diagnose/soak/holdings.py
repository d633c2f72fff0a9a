"""How much memory the user's function keeps, by the variables through which it can reach it."""

import gc
import inspect
import logging
import os
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from camloom.facade import Pipeline
from camloom.memory import held_bytes
from camloom.pipeline.hooks.user_code import UserCode

_SAMPLED, _MOST_VISITS, _DEPTH = 16, 20_000, 10
_OPAQUE = (type, ModuleType, FunctionType, CodeType, logging.Logger, Pipeline)
_LIBRARIES = (*(sysconfig.get_path(x) for x in ("stdlib", "purelib", "platlib")), str(Path(__file__).parents[2]))


class Held(NamedTuple):
    bytes: float
    length: int | None


class Holdings:
    """Checkpoints of a function's variables. What C code keeps shows only in the process's growth during its calls."""

    def __init__(self, code: UserCode) -> None:
        self.stage, self._function = code.stage, code.function
        self.checkpoints: dict[float, dict[str, Held]] = {}  # by their time
        self.grown_bytes = 0
        # It stays open, because each system call queues for the GIL.
        self._status = open("/proc/self/status", "rb", buffering=0)  # noqa: PTH123, SIM115
        code.function = self._measured

    def _measured(self, argument: Any) -> Any:
        before = self._host_bytes()
        try:
            return self._function(argument)
        finally:
            self.grown_bytes += (self._host_bytes() - before) * bool(self.checkpoints)

    def _host_bytes(self) -> int:
        return 0 if self._status.closed else held_bytes(os.pread(self._status.fileno(), 1 << 16, 0))

    def checkpoint(self, time_s: float) -> None:
        held = {}
        for name, value in _variables(self._function, set()):
            length = len(value) if isinstance(value, list | dict | set | deque) else None
            held[name] = Held(_size(value, set(), _DEPTH), length)
        self.checkpoints[time_s] = held

    def close(self) -> None:
        self._status.close()


def _variables(function: Any, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """Its closure, defaults, attributes and the globals that it names; then those of the user's helpers."""
    if id(function) in seen or len(seen) > 100:
        return
    seen.add(id(function))
    if not inspect.isfunction(function):
        owner = getattr(function, "__self__", function)
        if hasattr(function, "func") and hasattr(function, "keywords"):  # a partial
            yield from ((f"argument {index + 1}", value) for index, value in enumerate(function.args))
            yield from function.keywords.items()
            yield from _variables(function.func, seen)
        elif hasattr(owner, "__dict__") and not isinstance(owner, ModuleType):
            attributes = {**vars(type(owner)), **vars(owner)}
            yield from ((f"self.{name}", value) for name, value in attributes.items() if not name.startswith("__"))
            for method in filter(inspect.isfunction, attributes.values()):
                yield from _variables(method, seen)
        else:
            yield "self", owner
        return
    parameters, names = inspect.signature(function, follow_wrapped=False).parameters, _names(function.__code__)
    found = {name: x.default for name, x in parameters.items() if x.default is not x.empty} | vars(function)
    found |= {name: function.__globals__[name] for name in names if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        found[name] = next(iter(gc.get_referents(cell)), None)
    for name, value in found.items():
        yield from _followed(name, value, names, function.__module__, seen)


def _followed(name: str, value: Any, names: set[str], home: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """The user's own functions, modules and classes are looked into, as far as the code names their members."""
    value = value.__func__ if isinstance(value, classmethod | staticmethod) else value
    if not isinstance(value, FunctionType | ModuleType | type):
        yield name, value
        return
    module = value.__name__ if isinstance(value, ModuleType) else value.__module__
    file = getattr(sys.modules.get(module), "__file__", None)
    if not (module == home or name == "__wrapped__" or (file and not file.startswith(_LIBRARIES))):
        return
    if isinstance(value, FunctionType):
        yield from _variables(value, seen)
    elif name.count(".") < 3:
        for member, inner in list(vars(value).items()):
            if member in names or (isinstance(value, type) and not member.startswith("__")):
                yield from _followed(f"{name}.{member}", inner, names, home, seen)


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _size(value: Any, seen: set[int], depth: int) -> float:
    """An estimate from a sample of each container's items, so that the pipeline is hardly held up."""
    if id(value) in seen or len(seen) > _MOST_VISITS or not depth or isinstance(value, _OPAQUE):
        return 0
    seen.add(id(value))
    if isinstance(value, deque) and value.maxlen is not None:  # it may still be filling, but it has a bound
        return 0
    if hasattr(type(value), "nbytes"):
        return value.nbytes
    if isinstance(value, list | tuple | set | deque | dict):
        count, items = len(value), list(islice(value.items() if isinstance(value, dict) else value, _SAMPLED))
    else:
        count = len(items := gc.get_referents(value))
        items = items[: 4 * _SAMPLED]
    inner = sum(
        _size(part, seen, depth - 1) for item in items for part in (item if isinstance(value, dict) else [item])
    )
    return sys.getsizeof(value, 0) + inner * count / max(len(items), 1)
