"""Many cameras through one model."""

from camloom.pipeline.pipeline import Pipeline
from camloom.pipeline.results import Detection, Frame
from camloom.pipeline.stats import CameraStats

__all__ = ["CameraStats", "Detection", "Frame", "Pipeline"]
