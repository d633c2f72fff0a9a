"""A GPU's decoders, stood in for on the host, so that all of the code around them runs without one. It needs g++."""

import ctypes
import itertools
import subprocess
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from camloom.video.decode.nvdec.driver import Driver
from camloom.video.decode.software import keep_on_host


def build(folder: Path) -> Path:
    source, library = Path(__file__).with_name("nvdec.cpp"), folder / "nvdec.so"
    subprocess.run(["g++", "-std=c++17", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
    return library


class StandInGpu:
    """In place of `camloom.video.decode.gpu.DecodingGpu`."""

    upload = staticmethod(keep_on_host)

    def __init__(self, library: Path) -> None:
        self._driver, self._library = Driver(str(library), str(library)), ctypes.CDLL(str(library))
        self._streams = itertools.count(1)

    def variable(self, name: str) -> ctypes.c_int:
        return ctypes.c_int.in_dll(self._library, name)

    def library(self) -> Driver:
        return self._driver

    def new_stream(self) -> Any:
        return SimpleNamespace(ptr=next(self._streams))

    def allocate(self, size: int) -> Any:
        memory = np.zeros(size, np.uint8)
        return SimpleNamespace(ptr=memory.ctypes.data, memory=memory)

    def use(self) -> None:
        pass

    def close(self) -> None:
        pass
