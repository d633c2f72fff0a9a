"""Vision models on a thousand cameras from one GPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from camloom.errors import CamloomError
from camloom.version import __version__ as __version__

if TYPE_CHECKING:
    from camloom import layers, ops
    from camloom.diagnose import check
    from camloom.engine import Engine
    from camloom.facade import Pipeline
    from camloom.graph import Network, make_dynamic
    from camloom.layers import Kernel, layer
    from camloom.pipeline.results import Detection, Frame

__all__ = [
    "CamloomError",
    "Detection",
    "Engine",
    "Frame",
    "Kernel",
    "Network",
    "Pipeline",
    "check",
    "layer",
    "layers",
    "make_dynamic",
    "ops",
]

# Loaded on first use, so that `import camloom` costs no NumPy, ONNX or PyAV.
_HOMES = {
    "Detection": "pipeline.results",
    "Engine": "engine",
    "Frame": "pipeline.results",
    "Kernel": "layers",
    "Network": "graph",
    "Pipeline": "facade",
    "check": "diagnose",
    "layer": "layers",
    "make_dynamic": "graph",
}


def __getattr__(name: str) -> Any:
    if name in ("layers", "ops"):
        return import_module(f"camloom.{name}")
    if name in _HOMES:
        return getattr(import_module(f"camloom.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'camloom' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
