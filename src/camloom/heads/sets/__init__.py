"""Detectors that give a final set of objects: the DETRs, and exports with NMS in their graph."""

from camloom.heads.sets import detr, exports  # noqa: F401
