"""Vision models on hundreds of cameras from one GPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from camloom.errors import CamloomError

if TYPE_CHECKING:
    from camloom import ops
    from camloom.engine import Engine
    from camloom.graph import make_dynamic
    from camloom.pipeline import Detection, Frame, Pipeline

__version__ = "0.1.0"
__all__ = ["CamloomError", "Detection", "Engine", "Frame", "Pipeline", "make_dynamic", "ops"]

# Loaded on first use, so that `import camloom` costs no NumPy, ONNX or PyAV.
_HOMES = {
    "Detection": "pipeline",
    "Engine": "engine",
    "Frame": "pipeline",
    "Pipeline": "pipeline",
    "make_dynamic": "graph",
}


def __getattr__(name: str) -> Any:
    if name == "ops":
        return import_module("camloom.ops")
    if name in _HOMES:
        return getattr(import_module(f"camloom.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'camloom' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
