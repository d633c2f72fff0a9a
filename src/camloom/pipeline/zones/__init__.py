"""Zones and crossing lines: counts and events from tracks."""

from camloom.pipeline.zones.counting import Zones, check_sources
from camloom.pipeline.zones.state import CameraZones

__all__ = ["CameraZones", "Zones", "check_sources"]
