"""The command that adds a package or an extra to the environment that camloom runs in.

camloom is on no package index, so a command never names it. It names the packages of the extra instead.
"""

import shlex
import shutil
import sys
from importlib.util import find_spec

# As in pyproject.toml. camloom's own metadata is absent on PYTHONPATH, and may be old in an editable install.
REQUIREMENTS = {
    "cuda": ["cupy-cuda13x>=14", "torch>=2.11"],
    "tensorrt": ["cupy-cuda13x>=14", "nvidia-cuda-nvrtc>=13,<14", "nvidia-cuda-runtime>=13,<14", "tensorrt>=10.3"],
    "torch": ["torch>=2.11"],
    "mqtt": ["paho-mqtt>=2.1"],
    "ray": ["ray>=2.61"],
    "serve": ["aiohttp>=3.10"],
}


def install_command(*arguments: str) -> str:
    if not find_spec("pip") and shutil.which("uv"):  # an environment that uv makes has no pip
        return shlex.join(["uv", "pip", "install", "--python", sys.executable, *arguments])
    return shlex.join([sys.executable, "-m", "pip", "install", *arguments])


def extra_advice(extra: str) -> str:
    """The end of a message about a package that this extra would bring."""
    return f"install camloom's {extra} extra: {install_command(*REQUIREMENTS[extra])}"
