"""What a pipeline gives. An event is a `Frame` as JSON."""

from typing import Any, Literal

import msgspec

from camloom.pipeline.results import rle
from camloom.pipeline.results.interop import to_supervision
from camloom.pipeline.results.pixels import pixels_of

# What reading a result may raise, since a probe may have put anything into it.
NONSENSE = ArithmeticError, AttributeError, TypeError, ValueError


class Attribute(msgspec.Struct, gc=False, frozen=True):
    """A classifier's answer."""

    class_id: int
    label: str
    score: float


class Detection(msgspec.Struct, gc=False, omit_defaults=True):
    class_id: int
    label: str
    score: float
    box: list[float]  # x1, y1, x2, y2 in the frame's pixels
    track_id: int | None = None
    keypoints: list[list[float]] | None = None  # x, y in the frame's pixels
    text: str | None = None
    text_score: float | None = None
    attributes: dict[str, Attribute] | None = None  # by the crop model's name
    children: "list[Detection] | None" = None  # what a crop model found inside it
    keypoint_scores: list[float] | None = None  # one for each keypoint; a hidden one has a low score
    corners: list[list[float]] | None = None  # a rotated box's four points, in order; they may lie outside the frame
    mask: dict[str, Any] | None = None  # "size" and "counts", in COCO's compressed run-length form
    embedding: list[float] | None = None  # of length 1
    model: str | None = None  # the name of the model that found it, unless that is the pipeline's own
    data: dict[str, Any] = {}  # a custom head's further columns, and whatever a probe puts here

    def mask_array(self) -> Any:
        """Its mask as a new bool [height, width] array, or None if it has none."""
        mask = self.mask
        return rle.decode(mask, *mask["size"]) if isinstance(mask, dict) else mask


class ZoneEvent(msgspec.Struct, gc=False, omit_defaults=True):
    type: Literal["enter", "leave", "cross", "dwell"]
    name: str  # of the zone or line
    track_id: int
    class_id: int
    label: str
    direction: Literal["in", "out"] | None = None  # of a crossing
    dwell_s: float | None = None  # at leaving, and once a stay has lasted the zone's dwell
    text: str | None = None  # what has been read on the object, or on one of its children
    model: str | None = None  # the object's
    snapshot: str | None = None  # a JPEG's path inside the folder of `record`
    clip: str | None = None  # likewise an MP4's


class Frame(msgspec.Struct, omit_defaults=True):
    camera: str
    frame: int  # the position in the source, from 0
    pts_s: float | None
    time: float  # the Unix time at which the result was complete
    width: int
    height: int
    objects: list[Detection]  # best score first
    file: str | None = None  # a picture's name
    events: list[ZoneEvent] = []
    counts: dict[str, dict[str, int]] | None = None  # by the zone's or line's name
    arrived: float | None = None  # the Unix time at which a live frame's packet came
    captured: float | None = None  # the same for its taking, by the camera's own clock
    run: str = ""  # it changes whenever the camera's frame numbers and track ids start again
    data: dict[str, Any] = {}  # whatever a probe puts here

    def pixels(self, width: int | None = None, *, on_host: bool = True) -> Any:
        """The picture as a new uint8 RGB [height, width, 3] array, scaled down if `width` is given.

        Only while its batch is in a probe or in your loop. With `on_host=False`, a GPU's stays there, in CuPy.
        """
        return pixels_of(self, width, on_host)

    def to_supervision(self) -> Any:
        """Its objects as `supervision.Detections`."""
        return to_supervision(self)
