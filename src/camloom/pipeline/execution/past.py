"""What a pipeline remembers of a camera. It goes when the camera does."""

from camloom.pipeline.crop_models import Memories
from camloom.pipeline.crop_models.appearance import Clocks
from camloom.pipeline.execution.blurring import Covers
from camloom.pipeline.execution.selection import Rules
from camloom.pipeline.results.json import camera_ends
from camloom.pipeline.tracking import Tracks
from camloom.pipeline.zones import CameraZones
from camloom.video.camera import Camera


class Past:
    __slots__ = (
        *("_text", "clocks", "covers", "event_ends", "labels", "looked", "memories", "rules", "stamp", "tracks"),
        *("zones", "zones_address"),
    )
    rules: Rules
    clocks: Clocks  # of the whole-frame models

    def __init__(self, camera: Camera) -> None:
        self.stamp = self.labels = object()  # of the stages that it was last fitted to
        self.tracks: list[Tracks | None] = [None]  # for each whole-frame model
        self.zones: CameraZones | None = None
        self.zones_address = 0
        self.memories: Memories | None = None
        self.looked: Clocks | None = None  # of the embedding models
        self.covers: Covers | None = None
        self._text = camera_ends(camera.name, camera.run)
        self.event_ends = self._text.spans.tobytes()

    @property
    def next_id(self) -> int:
        return 0 if self.tracks[0] is None else self.tracks[0].next_id
