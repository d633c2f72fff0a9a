"""Events back into frames."""

from typing import Any

import msgspec

from camloom.pipeline.results.frame import Attribute, Detection, Frame, ZoneEvent

_DECODER = msgspec.json.Decoder(Frame)


def frames_of(lines: bytes) -> list[Frame]:
    try:
        return _DECODER.decode_lines(lines)
    except msgspec.ValidationError:  # a probe has put in other types, which come back as JSON has them
        return [_frame(msgspec.json.decode(line)) for line in lines.splitlines()]


def _frame(fields: dict[str, Any]) -> Frame:
    frame = Frame(**fields)
    frame.objects, frame.events = list(map(_detection, frame.objects)), _typed(frame.events, list[ZoneEvent])
    return frame


def _detection(fields: Any) -> Any:
    try:
        found = Detection(**fields)
        found.children = found.children and list(map(_detection, found.children))
    except TypeError:
        return fields
    if isinstance(found.attributes, dict):
        found.attributes = {name: _typed(value, Attribute) for name, value in found.attributes.items()}
    return found


def _typed(value: Any, kind: Any) -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError:
        return value
