"""The user's library and TensorRT's headers, and compiling the harness against those."""

import hashlib
import mmap
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from camloom.errors import ArgumentError, DeviceError, OutputError, one_line
from camloom.files import cache_dir, written_whole

HARNESS, NO_GPU, EMPTY = "harness", "libcamloom_no_gpu.so", "libempty.so"
_SOURCES = Path(__file__).parent / "harness"
_HEADER = "NvInferRuntime.h"
_COMPILE_S = 300


@dataclass(frozen=True)
class PluginLibrary:
    path: Path
    version: tuple[int, int]  # of the headers
    programs: Path  # the folder that holds HARNESS, NO_GPU and EMPTY
    wants_handles: bool  # it may count on the cuDNN and cuBLAS handles that TensorRT 8 gives


def open_library(name: str | os.PathLike[str], include: Sequence[str | os.PathLike[str]]) -> PluginLibrary:
    path = Path(name)
    folders = [Path(each) for each in include]
    headers = _find_headers(folders)
    version = _version(headers)
    try:
        with path.open("rb") as file:
            if file.read(4) != b"\x7fELF":
                raise ArgumentError(f'"{path}" is not a Linux shared library; compile the plugin with nvcc -shared')
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as binary:
                built_for = _built_for(binary)
                handles = version[0] < 10 and any(binary.find(x) >= 0 for x in (b"libcublas.so", b"libcudnn.so"))
    except OSError as error:
        raise ArgumentError(f'the plugin "{path}" cannot be read: {one_line(error)}; check the path') from None
    if built_for and version[0] not in built_for:
        which = built_for[0] if len(built_for) == 1 else f"{built_for[0]} or {'later' if 10 in built_for else 9}"
        raise ArgumentError(
            f'"{path}" was compiled for TensorRT {which}, but the headers in "{headers}" are those of '
            f"{version[0]}.{version[1]}; give --include the headers that it was compiled with"
        )
    return PluginLibrary(path.resolve(), version, _compiled(headers, folders), handles)


def _find_headers(folders: list[Path]) -> Path:
    for folder in folders:
        if not folder.is_dir():
            raise ArgumentError(f'--include "{folder}" is not a folder; name the one that holds {_HEADER}')
    usual = [Path(f"/usr/include/{platform.machine()}-linux-gnu"), Path("/usr/include")]
    for folder in [*folders, *(each / "include" for each in folders), *usual]:
        if (folder / _HEADER).is_file():
            return folder
    raise ArgumentError(f"TensorRT's headers were not found; give --include the folder that holds {_HEADER}")


def _version(headers: Path) -> tuple[int, int]:
    path = headers / "NvInferVersion.h"
    text = path.read_text(errors="replace") if path.is_file() else ""
    major, minor = (
        re.search(rf"#define (?:NV_TENSORRT_{part}|TRT_{part}_ENTERPRISE) +(\d+)", text) for part in ("MAJOR", "MINOR")
    )
    if not (major and minor) or int(major[1]) < 8:
        raise ArgumentError(f'"{path}" does not state a version of TensorRT from 8 on; give --include such headers')
    return int(major[1]), int(minor[1])


def _built_for(binary: mmap.mmap) -> range | None:
    """TensorRT's major versions that fit. With another's headers, each call would reach the wrong method."""
    if linked := re.search(rb"\0libnvinfer\.so\.(\d+)\0", binary[: 1 << 24]):
        return range(int(linked[1]), int(linked[1]) + 1)
    if binary.find(b"N8nvinfer119IVersionedInterfaceE") >= 0:  # the names of base classes
        return range(10, 100)
    return range(8, 10) if binary.find(b"N8nvinfer114IPluginCreatorE") >= 0 else None


def _compiled(headers: Path, folders: list[Path]) -> Path:
    compiler = shlex.split(os.environ.get("CXX", "")) or [shutil.which("g++") or "c++"]
    if not shutil.which(compiler[0]):
        raise DeviceError(
            f"checking a plugin needs a C++ compiler, and {compiler[0]} is missing; install g++, or set CXX"
        )
    digest = hashlib.sha256(repr((compiler, platform.machine(), platform.libc_ver())).encode())
    for path in [*sorted(_SOURCES.glob("*.*")), *sorted(headers.glob("NvInfer*.h"))]:
        digest.update(path.read_bytes())
    folder = cache_dir() / "plugin-harness" / digest.hexdigest()[:24]
    includes = [f"-I{each}" for each in (_SOURCES, headers, *folders)]
    recipes = {
        EMPTY: ["-shared", "-x", "c++", os.devnull],
        NO_GPU: ["-shared", str(_SOURCES / "no_gpu.cpp"), "-ldl"],
        HARNESS: ["-pie", "-rdynamic", *includes, str(_SOURCES / "main.cpp"), "-ldl", "-pthread"],
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, arguments in recipes.items():
            if not (folder / name).exists():
                with written_whole(folder / name) as partial:
                    _compile([*compiler, "-std=c++17", "-w", "-fPIC", *arguments, "-o", str(partial)], headers)
    except OSError as error:
        raise OutputError(f'"{folder}" cannot be written: {one_line(error)}; set CAMLOOM_CACHE to another') from None
    return folder


def _compile(command: list[str], headers: Path) -> None:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_COMPILE_S)
    except subprocess.TimeoutExpired:
        raise DeviceError(f"{command[0]} had not compiled camloom's harness after {_COMPILE_S} s") from None
    if done.returncode:
        first = next((line for line in done.stderr.splitlines() if "error" in line), done.stderr.strip())
        raise DeviceError(f'camloom\'s harness does not compile against the headers in "{headers}": {first[:300]}')


def runtime_folders() -> list[Path]:
    """Where CUDA's runtime may be, for a plugin that needs one which the loader does not find."""
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), *sorted(Path("/usr/local").glob("cuda*"))]
    wheels = [folder for entry in sys.path for folder in Path(entry).glob("nvidia/*/lib")]
    return [Path(home, "lib64") for home in homes if home] + wheels
