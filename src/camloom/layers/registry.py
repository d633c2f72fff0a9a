"""Layers by name, which is all that an ONNX node says of one."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any

from camloom.errors import LayerError, one_line

_DEFINED: dict[str, Any] = {}  # the latest of each name, as when a notebook's cell is run again
_PREFERRED: ContextVar[Mapping[str, Any] | None] = ContextVar("layers", default=None)


def register(layer: Any) -> None:
    _DEFINED[layer.name] = layer


def known() -> dict[str, Any]:
    return {**_DEFINED, **(_PREFERRED.get() or {})}


@contextmanager
def preferring(layers: Mapping[str, Any]) -> Iterator[None]:
    """While a network is built, its own layers count, whatever has been defined under their names since."""
    token = _PREFERRED.set({**(_PREFERRED.get() or {}), **layers})
    try:
        yield
    finally:
        _PREFERRED.reset(token)


def import_layers(source: str | os.PathLike[str]) -> ModuleType:
    """Run a user's .py file, or import a module by name, so that its layers are defined."""
    text = os.fspath(source)
    is_file = text.endswith(".py") or os.sep in text
    if is_file and not Path(text).is_file():
        raise LayerError(f'the layers file "{text}" does not exist; check the path')
    try:
        return _import_file(Path(text).resolve()) if is_file else importlib.import_module(text)
    except LayerError:
        raise
    except Exception as error:  # the user's code
        raise LayerError(f'"{text}" cannot be imported: {type(error).__name__}: {one_line(error)}') from error


def _import_file(path: Path) -> ModuleType:
    name = path.stem
    while name in sys.modules or _is_another(name, path):
        if getattr(sys.modules.get(name), "__file__", None) == str(path):
            return sys.modules[name]
        name += "_"
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # for its neighbours; last, so that it hides no package
    spec = importlib.util.spec_from_file_location(name, path)
    if not (spec and spec.loader):
        raise ImportError("it is not a .py file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _is_another(name: str, path: Path) -> bool:
    spec = importlib.util.find_spec(name) if name.isidentifier() else None
    return spec is not None and spec.origin != str(path)
