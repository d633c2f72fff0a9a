"""ONNX models in and out."""

from camloom.graph.dynamic import make_dynamic
from camloom.graph.loading import load_model
from camloom.graph.network import Network
from camloom.graph.signature import TensorSpec, exported_batch, inputs_of, outputs_of

__all__ = ["Network", "TensorSpec", "exported_batch", "inputs_of", "load_model", "make_dynamic", "outputs_of"]
