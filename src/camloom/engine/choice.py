"""Which back end runs a model on which device, and why."""

from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec

from camloom.devices import INSTALL_CUDA, Device, choose_device
from camloom.engine.backend import Backend
from camloom.errors import ArgumentError, suggest

BACKENDS = {"onnxruntime": "OnnxRuntime", "torch": "Torch"}


def candidates(backend: str, device: str) -> Iterator[tuple[str, Device]]:
    """What to try, best first. Only a choice that was left to `auto` ever varies."""
    if backend != "auto" and backend not in BACKENDS:
        raise ArgumentError(f"backend is {backend!r}; {suggest(str(backend), ['auto', *BACKENDS])}")
    chosen = choose_device(device)
    if chosen.gpu is not None:
        for name in ("torch", "onnxruntime") if backend == "auto" else (backend,):
            yield name, chosen
    if chosen.gpu is None or device == "auto":
        yield "onnxruntime" if backend == "auto" else backend, chosen if chosen.gpu is None else Device(None, "")


def problem(name: str, device: Device) -> str | None:
    """Why a back end cannot be had on a device, or None."""
    if find_spec(name) is None:
        return f"{name} is not installed; {'pip install torch' if device.gpu is None else INSTALL_CUDA}"
    return import_module(f"camloom.engine.{name}").problem(device.gpu)


def backend_class(name: str) -> type[Backend]:
    return getattr(import_module(f"camloom.engine.{name}"), BACKENDS[name])
