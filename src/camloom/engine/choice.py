"""Which back end runs a model on which device, and why."""

from collections.abc import Iterator

import msgspec

from camloom.devices import Device, choose_device
from camloom.engine.backends.base import Backend, Capability
from camloom.engine.backends.onnxruntime import OnnxRuntime
from camloom.engine.backends.tensorrt.backend import TensorRT
from camloom.engine.backends.torch.backend import Torch
from camloom.engine.profile import BatchProfile
from camloom.errors import ArgumentError, quoted, suggest
from camloom.runtime import checks

# Every back end is registered here. `auto` tries them in this order.
BACKENDS: dict[str, type[Backend]] = {each.name: each for each in (Torch, OnnxRuntime, TensorRT)}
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
        for name in names_with(Capability.AUTO_ON_GPU) if backend == "auto" else [backend]:
            yield name, chosen
    if chosen.gpu is None or (device == "auto" and backend in ("auto", *names_with(Capability.CPU))):
        for name in names_with(Capability.AUTO_ON_CPU) if backend == "auto" else [backend]:
            yield name, chosen if chosen.gpu is None else Device(None, "")


def names_with(capability: Capability) -> list[str]:
    """The back ends that can do this, installed or not."""
    return [name for name, backend in BACKENDS.items() if capability in backend.capabilities]


def problem(name: str, device: Device) -> str | None:
    """Why a back end cannot be had on a device, or None."""
    backend = BACKENDS[name]
    if not backend.is_installed():
        return f"{name} is not installed; {backend.install_advice(device.gpu)}"
    return backend.problem(device.gpu)
