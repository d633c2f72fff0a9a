"""Operators for whole batches. NumPy, PyTorch or CuPy in; the same kind out, on the same device and stream."""

from camloom.ops.decode_yolo import Detections, decode_yolo
from camloom.ops.nms import Kept, nms

__all__ = ["Detections", "Kept", "decode_yolo", "nms"]
