"""What users bring for TensorRT: plugin libraries and ready plans. Both are code."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from camloom.devices import choose_device
from camloom.engine.choice import problem
from camloom.engine.file import Contents
from camloom.engine.opening import Opened
from camloom.errors import ArgumentError, DeviceError, EngineFileError, ModelError, one_line
from camloom.layers import registry
from camloom.layers.nodes import custom_nodes

OWNER = "plugins/"
_PLAN_SUFFIXES = (".engine", ".plan", ".trt")
_PLAN_MARKS = (b"ftrt", b"ptrt", b"vtrt")  # the last is TensorRT-RTX's
Paths = Iterable[str | os.PathLike[str]]


def read(paths: Paths, backend: str) -> dict[str, bytes]:
    """The libraries as an engine's code, in the order in which they must load."""
    code = {}
    for index, path in enumerate(map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths)):
        if backend != "tensorrt":
            raise ArgumentError(f'the plugin library "{path}" needs the tensorrt back end; ask for that too')
        name = re.sub(r"[^\w.+-]", "_", path.name, flags=re.ASCII)[-150:]
        code[f"{OWNER}{index:03}-{name}"] = _bytes(path, "the plugin library")
    return code


def among(code: Mapping[str, bytes]) -> dict[str, bytes]:
    return {name: data for name, data in code.items() if name.startswith(OWNER)}


def require_trusted(contents: Contents, code: Mapping[str, bytes], path: object) -> None:
    """A graph that needs its plugin library cannot be rebuilt without it."""
    unknown = {node.op_type for node in custom_nodes(contents.model)} - {*registry.known(), *contents.manifest.layers}
    if unknown and not among(code) and any(name.startswith(OWNER) for name in contents.withheld):
        raise EngineFileError(
            f'the engine file "{path}" needs the plugin library inside it for {min(unknown)}, and that is code; '
            "if you trust the file, load it with trust=True or --trust"
        )


def is_plan(path: Path) -> bool:
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(4)
            return start in _PLAN_MARKS or (path.suffix.lower() in _PLAN_SUFFIXES and not start.startswith(b"PK"))
    return False


def open_plan(path: Path, backend: str | None, device: str | None, plugins: Paths, trust: bool) -> Opened:
    subject = f'"{path}" is a TensorRT plan'
    if not trust:
        raise EngineFileError(f"{subject}, which is code; if you trust it, load it with trust=True or --trust")
    if backend not in (None, "auto", "tensorrt"):
        raise ArgumentError(f"{subject}, which {backend} cannot run; leave the back end out")
    place = choose_device(device or "auto")
    if trouble := problem("tensorrt", place):
        raise DeviceError(f"{subject}, but {trouble}")
    tensorrt = import_module("camloom.engine.backends.tensorrt")
    plan, opened = tensorrt.open_plan(_bytes(path, "the plan"), str(path), place, read(plugins, "tensorrt"))
    return Opened(plan, "tensorrt", opened, "the file is a TensorRT plan")


def _bytes(path: Path, what: str) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise ValueError("it is not a file")
        return path.read_bytes()
    except (OSError, ValueError) as error:
        raise ModelError(f'{what} "{path}" cannot be read: {one_line(error)}; check the path') from None
