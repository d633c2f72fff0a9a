"""The TensorRT back end, for TensorRT 10 and 11 and TensorRT-RTX. docs/tensorrt.md says how far it was tested."""

from camloom.engine.backends.tensorrt.backend import TensorRT, build_plan, problem
from camloom.engine.backends.tensorrt.existing import open_plan

__all__ = ["TensorRT", "build_plan", "open_plan", "problem"]
