"""A model made ready to run at any batch of a profile, on one device, through one back end."""

from camloom.engine.backends.base import Capability, Stage
from camloom.engine.engine import Engine
from camloom.engine.profile import BatchProfile

__all__ = ["BatchProfile", "Capability", "Engine", "Stage"]
