"""Importing the user's own Python, named by a file or a module."""

import importlib
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from camloom.errors import ArgumentError, CamloomError, one_line, quoted, suggest


def import_source(source: str | os.PathLike[str], what: str) -> ModuleType:
    """Run a .py file once, or import a module by name."""
    text = os.fspath(source)
    is_file = text.endswith(".py") or os.sep in text
    if is_file and not Path(text).is_file():
        raise ArgumentError(f'{what} file "{text}" does not exist; check the path')
    try:
        return _import_file(Path(text).resolve()) if is_file else importlib.import_module(text)
    except CamloomError:
        raise
    except Exception as error:  # the user's code
        raise ArgumentError(f'"{text}" cannot be imported: {type(error).__name__}: {one_line(error)}') from error


def split_named(text: str) -> tuple[str, str]:
    """The file or module of "SOURCE:NAME", and the rest with its colon. A bare FILE.py has no rest."""
    source = text if text.endswith(".py") else text.rpartition(":")[0]
    return source, text[len(source) :]


def import_named(text: str, what: str) -> Any:
    """The callable that "FILE.py:NAME" or "module:NAME" stands for."""
    source, _, name = text.rpartition(":")
    if not source or not name.isidentifier():
        raise ArgumentError(f"{what} is {quoted(text)}; use FILE.py:FUNCTION")
    module = import_source(source, what)
    if not callable(found := getattr(module, name, None)):
        known = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise ArgumentError(
            f'"{source}" has no function {quoted(name)}; {suggest(name, known) if known else "define it"}'
        )
    return found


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


def child_environment() -> dict[str, str]:
    """For a Python that is started in "/". It finds the modules that we found, and none from the user's folder."""
    folders = {key: str(Path(os.environ[key]).absolute()) for key in ["NUMBA_CACHE_DIR"] if os.environ.get(key)}
    return os.environ | folders | {"PYTHONPATH": os.pathsep.join(str(Path(x).absolute()) for x in sys.path if x)}
