"""TensorRT's Python package, with the one logger that a process may have, and the reasons for its failures."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from camloom.engine.backends.base import GpuMemoryError
from camloom.errors import CamloomError, DeviceError, ModelError, one_line
from camloom.installing import extra_advice

log = logging.getLogger("camloom.tensorrt")
MODULES = ("tensorrt", "tensorrt_rtx")
_OLDEST = 10
_LOADING = threading.Lock()


class Library:
    """TensorRT reports a failure as None or False, and tells the reason only to its logger, so that keeps it."""

    def __init__(self, trt: Any, is_rtx: bool) -> None:
        self.trt, self.is_rtx = trt, is_rtx
        self._name = f"{'TensorRT-RTX' if is_rtx else 'TensorRT'} {trt.__version__}"
        if not is_rtx and int(trt.__version__.partition(".")[0]) < _OLDEST:
            raise DeviceError(f"{self} is too old; the tensorrt back end needs {_OLDEST} or later")
        # Under NumPy 2, the bindings of TensorRT 10.3 give a plugin the first byte of a field, repeated.
        probe = b"ab"
        self.has_plugins = not is_rtx and trt.PluginField("", probe, trt.PluginFieldType.CHAR).data.tobytes() == probe
        self._thread = threading.local()
        self.logger = _logger(trt, self)
        trt.init_libnvinfer_plugins(self.logger, "")

    def __str__(self) -> str:
        return self._name

    def note(self, cause: str | Exception) -> None:
        """Keep the first cause only, since the later ones follow from it."""
        if getattr(self._thread, "cause", None) is None:
            self._thread.cause = cause

    def forget(self) -> None:
        self._thread.cause = None

    def failure(self, what: str, advice: str) -> CamloomError:
        """The error for a call on this thread that has failed since `forget`."""
        cause = getattr(self._thread, "cause", None) or "it gives no reason"
        self.forget()
        if isinstance(cause, CamloomError):
            return cause
        if isinstance(cause, MemoryError) or "outofmemory" in str(cause).lower().replace(" ", ""):
            return GpuMemoryError(f"{self} {what}: the GPU is out of memory; use a smaller batch")
        return ModelError(f"{self} {what}: {one_line(Exception(cause))}; {advice}")

    @contextmanager
    def callback(self) -> Iterator[None]:
        """Around our own code that TensorRT calls, since the bindings only print its exceptions."""
        try:
            yield
        except Exception as error:
            self.note(error)
            raise

    def start(self, kind: Any) -> Any:
        """A Builder or a Runtime."""
        self.forget()
        try:
            return kind(self.logger)
        except TypeError:  # as the bindings report a null pointer
            raise DeviceError(str(self.failure("does not start", "check the GPU and its driver"))) from None

    def dtype(self, kind: Any) -> np.dtype[Any]:
        try:
            return np.dtype(self.trt.nptype(kind))
        except TypeError:
            raise ModelError(f"the plan takes or gives {kind}, which NumPy lacks; cast it in the model") from None

    def data_type(self, dtype: np.dtype[Any]) -> Any:
        return getattr(self.trt, dtype.name)


def _logger(trt: Any, library: Library) -> Any:
    class Logger(trt.ILogger):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.ERROR):
                library.note(message)
            # Its errors reach the user as exceptions, and most of its warnings ask nothing of them.
            log.log(logging.INFO if int(severity) <= int(trt.ILogger.WARNING) else logging.DEBUG, "%s", message)

    return Logger()


def load() -> Library:
    """TensorRT, or else TensorRT-RTX. Their bindings define the same types, so a process can have only one."""
    with _LOADING:
        return _load()


@cache
def _load() -> Library:
    for name in filter(find_spec, MODULES):
        try:
            return Library(import_module(name), name == "tensorrt_rtx")
        except (ImportError, OSError) as error:
            raise DeviceError(f"{name} cannot be imported: {one_line(error)}; install it again") from None
    raise DeviceError(f"tensorrt is not installed; {extra_advice('tensorrt')}")
