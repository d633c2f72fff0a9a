"""What a pipeline remembers of a camera, and the clock by which it does."""

from dataclasses import dataclass, field
from typing import Any

from camloom.pipeline.cascade import Memories
from camloom.pipeline.zones import CameraZones
from camloom.video.camera import DecodedFrame


@dataclass(slots=True)
class Past:
    """It goes when the camera does."""

    tracks: Any  # Tracks, if the pipeline has a tracker
    zones: CameraZones | None
    memories: Memories = field(default_factory=Memories)
    time_s: float = 0.0  # rises at every frame, whatever the timestamps do
    step_s: float = 0.04
    stamp_s: float | None = None
    arrived_s: float = 0.0

    def advance(self, frame: DecodedFrame) -> float:
        stamp_s = frame.pts_s
        if stamp_s is None:
            stamp_s = frame.arrived_s or frame.number / frame.camera.source_fps
        if self.stamp_s is not None and stamp_s > self.stamp_s + 1e-4:
            self.time_s += stamp_s - self.stamp_s
            self.step_s = min(stamp_s - self.stamp_s, 1.0)
        else:  # timestamps start again with each connection, so an outage shows only in the arrivals
            self.time_s += max(self.step_s, frame.arrived_s - (self.arrived_s or frame.arrived_s))
        self.stamp_s, self.arrived_s = stamp_s, frame.arrived_s
        return self.time_s
