"""What a pipeline remembers of a camera."""

from dataclasses import dataclass, field
from typing import Any

from camloom.pipeline.cascade import Memories
from camloom.pipeline.zones import CameraZones
from camloom.video.clock import Timeline


@dataclass(slots=True)
class Past(Timeline):
    """It goes when the camera does."""

    tracks: Any  # Tracks, if the pipeline has a tracker
    zones: CameraZones | None
    memories: Memories = field(default_factory=Memories)
