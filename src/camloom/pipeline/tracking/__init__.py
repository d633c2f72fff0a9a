"""Gives each object an id that stays with it from frame to frame."""

from camloom.pipeline.tracking.looks import Looks
from camloom.pipeline.tracking.step import LOWEST_SCORE
from camloom.pipeline.tracking.tracker import Tracker, Tracks

__all__ = ["LOWEST_SCORE", "Looks", "Tracker", "Tracks"]
