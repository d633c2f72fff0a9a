"""Which back end runs a model on which device, and why."""

from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import msgspec

from camloom.devices import Device, choose_device
from camloom.engine.backends.base import Backend
from camloom.engine.profile import BatchProfile
from camloom.errors import ArgumentError, quoted, suggest
from camloom.installing import extra_advice, install_command
from camloom.runtime import checks

BACKENDS = {"onnxruntime": "OnnxRuntime", "torch": "Torch", "tensorrt": "TensorRT"}
PRECISIONS = ("auto", "fp32", "fp16")


class Choices(msgspec.Struct, frozen=True):
    """What was asked for, as an engine file keeps it: `auto` is settled again on each machine."""

    batch: BatchProfile
    backend: str = "auto"
    device: str = "auto"
    precision: str = "auto"
    compile: bool = True

    def __post_init__(self) -> None:
        BatchProfile.of(tuple(self.batch))
        checks.choice("backend", self.backend, ["auto", *BACKENDS])
        checks.choice("precision", self.precision, PRECISIONS)


def candidates(backend: str, device: str) -> Iterator[tuple[str, Device]]:
    """What to try, best first. Only a choice that was left to `auto` ever varies."""
    if backend != "auto" and backend not in BACKENDS:
        raise ArgumentError(f"backend is {quoted(backend)}; {suggest(str(backend), ['auto', *BACKENDS])}")
    chosen = choose_device(device)
    if chosen.gpu is not None:
        for name in ("torch", "onnxruntime") if backend == "auto" else (backend,):
            yield name, chosen
    if chosen.gpu is None or (device == "auto" and backend != "tensorrt"):
        yield "onnxruntime" if backend == "auto" else backend, chosen if chosen.gpu is None else Device(None, "")


def has_tensorrt() -> bool:
    return bool(find_spec("tensorrt") or find_spec("tensorrt_rtx"))


def problem(name: str, device: Device) -> str | None:
    """Why a back end cannot be had on a device, or None."""
    if name == "tensorrt" and not has_tensorrt():
        return f"tensorrt is not installed; {extra_advice('tensorrt')}"
    if name != "tensorrt" and find_spec(name) is None:
        advice = extra_advice("torch" if device.gpu is None else "cuda") if name == "torch" else install_command(name)
        return f"{name} is not installed; {advice}"
    return _module(name).problem(device.gpu)


def backend_class(name: str) -> type[Backend]:
    return getattr(_module(name), BACKENDS[name])


def _module(name: str) -> Any:
    return import_module(f"camloom.engine.backends.{name}" + ".backend" * (name == "torch"))
