"""What this machine has for camloom, what it lacks, and the command that adds it.

Any package may be broken, so each is imported only inside a check, and the checks run in a child process.
"""

import ctypes
import os
import platform
import re
import resource
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from camloom.devices import choose_device, cpu_count, cuda_problem
from camloom.errors import CamloomError, DeviceError
from camloom.files import cache_dir
from camloom.installing import FOR_CUDA_12, REQUIREMENTS, driver_level, extra_advice, for_this_driver, install_command
from camloom.isolation import Failure, isolated
from camloom.version import __version__
from camloom.video import descriptors

# Each package with its lowest version, as in pyproject.toml.
BASE = {
    "numpy": "1.26",
    "av": "17.1",
    "cloudpickle": "3",
    "msgspec": "0.19",
    "numba": "0.60",
    "onnx": "1.17",
    "onnxruntime": "1.20",
    "pillow": "10.1",
    "psutil": "5.9",
    "pyyaml": "6",
    "rich": "13",
    "typer": "0.18",
    "webencodings": "0.5.1",
}
# NVIDIA's libraries have nothing to import, and a row of their own.
EXTRAS = {
    extra: dict(line.split(">=") for line in lines if not line.startswith("nvidia-"))
    for extra, lines in REQUIREMENTS.items()
}
_MODULES = {
    "cupy-cuda12x": "cupy",
    "cupy-cuda13x": "cupy",
    "tensorrt-cu12": "tensorrt",
    "paho-mqtt": "paho.mqtt",
    "pillow": "PIL.Image",
    "pyyaml": "yaml",
}
_OLDEST_CUDA, _TURING = 12, 75
_MAJOR, _MINOR = 75, 76  # the driver's attributes for the compute capability
_TIMEOUT_S = 60
OK, MISSING, PROBLEM = "ok", "missing", "PROBLEM"


class Row(NamedTuple):
    state: str
    text: str
    advice: str = ""


Check = Callable[[], Row | None]  # None where an earlier row has said it all


def _numbers(version: str) -> list[int]:
    return [int(x) for x in re.findall(r"\d+", version)[:3]]


def _is_present(package: str) -> bool:
    return find_spec(_MODULES.get(package, package).partition(".")[0]) is not None


def package(name: str, floor: str) -> Row:
    command = install_command(f"{name}>={floor}")
    if not _is_present(name):
        return Row(MISSING, "not installed", command)
    module = import_module(_MODULES.get(name, name))
    version = str(getattr(module, "__version__", None) or metadata.version(name))
    if _numbers(version) < _numbers(floor):
        return Row(PROBLEM, f"{version} is older than {floor}", command)
    return Row(OK, version)


def extra(name: str) -> Row:
    rows = {x: package(x, floor) for x, floor in EXTRAS[name].items()}
    worst = next(state for state in (PROBLEM, MISSING, OK) if any(row.state == state for row in rows.values()))
    text = ", ".join(f"no {x}" if row.state == MISSING else f"{x} {row.text}" for x, row in rows.items())
    if name == "ray" and worst == MISSING and sys.version_info < (3, 11):
        return Row(worst, text, "Ray needs Python 3.11 or later")
    return Row(worst, text, "" if worst == OK else extra_advice(name))


def _libcuda() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def driver() -> Row:
    """From the driver's own libraries, which answer without CuPy and without nvidia-smi."""
    if not _libcuda():
        advice = (
            f"for an NVIDIA card, install a driver for CUDA {_OLDEST_CUDA} or later; start a container with --gpus all"
        )
        return Row(MISSING, "libcuda.so.1 does not load", advice)
    level, release = driver_level(), ctypes.create_string_buffer(b"unknown release", 96)
    with suppress(OSError):
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        if nvml.nvmlInit_v2() == 0:
            nvml.nvmlSystemGetDriverVersion(release, len(release))
    text = f"{release.value.decode()}, for CUDA {level // 1000}.{level % 1000 // 10}"
    if level // 1000 < _OLDEST_CUDA:
        advice = f"install a driver for CUDA {_OLDEST_CUDA} or later; the probe of camloom export-probe needs none"
        return Row(PROBLEM, text, advice)
    return Row(OK, text)


def cards() -> Row | None:
    if not (cuda := _libcuda()):
        return None
    count, device, major, minor = (ctypes.c_int() for _ in range(4))
    if code := cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.pointer(count)):
        return Row(PROBLEM, f"CUDA does not start (error {code})", "check nvidia-smi and CUDA_VISIBLE_DEVICES")
    lines, is_old = [], False
    for index in range(count.value):
        name = ctypes.create_string_buffer(256)
        cuda.cuDeviceGet(ctypes.pointer(device), index)
        cuda.cuDeviceGetName(name, len(name), device)
        cuda.cuDeviceGetAttribute(ctypes.pointer(major), _MAJOR, device)
        cuda.cuDeviceGetAttribute(ctypes.pointer(minor), _MINOR, device)
        lines.append(f"cuda:{index} {name.value.decode()}, compute capability {major.value}.{minor.value}")
        is_old |= major.value * 10 + minor.value < _TURING
    return Row(PROBLEM if is_old else OK, "\n".join(lines), "use a Turing card (7.5) or later" if is_old else "")


def nvrtc() -> Row | None:
    if not _is_present("cupy"):
        return Row(MISSING, "no CuPy", extra_advice("cuda")) if _libcuda() else None
    import cupy
    from cuda.pathfinder import find_nvidia_header_directory

    from camloom.runtime.cuda import compile_source

    built_for = cupy.cuda.driver.get_build_version() // 1000
    ending = "-cu12" if built_for == 12 else f"=={built_for}.*"
    command = install_command(*(f"nvidia-cuda-{part}{ending}" for part in ("nvrtc", "runtime")))
    try:
        text = "CuPy {}, NVRTC {}.{}".format(cupy.__version__, *cupy.cuda.nvrtc.getVersion())
    except (OSError, RuntimeError):
        return Row(MISSING, "CuPy does not find NVRTC", command)
    compile_source("__global__ void empty() {}", "an empty kernel", str(_TURING))
    if not find_nvidia_header_directory("cudart"):
        return Row(MISSING, f"{text}, but no CUDA headers for CuPy's own kernels", command)
    if _libcuda() and (problem := cuda_problem(0)):
        return Row(PROBLEM, text, problem)
    return Row(OK, text)


def pytorch() -> Row | None:
    if not _is_present("torch"):
        return Row(MISSING, "not installed", extra_advice("cuda")) if _libcuda() else None
    import torch

    wanted = "torch" if for_this_driver("cuda") == "cuda" else REQUIREMENTS["cuda12"][-1]
    command = install_command("--upgrade", "--force-reinstall", wanted)  # the extra would keep the build that is there
    if not torch.version.cuda:
        return Row(MISSING, f"{torch.__version__} is built without CUDA", command)
    text = f"{torch.__version__}, built for CUDA {torch.version.cuda}"
    if _libcuda() and not torch.cuda.is_available():
        return Row(PROBLEM, f"{text}, cannot use this GPU", "install a build of it that fits the driver")
    return Row(OK, text)


def triton() -> Row | None:
    """It builds a Python extension for each launcher. Without it a model runs, but is not compiled."""
    has_triton = _is_present("triton")
    if not has_triton and not _libcuda():
        return None
    named = os.environ.get("CC")
    compiler = shutil.which(named) if named else shutil.which("gcc") or shutil.which("clang")
    if not compiler:
        return Row(MISSING, f"no C compiler{f' {named}, which CC names' if named else ''}", "apt install gcc")
    if not Path(sysconfig.get_config_var("INCLUDEPY"), "Python.h").exists():
        return Row(MISSING, "no Python.h for its C compiler", f"apt install python{sysconfig.get_python_version()}-dev")
    if not has_triton:
        return Row(MISSING, f"not installed; its C compiler is {compiler}", "it comes with a CUDA build of PyTorch")
    return Row(OK, f"{import_module('triton').__version__}, with {compiler}")


def nvdec() -> Row | None:
    if not _libcuda():
        return None
    if not _is_present("cupy"):
        return Row(MISSING, "no CuPy to hold its frames", extra_advice("cuda"))
    from camloom.video.decode.nvdec.driver import load

    try:
        load()
    except DeviceError as error:
        given = os.environ.get("NVIDIA_DRIVER_CAPABILITIES")
        if given is None or {"video", "all"} & set(given.split(",")):
            return Row(MISSING, str(error), "on a host, install the driver's libnvcuvid package")
        wanted = f"{given or 'compute,utility'},video"
        return Row(MISSING, str(error), f"start the container with -e NVIDIA_DRIVER_CAPABILITIES={wanted}")
    return Row(OK, "libnvcuvid.so.1 loads")


def providers() -> Row:
    import onnxruntime

    return Row(OK, ", ".join(x.removesuffix("ExecutionProvider") for x in onnxruntime.get_available_providers()))


def tensorrt() -> Row:
    from camloom.engine.backends.tensorrt import library
    from camloom.engine.backends.tensorrt.backend import TensorRT

    if not TensorRT.is_installed():
        return Row(MISSING, "not installed", extra_advice("tensorrt"))
    device = choose_device("auto")
    if device.gpu is not None and (problem := TensorRT.problem(device.gpu)):
        return Row(PROBLEM, problem)
    return Row(OK, f"{library.load()}{', but there is no GPU to run it' if device.gpu is None else ''}")


def gstreamer() -> Row:
    from camloom.deepstream.gst.environment import variables

    kept = dict(os.environ)
    with tempfile.TemporaryDirectory() as folder:
        # Nothing stays in the cache, and no scan of the plugins takes time or alters the user's registry.
        os.environ.update(CAMLOOM_CACHE=folder, GST_REGISTRY=f"{folder}/registry.bin", GST_REGISTRY_DISABLE="yes")
        try:
            variables(os.environ)
            return Row(OK, import_module("camloom.deepstream.gst.bindings").Gst.version_string())
        except CamloomError as error:
            text, _, advice = str(error).rpartition("; ")
            return Row(MISSING, text, advice)
        finally:
            os.environ.clear()
            os.environ.update(kept)


def pyds() -> Row | None:
    if not _is_present("pyds"):
        return None
    from camloom.deepstream.pyds_binding import numpy_problem

    module = import_module("pyds")
    if problem := numpy_problem(module):
        return Row(PROBLEM, problem.partition("; ")[0], install_command("numpy<2"))
    return Row(OK, str(getattr(module, "__version__", "installed")))


def cache() -> Row:
    folder = cache_dir().absolute()
    nearest = next(x for x in (folder, *folder.parents) if os.path.lexists(x))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        return Row(PROBLEM, f"{folder} cannot be written", "set CAMLOOM_CACHE to another folder")
    return Row(OK, f"{folder}, with {shutil.disk_usage(nearest).free / (1 << 30):.1f} GiB free")


def open_files() -> Row:
    descriptors.raise_limit()
    limit, wanted = resource.getrlimit(resource.RLIMIT_NOFILE)[0], descriptors.WANTED
    if 0 <= limit < wanted:
        advice = f"for hundreds of cameras, raise the hard limit: LimitNOFILE={wanted}, or --ulimit nofile={wanted}"
        return Row(PROBLEM, f"at most {limit:,}", advice)
    return Row(OK, "no limit" if limit < 0 else f"up to {limit:,}")


def auto() -> Row:
    from camloom.engine import choice

    reasons: list[str] = []
    for name, device in choice.candidates("auto", "auto"):
        if not (problem := choice.problem(name, device)):
            decoder = None if device.gpu is None else nvdec()
            decoding = "with NVDEC" if decoder and decoder.state == OK else "in software"
            return Row(OK, "\n".join([f"{name} on {device}, decoding {decoding}", *(reasons or [device.reason])]))
        reasons.append(f"not {name} on {device}: {problem}")
    return Row(PROBLEM, "\n".join(reasons))


def checks() -> dict[str, dict[str, Check]]:
    machine = f"{platform.python_version()} at {sys.executable}, on {platform.machine()} with {cpu_count()} cores"
    extras = [for_this_driver(name) for name in EXTRAS if name not in FOR_CUDA_12.values()]
    runtimes = {"ONNX Runtime": providers, "TensorRT": tensorrt, "GStreamer": gstreamer, "pyds": pyds}
    return {
        "Base": {"Python": lambda: Row(OK, machine), **{name: partial(package, name, BASE[name]) for name in BASE}},
        "Extras": {name: partial(extra, name) for name in extras},
        "GPU": {"driver": driver, "cards": cards, "NVRTC": nvrtc, "PyTorch": pytorch, "Triton": triton, "NVDEC": nvdec},
        "Runtimes": runtimes,
        "Machine": {"cache": cache, "open files": open_files, "auto": auto},
    }


def main() -> int:
    """Print each row as it comes. The exit status is 1 only if the base is broken."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime would report its start to its makers
    print(f"camloom {__version__} in {Path(__file__).parents[1]}", flush=True)
    listed = [(section, name, check) for section, named in checks().items() for name, check in named.items()]
    heading, broken = "", []
    for row, (section, name, _) in zip(isolated([x[2] for x in listed], _TIMEOUT_S), listed, strict=True):
        if isinstance(row, Failure):
            packages = {"Base": [name], "Extras": list(EXTRAS.get(name, ()))}.get(section)
            row = Row(PROBLEM, row.cause, install_command("--force-reinstall", *packages) if packages else "")
        if row is None:
            continue
        if section != heading:
            print(f"\n{(heading := section)}")
        if section == "Base" and row.state != OK:
            broken.append(name)
        lines = [*row.text.splitlines(), *([f"-> {row.advice}"] if row.advice else [])]
        print(f"  {row.state:8} {name + ' ':13}", ("\n" + " " * 25).join(lines), flush=True)
    print(f"\nThe base is broken: {', '.join(broken)}." if broken else "\nThe base is whole.")
    return 1 if broken else 0


if __name__ == "__main__":
    sys.exit(main())
