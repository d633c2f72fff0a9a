"""Zones and crossing lines: counts and events from tracks."""

from camloom.pipeline.zones.counting import Zones, check_regions
from camloom.pipeline.zones.state import CameraZones, Counts

__all__ = ["CameraZones", "Counts", "Zones", "check_regions"]
