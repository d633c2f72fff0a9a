"""A rendered street that knows its own ground truth, and a small detector that knows only that street."""

from pathlib import Path

from camloom.demo.clip import write_clip
from camloom.demo.scene import Scene, Truth
from camloom.demo.traffic import LABELS

MODEL = Path(__file__).with_name("detector.onnx")

__all__ = ["LABELS", "MODEL", "Scene", "Truth", "write_clip"]
