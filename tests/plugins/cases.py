"""Compiling the tests' plugins, and checking faulty.cu with one of its faults."""

import fcntl
import functools
import hashlib
import re
import subprocess
from pathlib import Path

import numpy as np

from camloom.diagnose.plugin import check_plugin
from camloom.files import cache_dir
from camloom.layers import Layer
from tests import needs

HERE = Path(__file__).parent
VERSIONS = ("8.6", "10.16", "11.1")
OLDER = ("V2", "V2Ext", "V2IOExt", "V2DynamicExt")
DYNAMIC = ("V2DynamicExt", "V3")
ALL = (*OLDER, "V3")
FAULTS = re.findall(r"k(\w+)", re.search(r"enum Fault \{.*?\n(.*?)\}", (HERE / "faulty.cu").read_text(), re.DOTALL)[1])


def reference(x: np.ndarray, *, slope: np.ndarray, gain: float) -> np.ndarray:
    return gain * np.where(x > 0, x, x * slope.reshape(-1, 1, 1))


PRELU = Layer(reference)


def headers(version):
    return needs.data(f"tensorrt/{version}")


def interfaces(version, among=ALL):
    return [name for name in among if name != "V3" or version != "8.6"]


@functools.cache
def toolkit():
    """CUDA's include folder, as nvcc itself finds it."""
    steps = subprocess.run([needs.program("nvcc"), "--dryrun", "-c", "x.cu"], capture_output=True, text=True).stderr
    return Path(re.search(r'INCLUDES="-I(.*?)"', steps)[1]).resolve()


def compiled(name, *command):
    """Once for each content, among all the tests' processes."""
    sources = [*HERE.glob("*.h"), *(each for each in command if isinstance(each, Path))]
    digest = hashlib.sha256(b"".join([str(command).encode(), *map(Path.read_bytes, sources)])).hexdigest()[:16]
    path = cache_dir() / "test-plugins" / digest / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with (path.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            done = subprocess.run([needs.program(command[0]), *command[1:], "-o", path], capture_output=True, text=True)
            assert done.returncode == 0, done.stderr[-3000:]
    return path


def with_gcc(name, source, *more):
    return compiled(
        name, "g++", "-std=c++17", "-w", "-shared", "-fPIC", f"-I{toolkit()}", "-x", "c++", source, "-x", "none", *more
    )


def with_nvcc(source, version, *more, architecture="sm_75"):
    if architecture == "native":
        architecture = f"sm_{needs.module('cupy').cuda.Device().compute_capability}"
    flags = [
        "-std=c++17",
        "-w",
        "-shared",
        "-Xcompiler",
        "-fPIC",
        f"-arch={architecture}",
        f"-L{toolkit().parent / 'lib'}",
    ]
    return compiled("libplugin.so", "nvcc", *flags, f"-I{headers(version)}", source, *more)


def driver():
    return with_gcc("libcuda.so.1", HERE / "driver.cpp", "-Wl,-soname,libcuda.so.1")


@functools.cache
def for_the_host(version):
    return with_gcc("libfaulty.so", HERE / "faulty.cu", f"-I{headers(version)}", driver())


def check(library, version, interface, fault, **options):
    random = np.random.default_rng(0)
    x, slope = random.standard_normal((2, 4, 5, 3), np.float32), random.standard_normal(4, np.float32)
    keywords = {"slope": slope, "gain": 1.5, "fault": FAULTS.index(fault)}
    return check_plugin(library, PRELU, [x], keywords, [headers(version)], interface, **options)


def named(report):
    return [(finding.kind, finding.where) for finding in report.findings]
