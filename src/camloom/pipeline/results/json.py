"""A batch's events as JSON Lines, straight from its columns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from camloom.pipeline.results.table import Table
from camloom.pipeline.results.text import (
    NO_TEXT,
    NUMBER_BYTES,
    Text,
    class_of,
    decimal,
    items,
    joined,
    literal,
    name_bytes,
    number,
    room,
    size_of,
    span,
)
from camloom.runtime.cpu import inline, kernel

ENTER, LEAVE, CROSS_IN, CROSS_OUT, DWELL = range(5)
MODEL_SHIFT = 24  # zones see the classes of several models, whose places stand above this bit
# A zone's or a line's `name` is the span of its name in quotes.
EVENT = np.dtype(
    [*((key, "i8") for key in ("picture", "kind", "track_id", "class_id")), ("name", "i8", 2), ("dwell_s", "f8")]
)
COUNT = np.dtype([*((key, "i8") for key in ("picture", "is_line", "inwards", "outwards")), ("name", "i8", 2)])
_FRAME_BYTES, _EVENT_BYTES, _COUNT_BYTES = 128 + 7 * NUMBER_BYTES, 112 + 3 * NUMBER_BYTES, 48 + 3 * NUMBER_BYTES
_TIME_PLACES, _DWELL_PLACES = 6, 3


class ClassNames(NamedTuple):
    """Of several models."""

    labels: Text
    firsts: Any  # each model's first row there, and the end
    members: Text  # each one's "model", which the first lacks

    @classmethod
    def of(cls, labels: Sequence[Text], names: Sequence[str]) -> "ClassNames":
        members = Text.of(b',"model":' + msgspec.json.encode(name) if name else b"" for name in names)
        firsts = np.cumsum([0, *(len(each.spans) for each in labels)])
        return cls(Text(np.concatenate([each.spans for each in labels]), labels), firsts, members)


class Happenings(NamedTuple):
    """What a batch's zones and lines have seen, in the order of its pictures."""

    events: Any = np.empty(0, EVENT)
    counts: Any = np.empty(0, COUNT)  # of each zone and line, after each picture
    texts: Text = NO_TEXT  # for each event
    names: ClassNames | None = None  # without them, the table's
    owners: Any = None  # of the memory with the zones' names


def camera_ends(name: str, run: str) -> Text:
    """How each of a camera's events begins and ends."""
    encode = msgspec.json.encode
    return Text.of([b'{"camera":' + encode(name), b',"run":' + encode(run) + b"}\n"])


def lines_of(
    rows: Any, ends: Any, files: list[str | None] | None, tables: Sequence[Table], seen: Happenings, times: Any
) -> bytes:
    """`rows` are the decoded frames, `ends` the spans of their `camera_ends`, and `times` Unix and monotonic time."""
    parts = [Text.of(b',"file":' + msgspec.json.encode(x) if x else b"" for x in files)] if files else []
    if len(seen.counts):
        parts.append(_text_of(len(rows), seen, seen.names or ClassNames.of([tables[0].names], [""])))
    objects, further = tables[0].serialize(tables[1:]), joined(parts)
    return _lines(rows, ends, *times, objects.spans, further.spans).tobytes()


def compile_happenings(nothing: Happenings) -> None:
    _text_of(0, nothing, ClassNames.of([NO_TEXT], [""]))


def _text_of(pictures: int, seen: Happenings, names: ClassNames) -> Text:
    classes = names.labels.spans, names.firsts, names.members.spans
    return Text.cut(*_happenings(pictures, seen.events, seen.counts, seen.texts.spans, *classes))


@kernel
def _lines(rows: Any, ends: Any, time: float, now_s: float, objects: Any, further: Any) -> Any:
    size = len(rows) * _FRAME_BYTES + size_of(ends.reshape(-1, 2)) + size_of(objects) + size_of(further)
    data, cuts = room(0, size)
    at = cuts[0]
    for index in range(len(rows)):
        row = rows[index]
        at = number(literal(span(at, ends[index, 0, 0], ends[index, 0, 1]), ',"frame":'), row.number, 0)
        at = literal(at, ',"pts_s":')
        at = decimal(at, row.pts_s, _TIME_PLACES) if row.pts_s == row.pts_s else literal(at, "null")
        at = decimal(literal(at, ',"time":'), time, _TIME_PLACES)
        at = number(
            literal(number(literal(at, ',"width":'), row.picture.width, 0), ',"height":'), row.picture.height, 0
        )
        at = literal(items(literal(at, ',"objects":['), objects[index, 0], objects[index, 1]), "]")
        at = span(at, further[index, 0], further[index, 1]) if len(further) else at
        if row.packet_s:
            at = decimal(literal(at, ',"arrived":'), time - (now_s - row.packet_s), _TIME_PLACES)
        if row.captured:
            at = decimal(literal(at, ',"captured":'), row.captured, _TIME_PLACES)
        at = span(at, ends[index, 1, 0], ends[index, 1, 1])
    return data[: at - cuts[0]]


@kernel
def _happenings(
    pictures: int, events: Any, counts: Any, texts: Any, labels: Any, firsts: Any, members: Any
) -> tuple[Any, Any]:
    size = 32 * pictures + size_of(texts)
    for event in events:
        model, class_id = _split(event.class_id, members)
        size += _EVENT_BYTES + event.name[1] - event.name[0] + members[model, 1] - members[model, 0]
        size += name_bytes(labels[firsts[model] : firsts[model + 1]], class_id)
    for count in counts:
        size += _COUNT_BYTES + count.name[1] - count.name[0]
    data, cuts = room(pictures, size)
    next_event = next_count = 0
    for picture in range(pictures):
        at = first = cuts[picture]
        while next_event < len(events) and events[next_event].picture == picture:
            model, class_id = _split(events[next_event].class_id, members)
            at = literal(at, ',"events":[') if at == first else literal(at, ",")
            at = _event(at, events[next_event], labels[firsts[model] : firsts[model + 1]], class_id)
            at = span(at, texts[next_event, 0], texts[next_event, 1]) if len(texts) else at
            at = literal(span(at, members[model, 0], members[model, 1]), "}")
            next_event += 1
        at = first = literal(at, "]") if at > first else at
        while next_count < len(counts) and counts[next_count].picture == picture:
            at = _count(literal(at, ',"counts":{') if at == first else literal(at, ","), counts[next_count])
            next_count += 1
        cuts[picture + 1] = literal(at, "}") if at > first else at
    return data, cuts


@inline
def _split(joint_id: int, members: Any) -> tuple[int, int]:
    model = min(max(joint_id >> MODEL_SHIFT, 0), len(members) - 1)
    return model, joint_id - (model << MODEL_SHIFT)


@inline
def _event(at: int, event: Any, names: Any, class_id: int) -> int:
    if event.kind == ENTER:
        at = literal(at, '{"type":"enter","name":')
    elif event.kind == DWELL:
        at = literal(at, '{"type":"dwell","name":')
    else:
        at = literal(at, '{"type":"leave","name":') if event.kind == LEAVE else literal(at, '{"type":"cross","name":')
    at = number(literal(span(at, event.name[0], event.name[1]), ',"track_id":'), event.track_id, 0)
    at = class_of(literal(at, ","), names, class_id)
    if event.kind in (LEAVE, DWELL):
        return decimal(literal(at, ',"dwell_s":'), event.dwell_s, _DWELL_PLACES)
    if event.kind == ENTER:
        return at
    return literal(at, ',"direction":"in"') if event.kind == CROSS_IN else literal(at, ',"direction":"out"')


@inline
def _count(at: int, count: Any) -> int:
    at = span(at, count.name[0], count.name[1])
    if count.is_line:
        at = literal(number(literal(at, ':{"in":'), count.inwards, 0), ',"out":')
    else:
        at = number(literal(at, ':{"inside":'), count.inwards - count.outwards, 0)
        at = literal(number(literal(at, ',"entered":'), count.inwards, 0), ',"left":')
    return literal(number(at, count.outwards, 0), "}")
