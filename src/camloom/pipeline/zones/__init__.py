"""Zones and crossing lines: counts and events from tracks."""

from camloom.pipeline.zones.counting import Zones
from camloom.pipeline.zones.state import CameraZones, Counts

__all__ = ["CameraZones", "Counts", "Zones"]
