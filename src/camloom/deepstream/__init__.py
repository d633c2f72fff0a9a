"""For pipelines that stay on DeepStream or GStreamer."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from camloom.deepstream.probe import Probe

__all__ = ["Probe"]


def __getattr__(name: str) -> Any:
    """Loaded on first use, so that GStreamer's scan of its plugins costs no Numba or ONNX."""
    if name == "Probe":
        from camloom.deepstream.probe import Probe

        return Probe
    raise AttributeError(f"module 'camloom.deepstream' has no attribute {name!r}")
