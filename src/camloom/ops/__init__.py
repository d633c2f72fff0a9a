"""Operators for whole batches. NumPy, PyTorch or CuPy in; the same kind out, on the same device and stream."""

from pathlib import Path

from camloom.ops.addresses import from_address
from camloom.ops.crop_masks import Patches, crop_masks
from camloom.ops.ctc_decode import Sequences, ctc_decode
from camloom.ops.decode_yolo import Detections, decode_yolo
from camloom.ops.find_peaks import Peaks, find_peaks
from camloom.ops.letterbox import Resized, crop_and_resize, letterbox
from camloom.ops.max_pool2d import max_pool2d
from camloom.ops.nms import Kept, nms
from camloom.ops.prelu import prelu
from camloom.ops.rotated_nms import rotated_nms

__all__ = [
    "Detections",
    "Kept",
    "Patches",
    "Peaks",
    "Resized",
    "Sequences",
    "crop_and_resize",
    "crop_masks",
    "ctc_decode",
    "decode_yolo",
    "find_peaks",
    "from_address",
    "get_include",
    "letterbox",
    "max_pool2d",
    "nms",
    "prelu",
    "rotated_nms",
]


def get_include() -> str:
    """The folder that holds camloom_ops.h and camloom_ops.cu."""
    return str(Path(__file__).with_name("c"))
