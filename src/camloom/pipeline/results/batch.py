"""One batch's results. Nothing is made of its columns until someone asks."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from camloom.errors import one_line
from camloom.pipeline.results.decoding import frames_of
from camloom.pipeline.results.frame import Detection, Frame
from camloom.pipeline.results.json import Happenings, lines_of
from camloom.pipeline.results.table import Table
from camloom.video.frames import Frames

log = logging.getLogger("camloom")
NOT_JSON = OverflowError, RecursionError, TypeError, ValueError
_ENDS = attrgetter("past.event_ends")
_NOTHING_SEEN = Happenings()


class Batch:
    """Its frames are read from its events, so the two cannot differ until a probe has had the frames."""

    def __init__(self, decoded: Frames, table: Table | None, seen: Happenings = _NOTHING_SEEN) -> None:
        """There is no table if the user's head raised."""
        self.decoded, self.table, self.seen = decoded, table, seen
        self.further: Sequence[Table] = ()  # of the other whole-frame models
        self.time = self.monotonic_s = 0.0  # at which it was complete
        self.to_blur: list[Any] = []  # until then
        self.plan: Any = None  # the crop models', until then
        self.made: list[Frame] | None = None  # its frames, if anyone has asked
        self._lines: bytes | None = None
        self._is_edited = False

    @classmethod
    def of(cls, frames: list[Frame], decoded: Frames) -> "Batch":
        batch = cls(decoded, None)
        batch.made, batch._is_edited = frames, True
        return batch

    def __len__(self) -> int:
        return len(self.made) if self.made is not None else 0 if self.table is None else len(self.decoded)

    @property
    def frames(self) -> list[Frame]:
        if self.made is None:
            self.made = frames_of(self.serialize()[0])
        return self.made

    @property
    def has_events(self) -> bool:
        """Of zones or lines."""
        return any(map(attrgetter("events"), self.made or ())) if self._is_edited else bool(len(self.seen.events))

    def frame(self, index: int) -> Frame:
        return frames_of(self.serialize()[0].split(b"\n")[index])[0] if self.made is None else self.made[index]

    def edit(self) -> list[Frame]:
        """The frames, from which the events are made from now on."""
        frames, self._is_edited = self.frames, True
        return frames

    def serialize(self) -> tuple[bytes, int, str]:
        """Its JSON Lines, how many frames had to be left out, and why."""
        if self._is_edited or self.table is None:
            return serialize(self.made or ())
        if self._lines is None:
            decoded = self.decoded
            ends = np.frombuffer(b"".join(map(_ENDS, decoded.cameras)), np.int64).reshape(-1, 2, 2)
            tables, times = (self.table, *self.further), (self.time, self.monotonic_s)
            self._lines = lines_of(decoded.rows, ends, decoded.files, tables, self.seen, times)
        return self._lines, 0, ""


def serialize(frames: Sequence[Frame]) -> tuple[bytes, int, str]:
    with suppress(*NOT_JSON):
        return ENCODER.encode_lines(frames), 0, ""
    lines, why = [], ""
    for frame in frames:
        try:
            lines.append(ENCODER.encode(frame) + b"\n")
        except NOT_JSON as error:
            why = f"a probe has put in what JSON cannot hold ({_place_of_fault(frame)}: {one_line(error)})"
    return b"".join(lines), len(frames) - len(lines), why


def _place_of_fault(frame: Frame) -> str:
    owners = [("frame.", frame), *(("an object's ", x) for x in frame.objects if isinstance(x, Detection))]
    for prefix, owner in owners:
        for name in owner.__struct_fields__:
            try:
                ENCODER.encode(None if name == "objects" else getattr(owner, name))
            except NOT_JSON:
                return prefix + name
    return "frame.objects"


def _plain(value: Any) -> object:
    """Whatever a probe has put into a result: NumPy's numbers and arrays as JSON's, and anything else as text."""
    try:
        if hasattr(value, "tolist"):
            return value.tolist()
        _tell_of(type(value).__name__)
        return str(value)
    except Exception as error:  # both are the user's code
        raise TypeError(f"a {type(value).__name__} raised {type(error).__name__}") from error


@lru_cache(256)
def _tell_of(kind: str) -> None:
    log.warning("a probe has put in a value of the type %s, which JSON cannot hold; events have it as text", kind)


ENCODER = msgspec.json.Encoder(enc_hook=_plain)
