"""An ONNX graph as a `torch.fx` module that `torch.compile` traces whole and a CUDA graph can hold.

`convert` walks the graph, `operators/` holds one short function per operator, and `builder` writes the fx nodes.
"""

from camloom.engine.backends.torch.lowering.convert import covered, lower, unsupported

__all__ = ["covered", "lower", "unsupported"]
