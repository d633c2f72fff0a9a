"""A frame's results, as GStreamer carries them."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from camloom.deepstream.gst.bindings import GObject, Gst, GstVideo
from camloom.errors import OutputError, one_line
from camloom.pipeline.results import NONSENSE, Attribute, Detection, Frame
from camloom.pipeline.results.batch import ENCODER, NOT_JSON

_MAX_DEPTH = 8
_MAX_TYPES = 50_000  # GLib keeps a region's type for good, and a probe can make up labels without end
_types: set[str] = set()


def attach(buffer: Any, frame: Frame) -> None:
    """A region for each object. Their ids follow those of the regions that the buffer has already."""
    if frame.objects:
        _attach(buffer, frame, frame.objects, -1, 0, [0])


def _attach(buffer: Any, frame: Frame, objects: Sequence[Detection], parent: int, depth: int, last: list[int]) -> None:
    for found in objects:
        with suppress(*NONSENSE):
            x1, y1, x2, y2 = found.box
            (left, right), (top, bottom) = _covered(x1, x2, frame.width), _covered(y1, y2, frame.height)
            label, details = _type(found.label), _details(found)
            while GstVideo.buffer_get_video_region_of_interest_meta_id(buffer, last[0] + 1):
                last[0] += 1
            meta = GstVideo.buffer_add_video_region_of_interest_meta(
                buffer, label, left, top, right - left, bottom - top
            )
            last[0] += 1
            meta.id, meta.parent_id = last[0], parent
            for structure in details:
                meta.add_param(structure)
            if found.children and depth < _MAX_DEPTH:
                _attach(buffer, frame, found.children, meta.id, depth + 1, last)


def _covered(start: float, end: float, side: int) -> tuple[int, int]:
    """The whole pixels that it touches, inside the frame."""
    return min(max(math.floor(min(start, end)), 0), side), min(max(math.ceil(max(start, end)), 0), side)


def _type(label: str) -> str:
    if len(_types) < _MAX_TYPES:
        _types.add(label)
    return label if label in _types else "object"


def _details(found: Detection) -> list[Any]:
    fields: dict[str, Any] = {"label": str(found.label), "score": float(found.score), "class-id": int(found.class_id)}
    if found.track_id is not None:
        fields["track-id"] = GObject.Value(GObject.TYPE_INT64, int(found.track_id))
    if found.text is not None:
        fields["text"] = str(found.text)
    answers = [
        {"name": str(name), "label": str(x.label), "score": float(x.score), "class-id": int(x.class_id)}
        for name, x in (found.attributes or {}).items()
        if isinstance(x, Attribute)
    ]
    return [_structure("detection", fields), *(_structure("classification", answer) for answer in answers)]


def _structure(name: str, fields: dict[str, Any]) -> Any:
    structure = Gst.Structure.new_empty(name)
    for key, value in fields.items():
        structure.set_value(key, value)
    return structure


def message(element: Any, buffer: Any, frame: Frame) -> Any:
    try:
        event = ENCODER.encode(frame).decode()
    except NOT_JSON as error:
        raise OutputError(f"a probe has put in what JSON cannot hold ({one_line(error)}); mend it") from None
    fields = {"event": event, "timestamp": GObject.Value(GObject.TYPE_UINT64, buffer.pts)}
    return Gst.Message.new_element(element, _structure("camloom", fields))
