"""What a pipeline remembers of a camera."""

from camloom.pipeline.crop_models import Memories
from camloom.pipeline.results.json import camera_ends
from camloom.pipeline.tracking import Tracks
from camloom.pipeline.zones import CameraZones
from camloom.video.camera import Camera


class Past:
    """It goes when the camera does."""

    __slots__ = ("_text", "event_ends", "memories", "tracks", "zones", "zones_address")

    def __init__(
        self, camera: Camera, tracks: Tracks | None, zones: CameraZones | None, memories: Memories | None
    ) -> None:
        self.tracks, self.zones, self.memories = tracks, zones, memories
        self.zones_address = zones.address if zones else 0
        self._text = camera_ends(camera.name, camera.run)
        self.event_ends = self._text.spans.tobytes()
