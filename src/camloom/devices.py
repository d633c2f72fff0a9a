"""Which processor runs the work, and why."""

import os
import re
from dataclasses import dataclass

from camloom.errors import ArgumentError, DeviceError, one_line
from camloom.installing import extra_advice, for_this_driver

_cpu_limit: int | None = None


@dataclass(frozen=True)
class Device:
    """The CPU (`gpu` is None) or one CUDA device, with the reason for the choice."""

    gpu: int | None
    reason: str = "requested"

    def __str__(self) -> str:
        return "cpu" if self.gpu is None else f"cuda:{self.gpu}"


def cuda_problem(gpu: int) -> str | None:
    """Why this CUDA device cannot be used, or None if it can."""
    try:
        import cupy
    except Exception as error:  # a build for another NumPy or CUDA can raise anything
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            return f"CuPy is not installed; {extra_advice('cuda')}"
        return f"CuPy cannot be imported ({one_line(error, 120)}); see camloom doctor"
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        if for_this_driver("cuda") != "cuda" and cupy.cuda.driver.get_build_version() >= 13000:
            return (
                f"CuPy is built for CUDA 13, which the driver lacks; uninstall cupy-cuda13x and {extra_advice('cuda')}"
            )
        return f"CUDA does not start ({one_line(error).partition(':')[0]}); check nvidia-smi"
    return None if gpu < count else f"this machine has {count} GPU(s), numbered from 0"


def choose_device(name: str) -> Device:
    """Resolve `auto`, `cpu`, `cuda` or `cuda:N`. Only `auto` ever falls back."""
    if name == "cpu":
        return Device(None)
    if name == "auto":
        problem = cuda_problem(0)
        return Device(None, f"no GPU: {problem}") if problem else Device(0, "a GPU is present")
    match = re.fullmatch(r"cuda(?::([0-9]{1,4}))?", str(name))
    if not match:
        raise ArgumentError(f"device is {name!r}; use auto, cpu, cuda or cuda:N")
    gpu = int(match[1] or 0)
    if problem := cuda_problem(gpu):
        raise DeviceError(f"device {name} is not available: {problem}")
    return Device(gpu)


def cpu_count() -> int:
    """The cores that this process may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _cpu_limit or cores)


def limit_cpus(count: int | None) -> None:
    """For a process that has been given a share of the machine, but no cores of its own."""
    global _cpu_limit
    _cpu_limit = count
