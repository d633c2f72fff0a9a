"""What users bring for a back end such as TensorRT: plugin libraries and ready plans. Both are code."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from camloom.devices import choose_device
from camloom.engine.backends.base import PLUGINS, Capability, PlanSize, plugins_in
from camloom.engine.choice import BACKENDS, names_with, problem
from camloom.engine.file import Contents
from camloom.engine.opening import OpenedBackend
from camloom.errors import ArgumentError, DeviceError, EngineFileError, ModelError, one_line
from camloom.layers import registry
from camloom.layers.nodes import custom_nodes

Paths = Iterable[str | os.PathLike[str]]


def read(paths: Paths, backend: str) -> dict[str, bytes]:
    """The libraries as an engine's code, in the order in which they must load."""
    code = {}
    for index, path in enumerate(map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths)):
        if backend not in (able := names_with(Capability.PLUGINS)):
            raise ArgumentError(f'the plugin library "{path}" needs the {" or ".join(able)} back end; ask for that too')
        name = re.sub(r"[^\w.+-]", "_", path.name, flags=re.ASCII)[-150:]
        code[f"{PLUGINS}{index:03}-{name}"] = _bytes(path, "the plugin library")
    return code


def require_trusted(contents: Contents, code: Mapping[str, bytes], path: object) -> None:
    """A graph that needs its plugin library cannot be rebuilt without it."""
    unknown = {node.op_type for node in custom_nodes(contents.model)} - {*registry.known(), *contents.manifest.layers}
    if unknown and not plugins_in(code) and any(name.startswith(PLUGINS) for name in contents.withheld):
        raise EngineFileError(
            f'the engine file "{path}" needs the plugin library inside it for {min(unknown)}, and that is code; '
            "if you trust the file, load it with trust=True or --trust"
        )


def is_plan(path: Path) -> bool:
    return any(backend.is_plan(path) for backend in BACKENDS.values())


def open_plan(
    path: Path, backend: str | None, device: str | None, plugins: Paths, trust: bool, size: PlanSize
) -> OpenedBackend:
    owner = next(each for each in BACKENDS.values() if each.is_plan(path))
    subject = f'"{path}" is a {owner.title} plan'
    if not trust:
        raise EngineFileError(f"{subject}, which is code; if you trust it, load it with trust=True or --trust")
    if backend not in (None, "auto", owner.name):
        raise ArgumentError(f"{subject}, which {backend} cannot run; leave the back end out")
    place = choose_device(device or "auto")
    if trouble := problem(owner.name, place):
        raise DeviceError(f"{subject}, but {trouble}")
    plan, opened = owner.open_plan(_bytes(path, "the plan"), str(path), place, read(plugins, owner.name), size)
    return OpenedBackend(plan, opened, f"the file is a {owner.title} plan")


def _bytes(path: Path, what: str) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise ValueError("it is not a file")
        return path.read_bytes()
    except (OSError, ValueError) as error:
        raise ModelError(f'{what} "{path}" cannot be read: {one_line(error)}; check the path') from None
