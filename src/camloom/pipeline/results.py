"""What a pipeline gives. An event is a `Frame` as JSON."""

import msgspec


class Detection(msgspec.Struct, gc=False, omit_defaults=True):
    class_id: int
    label: str
    score: float
    box: list[float]  # x1, y1, x2, y2 in the frame's pixels


class Frame(msgspec.Struct, omit_defaults=True):
    camera: str
    frame: int  # the position in the source, from 0
    pts_s: float | None
    time: float  # the Unix time at which the result was complete
    width: int
    height: int
    objects: list[Detection]  # best score first
    file: str | None = None  # a picture's name
