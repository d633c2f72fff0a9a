"""The command that adds a package or an extra to the environment that camloom runs in.

camloom is on no package index, so a command never names it. It names the packages of the extra instead.
"""

import ctypes
import shlex
import shutil
import sys
from importlib.util import find_spec

# As in pyproject.toml. camloom's own metadata is absent on PYTHONPATH, and may be old in an editable install.
REQUIREMENTS = {
    "cuda": ["cupy-cuda13x>=14", "torch>=2.11"],
    "cuda12": ["cupy-cuda12x>=14", "torch>=2.10.0,<2.11"],
    "tensorrt": ["cupy-cuda13x>=14", "nvidia-cuda-nvrtc>=13,<14", "nvidia-cuda-runtime>=13,<14", "tensorrt>=10.3"],
    "tensorrt-cuda12": [
        "cupy-cuda12x>=14",
        "nvidia-cuda-nvrtc-cu12>=12.8",
        "nvidia-cuda-runtime-cu12>=12.8",
        "tensorrt-cu12>=10.3",
    ],
    "torch": ["torch>=2.10"],
    "eval": ["pycocotools>=2.0.10", "trackeval>=1.3"],
    "mqtt": ["paho-mqtt>=2.1"],
    "ray": ["ray>=2.61"],
    "serve": ["aiohttp>=3.10"],
}
FOR_CUDA_12 = {"cuda": "cuda12", "tensorrt": "tensorrt-cuda12"}


def driver_level() -> int:
    """The newest CUDA that the NVIDIA driver serves, as in 12040 for 12.4. It is 0 without a driver."""
    level = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.pointer(level))
    except OSError:
        return 0
    return level.value


def for_this_driver(extra: str) -> str:
    """The extra itself, or its twin for CUDA 12 where the driver cannot run CUDA 13."""
    return FOR_CUDA_12[extra] if extra in FOR_CUDA_12 and 0 < driver_level() < 13000 else extra


def install_command(*arguments: str) -> str:
    if not find_spec("pip") and shutil.which("uv"):  # an environment that uv makes has no pip
        return shlex.join(["uv", "pip", "install", "--python", sys.executable, *arguments])
    return shlex.join([sys.executable, "-m", "pip", "install", *arguments])


def extra_advice(extra: str) -> str:
    """The end of a message about a package that this extra would bring."""
    extra = for_this_driver(extra)
    return f"install camloom's {extra} extra: {install_command(*REQUIREMENTS[extra])}"
