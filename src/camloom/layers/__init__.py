"""Custom layers: written once, then a callable, a `Network` node and an ONNX node. docs/layers.md is the manual.

`definition` is the place to start reading. The layers named here come with camloom.
"""

from camloom.layers.builtin import ctc_decode, decode_yolo, find_peaks, max_pool2d, prelu, reshape
from camloom.layers.definition import Layer, layer
from camloom.layers.kernel import Kernel

__all__ = ["Kernel", "Layer", "ctc_decode", "decode_yolo", "find_peaks", "layer", "max_pool2d", "prelu", "reshape"]
