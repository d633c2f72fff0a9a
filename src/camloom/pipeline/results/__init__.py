"""A batch's results: one table of columns, its events as JSON, and the frames that users see."""

from camloom.pipeline.results.frame import NONSENSE, Attribute, Detection, Frame, ZoneEvent

__all__ = ["NONSENSE", "Attribute", "Detection", "Frame", "ZoneEvent"]
