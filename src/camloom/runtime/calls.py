"""Several calls of the CUDA driver for one release of the GIL.

Each call through CuPy or PyTorch gives the GIL up, and getting it back from busy decode threads takes a millisecond.
A batch's eight launches then take longer than its kernels.
"""

import ctypes
import threading
from array import array
from functools import cache
from typing import Any

from camloom.errors import DeviceError

_WORDS = 12  # a function, and the arguments of cuLaunchKernel, which has the most
_THREAD = threading.local()


class Calls:
    """Made when the `with` block ends, in order. Within it, this thread's `Kernel.launch`es are added too.

    So nothing else that queues GPU work belongs in the block. The device must be current.
    """

    def __init__(self) -> None:
        self._words = array("q")
        self._held: list[Any] = []

    def add(self, function: str, *arguments: int, holding: Any = None) -> None:
        """`holding` is kept alive until the call has been made."""
        self._words.extend((_address(function), *arguments, *[0] * (_WORDS - 1 - len(arguments))))
        self._held.append(holding)

    def __enter__(self) -> "Calls":
        _THREAD.calls = self
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        _THREAD.calls = None
        if failure is None and (code := _maker()(*self._words.buffer_info())):
            name = ctypes.c_char_p()
            _driver().cuGetErrorName(code, ctypes.byref(name))
            raise DeviceError(f"the GPU refuses work: {(name.value or b'?').decode()}; restart the process")


def collecting() -> Calls | None:
    return getattr(_THREAD, "calls", None)


@cache
def _driver() -> Any:
    return ctypes.CDLL("libcuda.so.1")


@cache
def _address(function: str) -> int:
    return ctypes.cast(getattr(_driver(), function), ctypes.c_void_p).value or 0


@cache
def _maker() -> Any:
    """Numba is loaded only now, since the operators alone do not need it on a GPU."""
    from camloom.runtime.native import make_calls

    return make_calls
